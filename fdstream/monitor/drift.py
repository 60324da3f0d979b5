"""How far the distribution of a score has moved from its recent past."""

from dataclasses import dataclass, field

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.sketch import ScoreSketch

# Smaller windows are gathered into one block: chance alone gives n scores about 0.9/√n.
_MIN_ROWS = 200
_BLOCKS_REMEMBERED = 8
_QUANTILES = 128
_SHARES = (np.arange(_QUANTILES) + 0.5) / _QUANTILES


def _empty() -> Floats:
    return np.empty(0)


@dataclass
class ScoreDrift:
    """Compares each block of scores with the blocks before it, all kept as quantiles."""

    pending: Floats = field(default_factory=_empty)
    history: Floats = field(default_factory=_empty)

    def update(self, scores: Floats | ScoreSketch) -> float | None:
        """The Kolmogorov-Smirnov distance, if these scores complete any block but the first."""
        if isinstance(scores, ScoreSketch):
            scores = _quantiles(scores)
        if len(scores) < _MIN_ROWS:
            scores = self.pending = np.concatenate([self.pending, scores])
            if len(scores) < _MIN_ROWS:
                return None
        block = np.sort(scores)[(_SHARES * len(scores)).astype(np.intp)]
        distance = _distance(block, np.sort(self.history)) if len(self.history) else None
        self.history = np.concatenate([self.history, block])[-_BLOCKS_REMEMBERED * _QUANTILES :]
        self.pending = _empty()
        return distance


def _quantiles(sketch: ScoreSketch) -> Floats:
    """Evenly spaced quantiles that stand in for the rows: one a row, up to a few blocks' worth."""
    count = min(int(sketch.rows), 8 * _QUANTILES)
    if not count:
        return _empty()
    below = sketch.levels.weight.cumsum()
    positions = below.searchsorted((np.arange(count) + 0.5) / count * below[-1])
    scores: Floats = sketch.levels.score[positions]
    return scores


def _distance(one: Floats, other: Floats) -> float:
    """The widest gap between the distribution functions of two sorted samples."""
    points = np.concatenate([one, other])
    shares = [sample.searchsorted(points, "right") / len(sample) for sample in (one, other)]
    return float(np.abs(shares[0] - shares[1]).max())
