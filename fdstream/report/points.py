"""Fine bins grouped into points that hold enough labels to be worth drawing."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fdstream._base.arrays import Floats
from fdstream.monitor.auc import Z_95
from fdstream.monitor.totals import Quality
from fdstream.sketch import ScoreSketch

_LABELS_PER_POINT = (5, 40)  # of the rarer class: the least, and the most that is asked for
_POINTS_WANTED = 20
_WIDEST_POINT = 1 / 3  # of the weight; reached where one class is all but absent
_MIN_ROWS = 30
_RANK_EDGES = expit(np.arange(-12, 12, 0.4))


@dataclass(frozen=True)
class Points:
    x: Floats
    """The mean probability, or the mean rank."""
    predicted: Floats
    observed: Floats
    low: Floats
    high: Floats
    """Wilson's 95% interval of the observed rate."""
    share: Floats


def reliability_points(quality: Quality) -> Points:
    nominal, actual = quality.squared_errors
    weight = quality.positive + quality.negative
    bins = np.stack([weight, quality.positive, quality.predicted, quality.predicted])
    return _grouped(bins * (nominal / actual))


def level_points(observed: ScoreSketch, expected: ScoreSketch) -> Points:
    """Observed and expected rates in runs of levels, from the lowest score up."""
    levels = observed.levels
    starts = np.unique(_RANK_EDGES.searchsorted(1 - levels.rank), return_index=True)[1]
    columns = (levels.weight, levels.positive, levels.weight * levels.rank)
    weight, positive, rank = (np.add.reduceat(column, starts) for column in columns)
    below = (np.r_[0, c.cumsum()] for c in (expected.levels.weight, expected.levels.positive))
    predicted = np.diff(np.interp(weight.cumsum(), *below), prepend=0)
    rarer, square = min(
        (observed.positive_weight, observed.positive_square),
        (observed.negative_weight, observed.negative_square),
    )
    rows_per_weight = rarer / square if square else observed.effective_rows / observed.weight
    return _grouped(np.stack([weight, positive, predicted, rank]) * rows_per_weight)


def _grouped(bins: Floats) -> Points:
    """Group bins of (rows, positives, predicted positives, sum of x)."""
    bins = bins[:, bins[0] > 0]
    all_rows, all_positives = bins[:2].sum(axis=1)
    rarer = min(all_positives, all_rows - all_positives)
    needed = np.clip(rarer / _POINTS_WANTED, *_LABELS_PER_POINT)
    starts, rows, positives = [0], 0.0, 0.0
    for end, (more_rows, more_positives) in enumerate(bins[:2, :-1].T, 1):
        rows, positives = rows + more_rows, positives + more_positives
        full = min(positives, rows - positives) >= needed or rows >= _WIDEST_POINT * all_rows
        if full and bins[0, end:].sum() >= _MIN_ROWS:
            starts, rows, positives = [*starts, end], 0.0, 0.0

    count, *sums = np.add.reduceat(bins, starts, axis=1)
    observed, predicted, x = (np.clip(column / count, 0, 1) for column in sums)
    prior = Z_95**2 / count
    centre = (observed + prior / 2) / (1 + prior)
    margin = np.sqrt(prior * observed * (1 - observed) + prior**2 / 4) / (1 + prior)
    return Points(x, predicted, observed, centre - margin, centre + margin, count / all_rows)
