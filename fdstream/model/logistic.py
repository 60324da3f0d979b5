"""Logistic regression on weighted levels or rows, by Newton's method."""

import numpy as np

from fdstream._base.arrays import Floats

_MAX_STEPS = 200
# Newton's method converges quadratically, so a last step this small leaves about its square.
_LAST_STEP = 1e-6
# A step that moves no log-odds further than this always lowers the loss, so needs no check.
_SAFE_STEP = 1.0
# Beyond these log-odds a row is certain, and exp would only overflow or underflow.
_MAX_LOG_ODDS = 300.0


def fit_logistic(
    design: Floats, negative: Floats, positive: Floats, start: Floats, ridge: Floats | float = 0.0
) -> Floats:
    """The coefficients c that minimise the log loss of `c @ design`, plus Σ ridge·c²/2.

    `design` has a row for each coefficient, and a column for each pair of class weights. The
    minimum must exist: where the classes may separate, soften the labels or give a ridge.
    """
    weight = negative + positive

    def loss(coefficients: Floats) -> float:
        log_odds = coefficients @ design
        margin = np.abs(log_odds)
        wrong = np.where(log_odds > 0, negative, positive)
        log_loss = weight @ np.log1p(np.exp(-np.minimum(margin, _MAX_LOG_ODDS))) + wrong @ margin
        return float(log_loss + (ridge * coefficients) @ coefficients / 2)

    coefficients = start
    for _ in range(_MAX_STEPS):
        odds = np.exp((coefficients @ design).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS))
        against = 1 / (1 + odds)
        chance = odds * against
        gradient = design @ (negative * chance - positive * against) + ridge * coefficients
        hessian = (design * (weight * chance * against)) @ design.T
        hessian.flat[:: len(start) + 1] += ridge
        step = _solve(hessian, gradient)
        change = np.abs(step @ design).max()
        if change > _SAFE_STEP:
            before = loss(coefficients)
            while change > _SAFE_STEP and not loss(coefficients - step) < before:
                step, change = step / 2, change / 2
        coefficients = coefficients - step
        if change < _LAST_STEP:
            break
    return coefficients


def _solve(hessian: Floats, gradient: Floats) -> Floats:
    """The Newton step. It stays finite when features are constant or repeat each other."""
    unit = 1 / np.sqrt(hessian.diagonal() + np.finfo(np.float64).tiny)
    balanced = hessian * unit * unit[:, None]
    balanced.flat[:: len(unit) + 1] += 1e-14
    step: Floats = unit * np.linalg.solve(balanced, unit * gradient)
    return step
