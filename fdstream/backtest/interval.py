"""A 95% interval for the difference of two losses, over rows that are correlated in time."""

import math

import numpy as np
from scipy.special import stdtrit

from fdstream._base.arrays import Floats, Ints

# Few long blocks stay nearly independent even when an error lasts for many windows, and Student's
# t pays for their small number: with 12, the interval is 12% wider than a normal one.
_BLOCKS = 12


def blocks_of_time(windows: Ints) -> Ints:
    """Number each row by its block: a run of whole windows, with about equal rows in each."""
    _, position, rows = np.unique(windows, return_inverse=True, return_counts=True)
    middles = rows.cumsum() - rows / 2
    blocks: Ints = (middles * _BLOCKS / len(windows)).astype(np.int64)[position]
    return blocks


def excess_interval(
    losses: Floats, base_losses: Floats, weights: Floats, blocks: Ints
) -> tuple[float, float] | None:
    """The interval of mean loss − mean base loss, with only blocks independent. None with one.

    It is worked out for the logarithm of their ratio, which is far less skewed than their
    difference when one method fails badly now and then.
    """
    count = np.count_nonzero(np.bincount(blocks))
    if count < 2:
        return None
    shares = weights / weights.sum()
    mean, base = float(shares @ losses), float(shares @ base_losses)
    residuals = np.bincount(blocks, shares * (losses / mean - base_losses / base))
    margin = stdtrit(count - 1, 0.975) * math.sqrt(residuals @ residuals * count / (count - 1))
    return mean * math.exp(-margin) - base, mean * math.exp(margin) - base
