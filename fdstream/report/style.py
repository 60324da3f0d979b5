"""The look that all the charts share, and the axis for probabilities."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter
from scipy.special import expit, logit

from fdstream._base.arrays import Floats
from fdstream._base.formatting import percent
from fdstream.monitor.totals import clipped

BEFORE, AFTER, INK, FAINT = "#c9742b", "#1c5fa8", "#1d2733", "#8793a1"
KEY_COLOURS = ("#5b4b9e", "#1b8a7a", "#b8466b", "#7a7f1f")

_STYLE: Any = {
    "font.size": 9.5,
    "font.sans-serif": ["Helvetica Neue", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "text.parse_math": False,  # a key may hold dollar signs
    "svg.fonttype": "none",  # the browser draws the text, in any script
    "svg.hashsalt": "fdstream",  # the same input gives the same page
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#c5ccd5",
    "axes.labelcolor": "#55616f",
    "axes.titlesize": 10.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#edf0f3",
    "xtick.color": "#55616f",
    "ytick.color": "#55616f",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "lines.linewidth": 1.7,
    "date.converter": "concise",
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.wspace": 0.06,
    "figure.constrained_layout.hspace": 0.06,
}
_WIDTH_INCHES = 10.4
_LONGEST_NAME = 40


def svg_url(draw: Callable[[Figure], None], height: float) -> str:
    """What `draw` puts on a figure, as the address of an SVG image that holds its own data."""
    svg = io.BytesIO()
    with matplotlib.rc_context(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_STYLE)
        figure = Figure((_WIDTH_INCHES, height))
        draw(figure)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def probability_limits(values: Sequence[Floats], is_logit: bool) -> tuple[float, float]:
    """A little more than the range of these probabilities, on either scale."""
    every = np.concatenate(values)
    if not is_logit:
        return max(every.min() - 0.05, -0.02), min(every.max() + 0.05, 1.02)
    inside = every[(every > 0) & (every < 1)]
    log_odds = logit(clipped(inside)) if len(inside) else np.zeros(1)
    return float(expit(log_odds.min() - 0.6)), float(expit(log_odds.max() + 0.6))


def probability_axis(axes: Axes, which: str, limits: tuple[float, float], is_logit: bool) -> None:
    if is_logit:
        axes.set(**{f"{which}scale": "logit"})
        axes.set(**{f"{which}ticks": _logit_ticks(limits)})
        axes.minorticks_off()
    axes.set(**{f"{which}lim": limits})
    getattr(axes, f"{which}axis").set_major_formatter(
        FuncFormatter(lambda v, _: percent(round(v, 9)))
    )


def _logit_ticks(limits: tuple[float, float]) -> Floats:
    """Ticks for a log-odds axis: powers of ten from either end, and more if there is room."""
    for steps in ((1,), (1, 3), (1, 2, 5)):
        small = np.outer(10.0 ** np.arange(-7, 0), steps).ravel()
        ticks = np.unique(np.r_[small, 0.5, 1 - small])
        inside: Floats = ticks[(ticks >= limits[0]) & (ticks <= limits[1])]
        if len(inside) >= 3:
            break
    return inside
