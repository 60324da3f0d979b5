"""Platt scaling and isotonic regression, fitted on binned scores so that a refit is quick."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import isotonic_regression
from scipy.special import expit

from fdstream._base.arrays import Floats, Ints
from fdstream.model.logistic import fit_logistic

_BINS = 1000
_RIDGE = np.array([0.0, 1e-12])  # makes the slope 0 when all the scores are equal

Predictor = Callable[[Floats], Floats]


class Platt:
    """Logistic regression on the score. Each fit starts from the last."""

    def __init__(self) -> None:
        self._line = np.zeros(2)

    def fit(self, scores: Floats, weights: Floats, targets: Floats) -> Predictor:
        shares = weights / weights.sum()
        design = np.stack([np.ones(len(scores)), scores])
        line = fit_logistic(design, shares * (1 - targets), shares * targets, self._line, _RIDGE)
        self._line = line
        return lambda new: expit(line[0] + line[1] * new)


class Isotonic:
    """The best monotone steps, rising or falling with the labels, joined by straight lines."""

    def fit(self, scores: Floats, weights: Floats, targets: Floats) -> Predictor:
        ranks = weights.cumsum() - weights / 2
        rising = (weights * (ranks - weights.sum() / 2)) @ targets >= 0
        steps = isotonic_regression(targets, weights=weights, increasing=bool(rising)).x
        return lambda new: np.interp(new, scores, steps)


Baseline = Platt | Isotonic
"""`fit` takes bins in ascending order of score, with their weights and rates of positives."""


class Bins:
    """One key's labelled rows, sorted into bins that are finest among the extreme scores."""

    def __init__(self, scores: Floats, labels: Floats, weights: Floats) -> None:
        self.scores = _standardised(scores)
        edges = np.unique(self.scores)
        if len(edges) > _BINS:
            shares = (1 - np.cos(np.linspace(0, np.pi, _BINS, endpoint=False))) / 2
            edges = np.unique(np.quantile(self.scores, shares, method="lower"))
        self._bins = edges.searchsorted(self.scores, "right") - 1
        self._centres = np.bincount(self._bins, self.scores) / np.bincount(self._bins)
        self._columns = np.stack([np.ones(len(labels)), labels, weights, weights * labels])

    def count(self, rows: Ints) -> Floats:
        """For each bin: its rows, positive rows, weight and positive weight."""
        bins, size = self._bins[rows], len(self._centres)
        return np.array([np.bincount(bins, column[rows], size) for column in self._columns])

    def fit(self, baseline: Baseline, counts: Floats) -> Predictor:
        """Fit to Platt's smoothed targets, which keep either baseline from predicting 0 or 1."""
        used = (counts[0] > 0) & (counts[2] > 0)
        rows, positives, weights, positive_weights = counts.compress(used, axis=1)
        positive_rows = positives.sum()
        low = 1 / (rows.sum() - positive_rows + 2)
        high = (positive_rows + 1) / (positive_rows + 2)
        rates = (positive_weights / weights).clip(0, 1)
        return baseline.fit(self._centres[used], weights, low + (high - low) * rates)


def _standardised(scores: Floats) -> Floats:
    """Mean 0 and variance 1, without overflow. Neither baseline depends on the scale."""
    centred = scores / 2 - np.median(scores / 2)
    centred /= np.abs(centred).max() or 1.0
    standard: Floats = (centred - centred.mean()) / (centred.std() or 1.0)
    return standard
