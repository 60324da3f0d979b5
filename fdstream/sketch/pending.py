"""Small batches that wait to join a sketch's levels, since one merge of many is far quicker."""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.parse.array_inputs import Labels
from fdstream.sketch.counting import levels_of
from fdstream.sketch.levels import Levels, merged_levels

# Up to 1.6 MB waits.
_MOST_ROWS, _MOST_BATCHES = 1 << 16, 512

_Batch = tuple[Floats, Labels, Floats | None]


class Pending:
    """Levels, and the valid rows that have come since they were made."""

    def __init__(self, levels: Levels) -> None:
        self._levels = levels
        self._batches: list[_Batch] = []
        self._rows = 0

    def plus(self, scores: Floats, labels: Labels, weights: Floats | None) -> "Pending":
        """With these rows too. This object may be the result, changed."""
        if not len(self._levels) or len(scores) >= _MOST_ROWS:
            return Pending(merged_levels([self.levels(), levels_of(scores, labels, weights)]))
        self._batches.append(
            (scores.copy(), labels.copy(), None if weights is None else weights.copy())
        )
        self._rows += len(scores)
        is_full = self._rows >= _MOST_ROWS or len(self._batches) >= _MOST_BATCHES
        return Pending(self.levels()) if is_full else self

    @property
    def is_settled(self) -> bool:
        return not self._batches

    def levels(self) -> Levels:
        """Of all the rows."""
        if not self._batches:
            return self._levels
        scores, labels, weights = zip(*self._batches, strict=True)
        weighted = None
        if any(some is not None for some in weights):
            pairs = zip(scores, weights, strict=True)
            weighted = np.concatenate([np.ones(len(s)) if w is None else w for s, w in pairs])
        added = levels_of(np.concatenate(scores), np.concatenate(labels), weighted)
        return merged_levels([self._levels, added])
