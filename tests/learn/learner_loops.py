"""Plain loops over a learner, and the benchmark's simulated streams."""

import runpy
from pathlib import Path

import numpy as np
from scipy.special import expit

from fdstream import ScoreSketch
from fdstream.learn.single.score_learner import ScoreLearner

_SIMULATIONS = runpy.run_path(
    str(Path(__file__).parents[2] / "benchmarks" / "calibration" / "simulations.py")
)
simulate, log_loss = _SIMULATIONS["simulate"], _SIMULATIONS["log_loss"]

SETTINGS = [(energy, life) for energy in ("learned", "rank") for life in (None, 5.0, np.inf)]


def sketch_of(scores, labels, weights=None):
    sketch = ScoreSketch()
    sketch.add(scores, labels, weights)
    return sketch


def drifting(windows=30, rows=60, seed=0):
    """Each window's scores and labels; both the scores and the base rate wander."""
    rng = np.random.default_rng(seed)
    swing = np.sin(np.arange(windows) / 4)[:, None]
    scores = rng.normal(size=(windows, rows)) + swing / 2
    return scores, (rng.random(scores.shape) < expit(1.5 * scores - 1 + swing)) * 1.0


def learners_after(sketches, energy="learned", half_life=None, delay=0):
    """The learner after each window."""
    learner = ScoreLearner(energy, half_life)
    for window, sketch in enumerate(sketches):
        learner.learn_window(window + delay, [(window, sketch)])
        yield learner


def final_curve(sketches, *settings):
    *_, learner = learners_after(sketches, *settings)
    return learner.curve()


def served(stream, delay=0, **settings):
    """Each row's probability, from the labels known before its window."""
    windows = np.split(np.arange(len(stream.scores)), np.flatnonzero(np.diff(stream.windows)) + 1)
    sketches = (sketch_of(stream.scores[rows], stream.labels[rows]) for rows in windows)
    result = np.full(len(stream.scores), np.nan)
    learners = learners_after(sketches, delay=delay, **settings)
    for rows, learner in zip(windows[delay + 1 :], learners, strict=False):
        result[rows] = learner.curve().probability(stream.scores[rows])
    return result
