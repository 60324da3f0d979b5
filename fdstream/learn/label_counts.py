"""How many labels a calibrator has had, and how much weight counts as one row."""

from dataclasses import dataclass, field

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.stacking import windows_in
from fdstream.sketch import ScoreSketch

WARM_ROWS = 100
WARM_ROWS_PER_CLASS = 5
# One absurd weight, or a change in the unit of weight, must not be remembered for ever.
_WEIGHT_DECAY = 0.5 ** (1 / 32)


@dataclass
class LabelCounts:
    """Counts over every window so far, and the recent totals of weight."""

    rows: int = 0
    positive_rows: float = 0.0
    totals: Floats = field(default_factory=lambda: np.zeros((2, 2)))

    def add(self, sketch: ScoreSketch) -> None:
        self.rows += sketch.rows
        self.positive_rows += sketch.positive_rows
        self.totals = _WEIGHT_DECAY ** windows_in(sketch.rows) * self.totals + totals_of(sketch)

    @property
    def warm(self) -> bool:
        # Fractional labels add up with rounding, which must not decide this.
        rarer = min(self.positive_rows, self.rows - self.positive_rows) + 1e-9
        return self.rows >= WARM_ROWS and rarer >= WARM_ROWS_PER_CLASS

    @property
    def row_weight(self) -> float:
        """The weight that tells as much as one unweighted row does."""
        return row_weight(self.totals) or 1.0


def totals_of(sketch: ScoreSketch) -> Floats:
    """Σw, then Σw², of the negatives and of the positives. Totals add up, and fade linearly."""
    return np.array(
        [
            [sketch.negative_weight, sketch.positive_weight],
            [sketch.negative_square, sketch.positive_square],
        ]
    )


def row_weight(totals: Floats) -> float:
    """The variance of the weighted residuals over their information, Σw²(y−p)² / Σw·p(1−p).

    It is the common weight if there is one. Otherwise it leans to the weight of the rarer class,
    since downsampling the commoner class loses little.
    """
    (negative, positive), (negative_square, positive_square) = totals.tolist()
    total = negative + positive
    if negative and positive:
        prevalence, rest = positive / total, negative / total
        weight = rest * positive_square / positive + prevalence * negative_square / negative
    else:
        weight = (negative_square + positive_square) / total
    return float(weight or total)  # the squares of very slight weights underflow
