"""Merges the unread rows of several files, each of which keeps its own order."""

from collections.abc import Sequence

import numpy as np

from fdstream._base.arrays import Ints
from fdstream.io.messages import RowTimes
from fdstream.io.watch.cursor import Cursor
from fdstream.io.watch.ordering import merge_order
from fdstream.io.watch.records import Item
from fdstream.streaming.rules import NEVER


class FileQueue:
    """The next rows of one file, decoded, with the order in which they are merged."""

    def __init__(self, cursor: Cursor, times: RowTimes | None) -> None:
        self.cursor, self._times_of = cursor, times
        self.items: list[Item] = []
        self.order: Ints = np.empty(0, np.int64)
        """For the items that may be taken. Later ones are read only to find the wrong times."""
        self._times: Ints = np.empty(0, np.int64)
        self._refill_at = 0

    @property
    def is_low(self) -> bool:
        return not self.cursor.is_at_end and len(self.order) <= self._refill_at

    def read_ahead(self, size: int) -> None:
        """Hold about `size` bytes of records. Call `decode` next."""
        cursor = self.cursor
        del self.items[len(cursor.unread) :]  # the tail, which may have grown
        cursor.is_at_end = False
        while not cursor.is_at_end:
            room = size - sum(map(len, cursor.unread))
            if room < size // 8 and len(cursor.unread) > 1:
                break
            cursor.read_ahead(max(room, size // 8))

    def decode(self, sequence: int, with_tail: bool) -> None:
        """Without times, every row is placed by the file's `sequence`."""
        cursor, decoded = self.cursor, len(self.items)
        records = cursor.unread[decoded:]
        if with_tail and cursor.unread_tail:
            records.append(cursor.unread_tail)
        items = cursor.records.decode(records)
        self.items += items
        if self._times_of is None:
            self.order = np.full(len(self.items), sequence)
        else:
            self._times = np.concatenate([self._times[:decoded], _times(items, self._times_of)])
            ready = len(self.items) if cursor.is_at_end else len(self.items) // 2
            self.order = merge_order(self._times, cursor.count)[:ready]
        self._refill_at = len(self.order) // 2

    def take(self, count: int) -> list[Item]:
        taken, self.items = self.items[:count], self.items[count:]
        self.order, self._times = self.order[count:], self._times[count:]
        self.cursor.advance(count)
        return taken


def merge(queues: Sequence[FileQueue], most: int) -> tuple[list[Item], list[int]]:
    """Take, in order, the items that no unread row can precede. Also gives their queues."""
    limits = [queue.order[-1] for queue in queues if not queue.cursor.is_at_end]
    limit = min(limits, default=np.iinfo(np.int64).max)
    due = [at for at, queue in enumerate(queues) if queue.order[0] <= limit]
    order = [queues[at].order[: queues[at].order.searchsorted(limit, "right")] for at in due]
    owners = np.repeat(due, list(map(len, order)))
    owners = owners[np.argsort(np.concatenate(order), kind="stable")[:most]]
    taken_from, counts = (part.tolist() for part in np.unique(owners, return_counts=True))
    taken = {at: iter(queues[at].take(count)) for at, count in zip(taken_from, counts, strict=True)}
    return [next(taken[at]) for at in owners.tolist()], taken_from


def _times(items: list[Item], times_of: RowTimes) -> Ints:
    times = np.full(len(items), NEVER)
    if rows := [item for item in items if isinstance(item, dict)]:
        times[[isinstance(item, dict) for item in items]] = times_of(rows)
    return times
