"""The order in which files' rows are merged: their times, with the wrong ones replaced.

This only keeps one misdated row from stalling its file. `streaming.wrong_times` decides which
times count, and sees the merged rows.
"""

from bisect import bisect_right

import numpy as np

from fdstream._base.arrays import Ints
from fdstream._base.durations import DAY
from fdstream.streaming.rules import NEVER
from fdstream.streaming.wrong_times import today

_FAR = 30 * DAY
_MOST_WRONG = 0.1  # as a share of the rows


def merge_order(times: Ints, earlier: int = 0) -> Ints:
    """Times that never fall, for consecutive rows of one file that follow `earlier` others.

    The longest run of times in order is trusted, and each other row follows the one before it.

    >>> merge_order(np.array([900, 1, 2, NEVER, 700, 800, 3, -50, 4, 5])).tolist()
    [1, 1, 2, 2, 2, 2, 3, 3, 4, 5]
    """
    trusted = np.flatnonzero((times > NEVER) & (times < today()))
    if not len(trusted):
        return np.full(len(times), NEVER)
    # A wrong time at either end of a file is in order, so only its distance shows it.
    distance = times[trusted] - np.median(times[trusted])
    is_far = (distance if earlier else np.abs(distance)) > _FAR
    few = _MOST_WRONG * (earlier + len(trusted))
    if is_far.sum() <= few:
        trusted = trusted[~is_far]
    if np.any(np.diff(values := times[trusted]) < 0):
        run = _without_last_leap(values, _longest_rising(values), few)
        last = len(values) - 1  # the same at the start, by mirroring
        run = last - _without_last_leap(-values[::-1], last - run[::-1], few)[::-1]
        trusted = trusted[run]
    order = np.full(len(times), times[trusted[0]])
    order[trusted] = times[trusted]
    return np.maximum.accumulate(order)


def _without_last_leap(values: Ints, run: Ints, few: float) -> Ints:
    """If the values leap ahead near the end and come back, trust the return, however short.

    >>> _without_last_leap(np.array([1, 2, 50, 51, 3]), np.arange(4), few=2).tolist()
    [0, 1, 4]
    """
    rising = values[run]
    leap = int(rising.searchsorted(values[-1], "right"))
    if not 0 < leap < len(run) or len(run) - leap > few:
        return run
    before, after = rising[leap - 1], rising[leap]
    if after - before <= rising[-1] - after:
        return run
    back = np.flatnonzero((values >= before) & (values < after))
    back = back[back > run[leap - 1]]
    return np.concatenate([run[:leap], back[_longest_rising(values[back])]])


def _longest_rising(values: Ints) -> Ints:
    """The positions of a longest non-decreasing subsequence, by patience sorting."""
    ends: list[int] = []
    lengths = []
    for value in values.tolist():
        length = bisect_right(ends, value)
        ends[length : length + 1] = [value]
        lengths.append(length)
    positions: list[int] = []
    wanted = len(ends) - 1
    for position in reversed(range(len(values))):
        if lengths[position] == wanted:
            positions.append(position)
            wanted -= 1
    return np.array(positions[::-1], np.int64)
