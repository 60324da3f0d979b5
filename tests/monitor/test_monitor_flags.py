"""Flags stay down on healthy streams, rise on faults, and clear afterwards."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit

import fdstream
from fdstream.monitor import MetricsAccumulator, Monitor
from fdstream.parse.events import Events
from fdstream.settings import Settings

HOUR = 3600 * 10**6
MODEL = fdstream.fit([0, 1, 2, 3], [0, 1, 0, 1], energy="rank")


def window(rng, rows, mean=-1.0, sign=1, shift=0.0, slope=1.0, weigh=None):
    """Served probabilities that are right, unless the truth is shifted or has another slope."""
    served = rng.normal(mean, 1.5, rows)
    labels = (rng.random(rows) < expit(mean + shift + slope * (served - mean))).astype(float)
    events = Events(
        time=np.zeros(rows, np.int64),
        scores=sign * served,
        labels=labels,
        weights=weigh and weigh(rng, rows),
        probabilities=expit(served),
    )
    return MetricsAccumulator.of(events)


def flags(monitor, flag, accumulators):
    return [
        monitor.row(None, k, accumulator, None)[flag] for k, accumulator in enumerate(accumulators)
    ]


def amounts(rng, rows):
    return rng.lognormal(5, 2, rows)


@pytest.mark.parametrize("weigh", [None, amounts])
@pytest.mark.parametrize(("rows", "mean"), [(1, 0), (30, -1), (2000, -8)])
def test_healthy_streams_raise_nothing(rows, mean, weigh):
    rng, monitor = np.random.default_rng(0), Monitor(Settings())
    for k in range(300):
        row = monitor.row(None, k, window(rng, rows, mean, weigh=weigh), None)
        assert not (row["inverted"] or row["miscalibrated"] or row["stale"])


@pytest.mark.parametrize(("rows", "windows"), [(1, 500), (30, 20), (5000, 1)])
@pytest.mark.parametrize(
    ("flag", "fault"),
    [
        ("inverted", {"sign": -1}),
        ("miscalibrated", {"shift": 1.2}),
        ("miscalibrated", {"shift": -1.2}),
        ("miscalibrated", {"slope": 0.2}),
    ],
)
def test_a_fault_raises_its_flag_which_then_clears(rows, windows, flag, fault):
    rng, monitor = np.random.default_rng(1), Monitor(Settings())
    assert flags(monitor, flag, (window(rng, rows, **fault) for _ in range(windows)))[-1]
    assert not flags(monitor, flag, (window(rng, rows) for _ in range(windows)))[-1]


def test_a_slight_error_is_no_alarm_however_many_rows_prove_it():
    rng = np.random.default_rng(2)
    accumulators = (window(rng, 100_000, shift=0.1) for _ in range(3))
    assert not any(flags(Monitor(Settings()), "miscalibrated", accumulators))


def stale_windows(traffic, learned, **settings):
    """The flagged windows, when rows come in `traffic` and labels are learned in `learned`."""
    monitor, accumulator = Monitor(Settings(**settings)), window(np.random.default_rng(0), 1)
    accumulator = MetricsAccumulator(accumulator.columns * np.array([[np.nan], [1], [1], [1], [1]]))
    traffic, learned, model, flagged = set(traffic), set(learned), None, []
    for k in sorted(traffic | learned):
        if k in traffic and monitor.row(None, k, accumulator, model)["stale"]:
            flagged.append(k)
        if k in learned:
            model = replace(MODEL, time=(k + 1) * HOUR)
    return flagged


def test_a_model_is_stale_while_labels_are_missing():
    assert stale_windows(range(100), [*range(50), *range(70, 100)]) == list(range(56, 71))


def test_sparse_traffic_is_not_staleness():
    seasons = [k for k in range(0, 50_000, 168) if k % 8760 < 3000]
    assert stale_windows(seasons, seasons) == []


@pytest.mark.parametrize("days", [3, 30])
def test_the_delayed_echo_of_a_weekend_is_not_staleness(days):
    weekdays = [k for k in range(24 * 60) if k // 24 % 7 < 5]
    assert stale_windows(weekdays, [k + 24 * days for k in weekdays], label_delay=f"{days}d") == []


def test_a_long_delay_does_not_slow_the_alarm_by_as_much():
    flagged = stale_windows(range(1200), range(720, 1000), label_delay="30d")
    assert 1006 <= flagged[0] <= 1000 + 2 * 24


def test_labels_that_always_come_in_a_daily_batch_are_not_staleness():
    assert stale_windows(range(400), range(23, 400, 24)) == []
    assert stale_windows(range(400), range(23, 240, 24))[0] == 240 + 3 * 24


def test_a_monitor_goes_on_the_same_after_bytes_and_stays_small():
    settings, rng = Settings(label_delay="10d"), np.random.default_rng(3)
    steady, restored = Monitor(settings), Monitor(settings)
    for k in range(300):
        accumulator = window(
            rng, rng.choice([1, 50, 700]), sign=-1 if k > 150 else 1, shift=k / 200
        )
        model = replace(MODEL, time=min(k, 250) * HOUR)
        assert restored.row("a", k, accumulator, model) == steady.row("a", k, accumulator, model)
        restored = Monitor.from_bytes(restored.to_bytes(), settings)
    assert len(steady.to_bytes()) < 14_000
