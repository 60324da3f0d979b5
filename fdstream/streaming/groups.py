"""Splitting rows by key and window."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Ints
from fdstream.parse.events import Events

Rows = slice | Ints

UNKEYED = ""


def groups(column: NDArray[np.integer[Any]]) -> Iterator[tuple[int, Rows]]:
    """Each distinct value, ascending, with its rows in their order: a slice where possible."""
    count = len(column)
    if not count:
        return
    low, high = (int(column[0]),) * 2 if count == 1 else (int(column.min()), int(column.max()))
    if low == high:
        yield low, slice(0, count)
        return
    order = None
    if (column[1:] < column[:-1]).any():
        # numpy sorts 16-bit integers by radix, several times faster than wider ones.
        narrow = (column - low).astype(np.uint16) if high - low < 2**16 else column
        order = np.argsort(narrow, kind="stable")
        column = column[order]
    edges = [0, *(np.flatnonzero(column[1:] != column[:-1]) + 1).tolist(), count]
    for value, (first, end) in zip(column[edges[:-1]].tolist(), pairwise(edges), strict=True):
        yield value, slice(first, end) if order is None else order[first:end]


def by_key(events: Events) -> Iterator[tuple[str, Rows, Events]]:
    if events.keys is None:
        if len(events):
            yield UNKEYED, slice(0, len(events)), events
        return
    keyless = events.replace(keys=None)
    for code, rows in groups(events.keys.codes):
        yield events.keys.names[code], rows, keyless[rows]


def by_window(
    events: Events, window_us: int, times: Ints | None = None
) -> Iterator[tuple[int, Rows, Events]]:
    """Split by the window of each row's own time, or of `times`."""
    times = events.time if times is None else times
    if len(times) == 1 or (len(times) and times.min() // window_us == times.max() // window_us):
        yield int(times[0]) // window_us, slice(0, len(times)), events
        return
    for window, rows in groups(times // window_us):
        yield window, rows, events[rows]


def within(outer: Rows, inner: Rows) -> Rows:
    """Where the rows `inner` of a group are in the whole, given the group's rows `outer`."""
    if not isinstance(outer, slice):
        return outer[inner]
    if isinstance(inner, slice):
        return slice(outer.start + inner.start, outer.start + inner.stop)
    return inner + int(outer.start)
