"""From very many rows to levels, by counting them into bins, which is quicker than any sort.

A light bin becomes one level, at the score of a member. A heavy bin counts only the rows tied with
its member, and its other rows, the strays, are sorted. A sample suggests which bins are heavy and
the totals confirm it, so the sample affects speed but not the bound on rank error.
"""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream._base.blocks import blocks, in_parts
from fdstream._base.buckets import Buckets, bucket_maps, sample
from fdstream.parse.array_inputs import Labels
from fdstream.sketch.levels import CAPACITY, Levels, cell_widths, groups, merged_levels, run_starts
from fdstream.sketch.sorting import exact_levels, sorted_levels, whole_positives

# Up to this many rows are sorted; a sort of that size stays in the processor's cache.
MAX_SORTED = 1 << 18

_SAMPLE = 1 << 16
_BUCKETS = 1 << 17
# Of the sample. Bins must be several to a cell, yet few enough for their totals to stay cached.
_ROWS_PER_BIN = 6
# Below this share of the rows, sorting the ties is quicker than checking every row for them.
_FEW_TIES = 0.02
# The weight at which a bin is taken to be heavy, in cells of the sketch's grid.
_HEAVY = 0.9
# Trying another map takes as long as sorting this many strays.
_TRIAL_COST = 40_000


def levels_of(scores: Floats, labels: Labels, weights: Floats | None) -> Levels:
    """The levels of any number of valid rows."""
    bins = _best_bins(scores) if len(scores) > MAX_SORTED else None
    if bins is None:
        chunks = blocks(len(scores), MAX_SORTED)
        return merged_levels(sorted_levels(*_rows(scores, labels, weights, at)) for at in chunks)
    while True:
        negative, positive, strays = bins.count(scores, labels, weights)
        used = negative + positive > 0
        counted = Levels(bins.member[used], negative[used], positive[used], bins.exact)
        # Strays are compacted only beside the counted ties, so that none of them crosses one.
        picks = (strays[at] for at in blocks(len(strays), MAX_SORTED))
        rest = (exact_levels(*_rows(scores, labels, weights, at)) for at in picks)
        levels = merged_levels(chain([counted], rest))
        shares = (negative + positive) / levels.weight.sum()
        cells = cell_widths(levels.rank[levels.score[:-1].searchsorted(bins.member)])
        # A light bin may be as wide as compaction makes a level. In the tails, where the sample is
        # thin and the bound on error has more to spare, it may be twice that.
        if (bins.heavy | (shares <= 2 * np.minimum(2 * cells, cells.max()))).all():
            return levels
        bins.heavy |= shares > _HEAVY * cells


class _Bins:
    """Runs of buckets that hold about the same share of the sorted sample `probe`."""

    def __init__(self, buckets: Buckets, probe: Floats, exact: bool) -> None:
        self._buckets, self.exact = buckets, exact
        places = buckets.within(probe)
        if exact:  # every score may need its own level, so no bin may join two
            cuts = run_starts(places)
        else:
            # A bucket that holds two marks is crowded, and is cut off on both sides.
            marks = places[::_ROWS_PER_BIN]
            crowded = marks[1:][marks[1:] == marks[:-1]]
            cuts = places.searchsorted(np.sort(np.concatenate([marks, crowded + 1])))
        starts, ends = groups(cuts, len(probe))
        self._widths = np.diff(places[starts[1:]], prepend=0, append=buckets.size)
        middles, counts = (starts + ends) // 2, ends - starts
        self.member = probe[middles]  # where most of a bin is tied, its median is the tied score
        allowed = _HEAVY * len(probe) * cell_widths(middles / len(probe))
        self.heavy: Flags = (counts > allowed) | exact
        in_heavy = self.heavy.repeat(counts)
        tied_share = np.mean(in_heavy & (self.member.repeat(counts) == probe))
        self._spares_ties = tied_share > _FEW_TIES
        self.stray_share = float(np.mean(in_heavy) - self._spares_ties * tied_share)

    def count(
        self, scores: Floats, labels: Labels, weights: Floats | None
    ) -> tuple[Floats, Floats, Ints]:
        """The negative and the positive weight in each bin, and the strays that they leave out."""
        # Bin i has two slots: 2i for its negatives, and the next for its positives.
        nowhere = 2 * len(self.member)
        first_slots = np.arange(0, nowhere, 2, dtype=np.uint16)
        if not self._spares_ties:
            first_slots[self.heavy] = nowhere
        table = first_slots.repeat(self._widths)
        required = np.where(self.heavy, self.member, np.nan).repeat(2)

        def count_part(part: slice) -> tuple[Floats, Ints]:
            totals, strays = np.zeros(nowhere + 2), []
            for rows in blocks(part):
                some = scores[rows]
                slots = table.take(self._buckets(some), mode="clip")
                if self._spares_ties:
                    wanted = required.take(slots, mode="wrap")
                    np.putmask(slots, (some < wanted) | (some > wanted), nowhere)  # never for NaN
                strays.append((slots == nowhere).nonzero()[0] + rows.start)
                _add(totals, slots, labels[rows], 1.0 if weights is None else weights[rows])
            return totals, np.concatenate(strays)

        totals, strays = zip(*in_parts(count_part, len(scores)), strict=True)
        negative, positive = np.sum(totals, axis=0)[:nowhere].reshape(-1, 2).T
        return negative, positive, np.concatenate(strays)


def _add(totals: Floats, slots: NDArray[np.uint16], labels: Labels, weight: Floats | float) -> None:
    is_positive = whole_positives(labels)
    if is_positive is None:
        np.add.at(totals, slots, (1 - labels) * weight)
        np.add.at(totals, slots + 1, labels * weight)
    else:
        np.add.at(totals, (slots + is_positive.view(np.uint8)).astype(np.int64), weight)


def _best_bins(scores: Floats) -> _Bins | None:
    """The bins with the fewest strays, unless most rows would be strays."""
    probe = sample(scores, _SAMPLE)
    exact = len(run_starts(probe)) <= CAPACITY
    # The tails are too thinly sampled, and must not stretch the range. They fall in the first and
    # last bins, and so are sorted.
    tail = _SAMPLE // 128
    low, high = (probe[0], probe[-1]) if exact else (probe[tail], probe[-tail])
    unavoidable = 0 if exact else 3 * tail / _SAMPLE
    best, fewest = None, 0.6
    for buckets in bucket_maps(low, high, _BUCKETS):
        bins = _Bins(buckets, probe, exact)
        if bins.stray_share < fewest:
            best, fewest = bins, bins.stray_share
        if (fewest - unavoidable) * len(scores) < _TRIAL_COST:
            break
    return best


def _rows(
    scores: Floats, labels: Labels, weights: Floats | None, rows: slice | Ints
) -> tuple[Floats, Labels, Floats | None]:
    return scores[rows], labels[rows], None if weights is None else weights[rows]
