"""The report's charts. Each function draws on an empty figure."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator
from scipy.special import expit, logit

from fdstream._base.formatting import percent, printable
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.monitor.totals import Quality
from fdstream.report import style
from fdstream.report.data import KeyData, ReportData
from fdstream.report.points import Points, level_points, reliability_points
from fdstream.report.style import AFTER, BEFORE, FAINT, INK

_RARE = 0.05  # with a class rarer than this, probabilities are drawn on the log-odds scale
_MIN_LABELS_FOR_A_FIT = 5  # of each class
_DRAWABLE_TIMES = (np.datetime64("0001-01-02", "us"), np.datetime64("9999-12-30", "us"))


def _is_rare(prevalence: float) -> bool:
    return not _RARE <= prevalence <= 1 - _RARE


def reliability(figure: Figure, before: Quality | None, after: Quality, why_no_before: str) -> None:
    is_logit = _is_rare(after.prevalence)
    sides = [reliability_points(quality) if quality else None for quality in (before, after)]
    drawn = [values for side in sides if side for values in (side.x, side.observed)]
    limits = style.probability_limits(drawn, is_logit)
    names = (("Before", "raw score", BEFORE), ("After", "served probability", AFTER))
    for axes, points, (when, what, colour) in zip(figure.subplots(1, 2), sides, names, strict=True):
        axes.set_title(f"{when}: the {what}")
        if points is None:
            _note(axes, why_no_before)
            continue
        axes.plot(limits, limits, color=FAINT, linewidth=1, linestyle="--", label="calibrated")
        axes.plot(points.x, points.observed.clip(*limits), color=colour, linewidth=1.2)
        _dots(axes, points, limits, colour, "observed, with 95% interval")
        style.probability_axis(axes, "x", limits, is_logit)
        style.probability_axis(axes, "y", limits, is_logit)
        axes.set(xlabel=f"Mean {what}", ylabel="Observed rate of positives")
        axes.legend(loc="upper left")


def curves(figure: Figure, data: ReportData, keys: Sequence[KeyData]) -> None:
    columns = min(len(keys), 2)
    for place, key in enumerate(keys, 1):
        axes = figure.add_subplot(-(-len(keys) // columns), columns, place)
        _curve(axes, key, "probability" if data.is_ensemble else "score")
        if data.settings.key:
            axes.set_title(_key_title(data, key))


def _curve(axes: Axes, key: KeyData, ranked_by: str) -> None:
    sketch = key.observed if key.observed.rows else key.labelled
    points = level_points(sketch, key.expected if key.observed.rows else sketch)
    fit = FermiDirac.fit(sketch)
    is_logit = _is_rare(fit.prevalence)
    limits = style.probability_limits([points.observed, points.predicted], is_logit)
    span = style.probability_limits([points.x], is_logit=True)

    _dots(axes, points, limits, INK, "observed")
    if key.observed.rows:
        axes.plot(points.x, points.predicted, color=AFTER, label="served (mean)", zorder=4)
    ranks = expit(np.linspace(logit(span[0]), logit(span[1]), 200))
    label = f"Fermi-Dirac fit: α = {fit.alpha:.3g}, β = {fit.beta:.3g}"
    axes.plot(
        ranks,
        fit.probability(ranks),
        color=style.KEY_COLOURS[0],
        linestyle="--",
        linewidth=1.2,
        label=label,
    )

    def tick(rank: float, _: int) -> str:
        score = sketch.levels.score[np.abs(sketch.levels.rank - rank).argmin()]
        return f"{percent(rank)}\n{score:.4g}"

    style.probability_axis(axes, "y", limits, is_logit)
    style.probability_axis(axes, "x", span, is_logit=True)
    axes.xaxis.set_major_formatter(FuncFormatter(tick))
    axes.invert_xaxis()
    axes.set(xlabel=f"Rank (share of rows above) and {ranked_by}", ylabel="Rate of positives")
    axes.legend(loc="upper left" if fit.beta >= 0 else "upper right")


def quality_over_time(figure: Figure, data: ReportData) -> None:
    loss, rate = figure.subplots(1, 2)

    def line(axes: Axes, side: str, of: Callable[[Quality], float], colour: str, name: str) -> None:
        if getattr(data.totals, side):
            qualities = [getattr(period, side) for period in data.periods]
            _series(axes, data, [of(q) if q else np.nan for q in qualities], colour, name)

    for side, colour, name in (("before", BEFORE, "raw score"), ("after", AFTER, "served")):
        line(loss, side, lambda quality: quality.log_loss, colour, name)
        line(rate, side, lambda quality: quality.mean_probability, colour, name)
    line(rate, "after", lambda quality: quality.prevalence, INK, "observed")
    rate.lines[-1].set(linestyle="none", markersize=4)
    loss.set_title("Log loss")
    rate.set_title("Mean probability and observed rate")
    for axes, spell in ((loss, "{:.3g}".format), (rate, percent)):
        heights = np.concatenate([line.get_ydata() for line in axes.lines])
        if np.nanmax(heights) > 10 * np.nanmin(heights) > 0 and _is_rare(np.nanmin(heights)):
            axes.set_yscale("log")
            axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
            axes.minorticks_off()
        axes.yaxis.set_major_formatter(FuncFormatter(lambda v, _, spell=spell: spell(round(v, 9))))
    _legend_below(figure, rate)


def fits_over_time(figure: Figure, data: ReportData, keys: Sequence[KeyData]) -> None:
    alpha, beta = figure.subplots(1, 2)
    for key, colour in zip(keys, style.KEY_COLOURS, strict=False):
        values = np.full((2, len(data.periods)), np.nan)
        for period, sketch in key.periods.items():
            if min(sketch.positive_rows, sketch.negative_rows) >= _MIN_LABELS_FOR_A_FIT:
                fit = FermiDirac.fit(sketch)
                values[:, period] = fit.alpha, fit.beta
        for axes, series in zip((alpha, beta), values, strict=True):
            _series(axes, data, series.tolist(), colour, _key_title(data, key))
    alpha.set_title("α: the log-odds against a positive at the top rank")
    beta.set_title("β: how sharply the rank separates the classes")
    if data.settings.key:
        _legend_below(figure, alpha)


def _series(axes: Axes, data: ReportData, values: Sequence[float], colour: str, name: str) -> None:
    times = data.period_times.astype("datetime64[us]").clip(*_DRAWABLE_TIMES)
    axes.plot(times, values, color=colour, label=name, marker="o", markersize=2.2)
    # A margin would take an axis that starts in the year 1 off the calendar.
    margin = max((times[-1] - times[0]) // 40, np.timedelta64(1, "ms"))
    axes.set_xlim(*np.array([times[0] - margin, times[-1] + margin]).clip(*_DRAWABLE_TIMES))


def _dots(axes: Axes, points: Points, limits: tuple[float, float], colour: str, name: str) -> None:
    low, observed, high = (v.clip(*limits) for v in (points.low, points.observed, points.high))
    axes.vlines(points.x, low, high, color=colour, linewidth=1, alpha=0.5)
    area = 20 + 70 * np.sqrt(points.share)
    axes.scatter(
        points.x,
        observed,
        area,
        colour,
        edgecolors="white",
        label=name,
        zorder=3,
        clip_on=False,
    )


def _legend_below(figure: Figure, axes: Axes) -> None:
    names = [str(line.get_label()) for line in axes.lines]
    figure.legend(
        list(axes.lines),
        names,
        loc="outside lower center",
        ncols=4 if max(map(len, names)) < 25 else 2,
    )


def _note(axes: Axes, text: str) -> None:
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, text, ha="center", va="center", color=FAINT, transform=axes.transAxes)


def _key_title(data: ReportData, key: KeyData) -> str:
    return style.shortened(printable(f"{data.settings.key}: {key.name or '(blank)'}"))
