"""What a model holds for its segments: one straight line each, from shared log-odds to its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.parse.events import Names, index_of, positions


@dataclass(frozen=True, eq=False)
class SegmentLines:
    """A segment's log-odds = offset + slope·(shared log-odds). Any other keeps the shared ones."""

    names: Sequence[str]
    offsets: Floats
    slopes: Floats

    def __call__(self, shared: Floats, segments: Names) -> Floats:
        if len(shared) < len(segments.names):
            segments = segments.trimmed()
        place = positions(segments.names, self._index)
        offsets, slopes = self._padded[:, place]
        own: Floats = offsets[segments.codes] + slopes[segments.codes] * shared
        return own

    def at(self, shared: float, segment: str) -> float:
        place = self._index.get(segment)
        if place is None:
            return shared
        return self.offsets.item(place) + self.slopes.item(place) * shared

    @cached_property
    def _index(self) -> dict[str, int]:
        return index_of(self.names)

    @cached_property
    def _padded(self) -> Floats:
        """Offsets and slopes, with the line of an unknown segment at position -1."""
        return np.array([np.append(self.offsets, 0.0), np.append(self.slopes, 1.0)])
