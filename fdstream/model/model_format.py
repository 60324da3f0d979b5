"""Format 1 of a stored model: its fields as plain values, and the checks on reading them back."""

import json
import math
from typing import TYPE_CHECKING

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.errors import FormatError
from fdstream.curve import Curve
from fdstream.model.ensemble import Ensemble
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.model.segments import SegmentLines

if TYPE_CHECKING:
    from fdstream.model import Model

_KIND = "fdstream.model"
_VERSION = 1
# Far beyond any fit, yet small enough that no sum or product of them overflows in a prediction.
_LARGEST_COEFFICIENT = 1e50

_OPTIONAL = dict.fromkeys(["curve", "ensemble", "segments"])
BINARY = codec.Format(
    "model",
    *("kind", "format", "key", "time", "rows", "members", "fermi_dirac", "score_threshold"),
    defaults=_OPTIONAL,
)
_CURVE = codec.Record("scores", log_odds="values")
_ENSEMBLE = codec.Record("method", "intercept", "weights", "curves")
_SEGMENTS = codec.Record("names", "offsets", "slopes")


def fields_of(model: "Model") -> codec.Fields:
    """The model as JSON values and arrays."""
    fields: codec.Fields = {
        "kind": _KIND,
        "format": _VERSION,
        "key": model.key,
        "time": model.time,
        "rows": model.rows,
        "members": list(model.members),
        "fermi_dirac": model.fermi_dirac.to_dict(),
        "score_threshold": model.score_threshold,
    }
    if isinstance(model.curve, Ensemble):
        curves = [curve and _CURVE.of(curve) for curve in model.curve.curves]
        fields["ensemble"] = _ENSEMBLE.of(model.curve) | {"curves": curves}
    else:
        fields["curve"] = _CURVE.of(model.curve)
    if model.segments is not None:
        fields["segments"] = _SEGMENTS.of(model.segments)
    return fields


def to_json(fields: codec.Fields) -> str:
    """Strict JSON in ASCII, a field to a line. Floats read back exactly."""
    lines = (
        f'  "{name}": {json.dumps(value, allow_nan=False, default=lambda array: array.tolist())}'
        for name, value in fields.items()
    )
    return "{\n" + ",\n".join(lines) + "\n}\n"


def from_json(text: str | bytes) -> codec.Fields:
    """The checked arguments of a `Model`."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise FormatError(
            f"this is not an fdstream model, or it is truncated: it is not valid JSON ({error})"
        ) from error
    return _checked(fields)


def from_bytes(data: bytes) -> codec.Fields:
    fields = BINARY.unpack(data)
    return _checked({k: v for k, v in fields.items() if v is not None or k not in _OPTIONAL})


def _checked(fields: object) -> codec.Fields:
    if not isinstance(fields, dict) or fields.get("kind") != _KIND:
        raise FormatError(f'this is not an fdstream model: it lacks "kind": "{_KIND}"')
    version = fields.get("format")
    if type(version) is int and version > _VERSION:
        raise FormatError(
            f"this model has format {version}, newer than format {_VERSION} that this release "
            "reads; upgrade fdstream"
        )
    try:
        _require(type(version) is int and version == _VERSION, f"format must be {_VERSION}")
        return _arguments(fields)
    except KeyError as error:
        raise FormatError(f"this model is malformed: it lacks the field {error}") from error
    except (TypeError, ValueError, OverflowError) as error:
        raise FormatError(f"this model is malformed: {error}") from error


def _arguments(fields: codec.Fields) -> codec.Fields:
    curve = _ensemble(fields["ensemble"]) if "ensemble" in fields else _curve(fields["curve"])
    members = _texts(fields, "members")
    columns = len(curve.curves) if isinstance(curve, Ensemble) else 1
    _require(len(members) in (0, columns), "members must name every score column, or none")
    key, time, rows = fields["key"], fields["time"], fields["rows"]
    _require(key is None or isinstance(key, str), "key must be text or null")
    _require(time is None or type(time) is int, "time must be a whole number or null")
    _require(type(rows) is int and rows >= 0, "rows must be a count")
    fermi_dirac = FermiDirac.from_dict(fields["fermi_dirac"])
    finite = all(math.isfinite(value or 0) for value in fermi_dirac.to_dict().values())
    _require(finite, "fermi_dirac must hold finite numbers")
    return {
        "curve": curve,
        "fermi_dirac": fermi_dirac,
        "score_threshold": _numbers(fields, "score_threshold", 0, math.inf).item(),
        "rows": rows,
        "segments": _segments(fields["segments"]) if "segments" in fields else None,
        "time": time,
        "key": key,
        "members": tuple(members),
    }


def _curve(fields: codec.Fields) -> Curve:
    scores, values = _numbers(fields, "scores", 1, math.inf), _numbers(fields, "log_odds")
    _require((scores[1:] > scores[:-1]).all(), "a curve's scores must be strictly ascending")
    steps = np.diff(values)
    _require((steps >= 0).all() or (steps <= 0).all(), "a curve's log_odds must be monotone")
    return Curve(scores, values)


def _ensemble(fields: codec.Fields) -> Ensemble:
    method, weights = fields["method"], _numbers(fields, "weights")
    curves = [None if curve is None else _curve(curve) for curve in fields["curves"]]
    _require(method in ("learned", "fidel", "odds"), "method must be learned, fidel or odds")
    _require(len(weights) == len(curves) > 1, "an ensemble needs a weight for each of its curves")
    _require((weights > 0).all() and weights.sum() > weights.max(), "weights must be above 0")
    return Ensemble(method, curves, weights, _numbers(fields, "intercept", 0).item())


def _segments(fields: codec.Fields) -> SegmentLines:
    lines = SegmentLines(
        _texts(fields, "names"), _numbers(fields, "offsets"), _numbers(fields, "slopes")
    )
    same = len(lines.names) == len(lines.offsets) == len(lines.slopes)
    _require(same, "each segment needs one offset and one slope")
    return lines


def _numbers(
    fields: codec.Fields, name: str, axes: int = 1, limit: float = _LARGEST_COEFFICIENT
) -> Floats:
    values = np.asarray(fields[name])
    valid = values.dtype.kind in "if" and values.ndim == axes and (np.abs(values) < limit).all()
    _require(valid, f"{name} must be {'a list of finite numbers' if axes else 'a finite number'}")
    return values.astype(np.float64, copy=False)


def _texts(fields: codec.Fields, name: str) -> list[str]:
    values: list[str] = fields[name]
    valid = isinstance(values, list) and set(map(type, values)) <= {str}
    _require(valid and len(set(values)) == len(values), f"{name} must be a list of distinct texts")
    return values


def _require(valid: object, rule: str) -> None:
    if not valid:
        raise ValueError(rule)
