"""A monotone logistic fit whose log-slopes follow a random walk.

The parameters are an offset and, between each pair of knots, the logarithm of the factor by which
the curve rises more than a first guess does. Any values give a monotone curve, so no constraint
is needed, and the curve can be flat in one place and a step in another. The variance of the walk,
its roughness, is set by the evidence (MacKay's rule) as the Gauss-Newton steps go.
"""

from functools import cache

import numpy as np
from scipy.special import expit

from fdstream._base.arrays import Floats

# The roughness where the labels say nothing, worth one degree of freedom: nearly the first guess.
_PRIOR_ROUGHNESS = 0.015
_MAX_ROUGHNESS = 4.0
START_ROUGHNESS = 0.2
# The prior precision of the mean log-slope. It keeps the fit finite when the classes separate.
_SLOPE_PRECISION = 0.5
# Rows of each class added per unit of leverage (Firth uses 0.5), so thin tails stay modest.
_FIRTH_PSEUDO_COUNT = 0.35
_MAX_STEPS = 8
_MAX_STEP = 2.0
_MAX_HALVINGS = 8
# Stop when a step gains this few nats, and moves the log-roughness this little.
_LOSS_TOLERANCE = 0.05
_ROUGHNESS_TOLERANCE = 0.2


def fit_monotone(
    rows: Floats, positives: Floats, guess: Floats, roughness: float
) -> tuple[Floats, float]:
    """The log-odds of two or more ordered groups of rows, and the roughness that they support.

    The result runs in the direction of `guess`, which must be strictly monotone.
    """
    size = len(rows)
    cumulative, walk, ridge = _matrices(size)
    information = rows * expit(guess) * expit(-guess) + 1e-12
    share = information / information.sum()
    # The curve pivots about its best-known point, so that offset and slopes hardly interact.
    rises = (cumulative - share @ cumulative) * (guess[1:] - guess[:-1])
    mean = np.append(0.0, (share[1:] + share[:-1]) / 2)
    prior = _SLOPE_PRECISION * mean * mean[:, None] + ridge
    parameters = np.zeros(size)
    parameters[0] = share @ guess
    log_odds, factors = guess, np.ones(size - 1)
    jacobian, pseudo_counts = np.ones((size, size)), np.zeros(size)
    for _ in range(_MAX_STEPS):
        penalty = prior + walk / roughness
        g, n = rows + 2 * pseudo_counts, positives + pseudo_counts
        p = expit(log_odds)
        information = g * p * (1 - p)
        jacobian[:, 1:] = rises * factors
        data_gradient = (n - g * p) @ jacobian
        hessian = (jacobian.T * information) @ jacobian + penalty
        # The convex part of the term that Gauss-Newton omits; without it flat stretches oscillate.
        hessian.flat[size + 1 :: size + 1] -= np.minimum(data_gradient[1:], 0)
        covariance = np.linalg.inv(hessian)
        gradient = data_gradient - penalty @ parameters
        step = covariance @ gradient
        gain = step @ gradient
        step /= max(1, np.abs(step).max() / _MAX_STEP)
        before = _loss(g, n, log_odds) + parameters @ penalty @ parameters / 2
        for _ in range(_MAX_HALVINGS):
            trial = parameters + step
            factors = np.exp(trial[1:])
            log_odds = trial[0] + rises @ factors
            if _loss(g, n, log_odds) + trial @ penalty @ trial / 2 < before + _LOSS_TOLERANCE:
                break
            step /= 2
        parameters = trial
        variance = np.abs(np.vecdot(jacobian @ covariance, jacobian))
        pseudo_counts = _FIRTH_PSEUDO_COUNT * information * variance
        freedom = max(size - 2 - np.vdot(walk, covariance) / roughness, 0)
        supported = (parameters @ walk @ parameters + _PRIOR_ROUGHNESS) / (freedom + 1)
        previous, roughness = roughness, min(float(supported), _MAX_ROUGHNESS)
        if gain < _LOSS_TOLERANCE and abs(np.log(roughness / previous)) < _ROUGHNESS_TOLERANCE:
            break
    return log_odds, roughness


def _loss(rows: Floats, positives: Floats, log_odds: Floats) -> float:
    return float(rows @ np.logaddexp(0, log_odds) - positives @ log_odds)


@cache
def _matrices(size: int) -> tuple[Floats, Floats, Floats]:
    """What sums rises into log-odds; the walk's penalty; and a ridge that keeps it invertible."""
    steps = np.diff(np.eye(size)[1:], axis=0)
    return np.tri(size, size - 1, -1), steps.T @ steps, 1e-6 * np.eye(size)
