"""The weight of each layer, learned from its predictions of labels that it had not yet seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats, Ints
from fdstream.learn.segments.grouped_rows import GroupedRows
from fdstream.learn.snapshots import Snapshots
from fdstream.learn.stacking import HALF_LIFE, Prior, Stack, windows_in
from fdstream.parse.events import index_of, positions

MAX_SNAPSHOTS = 12
# The weights' prior has the mean 1 for the lasting layer, 0 for the others, and these deviations.
_LASTING_SD = 0.3
_CORRECTION_SD = 0.25


class LayerSnapshot(NamedTuple):
    """The layers of some segments, as they once served."""

    names: Sequence[str]
    layers: Floats
    """Effects, as (2, layers, segments)."""
    offset: float = 0.0
    slope: float = 1.0
    """The shared log-odds of that time were offset + slope·(those of now)."""


@dataclass
class LayerWeights:
    """A logistic regression of the labels on what each layer predicted for them."""

    regression: Stack
    snapshots: Snapshots[LayerSnapshot]

    @classmethod
    def initial(cls, layers: int) -> Self:
        return cls(Stack.initial(_prior(layers)), Snapshots(MAX_SNAPSHOTS))

    def learn(
        self, last: int, serving: LayerSnapshot, groups: GroupedRows, scored: Ints, shared: Floats
    ) -> None:
        """Learn groups of rows, given their score windows and their present shared log-odds.

        `serving` has served since the window `last`.
        """
        snapshots = [*self.snapshots.values, serving]
        served = np.searchsorted([*self.snapshots.windows, last], scored) - 1
        base, predicted = shared.copy(), np.zeros((len(self.regression.weights), len(shared)))
        for position in np.flatnonzero(np.bincount(served + 1)[1:]):
            snapshot, chosen = snapshots[position], np.flatnonzero(served == position)
            base[chosen] = then = snapshot.offset + snapshot.slope * shared[chosen]
            place = positions(groups.segments.names, index_of(snapshot.names))
            # A segment that the snapshot lacks has the place -1, and so these zeros.
            layers = np.concatenate([snapshot.layers, np.zeros((2, len(predicted), 1))], axis=2)
            offsets, slopes = layers.take(place[groups.segments.codes[chosen]], axis=2)
            predicted[:, chosen] = offsets + slopes * then
        weight, positive, rows = groups.sums
        faded = self.regression.faded(0.5 ** (windows_in(rows.sum()) / HALF_LIFE))
        prior = _prior(len(predicted))
        self.regression = faded.updated(prior, lambda _: predicted, base, weight, positive)

    def rebase(self, offset: float, slope: float) -> None:
        """Note that the shared log-odds z have become offset + slope·z."""
        self.snapshots.values = [
            old._replace(offset=old.offset - old.slope * offset / slope, slope=old.slope / slope)
            for old in self.snapshots.values
        ]

    def to_fields(self) -> codec.Fields:
        pairs = zip(self.snapshots.windows, self.snapshots.values, strict=True)
        return {
            "stack": self.regression.to_fields(),
            "forecasts": [[at, one.names, one.layers, one.offset, one.slope] for at, one in pairs],
            "longest_delay": self.snapshots.longest_delay,
        }

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        windows = [stored[0] for stored in fields["forecasts"]]
        values = [LayerSnapshot(*stored[1:]) for stored in fields["forecasts"]]
        snapshots = Snapshots(MAX_SNAPSHOTS, windows, values, fields["longest_delay"])
        return cls(Stack.from_fields(fields["stack"]), snapshots)


def _prior(layers: int) -> Prior:
    lasting = np.eye(layers)[0]
    deviations = np.where(lasting, _LASTING_SD, _CORRECTION_SD)
    return Prior(lasting, np.diag(deviations**-2), np.zeros(layers), shocks=True)
