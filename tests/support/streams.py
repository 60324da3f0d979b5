"""Seeded streams of rows, and the plain loop that says what each must be given."""

from collections import defaultdict
from datetime import UTC, datetime

import numpy as np

import fdstream
from fdstream.learn.summary import Summary

WINDOW = 10
"""Seconds."""


def make_rows(count=900, windows=9, keys=("a",), seed=0, start=1_700_000_000, gaps=()):
    """Rows in order of time, with times in seconds. No row is in a window listed in `gaps`."""
    rng = np.random.default_rng(seed)
    window = rng.choice([at for at in range(windows) if at not in gaps], count)
    millis = np.sort(window * WINDOW * 1000 + rng.integers(0, WINDOW * 1000, count))
    scores = rng.normal(size=count)
    drift = np.linspace(-1, 0.5, count)
    labels = rng.random(count) < 1 / (1 + np.exp(-1.5 * scores - drift))
    return [
        {"id": at, "timestamp": start + ms / 1000, "score": score, "label": int(label), "key": key}
        for at, (ms, score, label, key) in enumerate(
            zip(
                millis.tolist(),
                scores.tolist(),
                labels,
                rng.choice(keys, count).tolist(),
                strict=True,
            )
        )
    ]


def window_of(seconds):
    return int(seconds // WINDOW)


def shuffled(rows, seed=0):
    return [rows[at] for at in np.random.default_rng(seed).permutation(len(rows))]


def expected(rows, known=None, keyed=False, **learning):
    """By id, (probability, model time), from one `Calibrator` for each key.

    `known(row)` is the time at which a row's label is known, by default its own.
    """
    results = {}
    for key in {row["key"] if keyed else None for row in rows}:
        scored, learned = defaultdict(list), defaultdict(lambda: defaultdict(list))
        for row in rows:
            if keyed and row["key"] != key:
                continue
            window = window_of(row["timestamp"])
            scored[window].append(row)
            if row.get("label") is not None and row.get("weight") != 0:
                learned[window_of(known(row)) if known else window][window].append(row)
        calibrator, model_time = fdstream.Calibrator(window=WINDOW, **learning), None
        for window in range(min(scored), max(scored) + 1):
            for row in scored.get(window, ()):
                warm = calibrator.model is not None
                results[row["id"]] = (
                    (calibrator.predict(row["score"]), model_time) if warm else (None, None)
                )
            cohorts = {at: _columns(each) for at, each in sorted(learned[window].items())}
            if known is None:
                calibrator.update(*cohorts.get(window, ([], [])))
            else:
                calibrator.learn_window(
                    window, [(at, Summary.of(*each)) for at, each in cohorts.items()]
                )
            if cohorts:
                model_time = datetime.fromtimestamp((window + 1) * WINDOW, UTC)
    return results


def _columns(rows):
    return [
        np.array([row.get(name, 1) for row in rows], float) for name in ("score", "label", "weight")
    ]


def assert_as_expected(rows, wanted):
    """Each id comes out once, with its probability to 1e-9, its status and its model's time."""
    assert sorted(row["id"] for row in rows) == sorted(wanted)
    assert any(probability for probability, _ in wanted.values())
    for row in rows:
        probability, model_time = wanted[row["id"]]
        assert row["calibration_status"] == ("cold" if probability is None else "ok"), row
        found = row["model_time"]
        assert (datetime.fromisoformat(found) if isinstance(found, str) else found) == model_time, (
            row
        )
        if probability is None:
            assert row["probability"] is None, row
        else:
            assert abs(row["probability"] - probability) < 1e-9, (row, probability)


def as_expected(rows):
    """Calibrated rows in the form that `expected` gives, to compare another run with."""
    return {row["id"]: (row["probability"], row["model_time"]) for row in rows}
