"""Which segments a calibrator keeps, and the sums of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream.parse.events import index_of, positions

MAX_SEGMENTS = 10_000
# At the cap, a segment that has gone quiet soon gives way to one that has labels now.
_RECENT_ROWS_DECAY = 0.5 ** (1 / 16)


@dataclass
class SegmentTable:
    """Segments lie along the last axis of every array, in the order they were first seen."""

    names: list[str]
    sums: Floats
    """Shape (5, layers, segments); `shrinkage` explains them."""
    recent_rows: Floats
    """Labelled rows, faded with age."""
    idle_windows: Ints
    """How many windows with labels have passed since the segment had one."""

    @classmethod
    def empty(cls, layers: int) -> "SegmentTable":
        return cls([], np.zeros((5, layers, 0)), np.zeros(0), np.zeros(0, np.int64))

    def count_window(self, names: Sequence[str], rows: Floats) -> Ints:
        """Count a window in which these segments had these rows, and return their positions."""
        place = positions(names, index_of(self.names))
        new = place < 0
        if count := int(np.count_nonzero(new)):
            place[new] = len(self.names) + np.arange(count)
            self.names = [*self.names, *compress(names, new.tolist())]
            self.sums = np.concatenate([self.sums, np.zeros((*self.sums.shape[:2], count))], axis=2)
            self.recent_rows, self.idle_windows = (
                np.pad(self.recent_rows, (0, count)),
                np.pad(self.idle_windows, (0, count)),
            )
        self.recent_rows *= _RECENT_ROWS_DECAY
        self.recent_rows[place] += rows
        self.idle_windows += 1
        self.idle_windows[place] = 0
        return place

    def add(self, place: Ints, sums: Floats) -> None:
        """Add a window's sums to every layer of the segments at these positions."""
        padded = np.zeros((len(sums), len(self.names)))
        padded[:, place] = sums
        self.sums += padded[:, None]

    def busiest(self, count: int) -> Ints:
        """The positions of at most so many segments. A tie goes to the one seen first."""
        if len(self.names) <= count:
            return np.arange(len(self.names))
        return np.sort(np.argsort(-self.recent_rows, kind="stable")[:count])

    def trim(self, idle_limit: int) -> None:
        """Forget the segments that have been idle too long, and the quietest beyond the cap."""
        self._keep(self.idle_windows < idle_limit)
        kept = np.zeros(len(self.names), bool)
        kept[self.busiest(MAX_SEGMENTS)] = True
        self._keep(kept)

    def _keep(self, kept: Flags) -> None:
        if not kept.all():
            self.names = list(compress(self.names, kept.tolist()))
            self.sums = self.sums.compress(kept, axis=2)
            self.recent_rows, self.idle_windows = self.recent_rows[kept], self.idle_windows[kept]
