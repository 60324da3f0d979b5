"""Each segment's departure from the shared curve, shrunk as far as the evidence says.

A departure is a pair θ = (offset, change of slope) that adds θ·(1, z) to the shared log-odds z.
A segment's past log loss is kept as the quadratic ½·θᵀHθ − gᵀθ, whose five numbers
(H₀₀, H₀₁, H₁₁, g₀, g₁) are its *sums*. Segments lie along the last axis of every array.
"""

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.stacking import quadratic_at
from fdstream.parse.segment_names import Codes

# A segment's lasting departure is normal, with the standard deviations of one of these kinds. The
# kinds' shares are learned, so one odd segment is let go while identical ones are held close.
_KINDS = np.array(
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
FIRST_SHARES = _KINDS[:, 2]
_FIRST_SHARES_WORTH = 2.0  # segments
_SHARE_STEPS = 10

# Spreads that a few rows can outweigh, for finding where a window's own labels point.
_LOOSE = (0.5, 0.2)
_MAX_NEWTON_STEPS = 10
_SETTLED = 0.2

# Noise may flatten a segment's curve to this share of the shared slope, and no further. Only
# labels that put the slope this many standard errors below 0 may reverse it.
_FLATTEST = 0.05
_REVERSING_ERRORS = 3.0
_UNINFORMED = (3.0, 1.0)


def sums_at(
    departures: Floats, segment: Codes, shared: Floats, weight: Floats, positive: Floats
) -> Floats:
    """The sums of some cells, from the quadratic that touches their loss at `departures`."""
    shift = departures[0][segment] + departures[1][segment] * shared
    variance, pull = quadratic_at(shared, shift, weight, positive)
    moment = variance * shared
    terms = (variance, moment, moment * shared, pull, pull * shared)
    return np.array([np.bincount(segment, term, departures.shape[1]) for term in terms])


def sums_near(expected: Floats, centre: float, segment: Codes, *cells: Floats) -> Floats:
    """`sums_at` the departures that these cells point to, where the quadratic matters most."""
    departures = expected
    for _ in range(_MAX_NEWTON_STEPS):
        sums = sums_at(departures, segment, *cells)
        change, _ = shrunk(centred(beyond(sums, expected), centre), *_LOOSE)
        step = change + uncentred(expected - departures, -centre)
        size = np.abs(step).sum(axis=0)
        if size.max() < _SETTLED:
            break
        departures = departures + uncentred(step / np.maximum(size, 1), centre)
    return sums


def centred(sums: Floats, centre: float) -> Floats:
    """The same loss, for departures θ·(1, z − centre)."""
    h00, h01, h11, g0, g1 = sums
    cross = h01 - centre * h00
    return np.array([h00, cross, h11 - centre * (h01 + cross), g0, g1 - centre * g0])


def uncentred(departures: Floats, centre: float) -> Floats:
    """Departures θ·(1, z − centre) as departures θ·(1, z)."""
    return np.array([departures[0] - centre * departures[1], departures[1]])


def beyond(sums: Floats, departures: Floats) -> Floats:
    """The same loss, for what is added on top of `departures`."""
    h00, h01, h11, g0, g1 = sums
    offset, slope = departures
    pulls = g0 - h00 * offset - h01 * slope, g1 - h01 * offset - h11 * slope
    return np.array([h00, h01, h11, *pulls])


def rebased(sums: Floats, offset: float, slope: float) -> Floats:
    """The same loss, once the shared log-odds z have become offset + slope·z."""
    h00, h01, h11, g0, g1 = sums
    new01 = offset * h00 + slope * h01
    new11 = offset * new01 + slope * (offset * h01 + slope * h11)
    pull0, pull1 = g0 + h01, g1 + h11  # on the whole line, whose slope is 1 more than θ's
    return np.array([h00, new01, new11, pull0 - new01, offset * pull0 + slope * pull1 - new11])


def shrunk(
    sums: Floats, offset_spread: Floats | float, slope_spread: Floats | float
) -> tuple[Floats, Floats]:
    """The likeliest departures under a normal prior at 0, and det(1 + its variance·H)."""
    h00, h01, h11, g0, g1 = sums
    v0, v1 = offset_spread**2, slope_spread**2
    first, second = 1 + v0 * h00, 1 + v1 * h11
    determinant = np.maximum(first * second - (v0 * v1) * (h01 * h01), 1)
    u0, u1 = v0 * g0, v1 * g1
    departures = np.array([second * u0 - v0 * h01 * u1, first * u1 - v1 * h01 * u0])
    departures /= determinant
    return departures, determinant


def lasting(sums: Floats, shares: Floats) -> Floats:
    """The expected departures, when the kinds of segment have these shares."""
    departures, likelihood = _by_kind(sums)
    belief = shares[:, None] * likelihood
    expected: Floats = (departures * belief).sum(axis=1) / belief.sum(axis=0)
    return expected


def likelier_shares(sums: Floats, shares: Floats) -> Floats:
    """Shares of the kinds that explain these segments better, by expectation-maximisation."""
    _, likelihood = _by_kind(sums)
    imagined = _FIRST_SHARES_WORTH * FIRST_SHARES
    for _ in range(_SHARE_STEPS):
        counts = shares * (likelihood @ (1 / (shares @ likelihood))) + imagined
        shares = counts / counts.sum()
    return shares


def upright(departures: Floats, sums: Floats, centre: float) -> Floats:
    """The departures, turned about each segment's mean log-odds where noise would reverse it."""
    if (departures[1] >= _FLATTEST - 1).all():
        return departures
    (_, change), determinant = shrunk(centred(sums, centre), *_UNINFORMED)
    error = _UNINFORMED[1] * np.sqrt((1 + _UNINFORMED[0] ** 2 * sums[0]) / determinant)
    # The floor falls steeply but smoothly, so that rounding cannot tip a segment over.
    floor = _FLATTEST + 10 * np.minimum(1 + change + _REVERSING_ERRORS * error, 0)
    turn = np.maximum(floor - 1 - departures[1], 0)
    mean = np.divide(sums[1], sums[0], out=np.zeros_like(turn), where=sums[0] > 0)
    turned: Floats = departures + np.array([-turn * mean, turn])
    return turned


def _by_kind(sums: Floats) -> tuple[Floats, Floats]:
    """For each kind of segment, the departures and their likelihood, relative to the best kind."""
    departures, determinant = shrunk(sums, _KINDS[:, :1], _KINDS[:, 1:2])
    evidence = (departures[0] * sums[3] + departures[1] * sums[4] - np.log(determinant)) / 2
    # exp is slow where it underflows.
    return departures, np.exp(np.maximum(evidence - evidence.max(axis=0), -100))
