import numpy as np
import pytest
from scipy.special import expit

from fdstream.monitor import MetricsAccumulator, Monitor
from fdstream.parse.events import Events
from fdstream.settings import Settings


@pytest.mark.parametrize("huge", [1e6, 1e12])
def test_miscalibration_is_still_noticed(huge):
    rng, monitor, flagged = np.random.default_rng(0), Monitor(Settings()), []
    for window, shift in enumerate([0, 0, 0, 0, 1.5, 1.5]):
        served, weights = rng.normal(size=500), np.ones(500)
        weights[0] = huge if window == 1 else 1
        events = Events(
            time=np.zeros(500, np.int64),
            scores=served,
            labels=(rng.random(500) < expit(served + shift)) * 1.0,
            weights=weights,
            probabilities=expit(served),
        )
        flagged.append(
            monitor.row(None, window, MetricsAccumulator.of(events), None)["miscalibrated"]
        )
    assert flagged == [False] * 4 + [True] * 2
