"""The map from an ensemble's scores to one log-odds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.curve import Curve


@dataclass(frozen=True, eq=False)
class Ensemble:
    """log-odds = intercept + Σ weight·curve(score), over the members.

    Each curve gives its member's evidence: the log-odds that it implies, minus those of the
    prevalence. The weights are 1 in the paper's sum, and 1/members in the geometric mean of odds.
    """

    method: str
    curves: Sequence[Curve | None]
    """None for a member that has had too few labels, which counts as missing."""
    weights: Floats
    """All above 0."""
    intercept: float

    def __call__(self, scores: Floats) -> Floats:
        """The log-odds of each row of (rows, members) scores, in which NaN is a missing member."""
        return self.combine(self.evidence(scores))

    def at(self, scores: Sequence[float]) -> float | None:
        """The log-odds of one row, as in a batch but quicker; None unless the row is complete."""
        total = 0.0
        for curve, weight, score in zip(self.curves, self.weights.tolist(), scores, strict=True):
            if curve is None or not math.isfinite(score):
                return None
            total += weight * curve.at(score)
        return self.intercept + total

    def evidence(self, scores: Floats) -> Floats:
        """Each member's evidence, as (members, rows); NaN where it is missing."""
        evidence = np.full(scores.shape[::-1], np.nan)
        for curve, column, found in zip(self.curves, scores.T, evidence, strict=True):
            if curve is not None:
                found[:] = curve(np.ascontiguousarray(column))
        return evidence

    def combine(self, evidence: Floats) -> Floats:
        return self.intercept + _weighted_sum(imputed(evidence, self.weights), self.weights)


def imputed(evidence: Floats, weights: Floats) -> Floats:
    """Evidence with missing members filled in, so that the usual weighted sum applies.

    That sum is the weighted mean of the members that are present, times a strength. A member
    alone is already calibrated, so its strength is 1; all together have the sum of the weights. In
    between, the strength grows with the weight that is present besides the strongest member's.
    """
    missing = np.isnan(evidence)
    gaps = missing.any(axis=0)
    if not gaps.any():
        return evidence
    missing, known = missing[:, gaps], np.nan_to_num(evidence[:, gaps])
    weight, strongest = _weighted_sum(~missing * 1.0, weights), (~missing.T * weights).max(axis=1)
    mean = _weighted_sum(known, weights) / np.where(weight > 0, weight, 1.0)
    full = weights.sum()
    strength = 1 + (full - 1) * np.minimum((weight - strongest) / (full - weights.max()), 1.0)
    evidence = evidence.copy()
    evidence[:, gaps] = np.where(missing, mean, known) * (strength / full)
    return evidence


def _weighted_sum(evidence: Floats, weights: Floats) -> Floats:
    # A matrix product would round a row differently alone and in a batch.
    total = np.zeros(evidence.shape[1])
    for values, weight in zip(evidence, weights, strict=True):
        total += weight * values
    return total
