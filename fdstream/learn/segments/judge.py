"""How far to trust each layer, from what it said about labels that it had not yet seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fdstream._base.arrays import Floats, Ints
from fdstream.learn.segments.cells import Cells
from fdstream.learn.stacking import HALF_LIFE, Prior, Stack, windows_in
from fdstream.parse.events import index_of, positions

MAX_FORECASTS = 12
# Before any label, the lasting layer has the weight 1 and the others 0, give or take these.
LASTING_SPREAD = 0.3
RECENT_SPREAD = 0.25


class Forecast(NamedTuple):
    """What the layers said about the scores of the windows after `window`."""

    window: int
    names: Sequence[str]
    layers: Floats
    """Departures, as (2, layers, segments)."""
    offset: float = 0.0
    slope: float = 1.0
    """The shared log-odds of that time were offset + slope·(those of now)."""


@dataclass
class Judge:
    """A late label judges the layers by what they said when its event was scored.

    Judging by what they say now would favour short memories, which a delay makes useless.
    """

    stack: Stack
    forecasts: list[Forecast] = field(default_factory=list)
    """Oldest first; the older, the further apart."""
    longest_delay: int = 0

    @classmethod
    def of(cls, layers: int) -> Self:
        return cls(Stack.untaught(_prior(layers)))

    def learn(self, newest: Forecast, cells: Cells, scored: Ints, shared: Floats) -> None:
        """Weigh the layers on cells of these score windows and present shared log-odds."""
        forecasts = [*self.forecasts, newest]
        served = np.searchsorted([forecast.window for forecast in forecasts], scored) - 1
        base, said = shared.copy(), np.zeros((len(self.stack.weights), len(shared)))
        for number in np.flatnonzero(np.bincount(served + 1)[1:]):
            forecast, chosen = forecasts[number], np.flatnonzero(served == number)
            base[chosen] = then = forecast.offset + forecast.slope * shared[chosen]
            place = positions(cells.segments.names, index_of(forecast.names))
            layers = np.concatenate([forecast.layers, np.zeros((2, len(said), 1))], axis=2)
            offsets, slopes = layers.take(place[cells.segments.codes[chosen]], axis=2)
            said[:, chosen] = offsets + slopes * then
        weight, positive, rows = cells.sums
        stack = self.stack.faded(0.5 ** (windows_in(rows.sum()) / HALF_LIFE))
        self.stack = stack.taught(_prior(len(said)), lambda _: said, base, weight, positive)

    def remember(self, forecast: Forecast, now: int) -> None:
        """Keep this forecast, and those earlier ones that a label could still ask for."""
        forecasts = [*self.forecasts, forecast]
        while len(forecasts) > 1 and forecasts[1].window <= now - self.longest_delay:
            del forecasts[0]
        if len(forecasts) > MAX_FORECASTS:
            ages = np.log([now - past.window for past in forecasts])
            del forecasts[1 + int(np.argmin(ages[:-2] - ages[2:]))]
        self.forecasts = forecasts

    def rewind(self, window: int) -> None:
        """Keep the forecasts that served before `window`, and no delay that goes back further."""
        self.forecasts = [past for past in self.forecasts if past.window < window - 1]
        oldest = self.forecasts[0].window if self.forecasts else window - 1
        self.longest_delay = min(self.longest_delay, window - 1 - oldest)

    def rebase(self, offset: float, slope: float) -> None:
        """Note that the shared log-odds z have become offset + slope·z."""
        self.forecasts = [
            past._replace(
                offset=past.offset - past.slope * offset / slope, slope=past.slope / slope
            )
            for past in self.forecasts
        ]

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "stack": vars(self.stack)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        forecasts = [Forecast(*forecast) for forecast in fields["forecasts"]]
        return cls(Stack(**fields["stack"]), forecasts, fields["longest_delay"])


def _prior(layers: int) -> Prior:
    lasting = np.eye(layers)[0]
    spreads = np.where(lasting, LASTING_SPREAD, RECENT_SPREAD)
    return Prior(lasting, np.diag(spreads**-2), np.zeros(layers), shocks=True)
