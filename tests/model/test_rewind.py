"""A calibrator that learned a few rows far in the future, and is then set back."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from fdstream import Calibrator
from fdstream.learn.summary import Summary
from fdstream.parse.segment_names import as_segments

YEAR, DELAY, NOW = 8760, 2, 16
KINDS = ["plain", "segments", "ensemble"]
FAR = {
    "a year": [YEAR],
    "centuries": [800 * YEAR],
    "many windows": list(range(YEAR, YEAR + 15)),
}


def rows(kind, seed, count):
    rng = np.random.default_rng(seed)
    truth, group = rng.normal(size=count), rng.integers(3, size=count)
    labels = rng.random(count) < expit(2 * truth - 1 + (kind == "segments") * (group - 1) / 2)
    scores = truth[:, None] + rng.normal(size=(count, 2)) / 2 if kind == "ensemble" else truth
    return scores, labels * 1.0, None, as_segments(group, count) if kind == "segments" else None


def learn_window(calibrator, kind, window, scored=None, count=400):
    scored = window - DELAY if scored is None else scored
    calibrator.learn_window(window, [(scored, Summary.of(*rows(kind, window, count)))])


@cache
def saved(kind, half_life):
    calibrator = Calibrator(half_life=half_life)
    for window in range(NOW):
        learn_window(calibrator, kind, window)
    return calibrator.to_bytes()


def rewound(kind, half_life, far, scored=None):
    calibrator = Calibrator.from_bytes(saved(kind, half_life))
    for window in far:
        learn_window(calibrator, kind, window, scored, count=2)
    calibrator.rewind(NOW)
    return Calibrator.from_bytes(calibrator.to_bytes())


def distance(one, other, kind):
    scores, _, _, segments = rows(kind, 999, 500)
    return np.abs(one.predict(scores, segments) - other.predict(scores, segments)).mean()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("half_life", "far", "scored"),
    [
        ("auto", "a year", None),
        ("auto", "centuries", NOW - 1),
        ("auto", "many windows", NOW - 1),
        (None, "centuries", None),
        ("1d", "centuries", NOW - 1),
        ("30d", "many windows", None),
    ],
)
def test_the_next_models_are_as_if_the_rows_had_not_come(kind, half_life, far, scored):
    clean = Calibrator.from_bytes(saved(kind, half_life))
    repaired = rewound(kind, half_life, FAR[far], scored)
    for window in range(NOW, NOW + 4):
        learn_window(clean, kind, window)
        learn_window(repaired, kind, window)
        # A fixed half-life has faded the segments and the members' weights for good.
        limit = 0.01 if kind == "plain" or half_life in ("auto", None) else 0.04
        assert distance(clean, repaired, kind) < limit


@pytest.mark.parametrize("half_life", ["1d", "30d"])
def test_a_faded_curve_serves_again_at_once(half_life):
    clean = Calibrator.from_bytes(saved("plain", half_life))
    assert distance(clean, rewound("plain", half_life, [YEAR]), "plain") < 0.005


def test_drift_is_followed_as_quickly_after_labels_that_seemed_centuries_late():
    clean = Calibrator.from_bytes(saved("plain", "auto"))
    repaired = rewound("plain", "auto", FAR["centuries"], NOW - 1)
    for window in range(NOW, NOW + 8):
        scores, labels, *_ = rows("plain", window, 400)
        for calibrator in (clean, repaired):
            calibrator.learn_window(window, [(window - DELAY, Summary.of(scores + 1, labels))])
    assert distance(clean, repaired, "plain") < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_rewinding_to_a_window_not_yet_reached_changes_nothing(kind):
    assert rewound(kind, "auto", []).to_bytes() == saved(kind, "auto")
