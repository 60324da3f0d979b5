"""From unsorted rows to levels, by sorting. The result depends only on the order of the scores."""

import numpy as np

from fdstream._base.arrays import Flags, Floats
from fdstream.parse.array_inputs import Labels
from fdstream.sketch.levels import (
    CAPACITY,
    GRID,
    Levels,
    compacted,
    midpoints,
    run_starts,
    spans,
    ties_merged,
)

# Below this, the general path is quicker: its sort is slower, but it makes fewer calls.
_FEW_ROWS = 2000


def sorted_levels(scores: Floats, labels: Labels, weights: Floats | None) -> Levels:
    """At most `CAPACITY` levels for one or more valid rows."""
    if weights is None and len(scores) > _FEW_ROWS:
        is_positive = binary_labels(labels)
        if is_positive is not None:
            return _unweighted_levels(np.sort(scores), np.sort(scores.compress(is_positive)))
    return compacted(exact_levels(scores, labels, weights))


def exact_levels(scores: Floats, labels: Labels, weights: Floats | None) -> Levels:
    """A level for each distinct score among one or more valid rows, however many there are."""
    order = scores.argsort()
    positive = labels.take(order).astype(np.float64, copy=False)
    negative = 1 - positive
    if weights is not None:
        weights = weights.take(order)
        positive *= weights
        negative *= weights
    return ties_merged(scores.take(order), negative, positive)


def binary_labels(labels: Labels) -> Flags | None:
    """Which rows are positive, or None if some label is a fraction."""
    is_positive: Flags = labels.astype(bool, copy=False)
    return is_positive if labels.dtype.kind != "f" or (labels == is_positive).all() else None


def _unweighted_levels(scores: Floats, positives: Floats) -> Levels:
    """The same levels for whole labels of weight 1, from all the scores and the positives', sorted.

    Two sorts of values take half as long as one that also carries the labels along.
    """
    rows = len(scores)
    exact = bool(np.count_nonzero(scores[1:] != scores[:-1]) < CAPACITY)
    if exact:
        cuts = run_starts(scores)
    else:
        # A grid line falls in a run of ties, which goes whole to the side that has its middle.
        lines = GRID * rows
        crossed = scores[lines.astype(np.int64)]
        first, after = scores.searchsorted(crossed), scores.searchsorted(crossed, "right")
        cuts = np.where(first + after >= 2 * lines, first, after)
    starts, ends = spans(cuts, rows)
    positive = np.diff(positives.searchsorted(scores[starts]), append=len(positives)).astype(float)
    medians = scores[midpoints(starts, ends).astype(np.int64)]
    return Levels(medians, (ends - starts) - positive, positive, exact)
