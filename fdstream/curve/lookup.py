"""Finding each score's piece of a curve, with exactly the results of a binary search.

A large batch first goes through a table of buckets. The few scores that the table cannot answer,
because a knot lies in their bucket, are left for another table or for the search.
"""

import sys
from bisect import bisect_right
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fdstream._base.arrays import Flags, Floats
from fdstream._base.blocks import blocks, map_in_threads
from fdstream._base.buckets import Buckets, bucket_maps, sorted_sample
from fdstream.curve.pieces import Pieces

_BUCKETS_PER_KNOT, _MAX_BUCKETS = 384, 1 << 17
_SAMPLE = 512
# Fewer rows than this are searched sooner than a table is made.
_TABLE_ROWS = 12_000
# Between these sizes, sorting the scores first saves more of the search's time than it takes.
_FEW_ROWS, _MANY_ROWS = 100, 1 << 18

# Costs, counted in binary searches: to try one more map on the sample, and, for each row, to look
# up its anchor.
_TRIAL_COST = 1500
_ANCHOR_COST = 0.04

Finish = Callable[[Floats], None]
"""A last step that changes values in place, such as from log-odds to probabilities."""


def _unchanged(values: Floats) -> None:
    pass


class Lookup:
    """The values of `pieces` at any scores."""

    def __init__(self, knots: Floats, pieces: Pieces) -> None:
        self.knots, self.pieces = knots, pieces

    def __call__(self, scores: Floats, finish: Finish = _unchanged) -> Floats:
        """`finish` gets each block of values while it is still cached."""
        scores = np.asarray(scores, dtype=np.float64)
        table = _best_table(self, scores, finish) if len(scores) > _TABLE_ROWS else None
        if table is None:
            return self.search(scores, finish)
        results = np.empty(len(scores))

        def evaluate(part: slice) -> None:
            with np.errstate(invalid="ignore", over="ignore"):
                missed = (table.evaluate(scores[rows], results[rows]) for rows in blocks(part))
                (left,) = np.concatenate(list(missed)).nonzero()
            # Another table pays only if many are left, and this one took a good share.
            rest = self if 0.04 < len(left) / (part.stop - part.start) < 0.9 else self.search
            results[part][left] = rest(scores[part].take(left), finish)

        map_in_threads(evaluate, len(scores))
        return results

    def search(self, scores: Floats, finish: Finish) -> Floats:
        if _FEW_ROWS < len(scores) < _MANY_ROWS:
            order, pieces = scores.argsort(), np.empty(len(scores), dtype=np.int64)
            pieces[order] = self.knots.searchsorted(scores.take(order), "right")
        else:
            pieces = self.knots.searchsorted(scores, "right")
        results = np.empty(len(scores))
        with np.errstate(invalid="ignore"):
            self.pieces(scores, pieces, results)
        finish(results)
        return results

    def at(self, score: float) -> float:
        """The same operations on one score."""
        knots, pieces = self._floats
        anchor, width, slope, offset = pieces[bisect_right(knots, score)]
        return (score - anchor) / width * slope + offset

    @cached_property
    def _floats(self) -> tuple[list[float], list[tuple[float, float, float, float]]]:
        return self.knots.tolist(), self.pieces.as_floats()


class _PieceTable:
    """For each bucket, the piece that holds all of it, or else a line that gives NaN."""

    def __init__(self, lookup: Lookup, buckets: Buckets, anchored: bool, finish: Finish) -> None:
        self._buckets, self._finish, pieces = buckets, finish, lookup.pieces
        if not anchored and pieces.anchors is not None:
            pieces = Pieces(np.where(pieces.anchors, np.nan, pieces.lines), None, None)
        starts = buckets.within(lookup.knots)
        edges = np.concatenate([[0], starts, [buckets.size]])
        self._pieces = pieces.repeated(edges[1:] - edges[:-1])
        self._pieces.lines[starts[starts == buckets.within(_just_before(lookup.knots))]] = np.nan

    def evaluate(self, scores: Floats, out: Floats) -> Flags:
        """Fill `out`, and return where that could not be done."""
        self._pieces(scores, self._buckets(scores), out)
        missed = np.isnan(out)
        self._finish(out)
        return missed


class _KnotTable:
    """For each bucket, one knot in it and the finished value there. Ties lie on the knots."""

    def __init__(self, lookup: Lookup, buckets: Buckets, finish: Finish) -> None:
        self._buckets = buckets
        self._known = np.full(buckets.size, np.nan, np.complex128)
        results = lookup.search(lookup.knots, finish)
        self._known[buckets.within(lookup.knots)] = lookup.knots + 1j * results

    def evaluate(self, scores: Floats, out: Floats) -> Flags:
        """Fill `out`, and return where that could not be done."""
        known = self._known.take(self._buckets(scores), mode="clip")
        out[:] = known.imag
        missed: Flags = known.real != scores
        return missed


def _best_table(lookup: Lookup, scores: Floats, finish: Finish) -> _PieceTable | _KnotTable | None:
    """The table that answers most of a sample, if any answers a good part."""
    knots, rows = lookup.knots, len(scores)
    sample = sorted_sample(scores, _SAMPLE)
    pieces = knots.searchsorted(sample, "right")
    tied = np.count_nonzero(knots[pieces - 1] == sample) > 0.9 * _SAMPLE
    max_buckets = min(_BUCKETS_PER_KNOT * len(knots), _MAX_BUCKETS, rows // 4)
    marks = np.concatenate([knots, _just_before(knots), sample])
    best, lowest = None, 0.7
    for trials, buckets in enumerate(bucket_maps(*_dense_range(knots, sample), max_buckets), 1):
        if (lowest - buckets.cost) * rows < trials * _TRIAL_COST:
            break
        found = buckets.within(marks)
        starts, before, wanted = found[: len(knots)], found[len(knots) : -_SAMPLE], found[-_SAMPLE:]
        crowded = starts[1:][starts[1:] == starts[:-1]] if tied else starts[starts == before]
        missed = np.count_nonzero(
            crowded.searchsorted(wanted, "right") - crowded.searchsorted(wanted)
        )
        if (cost := missed / _SAMPLE + buckets.cost) < lowest:
            best, lowest = buckets, cost
    if best is None:
        return None
    if tied:
        return _KnotTable(lookup, best, finish)
    _, anchors, widths = lookup.pieces
    share = 0 if anchors is None else int(np.count_nonzero(anchors[pieces])) / _SAMPLE
    anchored = widths is not None or share > _ANCHOR_COST
    return _PieceTable(lookup, best, anchored, finish)


def _dense_range(knots: Floats, sample: Floats) -> tuple[float, float]:
    """The range of the knots, without any that lie far from nearly all of the scores."""
    low, high = sample.item(_SAMPLE // 100), sample.item(-_SAMPLE // 100)
    first, last = knots.item(0), knots.item(-1)
    if not low < high:
        return first, last
    return max(first, low - 2 * (high - low)), min(last, high + 2 * (high - low))


def _just_before(knots: Floats) -> Floats:
    """If this shares its knot's bucket, that bucket holds scores of more than one piece."""
    before: Floats = np.nextafter(knots, -sys.float_info.max)
    return before
