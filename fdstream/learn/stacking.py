"""Stacking: a logistic regression that weighs several predictors, learned a window at a time."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream.curve import to_probability

HALF_LIFE = 256
"""How many windows the evidence for the weights lasts, where the user states no half-life."""
_ROWS_IN_A_WINDOW = 100

_MAX_STEPS = 30
# Newton's method squares its error, so a step this small in log-odds leaves about 1e-4.
_TOLERANCE = 0.01
_SHOCK_DECAY = 0.5 ** (1 / 32)
# Once a window's rows hold this much information, more of them say little more about shocks.
_SATURATING_INFORMATION = 20.0
# Correlated rows are worth fewer, so the prior's precision is multiplied by up to this.
_MAX_DESIGN_EFFECT = 4.0

_STACK = codec.Record("weights", "curvature", "pull", "shocks")


class Prior(NamedTuple):
    """A normal prior on the weights, and a lower bound for each."""

    mean: Floats
    precision: Floats
    floor: Floats
    shocks: bool
    """Whether each window gets its own random offset. A common shock moves the log-odds of all its
    rows, and a predictor that moved the same way should not be credited once for every row."""


@dataclass(frozen=True)
class Stack:
    """The weights w, and the log loss of past rows as ½·wᵀ·curvature·w − pullᵀ·w."""

    weights: Floats
    curvature: Floats
    pull: Floats
    shocks: Floats
    """Running sums whose ratio is the variance of a window's offset."""

    @classmethod
    def initial(cls, prior: Prior) -> "Stack":
        zeros = np.zeros_like(prior.precision)
        return cls(prior.mean, zeros, np.zeros_like(prior.mean), np.zeros(2))

    def faded(self, kept: float) -> "Stack":
        return replace(self, curvature=kept * self.curvature, pull=kept * self.pull)

    def updated(
        self,
        prior: Prior,
        predictors: Callable[[Floats], Floats],
        base: Floats | float,
        weight: Floats,
        positive: Floats,
    ) -> "Stack":
        """The stack after one window's rows, whose log-odds are `base + w @ predictors(w)`."""
        weights, offset = self.weights, 0.0
        design = predictors(weights)
        variance, residual = quadratic_at(base + weights @ design, 0.0, weight, positive)
        shocks = self.shocks
        if prior.shocks and self.curvature.any():  # a first window's errors are the prior's
            shocks = _SHOCK_DECAY * shocks + _shock_sums(variance.sum(), residual.sum())
        shock = max(shocks[0], 0.0) / (shocks[1] or 1.0)
        design_effect = min(1 + shock * variance.sum(), _MAX_DESIGN_EFFECT)
        prior = prior._replace(precision=design_effect * prior.precision)
        for _ in range(_MAX_STEPS):
            variance, residual = quadratic_at(base, weights @ design + offset, weight, positive)
            # These terms in `gain` are what is left of the offset once it is solved for.
            gain, cross = shock / (1 + shock * variance.sum()), design @ variance
            curvature = (design * variance) @ design.T - gain * np.outer(cross, cross)
            curvature += self.curvature
            pull = self.pull + design @ residual - gain * residual.sum() * cross
            step = _bounded_minimum(curvature, pull, prior) - weights
            offset_step = gain * (residual.sum() - cross @ (weights + step)) - offset
            # The quadratic holds only nearby, so no step moves the log-odds by much more than 1.
            moved = np.sqrt(variance @ (step @ design + offset_step) ** 2 / (variance.sum() or 1.0))
            weights, offset = weights + step / max(moved, 1), offset + offset_step / max(moved, 1)
            if moved < _TOLERANCE:
                break
            design = predictors(weights)
        return Stack(weights, curvature, pull, shocks)

    def to_fields(self) -> codec.Fields:
        return _STACK.of(self)

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> "Stack":
        return cls(**_STACK.arguments(fields))


def windows_in(rows: float) -> float:
    """How far a window of so many rows ages what was learned: tiny ones count as a part of one."""
    return min(rows / _ROWS_IN_A_WINDOW, 1.0)


def quadratic_at(
    base: Floats | float, shift: Floats | float, weight: Floats, positive: Floats
) -> tuple[Floats, Floats]:
    """Each row's h and g, such that near `shift` its log loss at base + s is ½·h·s² − g·s."""
    chance = to_probability(base + shift)
    expected = weight * chance
    variance = expected * (1 - chance)
    return variance, positive - expected + variance * shift


def _shock_sums(information: float, surplus: float) -> Floats:
    """A window's surplus of positives has the variance information + shock·information²."""
    scale = (1 + information / _SATURATING_INFORMATION) ** -2
    return np.array([scale * (surplus**2 - information), scale * information**2])


def _bounded_minimum(curvature: Floats, pull: Floats, prior: Prior) -> Floats:
    curvature, pull = curvature + prior.precision, pull + prior.precision @ prior.mean
    # Identical predictors and very many rows would otherwise round the prior away.
    curvature = curvature + np.diag(1e-12 * curvature.diagonal())
    best = np.asarray(np.linalg.solve(curvature, pull), np.float64)
    if (best >= prior.floor).all():
        return best
    from scipy.optimize import nnls

    # Unlike a Cholesky factor, this exists even where one absurd weight has cost all precision.
    values, vectors = np.linalg.eigh(curvature)
    root = (vectors * np.sqrt(np.maximum(values, 1e-15 * np.abs(values).max()))).T
    above: Floats = nnls(root, root @ (best - prior.floor), maxiter=100 * len(pull))[0]
    return prior.floor + above
