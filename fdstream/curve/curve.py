"""The monotone map from score to log-odds that a model serves.

Every path through this package does the same float operations in the same order, so a score gets
the same answer alone and in any batch.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.curve.lookup import Lookup
from fdstream.curve.pieces import Pieces, without_overflowing_gaps

# The largest whole log-odds whose probability is still below 1 in float64.
_MAX_LOG_ODDS = 36.0

# p = exp(c) / (exp(c) + exp(c − log-odds)) for any c. This c rounds the exponent to a multiple of
# 2^-44. Such steps are far larger than the error of exp, which is not monotone in its last bit.
_OFFSET = 384.0
_EVEN_ODDS = float(np.exp(_OFFSET))
_LOWEST, _HIGHEST = _OFFSET - _MAX_LOG_ODDS, _OFFSET + _MAX_LOG_ODDS


def to_probability(log_odds: Any) -> Any:
    """1 / (1 + exp(−log_odds)): monotone and strictly inside (0, 1), for an array or one float."""
    exponent = _OFFSET - log_odds
    if isinstance(exponent, float):
        return _one_probability(exponent)
    _clip_to_probabilities(exponent)
    return exponent


def _one_probability(exponent: float) -> float:
    if not _LOWEST <= exponent <= _HIGHEST:
        exponent = min(max(exponent, _LOWEST), _HIGHEST)
    # math.exp can differ from numpy's in the last bit.
    return _EVEN_ODDS / (float(np.exp(exponent)) + _EVEN_ODDS)


def _to_probabilities(exponents: Floats) -> None:
    np.exp(exponents, out=exponents)
    exponents += _EVEN_ODDS
    np.divide(_EVEN_ODDS, exponents, out=exponents)


def _clip_to_probabilities(exponents: Floats) -> None:
    _to_probabilities(exponents.clip(_LOWEST, _HIGHEST, out=exponents))


class Curve:
    """Straight lines between knots, flat beyond the first and the last.

    `scores` must be finite and strictly ascending; `log_odds` may rise or fall, but not both.
    A score that is not finite gives NaN.

    >>> Curve([0.0, 1.0], [-2.0, 2.0]).probability_at(0.5)
    0.5
    """

    def __init__(self, scores: ArrayLike, log_odds: ArrayLike) -> None:
        self.scores: Floats = np.array(scores, dtype=np.float64)
        self.values: Floats = np.array(log_odds, dtype=np.float64)
        knots = self.scores
        if knots.ndim != 1 or knots.shape != self.values.shape or not knots.size:
            raise InputError("a curve needs one or more scores, and a value for each")
        if not ((knots[1:] > knots[:-1]).all() and -math.inf < knots[0] <= knots[-1] < math.inf):
            raise InputError("a curve's scores must be finite and strictly ascending")
        self._largest = float(np.abs(self.values).max())
        if not self._largest < 1e20:
            raise InputError("a curve's values must be numbers between -1e20 and 1e20")
        knots.flags.writeable = self.values.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Curve, (self.scores, self.values)

    def __call__(self, scores: Floats) -> Floats:
        """The log-odds of each score."""
        return self._log_odds(scores)

    def at(self, score: float) -> float:
        """The log-odds of one score."""
        return self._log_odds.at(score)

    def probability(self, scores: Floats) -> Floats:
        """The probability of each score: monotone, and strictly inside (0, 1)."""
        clips = self._largest > _MAX_LOG_ODDS
        return self._exponent(scores, _clip_to_probabilities if clips else _to_probabilities)

    def probability_at(self, score: float) -> float:
        """The probability of one score."""
        return _one_probability(self._exponent.at(score))

    @cached_property
    def _log_odds(self) -> Lookup:
        knots, values = without_overflowing_gaps(self.scores, self.values)
        return Lookup(knots, Pieces.through(knots, values))

    @cached_property
    def _exponent(self) -> Lookup:
        knots, values = without_overflowing_gaps(self.scores, self.values)
        pieces = Pieces.through(knots, _OFFSET - values)
        return Lookup(knots, pieces.unanchored(knots, math.ulp(_OFFSET)))
