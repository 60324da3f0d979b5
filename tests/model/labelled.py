"""Simulated rows whose true log-odds are known, and a plain loop over a calibrator."""

import numpy as np
from scipy.special import expit

from fdstream import Calibrator
from fdstream.learn.summary import Summary
from fdstream.parse.events import Names
from fdstream.parse.segment_names import as_segments


def draw(log_odds, seed=1):
    return (np.random.default_rng(seed).random(len(log_odds)) < expit(log_odds)) * 1.0


def plain_rows(rows=2000, seed=0):
    scores = np.random.default_rng(seed).normal(size=rows)
    return scores, draw(1.5 * scores - 1, seed + 1)


def segment_rows(rows=3000, offsets=(-1, 0, 1), slopes=1.0, seed=0):
    """Scores, labels, segments and the true log-odds."""
    rng = np.random.default_rng(seed)
    scores, segments = rng.normal(size=rows), rng.integers(len(offsets), size=rows)
    slopes = np.broadcast_to(slopes, len(offsets))
    truth = np.take(offsets, segments) + 1.3 * slopes[segments] * scores - 0.5
    return scores, draw(truth, seed + 1), segments, truth


def member_rows(rows=3000, members=3, correlation=0.0, seed=0):
    """Scores that are normal within each class, their labels, and the true log-odds."""
    rng = np.random.default_rng(seed)
    labels = (rng.random(rows) < 0.3) * 1.0
    noise = correlation**0.5 * rng.normal(size=(rows, 1))
    noise = noise + (1 - correlation) ** 0.5 * rng.normal(size=(rows, members))
    scores = noise + labels[:, None] - 0.5
    return scores, labels, np.log(3 / 7) + scores.sum(axis=1) / (1 + (members - 1) * correlation)


def log_loss(log_odds, labels):
    return np.mean(np.logaddexp(0, log_odds) - labels * log_odds)


def named(codes):
    return as_segments(codes, len(codes))


def streamed(
    scores, labels, segments=None, *, weights=None, size=200, delay=0, restore=False, **settings
):
    """Each row's log-odds as they were served, with labels known `delay` windows later."""
    calibrator, served = Calibrator(**settings), np.full(len(labels), np.nan)
    names = segments if segments is None or isinstance(segments, Names) else named(segments)
    for window in range(len(labels) // size):
        rows = slice(window * size, (window + 1) * size)
        if calibrator.model:
            served[rows] = calibrator.model.log_odds(scores[rows], names and names[rows])
        if (scored := window - delay) >= 0:
            rows = slice(scored * size, (scored + 1) * size)
            weight = None if weights is None else weights[rows]
            summary = Summary.of(scores[rows], labels[rows], weight, names and names[rows])
            if restore:
                summary = Summary.from_bytes(summary.to_bytes())
            calibrator.learn_window(window, [(scored, summary)])
        if restore:
            calibrator = Calibrator.from_bytes(calibrator.to_bytes())
    return served
