"""How much weight carries the information of one row, so that the unit of weight never matters."""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.sketch import ScoreSketch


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
