"""Which segments a calibrator keeps, and the sums of each."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream.parse.events import index_of, positions

MAX_SEGMENTS = 10_000
# At the cap, a segment that has gone quiet soon gives way to one that has labels now.
_BUSY_KEPT = 0.5 ** (1 / 16)


@dataclass
class Roster:
    """Segments lie along the last axis of every array, in the order they were admitted."""

    names: list[str]
    sums: Floats
    """Shape (5, layers, segments); `shrinkage` explains them."""
    busy: Floats
    """Recent labelled rows."""
    idle: Ints
    """How many windows with labels have passed since the segment had one."""

    @classmethod
    def empty(cls, layers: int) -> "Roster":
        return cls([], np.zeros((5, layers, 0)), np.zeros(0), np.zeros(0, np.int64))

    def admit(self, names: Sequence[str], rows: Floats) -> Ints:
        """Count a window in which these segments had these rows, and return their positions."""
        place = positions(names, index_of(self.names))
        new = place < 0
        if count := int(np.count_nonzero(new)):
            place[new] = len(self.names) + np.arange(count)
            self.names = [*self.names, *compress(names, new.tolist())]
            self.sums = np.concatenate([self.sums, np.zeros((*self.sums.shape[:2], count))], axis=2)
            self.busy, self.idle = np.pad(self.busy, (0, count)), np.pad(self.idle, (0, count))
        self.busy *= _BUSY_KEPT
        self.busy[place] += rows
        self.idle += 1
        self.idle[place] = 0
        return place

    def add(self, place: Ints, sums: Floats) -> None:
        """Add a window's sums to every layer of the segments at these positions."""
        everyone = np.zeros((len(sums), len(self.names)))
        everyone[:, place] = sums
        self.sums += everyone[:, None]

    def busiest(self, count: int) -> Ints:
        """The positions of at most so many segments. A tie goes to the one admitted first."""
        if len(self.names) <= count:
            return np.arange(len(self.names))
        return np.sort(np.argsort(-self.busy, kind="stable")[:count])

    def trim(self, idle_limit: int) -> None:
        """Forget the segments that have been idle too long, and the quietest beyond the cap."""
        self._keep(self.idle < idle_limit)
        kept = np.zeros(len(self.names), bool)
        kept[self.busiest(MAX_SEGMENTS)] = True
        self._keep(kept)

    def _keep(self, kept: Flags) -> None:
        if not kept.all():
            self.names = list(compress(self.names, kept.tolist()))
            self.sums = self.sums.compress(kept, axis=2)
            self.busy, self.idle = self.busy[kept], self.idle[kept]
