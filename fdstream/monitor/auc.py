"""The AUC of a sketch, with DeLong's variance."""

import math
from dataclasses import dataclass

from fdstream._base.arrays import Floats
from fdstream.monitor.accumulator import sketch_of
from fdstream.sketch import ScoreSketch, effective_size

Z_95 = 1.959963984540054


@dataclass(frozen=True)
class Auc:
    """The chance that a positive outscores a negative; a tie counts half."""

    value: float
    variance: float | None
    """DeLong's. None with fewer than two rows of a class."""
    chance_variance: float
    """What the variance would be if the score said nothing (Mann and Whitney's)."""

    @property
    def interval(self) -> tuple[float, float] | tuple[None, None]:
        """The 95% interval, cut to [0, 1]."""
        if self.variance is None:
            return None, None
        margin = Z_95 * math.sqrt(self.variance)
        return max(self.value - margin, 0.0), min(self.value + margin, 1.0)


def auc_of(sketch: ScoreSketch) -> Auc | None:
    """None unless both classes are there. With weights, a class counts as (Σw)²/Σw² rows."""
    positive_weight, negative_weight = sketch.positive_weight, sketch.negative_weight
    positives = min(effective_size(positive_weight, sketch.positive_square), sketch.positive_rows)
    negatives = min(effective_size(negative_weight, sketch.negative_square), sketch.negative_rows)
    if not (positives > 0 and negatives > 0):
        return None
    positive = sketch.levels.positive / positive_weight
    negative = sketch.levels.negative / negative_weight
    # DeLong's placements: the share of the other class that a row at each level is ranked against
    # correctly. Their mean in either class is the AUC.
    negatives_below = negative.cumsum() - negative / 2
    positives_above = 1 - positive.cumsum() + positive / 2
    value = min(max(float(positive @ negatives_below), 0.0), 1.0)

    variance = None
    if min(sketch.positive_rows, sketch.negative_rows) >= 2 and min(positives, negatives) > 1:
        variance = float(
            positive @ (negatives_below - value) ** 2 / (positives - 1)
            + negative @ (positives_above - value) ** 2 / (negatives - 1)
        )
    return Auc(value, variance, (positives + negatives + 1) / (12 * positives * negatives))


def auc_of_rows(labelled: Floats) -> Auc | None:
    """The same for what `Rows.labelled` gave. With one class, no sketch is made."""
    return auc_of(sketch_of(labelled)) if 0 < labelled[1].sum() < labelled.shape[1] else None
