"""Levels: scores in ascending order, each with its negative and positive weight.

These functions never change their inputs, so sketches can share arrays.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdstream._base.arrays import Floats, Ints
from fdstream.curve import Curve

# Three float64 a level, so a full sketch and its header stay under 128,000 bytes.
CAPACITY = 5300
# Compaction leaves room for this many new levels, so that small additions seldom repeat it.
_HEADROOM = 600
# How many levels a merge of many sketches gathers before it compacts them.
_MAX_WAITING = 1 << 18

# Compaction joins the levels whose mid-ranks fall in one cell of a fixed grid. A cell spans
# 1/3600 of the weight; toward either end it narrows to 1.25% of its distance from that end,
# until it is so near that cells stay even, at about one part in two million.
_CELL = 1 / 3600
_TAIL_CELL = 0.0125
_TAIL_END = 4e-5


def _grid(cell: float) -> Floats:
    tail_start = cell / _TAIL_CELL
    steps = round(np.log(tail_start / _TAIL_END) / _TAIL_CELL)
    end = np.linspace(0, _TAIL_END, round(1 / _TAIL_CELL), endpoint=False)[1:]
    tail = np.concatenate([end, np.geomspace(_TAIL_END, tail_start, steps, endpoint=False)])
    middle = np.linspace(tail_start, 1 - tail_start, round((1 - 2 * tail_start) / cell) + 1)
    # The shift keeps lines off round fractions, where rounding would decide a level's side.
    lines: Floats = np.concatenate([tail, middle, 1 - tail[::-1]]) + np.pi * 1e-10
    return lines


GRID = _grid(_CELL)
# Levels that were joined before leave many cells empty, so a finer grid often fits as well.
_FINE_GRID = _grid(1 / 5200)


def cell_widths(ranks: Floats) -> Floats:
    """The share of the weight that a grid cell spans at each rank."""
    return np.clip(np.minimum(ranks, 1 - ranks) * _TAIL_CELL, _TAIL_END * _TAIL_CELL, _CELL)


@dataclass(frozen=True, eq=False)
class Levels:
    """Strictly ascending scores, each one that was really seen, and the weight held at each.

    They are `exact` until compaction joins the weight of different scores in one level.
    """

    score: Floats
    negative: Floats
    positive: Floats
    exact: bool = True

    def __len__(self) -> int:
        return len(self.score)

    @cached_property
    def weight(self) -> Floats:
        """Of each level: the paper's degeneracy g."""
        return self.negative + self.positive

    @cached_property
    def rank(self) -> Floats:
        """The mid-rank x = (weight above + g/2) / total weight; 0 is the highest score."""
        if not len(self):
            return self.weight
        from_top = np.cumsum(self.weight[::-1])[::-1]
        # The mean of a level's two edges stays monotone under rounding.
        edges = from_top.copy()
        edges[:-1] += from_top[1:]
        rank: Floats = edges / (2 * from_top[0])
        return rank

    @cached_property
    def rank_curve(self) -> Curve:
        """From any score to its rank."""
        return Curve(self.score, self.rank) if self.exact else Curve(*_knots_around_ties(self))


EMPTY = Levels(np.empty(0), np.empty(0), np.empty(0))


def run_starts(ordered: Floats | Ints) -> Ints:
    """Where each run of equal values begins, in a sorted array that is not empty."""
    begins = np.empty(len(ordered), dtype=bool)
    begins[0] = True
    np.not_equal(ordered[1:], ordered[:-1], out=begins[1:])
    return begins.nonzero()[0]


def ties_merged(score: Floats, negative: Floats, positive: Floats, exact: bool = True) -> Levels:
    """One level for each distinct score, from rows in ascending order."""
    starts = run_starts(score)
    if len(starts) == len(score):
        return Levels(score, negative, positive, exact)
    return Levels(
        score[starts], np.add.reduceat(negative, starts), np.add.reduceat(positive, starts), exact
    )


def merged_levels(parts: Iterable[Levels]) -> Levels:
    """At most `CAPACITY` levels for all the weight in `parts`, using bounded memory."""
    waiting: list[Levels] = []
    size = 0
    for part in parts:
        waiting.append(part)
        size += len(part)
        if size > _MAX_WAITING:
            waiting, size = [compacted(_union(waiting))], 0
    return compacted(_union(waiting))


def _union(parts: Sequence[Levels]) -> Levels:
    parts = [part for part in parts if len(part)]
    if len(parts) <= 1:
        return parts[0] if parts else EMPTY
    score = np.concatenate([part.score for part in parts])
    # The stable sort merges sorted runs, which only pays while they are few.
    order = score.argsort(kind="stable" if len(parts) <= 4 else None)
    return ties_merged(
        score.take(order),
        np.concatenate([part.negative for part in parts]).take(order),
        np.concatenate([part.positive for part in parts]).take(order),
        all(part.exact for part in parts),
    )


def compacted(levels: Levels) -> Levels:
    """If there are too many levels, join those that share a grid cell, at their median score.

    Only the order of the scores matters. A level two cells wide is alone in its cell, so heavy
    ties keep their own level, and no weight ever crosses them.
    """
    if len(levels) <= CAPACITY:
        return levels
    upto = np.cumsum(levels.weight)
    below = np.concatenate([[0.0], upto])
    middles = (below[:-1] + upto) / (2 * upto[-1])
    for grid in [GRID] if levels.exact else [_FINE_GRID, GRID]:
        starts, ends = spans(middles.searchsorted(grid), len(levels))
        if len(starts) <= CAPACITY - _HEADROOM:
            break
    medians = np.searchsorted(upto, midpoints(below[starts], below[ends])).clip(starts, ends - 1)
    return Levels(
        levels.score[medians],
        np.add.reduceat(levels.negative, starts),
        np.add.reduceat(levels.positive, starts),
        exact=False,
    )


def spans(cuts: Ints, size: int) -> tuple[Ints, Ints]:
    """The starts and ends of the non-empty pieces that ascending `cuts` make of `size` items."""
    edges = np.concatenate([[0], cuts, [size]])
    edges = edges[run_starts(edges)]
    return edges[:-1], edges[1:]


def midpoints(low: Floats | Ints, high: Floats | Ints) -> Floats:
    """Midpoints, nudged down and up in turn so that evenly split groups do not all lean one way."""
    half = (high - low) * (0.5 - 1e-6)
    half[1::2] *= 1 + 4e-6
    middle: Floats = low + half
    return middle


def _knots_around_ties(levels: Levels) -> tuple[Floats, Floats]:
    """The levels' scores and ranks, with one more on each side of every heavy tie.

    Compaction makes no level wider than two cells, so a wider one is tied at its own score, and
    the rank jumps across it. The jump stops just short of the edges, so that order is kept.
    """
    score, rank = levels.score, levels.rank
    half = levels.weight / levels.weight.sum() / 2
    (heavy,) = (half > cell_widths(rank)).nonzero()
    if not len(heavy):
        return score, rank
    largest = np.finfo(np.float64).max
    sides = (np.nextafter(score[heavy], end) for end in (-largest, largest))
    score, first = np.unique(np.concatenate([score, *sides]), return_index=True)
    lower, upper = rank[heavy] + half[heavy], rank[heavy] - half[heavy]
    rank = np.concatenate([rank, lower - cell_widths(lower) / 4, upper + cell_widths(upper) / 4])
    return score, np.minimum.accumulate(rank[first])
