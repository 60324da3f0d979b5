"""Silence as a negative label: it must be unbiased, and must not be mistaken for a dead feed."""

from functools import partial

import numpy as np
import pyarrow as pa
import pytest

import fdstream
from fdstream.streaming.label_feed import LabelFeed

HOUR = 3600


def traffic(days, seed=0, per_hour=500):
    """A daily cycle of events, 5% of them positive, whose labels mostly come within minutes."""
    rng = np.random.default_rng(seed)
    hours = np.arange(24 * days)
    counts = (per_hour * (1 + 0.9 * np.sin(hours * np.pi / 12))).astype(int)
    times = 1_700_006_400 + (np.repeat(hours, counts) + rng.random(counts.sum())) * HOUR
    scores = rng.normal(size=len(times))
    truth = 1 / (1 + np.exp(3.4 - scores))
    positive = rng.random(len(times)) < truth
    events = pa.table({"id": np.arange(len(times)), "timestamp": times, "score": scores})
    known = times + np.minimum(rng.exponential(0.3 * HOUR, len(times)), 5 * HOUR)
    labels = events.append_column("known", [known]).append_column("label", [positive])
    return events, labels.filter(positive), truth


calibrate = partial(fdstream.calibrate, label_time="known", horizon="6h", silence="negative")


@pytest.mark.parametrize("id", ["id", None], ids=["joined", "self-contained"])
def test_the_mean_probability_is_right_from_the_first_warm_window(id):
    events, labels, truth = traffic(3)
    found = calibrate(events, labels=labels.drop_columns("label"), label=None, id=id)
    probabilities = found["probability"].to_numpy()
    hours = (found["timestamp"].to_numpy() // HOUR).astype(int)
    warm = np.unique(hours[~np.isnan(probabilities)])
    assert warm[0] == hours.min() + 7
    for hour in warm:
        learned = (hours < hour - 6).sum()
        rate = truth[hours == hour].mean()
        error = np.sqrt(rate * (1 - rate) / learned)
        assert abs(probabilities[hours == hour].mean() - rate) <= 0.02 * rate + 3 * error


@pytest.mark.parametrize("back_at", [48, 1000], ids=["for a day", "for good"])
def test_a_dead_feed_keeps_the_last_model(back_at):
    events, labels, truth = traffic(4)
    start = events["timestamp"].to_numpy().min() // HOUR
    arrival = labels["known"].to_numpy() // HOUR - start
    found = calibrate(events, labels=labels.filter((arrival < 24) | (arrival >= back_at)), id="id")
    hours = found["timestamp"].to_numpy() // HOUR - start
    assert len(set(found.filter((hours > 26) & (hours < 48))["model_time"].to_pylist())) == 1
    for day in (1, 2, 3):
        mean = found["probability"].to_numpy()[hours // 24 == day].mean()
        assert mean == pytest.approx(truth.mean(), rel=0.15)
    assert (len(set(found.filter(hours > 60)["model_time"].to_pylist())) > 30) == (back_at == 48)


@pytest.mark.parametrize(
    "delivers",
    [lambda hour: hour % 24 == 3, lambda hour: 8 <= hour % 24 < 18 and hour // 24 % 7 < 5],
    ids=["a file a day", "office hours"],
)
def test_routine_silences_are_not_outages(delivers):
    feed, held, alarms, spoiled = LabelFeed(horizon=24 * 30), [], 0, 0
    for hour in range(24 * 70):
        held.append((hour, 10))
        feed.observe(hour, 1000, held if delivers(hour) else [])
        held = [] if delivers(hour) else held
        if hour >= 24 * 30:
            alarms += feed.dead
            spoiled += feed.missed_labels_of(hour - 24 * 30)
    assert (alarms, spoiled) == (0, 0)
    for hour in range(24 * 70, 24 * 75):
        feed.observe(hour, 1000, [])
    assert feed.dead


def test_a_thin_but_working_feed_raises_no_alarm():
    rng, feed = np.random.default_rng(0), LabelFeed(horizon=10)
    for window, labels in enumerate(rng.binomial(100, 0.002, 20_000).tolist()):
        feed.observe(window, 100, [(window, labels)] if labels else [])
        assert not feed.dead
