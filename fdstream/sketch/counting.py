"""From very many rows to levels, by counting them into bins, which is quicker than any sort.

A bin's score is the median of a sample of its rows. A light bin becomes one level at that score. A
heavy bin counts only the rows tied at that score, and its uncounted rows are sorted. The sample
suggests which bins are heavy and the totals confirm it, so it affects speed but not rank error.
"""

from itertools import chain

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream._base.blocks import blocks, map_in_threads
from fdstream._base.buckets import Buckets, bucket_maps, sorted_sample
from fdstream.parse.array_inputs import Labels
from fdstream.sketch.levels import CAPACITY, Levels, cell_widths, merged_levels, run_starts, spans
from fdstream.sketch.sorting import binary_labels, exact_levels, sorted_levels

# Up to this many rows are sorted; a sort of that size stays in the processor's cache.
MAX_SORTED = 1 << 18

_SAMPLE = 1 << 16
_BUCKETS = 1 << 17
# Of the sample. A grid cell needs several bins, yet the bins' totals must fit in the cache.
_ROWS_PER_BIN = 6
# Below this share of the rows, sorting the ties is quicker than checking every row for them.
_FEW_TIES = 0.02
# The weight at which a bin is taken to be heavy, in cells of the sketch's grid.
_HEAVY_BIN = 0.9
# Trying another map takes as long as sorting this many rows.
_TRIAL_COST = 40_000


def levels_of(scores: Floats, labels: Labels, weights: Floats | None) -> Levels:
    """The levels of any number of valid rows."""
    bins = _best_bins(scores) if len(scores) > MAX_SORTED else None
    if bins is None:
        chunks = blocks(len(scores), MAX_SORTED)
        return merged_levels(sorted_levels(*_rows(scores, labels, weights, at)) for at in chunks)
    while True:
        negative, positive, uncounted = bins.count(scores, labels, weights)
        used = negative + positive > 0
        counted = Levels(bins.score[used], negative[used], positive[used], bins.exact)
        # The rest is compacted together with the counted ties, so that no weight crosses one.
        picks = (uncounted[at] for at in blocks(len(uncounted), MAX_SORTED))
        rest = (exact_levels(*_rows(scores, labels, weights, at)) for at in picks)
        levels = merged_levels(chain([counted], rest))
        shares = (negative + positive) / levels.weight.sum()
        cells = cell_widths(levels.rank[levels.score[:-1].searchsorted(bins.score)])
        # A light bin may be as wide as compaction makes a level. In the tails, where the sample is
        # thin and the bound on error has more to spare, it may be twice that.
        if (bins.heavy | (shares <= 2 * np.minimum(2 * cells, cells.max()))).all():
            return levels
        bins.heavy |= shares > _HEAVY_BIN * cells


class _Bins:
    """Runs of buckets that hold about the same share of the sorted `sample`."""

    def __init__(self, buckets: Buckets, sample: Floats, exact: bool) -> None:
        self._buckets, self.exact = buckets, exact
        places = buckets.within(sample)
        if exact:  # every score may need its own level, so no bin may join two
            cuts = run_starts(places)
        else:
            # A bucket that holds two marks is crowded, and is cut off on both sides.
            marks = places[::_ROWS_PER_BIN]
            crowded = marks[1:][marks[1:] == marks[:-1]]
            cuts = places.searchsorted(np.sort(np.concatenate([marks, crowded + 1])))
        starts, ends = spans(cuts, len(sample))
        self._widths = np.diff(places[starts[1:]], prepend=0, append=buckets.size)
        middles, counts = (starts + ends) // 2, ends - starts
        self.score = sample[middles]  # where most of a bin is tied, its median is the tied score
        allowed = _HEAVY_BIN * len(sample) * cell_widths(middles / len(sample))
        self.heavy: Flags = (counts > allowed) | exact
        in_heavy = self.heavy.repeat(counts)
        tied_share = np.mean(in_heavy & (self.score.repeat(counts) == sample))
        self._counts_ties = tied_share > _FEW_TIES
        self.uncounted_share = float(np.mean(in_heavy) - self._counts_ties * tied_share)

    def count(
        self, scores: Floats, labels: Labels, weights: Floats | None
    ) -> tuple[Floats, Floats, Ints]:
        """The negative and the positive weight in each bin, and the rows left uncounted."""
        # Bin i has two slots: 2i for its negatives, and the next for its positives.
        discard = 2 * len(self.score)
        first_slots = np.arange(0, discard, 2, dtype=np.uint16)
        if not self._counts_ties:
            first_slots[self.heavy] = discard
        table = first_slots.repeat(self._widths)
        required = np.where(self.heavy, self.score, np.nan).repeat(2)

        def count_part(part: slice) -> tuple[Floats, Ints]:
            totals, uncounted = np.zeros(discard + 2), []
            for rows in blocks(part):
                some = scores[rows]
                slots = table.take(self._buckets(some), mode="clip")
                if self._counts_ties:
                    wanted = required.take(slots, mode="wrap")
                    np.putmask(slots, (some < wanted) | (some > wanted), discard)  # never for NaN
                uncounted.append((slots == discard).nonzero()[0] + rows.start)
                _add(totals, slots, labels[rows], 1.0 if weights is None else weights[rows])
            return totals, np.concatenate(uncounted)

        totals, uncounted = zip(*map_in_threads(count_part, len(scores)), strict=True)
        negative, positive = np.sum(totals, axis=0)[:discard].reshape(-1, 2).T
        return negative, positive, np.concatenate(uncounted)


def _add(totals: Floats, slots: NDArray[np.uint16], labels: Labels, weight: Floats | float) -> None:
    is_positive = binary_labels(labels)
    if is_positive is None:
        np.add.at(totals, slots, (1 - labels) * weight)
        np.add.at(totals, slots + 1, labels * weight)
    else:
        np.add.at(totals, (slots + is_positive.view(np.uint8)).astype(np.int64), weight)


def _best_bins(scores: Floats) -> _Bins | None:
    """The bins that leave the fewest rows uncounted; None if they would leave most."""
    sample = sorted_sample(scores, _SAMPLE)
    exact = len(run_starts(sample)) <= CAPACITY
    # The tails are too thinly sampled, and must not stretch the range. They fall in the first and
    # last bins, and so are sorted.
    tail = _SAMPLE // 128
    low, high = (sample[0], sample[-1]) if exact else (sample[tail], sample[-tail])
    unavoidable = 0 if exact else 3 * tail / _SAMPLE
    best, fewest = None, 0.6
    for buckets in bucket_maps(low, high, _BUCKETS):
        bins = _Bins(buckets, sample, exact)
        if bins.uncounted_share < fewest:
            best, fewest = bins, bins.uncounted_share
        if (fewest - unavoidable) * len(scores) < _TRIAL_COST:
            break
    return best


def _rows(
    scores: Floats, labels: Labels, weights: Floats | None, rows: slice | Ints
) -> tuple[Floats, Labels, Floats | None]:
    return scores[rows], labels[rows], None if weights is None else weights[rows]
