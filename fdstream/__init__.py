"""Calibrated probabilities from a binary classifier's scores.

Nothing here imports Apache Beam; the transforms are in `fdstream.beam`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fdstream._base.errors import CalibrationWarning, FormatError, InputError
    from fdstream.backtest import evaluate
    from fdstream.io.published import LatestModel
    from fdstream.learn.calibrator import Calibrator, fit
    from fdstream.local.tables import Run, calibrate
    from fdstream.model import Model, load
    from fdstream.model.fermi_dirac import FermiDirac
    from fdstream.sketch import ScoreSketch

__version__ = "0.1.0"

__all__ = [
    "CalibrationWarning",
    "Calibrator",
    "FermiDirac",
    "FormatError",
    "InputError",
    "LatestModel",
    "Model",
    "Run",
    "ScoreSketch",
    "calibrate",
    "evaluate",
    "fit",
    "load",
]

# Names load on first use, so that `fdstream --help` need not wait for numpy, scipy and Arrow.
_HOMES = {
    "CalibrationWarning": "_base.errors",
    "Calibrator": "learn.calibrator",
    "FermiDirac": "model.fermi_dirac",
    "FormatError": "_base.errors",
    "InputError": "_base.errors",
    "LatestModel": "io.published",
    "Model": "model",
    "Run": "local.tables",
    "ScoreSketch": "sketch",
    "calibrate": "local.tables",
    "evaluate": "backtest",
    "fit": "learn.calibrator",
    "load": "model",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fdstream' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"fdstream.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return __all__
