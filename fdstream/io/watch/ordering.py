"""The keys by which files are merged: rows' times, with the wrong ones replaced."""

from bisect import bisect_right

import numpy as np

from fdstream.arrays import Ints
from fdstream.durations import DAY
from fdstream.io.messages import NO_TIME, wall_clock

_FAR = 30 * DAY
_FEW = 0.1


def merge_keys(times: Ints, earlier: int = 0) -> Ints:
    """Keys that never fall, for consecutive rows of one file that follow `earlier` others.

    The longest run of times in order is trusted, and each other row stays behind its neighbour.

    >>> merge_keys(np.array([900, 1, 2, NO_TIME, 700, 800, 3, -50, 4, 5])).tolist()
    [1, 1, 2, 2, 2, 2, 3, 3, 4, 5]
    """
    trusted = np.flatnonzero((times > NO_TIME) & (times < wall_clock() + DAY))
    if not len(trusted):
        return np.full(len(times), NO_TIME)
    # A wrong time at either end of a file is in order, so only its distance gives it away.
    lead = times[trusted] - np.median(times[trusted])
    is_far = (lead if earlier else np.abs(lead)) > _FAR
    if is_far.sum() <= _FEW * (earlier + len(trusted)):
        trusted = trusted[~is_far]
    if np.any(np.diff(times[trusted]) < 0):
        trusted = trusted[_longest_rising(times[trusted].tolist())]
    keys = np.full(len(times), times[trusted[0]])
    keys[trusted] = times[trusted]
    return np.maximum.accumulate(keys)


def _longest_rising(values: list[int]) -> list[int]:
    """The positions of a longest non-decreasing subsequence, by patience sorting."""
    ends: list[int] = []
    lengths = []
    for value in values:
        length = bisect_right(ends, value)
        ends[length : length + 1] = [value]
        lengths.append(length)
    positions: list[int] = []
    wanted = len(ends) - 1
    for position in reversed(range(len(values))):
        if lengths[position] == wanted:
            positions.append(position)
            wanted -= 1
    return positions[::-1]
