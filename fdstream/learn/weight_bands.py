"""Weight bands: groups of rows with a wide gap between their weights.

A sketch or a sample of all of them together would keep only the heaviest rows. Whether those are
to be learned depends on the rest of the stream, so until then each band is summarised apart.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from fdstream._base.arrays import Flags, Floats

# The ratio that separates bands. It is not round, so that round weights never meet it exactly.
_GAP = 2.0**14
_PROBE_ROWS = 256

T = TypeVar("T")


def rows_by_band(weights: Floats) -> list[Flags] | None:
    """Which rows are in each band, lightest first; None if there is only one."""
    lightest, heaviest = weights.min(), weights.max()
    if heaviest <= _GAP * lightest:
        return None
    # More rows can only narrow a gap, so a few of them usually show that there is none.
    probe = np.append(weights[:: len(weights) // _PROBE_ROWS + 1], [lightest, heaviest])
    if not len(_above_gaps(probe)) or not len(floors := _above_gaps(weights)):
        return None
    band = floors.searchsorted(weights, "right")
    return [band == number for number in range(len(floors) + 1)]


def in_bands(parts: Iterable[T], weight: Callable[[T], float]) -> list[list[T]]:
    """The parts grouped by their rows' weight, lightest first. Each group keeps its order."""
    weighed = [(weight(part), part) for part in parts]
    weights = [value for value, _ in weighed]
    if not weights:
        return []
    if max(weights) <= _GAP * min(weights):
        return [[part for _, part in weighed]]
    floors = _above_gaps(np.array(weights))
    bands: list[list[T]] = [[] for _ in range(len(floors) + 1)]
    for value, part in weighed:
        bands[floors.searchsorted(value, "right")].append(part)
    return bands


def _above_gaps(weights: Floats) -> Floats:
    """The lightest weight of each band but the first."""
    ordered = np.sort(weights)
    floors: Floats = ordered[1:][ordered[1:] > _GAP * ordered[:-1]]
    return floors
