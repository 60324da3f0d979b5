"""Learns each segment's effect: an offset and a slope on the log-odds of the shared curve.

Every segment keeps its sums in several *layers*, each with its own half-life. The first gives the
lasting effect. Each of the others gives a correction to it, and `LayerWeights` combines them all.
A *relative* layer moves with the shared curve, which suits drift that segments have in common.
An *absolute* layer stays put, as a separate calibrator would, which suits a shared curve that is
moved by one large segment or by a changing mix of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats, Ints
from fdstream.learn.segments import shrinkage
from fdstream.learn.segments.grouped_rows import GroupedRows
from fdstream.learn.segments.layer_weights import LayerSnapshot, LayerWeights
from fdstream.learn.segments.segment_table import SegmentTable
from fdstream.learn.stacking import quadratic_at
from fdstream.model.segments import SegmentLines

# In windows with labels. These apply where the user states no half-life.
_RELATIVE_HALF_LIVES = (math.inf, 0.5, 4, 32)
_ABSOLUTE_HALF_LIVES = (0.5, 4, 32, 512)
_HALF_LIVES = _RELATIVE_HALF_LIVES + _ABSOLUTE_HALF_LIVES
# The prior standard deviations of a correction's offset and slope.
_CORRECTION_SDS = (0.35, 0.07)
# So many of the busiest segments stand for all, to keep a window quick and its state small.
_SEGMENTS_FOR_MIXTURE = 2000
_SEGMENTS_IN_SNAPSHOTS = 256
# Where the log-odds of a window vary less than this, it shows no change in the shared slope.
_SLOPE_RIDGE = 0.05
# A shared curve that flattens or reverses at once must not erase what the absolute layers know.
_SLOPE_RANGE = (0.25, 4.0)

_FORMAT = codec.Format("segments", "settings", "roster", "judge", "shares", "centre", "window")
_STATE = codec.Record(shares="_mixture", centre="_centre", window="_window")
_TABLE = codec.Record("names", "sums", busy="recent_rows", idle="idle_windows")

LogOddsFn = Callable[[Floats], Floats]


class SegmentLearner:
    """Turns the labels of successive windows into the `SegmentLines` that serve the next one.

    Args:
        half_life: in windows, as for `ScoreLearner`.
        idle_limit: a segment expires after so many windows with labels, none of them its own.
    """

    def __init__(self, half_life: float | None, idle_limit: int) -> None:
        self._half_life, self._idle_limit = half_life, idle_limit
        layers = len(_HALF_LIVES) if half_life is None else 2
        self._table, self._weights = SegmentTable.empty(layers), LayerWeights.initial(layers)
        self._mixture = shrinkage.INITIAL_MIXTURE
        self._centre = 0.0  # the mean shared log-odds, about which slopes turn
        self._window: int | None = None

    def learn_window(
        self,
        window: int,
        cohorts: Sequence[tuple[int, GroupedRows]],
        before: LogOddsFn,
        after: LogOddsFn,
    ) -> None:
        """Learn a window's labels, given the shared curve before and after it learned them."""
        groups, scored = _named_groups(cohorts)
        segments, (weight, positive, _) = groups.segments, groups.sums
        table = self._table
        place = table.count_window(segments.names, groups.totals()[2])
        if len(place):
            layers, shared = self._layers(table.sums.take(place, axis=2)), after(groups.scores)
            if self._window is not None:
                old, serving = before(groups.scores), LayerSnapshot(segments.names, layers)
                self._weights.learn(self._window, serving, groups, scored, old)
                self._record_snapshot(self._window, window, window - int(scored.min()))
                self._rebase(*_line_between(old, shared, weight))
                table.sums *= self._decay(window - self._window)[:, None]
            else:
                self._centre = float(shared @ weight / (weight.sum() or 1.0))
            expected = self._weights.regression.weights @ layers
            columns = segments.codes, shared, weight, positive
            table.add(place, shrinkage.sums_at_optimum(expected, self._centre, *columns))
            self._window = window
        table.trim(self._idle_limit)
        self._refit_prior()

    def rewind(self, window: int) -> None:
        """Date any later updates just before `window`."""
        if self._window is not None and self._window >= window:
            self._weights.snapshots.rewind(window)
            self._window = window - 1

    def lines(self) -> SegmentLines | None:
        """What serves from the next window on; None if every segment has expired."""
        names, sums = self._table.names, self._table.sums
        if not names:
            return None
        effects = self._weights.regression.weights @ self._layers(sums)
        offsets, changes = shrinkage.floor_slopes(effects, sums[:, 0], self._centre)
        return SegmentLines(list(names), offsets, 1 + changes)

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(
            settings=[self._half_life, self._idle_limit],
            roster=_TABLE.of(self._table),
            judge=self._weights.to_fields(),
            **_STATE.of(self),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _FORMAT.unpack(data)
        learner = cls(*fields["settings"])
        _STATE.restore(learner, fields)
        _TABLE.restore(learner._table, fields["roster"])
        learner._weights = LayerWeights.from_fields(fields["judge"])
        return learner

    def _layers(self, sums: Floats) -> Floats:
        """The lasting effects and then the corrections, as (2, layers, segments)."""
        sums = shrinkage.centred(sums, self._centre)
        lasting = shrinkage.posterior_mean(sums[:, 0], self._mixture)
        residuals = shrinkage.residual(sums[:, 1:], lasting)
        corrections, _ = shrinkage.posterior_mode(residuals, *_CORRECTION_SDS)
        layers = np.concatenate([lasting[:, None], corrections], axis=1)
        return shrinkage.uncentred(layers, self._centre)

    def _record_snapshot(self, last: int, window: int, delay: int) -> None:
        """Once any label has come late, keep what has been serving since the window `last`."""
        if delay > 0 or self._weights.snapshots.longest_delay:
            place = self._table.busiest(_SEGMENTS_IN_SNAPSHOTS)
            names = [self._table.names[at] for at in place.tolist()]
            layers = self._layers(self._table.sums.take(place, axis=2))
            self._weights.snapshots.add(last, LayerSnapshot(names, layers), window, delay)

    def _rebase(self, offset: float, slope: float) -> None:
        relative = len(_RELATIVE_HALF_LIVES) if self._half_life is None else 1
        absolute = self._table.sums[:, relative:]
        absolute[:] = shrinkage.rebased(absolute, offset, slope)
        self._weights.rebase(offset, slope)

    def _decay(self, windows: int) -> Floats:
        """The share of each layer that outlasts an update so many windows after the last."""
        if self._half_life is None:
            return np.array([0.5 ** (1 / life) for life in _HALF_LIVES])
        return np.full(2, 0.5 ** (windows / self._half_life))

    def _refit_prior(self) -> None:
        sums = self._table.sums[:, 0].take(self._table.busiest(_SEGMENTS_FOR_MIXTURE), axis=1)
        self._centre = float(sums[1].sum() / (sums[0].sum() or 1.0))
        self._mixture = shrinkage.fit_mixture(shrinkage.centred(sums, self._centre), self._mixture)


def _named_groups(cohorts: Sequence[tuple[int, GroupedRows]]) -> tuple[GroupedRows, Ints]:
    """The cohorts' groups but for the blank segment's, and the score window of each."""
    windows, tables = zip(*cohorts, strict=True)
    scored = np.repeat(windows, [len(table.scores) for table in tables])
    groups = GroupedRows.concatenated(tables)
    if groups.segments.names[0]:  # they are sorted, so a blank would be first
        return groups, scored
    named = groups.segments.codes > 0
    return groups[named], scored[named]


def _line_between(old: Floats, new: Floats, weight: Floats) -> tuple[float, float]:
    """The offset and slope that best turn the old shared log-odds into the new."""
    share, _ = quadratic_at(old, 0.0, weight, weight)
    share /= share.sum() or 1.0
    mean, change = share @ old, new - old
    spread = old - mean
    slope = 1 + float(share @ (spread * change) / (share @ spread**2 + _SLOPE_RIDGE))
    slope = min(max(slope, _SLOPE_RANGE[0]), _SLOPE_RANGE[1])
    return float(share @ new - slope * mean), slope
