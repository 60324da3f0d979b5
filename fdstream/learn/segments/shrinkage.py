"""Each segment's effect on the shared curve, shrunk toward 0 by empirical Bayes.

An effect is a pair θ = (offset, change of slope) that adds θ·(1, z) to the shared log-odds z.
A segment's past log loss is kept as the quadratic ½·θᵀHθ − gᵀθ, whose five numbers
(H₀₀, H₀₁, H₁₁, g₀, g₁) are its *sums*. Segments lie along the last axis of every array.
"""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.stacking import quadratic_at
from fdstream.parse.segment_names import Codes

# The prior of a lasting effect is a mixture of normals with these standard deviations. Its shares
# are learned, so one odd segment is hardly shrunk while identical ones are shrunk to nothing.
_COMPONENTS = np.array(
    [
        # offset, slope, share before any label
        [0.00, 0.00, 12 / 32],
        [0.05, 0.03, 4 / 32],
        [0.15, 0.03, 4 / 32],
        [0.40, 0.05, 4 / 32],
        [1.20, 0.10, 2 / 32],
        [0.10, 0.15, 2 / 32],
        [0.40, 0.20, 2 / 32],
        [0.20, 0.50, 1 / 32],
        [1.20, 0.60, 1 / 32],
    ]
)
INITIAL_MIXTURE = _COMPONENTS[:, 2]
_PSEUDO_SEGMENTS = 2.0  # what the initial mixture counts for
_EM_STEPS = 10

# A prior that a few rows can outweigh, for finding where a window's own labels point.
_WEAK_PRIOR_SDS = (0.5, 0.2)
_MAX_NEWTON_STEPS = 10
_TOLERANCE = 0.2

# Noise may flatten a segment's curve to this share of the shared slope, and no further. Only
# labels that put the slope this many standard errors below 0 may reverse it.
_MIN_SLOPE = 0.05
_REVERSING_ERRORS = 3.0
_VAGUE_PRIOR_SDS = (3.0, 1.0)


def sums_at(
    effects: Floats, segment: Codes, shared: Floats, weight: Floats, positive: Floats
) -> Floats:
    """The sums of some rows, from the quadratic that touches their loss at `effects`."""
    shift = effects[0][segment] + effects[1][segment] * shared
    variance, gradient = quadratic_at(shared, shift, weight, positive)
    moment = variance * shared
    terms = (variance, moment, moment * shared, gradient, gradient * shared)
    return np.array([np.bincount(segment, term, effects.shape[1]) for term in terms])


def sums_at_optimum(expected: Floats, centre: float, segment: Codes, *columns: Floats) -> Floats:
    """`sums_at` the effects that fit these rows best, where the quadratic matters most."""
    effects = expected
    for _ in range(_MAX_NEWTON_STEPS):
        sums = sums_at(effects, segment, *columns)
        change, _ = posterior_mode(centred(residual(sums, expected), centre), *_WEAK_PRIOR_SDS)
        step = change + uncentred(expected - effects, -centre)
        size = np.abs(step).sum(axis=0)
        if size.max() < _TOLERANCE:
            break
        effects = effects + uncentred(step / np.maximum(size, 1), centre)
    return sums


def centred(sums: Floats, centre: float) -> Floats:
    """The same loss, for effects θ·(1, z − centre)."""
    h00, h01, h11, g0, g1 = sums
    cross = h01 - centre * h00
    return np.array([h00, cross, h11 - centre * (h01 + cross), g0, g1 - centre * g0])


def uncentred(effects: Floats, centre: float) -> Floats:
    """Effects θ·(1, z − centre) as effects θ·(1, z)."""
    return np.array([effects[0] - centre * effects[1], effects[1]])


def residual(sums: Floats, effects: Floats) -> Floats:
    """The same loss, for what is added on top of `effects`."""
    h00, h01, h11, g0, g1 = sums
    offset, slope = effects
    gradients = g0 - h00 * offset - h01 * slope, g1 - h01 * offset - h11 * slope
    return np.array([h00, h01, h11, *gradients])


def rebased(sums: Floats, offset: float, slope: float) -> Floats:
    """The same loss, once the shared log-odds z have become offset + slope·z."""
    h00, h01, h11, g0, g1 = sums
    new01 = offset * h00 + slope * h01
    new11 = offset * new01 + slope * (offset * h01 + slope * h11)
    whole0, whole1 = g0 + h01, g1 + h11  # on the whole line, whose slope is 1 more than θ's
    return np.array([h00, new01, new11, whole0 - new01, offset * whole0 + slope * whole1 - new11])


def posterior_mode(
    sums: Floats, offset_sd: Floats | float, slope_sd: Floats | float
) -> tuple[Floats, Floats]:
    """The likeliest effects under a normal prior at 0, and det(1 + its variance·H)."""
    h00, h01, h11, g0, g1 = sums
    v0, v1 = offset_sd**2, slope_sd**2
    first, second = 1 + v0 * h00, 1 + v1 * h11
    determinant = np.maximum(first * second - (v0 * v1) * (h01 * h01), 1)
    u0, u1 = v0 * g0, v1 * g1
    effects = np.array([second * u0 - v0 * h01 * u1, first * u1 - v1 * h01 * u0])
    effects /= determinant
    return effects, determinant


def posterior_mean(sums: Floats, mixture: Floats) -> Floats:
    """The expected effects, when the components of the prior have these shares."""
    effects, likelihood = _by_component(sums)
    posterior = mixture[:, None] * likelihood
    expected: Floats = (effects * posterior).sum(axis=1) / posterior.sum(axis=0)
    return expected


def fit_mixture(sums: Floats, mixture: Floats) -> Floats:
    """A mixture that explains these segments better, by expectation-maximisation."""
    _, likelihood = _by_component(sums)
    pseudo_counts = _PSEUDO_SEGMENTS * INITIAL_MIXTURE
    for _ in range(_EM_STEPS):
        counts = mixture * (likelihood @ (1 / (mixture @ likelihood))) + pseudo_counts
        mixture = counts / counts.sum()
    return mixture


def floor_slopes(effects: Floats, sums: Floats, centre: float) -> Floats:
    """The effects, turned about each segment's mean log-odds where noise would reverse it."""
    if (effects[1] >= _MIN_SLOPE - 1).all():
        return effects
    (_, change), determinant = posterior_mode(centred(sums, centre), *_VAGUE_PRIOR_SDS)
    error = _VAGUE_PRIOR_SDS[1] * np.sqrt((1 + _VAGUE_PRIOR_SDS[0] ** 2 * sums[0]) / determinant)
    # The floor falls steeply but smoothly, so that rounding cannot tip a segment over.
    floor = _MIN_SLOPE + 10 * np.minimum(1 + change + _REVERSING_ERRORS * error, 0)
    turn = np.maximum(floor - 1 - effects[1], 0)
    mean = np.divide(sums[1], sums[0], out=np.zeros_like(turn), where=sums[0] > 0)
    turned: Floats = effects + np.array([-turn * mean, turn])
    return turned


def _by_component(sums: Floats) -> tuple[Floats, Floats]:
    """For each component, the effects and their likelihood relative to the best component's."""
    effects, determinant = posterior_mode(sums, _COMPONENTS[:, :1], _COMPONENTS[:, 1:2])
    evidence = (effects[0] * sums[3] + effects[1] * sums[4] - np.log(determinant)) / 2
    # exp is slow where it underflows.
    return effects, np.exp(np.maximum(evidence - evidence.max(axis=0), -100))
