"""Cheap, order-preserving maps from scores to the buckets of a table.

A table look-up costs a small part of a binary search or a sort, but only helps where scores do not
crowd into a few buckets. So there are several maps, and callers try them on a sample.

They all rest on this: a positive float's bits, read as an integer, are exactly in its order, and
close to its logarithm.
"""

import math
from collections.abc import Iterator

import numpy as np

from fdstream._base.arrays import Floats, Ints

# How near an end, as a share of the range, a map still tells scores apart. At 1, buckets are even.
_LOG_DEPTHS = (1.0, 2.0**-9, 2.0**-20)
_LOGIT_DEPTHS = (2.0**-7, 2.0**-15, 2.0**-31, 2.0**-60, 2.0**-250, 2.0**-1000)


class Buckets:
    """Up to `max_buckets` from `low` to `high`, which narrow toward `low`, and one on each side.

    A number beyond the table stands for its nearest end, as in `table.take(..., mode="clip")`.
    """

    cost = 0.0
    """Extra time for each row, in binary searches."""

    def __init__(self, low: float, high: float, max_buckets: int, depth: float) -> None:
        self._low, self._high = low, high
        self._below = math.nextafter(low - depth * (high - low), -math.inf)
        self._above = math.nextafter(high + depth * (high - low), math.inf)
        first, last = self._bits(np.array([low, high])).tolist()
        self._shift = max(((last - first - 1) // max_buckets).bit_length(), 1)
        self._first = (first >> self._shift) - 1
        self.size: int = (last >> self._shift) - self._first + 2

    def __call__(self, scores: Floats) -> Ints:
        with np.errstate(over="ignore"):  # infinity keeps its order too
            buckets = self._bits(scores)
        buckets >>= self._shift
        buckets -= self._first
        return buckets

    def within(self, scores: Floats) -> Ints:
        """The same, but never beyond the table."""
        return np.minimum(np.maximum(self(scores), 0), self.size - 1)

    def _bits(self, scores: Floats) -> Ints:
        return (scores - self._below).view(np.int64)


class _LogitBuckets(Buckets):
    """Buckets that narrow toward both ends, where saturated scores crowd."""

    cost = 0.03

    def _bits(self, scores: Floats) -> Ints:
        inside = scores.clip(self._low, self._high)
        bits: Ints = (inside - self._below).view(np.int64)
        bits -= np.subtract(self._above, inside, out=inside).view(np.int64)
        return bits


def bucket_maps(low: float, high: float, max_buckets: int) -> Iterator[Buckets]:
    """The maps worth trying, cheapest first; none if the range is empty or could overflow."""
    low, high = float(low), float(high)
    if -1e307 < low < high < 1e307:
        yield from (Buckets(low, high, max_buckets, depth) for depth in _LOG_DEPTHS)
        yield from (_LogitBuckets(low, high, max_buckets, depth) for depth in _LOGIT_DEPTHS)


def sorted_sample(scores: Floats, size: int) -> Floats:
    """`size` scores in ascending order, at golden-ratio strides, which match no cycle."""
    stride = int(len(scores) * (5**0.5 - 1) / 2) | 1
    return np.sort(scores[np.arange(size) * stride % len(scores)])
