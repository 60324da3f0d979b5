"""Small batches that wait to join a sketch's levels, since one merge of many is far quicker."""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.parse.array_inputs import Labels
from fdstream.sketch.counting import levels_of
from fdstream.sketch.levels import Levels, merged_levels

# Up to 1.6 MB waits.
_MAX_ROWS, _MAX_BATCHES = 1 << 16, 512


class LevelBuffer:
    """Levels, and the valid rows that have come since they were made."""

    def __init__(self, levels: Levels) -> None:
        self.levels = levels
        self.batches: list[tuple[Floats, Labels, Floats | None]] = []
        self._rows = 0

    def plus(self, scores: Floats, labels: Labels, weights: Floats | None) -> "LevelBuffer":
        """With these rows too. The result may be this buffer, changed."""
        if not len(self.levels) or len(scores) >= _MAX_ROWS:
            added = levels_of(scores, labels, weights)
            return LevelBuffer(merged_levels([self.flushed().levels, added]))
        weights = None if weights is None else weights.copy()
        self.batches.append((scores.copy(), labels.copy(), weights))
        self._rows += len(scores)
        is_full = self._rows >= _MAX_ROWS or len(self.batches) >= _MAX_BATCHES
        return self.flushed() if is_full else self

    def flushed(self) -> "LevelBuffer":
        """A buffer whose levels hold all the rows."""
        if not self.batches:
            return self
        scores, labels, weights = zip(*self.batches, strict=True)
        weighted = None
        if any(some is not None for some in weights):
            pairs = zip(scores, weights, strict=True)
            weighted = np.concatenate([np.ones(len(s)) if w is None else w for s, w in pairs])
        added = levels_of(np.concatenate(scores), np.concatenate(labels), weighted)
        return LevelBuffer(merged_levels([self.levels, added]))
