"""Finding confirmed positives among a cohort's levels, when either may have been compacted."""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.sketch.levels import Levels


def confirmed_weight(cohort: Levels, confirmed: Levels) -> Floats:
    """How much of each cohort level's negative weight the confirmed positives account for.

    Each goes to the level with its score, or is shared between the two around it. What does not
    fit there spills into the nearest levels with room, half looking up and half down.
    """
    size = len(cohort)
    above = np.searchsorted(cohort.score, confirmed.score).clip(max=size - 1)
    below = (np.searchsorted(cohort.score, confirmed.score, side="right") - 1).clip(min=0)
    room = cohort.negative
    # The lighter level gets the larger share, or a heavy tie would take its neighbours' positives.
    upward = cohort.weight[below] / (cohort.weight[below] + cohort.weight[above])
    wanted = np.bincount(above, confirmed.positive * upward, size) + np.bincount(
        below, confirmed.positive * (1 - upward), size
    )
    moved: Floats = np.minimum(wanted, room)
    excess = wanted - moved
    if excess.any():
        free = room - moved
        moved += (_spill(excess, free) + _spill(excess[::-1], free[::-1])[::-1]) / 2
    return np.minimum(moved, room)


def _spill(excess: Floats, free: Floats) -> Floats:
    """Carry `excess` forward into `free` room, and what is left at the end backward from there."""
    balance = np.cumsum(excess - free)
    carried = balance - np.minimum.accumulate(balance).clip(max=0)
    filled = (excess - np.diff(carried, prepend=0)).clip(0, free)
    left = free - filled
    after = np.cumsum(left[::-1])[::-1] - left
    placed: Floats = filled + (carried[-1] - after).clip(0, left)
    return placed
