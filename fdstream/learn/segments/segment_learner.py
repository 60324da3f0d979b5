"""Learns how each segment departs from the shared curve, lastingly and of late.

Every segment keeps its sums in several *layers*, each fading at its own pace. The first gives the
lasting departure. Each of the others gives a correction to it, and the `Judge` weighs them all.
A *following* layer moves with the shared curve, which suits drift that segments have in common.
An *anchored* layer stays put, as a separate calibrator would, which suits a shared curve that is
pulled about by one large segment or by a changing mix of them.
"""

import math
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats, Ints
from fdstream.learn.segments import shrinkage
from fdstream.learn.segments.cells import Cells
from fdstream.learn.segments.judge import Forecast, Judge
from fdstream.learn.segments.roster import Roster
from fdstream.learn.stacking import quadratic_at
from fdstream.model.segments import Lines

# Half-lives in windows with labels, where the user states none.
FOLLOWING = (math.inf, 0.5, 4, 32)
ANCHORED = (0.5, 4, 32, 512)
# The prior standard deviations of a correction's offset and slope.
CORRECTION_SPREADS = (0.35, 0.07)
# So many of the busiest segments stand for all, to keep a window quick and its state small.
SEGMENTS_FOR_SHARES = 2000
SEGMENTS_IN_FORECASTS = 256
# Where the log-odds of a window vary less than this, it shows no change in the shared slope.
_LEAST_VARIANCE = 0.05
# A shared curve that flattens or reverses at once must not erase what the anchored layers know.
_SLOPE_RANGE = (0.25, 4.0)

Shared = Callable[[Floats], Floats]


class SegmentLearner:
    """Turns the labels of successive windows into the `Lines` that serve the next one.

    Args:
        half_life: in windows, as for `ScoreLearner`.
        idle_limit: a segment expires after so many windows with labels, none of them its own.
    """

    def __init__(self, half_life: float | None, idle_limit: int) -> None:
        self._half_life, self._idle_limit = half_life, idle_limit
        layers = len(FOLLOWING + ANCHORED) if half_life is None else 2
        self._roster, self._judge = Roster.empty(layers), Judge.of(layers)
        self._shares = shrinkage.FIRST_SHARES
        self._centre = 0.0  # the mean shared log-odds, about which slopes turn
        self._window: int | None = None

    def learn_window(
        self, window: int, cohorts: Sequence[tuple[int, Cells]], before: Shared, after: Shared
    ) -> None:
        """Learn a window's labels, given the shared curve before and after it learned them."""
        cells, scored = _named_cells(cohorts)
        segments, (weight, positive, _) = cells.segments, cells.sums
        roster = self._roster
        place = roster.admit(segments.names, cells.totals()[2])
        if len(place):
            layers = self._layers(roster.sums.take(place, axis=2))
            shared = after(cells.scores)
            if self._window is not None:
                old = before(cells.scores)
                self._judge.learn(
                    Forecast(self._window, segments.names, layers), cells, scored, old
                )
                self._keep_forecast(self._window, window, window - int(scored.min()))
                self._rebase(*_line_between(old, shared, weight))
                roster.sums *= self._kept(window - self._window)[:, None]
            else:
                self._centre = float(shared @ weight / (weight.sum() or 1.0))
            expected = self._judge.stack.weights @ layers
            sums = shrinkage.sums_near(
                expected, self._centre, segments.codes, shared, weight, positive
            )
            roster.add(place, sums)
            self._window = window
        roster.trim(self._idle_limit)
        self._refit_shares()

    def rewind(self, window: int) -> None:
        """Take any later folds to have happened just before `window`."""
        if self._window is not None and self._window >= window:
            self._judge.rewind(window)
            self._window = window - 1

    def lines(self) -> Lines | None:
        """What serves from the next window on; None if every segment has expired."""
        names, sums = self._roster.names, self._roster.sums
        if not names:
            return None
        departures = self._judge.stack.weights @ self._layers(sums)
        offsets, changes = shrinkage.upright(departures, sums[:, 0], self._centre)
        return Lines(list(names), offsets, 1 + changes)

    def to_bytes(self) -> bytes:
        return codec.pack(
            "segments",
            settings=[self._half_life, self._idle_limit],
            roster=vars(self._roster),
            judge=self._judge.to_dict(),
            shares=self._shares,
            centre=self._centre,
            window=self._window,
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = codec.unpack("segments", data)
        learner = cls(*fields["settings"])
        learner._roster, learner._judge = (
            Roster(**fields["roster"]),
            Judge.from_dict(fields["judge"]),
        )
        learner._shares, learner._centre = fields["shares"], fields["centre"]
        learner._window = fields["window"]
        return learner

    def _layers(self, sums: Floats) -> Floats:
        """The lasting departures and then the corrections, as (2, layers, segments)."""
        sums = shrinkage.centred(sums, self._centre)
        lasting = shrinkage.lasting(sums[:, 0], self._shares)
        corrections, _ = shrinkage.shrunk(
            shrinkage.beyond(sums[:, 1:], lasting), *CORRECTION_SPREADS
        )
        layers = np.concatenate([lasting[:, None], corrections], axis=1)
        return shrinkage.uncentred(layers, self._centre)

    def _keep_forecast(self, last: int, window: int, delay: int) -> None:
        """Once labels have come late, note what has been serving since the last fold."""
        self._judge.longest_delay = max(self._judge.longest_delay, delay)
        if self._judge.longest_delay:
            place = self._roster.busiest(SEGMENTS_IN_FORECASTS)
            names = [self._roster.names[at] for at in place.tolist()]
            layers = self._layers(self._roster.sums.take(place, axis=2))
            self._judge.remember(Forecast(last, names, layers), window)

    def _rebase(self, offset: float, slope: float) -> None:
        anchored = self._roster.sums[:, len(FOLLOWING) if self._half_life is None else 1 :]
        anchored[:] = shrinkage.rebased(anchored, offset, slope)
        self._judge.rebase(offset, slope)

    def _kept(self, windows: int) -> Floats:
        """The share of each layer that outlasts one fold, this many windows after the last."""
        if self._half_life is None:
            return np.array([0.5 ** (1 / life) for life in FOLLOWING + ANCHORED])
        return np.full(2, 0.5 ** (windows / self._half_life))

    def _refit_shares(self) -> None:
        sums = self._roster.sums[:, 0].take(self._roster.busiest(SEGMENTS_FOR_SHARES), axis=1)
        self._centre = float(sums[1].sum() / (sums[0].sum() or 1.0))
        self._shares = shrinkage.likelier_shares(
            shrinkage.centred(sums, self._centre), self._shares
        )


def _named_cells(cohorts: Sequence[tuple[int, Cells]]) -> tuple[Cells, Ints]:
    """The cohorts' cells but for the blank segment's, and the score window of each."""
    windows, tables = zip(*cohorts, strict=True)
    scored = np.repeat(windows, [len(table.scores) for table in tables])
    cells = Cells.stacked(tables)
    if cells.segments.names[0]:  # they are sorted, so a blank would be first
        return cells, scored
    named = cells.segments.codes > 0
    cells = Cells(cells.segments[named].trimmed(), cells.scores[named], cells.sums[:, named])
    return cells, scored[named]


def _line_between(old: Floats, new: Floats, weight: Floats) -> tuple[float, float]:
    """The offset and slope that best turn the old shared log-odds into the new."""
    share, _ = quadratic_at(old, 0.0, weight, weight)
    share /= share.sum() or 1.0
    mean, change = share @ old, new - old
    spread = old - mean
    slope = 1 + float(share @ (spread * change) / (share @ spread**2 + _LEAST_VARIANCE))
    slope = min(max(slope, _SLOPE_RANGE[0]), _SLOPE_RANGE[1])
    return float(share @ new - slope * mean), slope
