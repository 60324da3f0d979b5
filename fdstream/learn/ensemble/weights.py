"""The members' weights in the learned ensemble."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream.learn.stacking import Prior, Stack
from fdstream.model.ensemble import imputed

# The prior has equal weights that add up to 1, which is right for copies of one model. These are
# its standard deviations: of the differences between the weights, and of their total.
_MEMBER_SD, _TOTAL_SD = 0.3, 0.3
# No weight is negative, so the probability is monotone in every score. None is 0, so that a row
# with only the weakest members still has a mean.
_MIN_WEIGHT = 1e-4
# Each member is calibrated, so little bias is left, and in a stream most of it lasts one window.
_BIAS = Prior(np.zeros(1), np.array([[1 / 0.05**2]]), np.array([-100.0]), shocks=True)

# The prior odds of all the single members against the regression. They start at 0 and reach half
# of this after the warm-up, so that no member takes over on the strength of a few windows.
_SINGLE_MEMBER_ODDS = 8.0
_WARM_UP_WINDOWS = 10.0
# How far a regret of one standard error raises the logarithm of an expert's share.
_LEARNING_RATE = 0.7

_FIELDS = codec.Record("regression", "bias", "variance", "windows", leads="regrets")


@dataclass
class MemberWeights:
    """An exponentially weighted average of *experts*: a regression, and each member alone.

    The logistic regression on all members gains where they differ. The single members limit the
    damage when it is wrong: each expert's share follows its log loss on labels it had not seen.
    """

    regression: Stack
    bias: Stack
    regrets: Floats
    """The average's log loss minus each expert's, the regression first."""
    variance: float = 0.0
    """Of the regrets, summed over windows."""
    windows: float = 0.0
    """How many windows the regrets cover."""

    @classmethod
    def equal(cls, members: int) -> Self:
        return cls(Stack.initial(_prior(members)), Stack.initial(_BIAS), np.zeros(members + 1))

    @property
    def weights(self) -> Floats:
        return self._shares() @ self._experts()

    def decay(self, kept: float) -> None:
        self.regression, self.bias = self.regression.faded(kept), self.bias.faded(kept)
        self.regrets, self.variance = kept * self.regrets, kept * self.variance

    def reset_regrets(self) -> None:
        self.regrets, self.variance, self.windows = np.zeros_like(self.regrets), 0.0, 0.0

    def add_regrets(
        self,
        evidence: Floats,
        base: float,
        weight: Floats,
        positive: Floats,
        windows: float,
        delay: float,
    ) -> None:
        """Compare the experts on rows that none has learned, which count as this many windows."""
        logits = base + np.array([one @ imputed(evidence, one) for one in self._experts()])
        softplus = np.maximum(logits, 0) + np.log1p(np.exp(-np.abs(logits)))
        losses, shares = softplus @ weight - logits @ positive, self._shares()
        regrets = shares @ losses - losses
        self.regrets = self.regrets + regrets
        # Until their labels arrive, successive windows repeat the same error.
        self.variance += float(shares @ regrets**2) * (1 + delay)
        self.windows += windows

    def learn(self, evidence: Floats, base: float, weight: Floats, positive: Floats) -> None:
        """Refit on more rows, whose log-odds are `base` plus the weighted evidence."""
        self.regression = self.regression.updated(
            _prior(len(evidence)), lambda one: imputed(evidence, one), base, weight, positive
        )
        log_odds = base + self.weights @ imputed(evidence, self.weights)
        ones = np.ones((1, len(weight)))
        self.bias = self.bias.updated(_BIAS, lambda _: ones, log_odds, weight, positive)

    def to_fields(self) -> codec.Fields:
        stacks = {"regression": self.regression.to_fields(), "bias": self.bias.to_fields()}
        return _FIELDS.of(self) | stacks

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        stacks = {name: Stack.from_fields(fields[name]) for name in ("regression", "bias")}
        return cls(**_FIELDS.arguments(fields | stacks))

    def _experts(self) -> Floats:
        """Each expert's weights for the members, as (experts, members)."""
        singles = np.maximum(np.eye(len(self.regrets) - 1), _MIN_WEIGHT)
        return np.vstack([self.regression.weights, singles])

    def _shares(self) -> Floats:
        if not self.windows:
            return np.append(1.0, np.zeros(len(self.regrets) - 1))
        # The rate is at most 1, which is Bayes' rule, and lower where the regrets are noisy.
        log_shares = self.regrets * (_LEARNING_RATE / max(self.variance**0.5, _LEARNING_RATE))
        warm_up = self.windows / (self.windows + _WARM_UP_WINDOWS)
        log_shares[1:] += np.log(_SINGLE_MEMBER_ODDS * warm_up / (len(log_shares) - 1))
        shares: Floats = np.exp(log_shares - np.logaddexp.reduce(log_shares))
        return shares


def _prior(members: int) -> Prior:
    precision = (np.eye(members) - 1 / members) / _MEMBER_SD**2 + 1 / _TOTAL_SD**2
    # A total above 1 magnifies an error that a whole window shares, so such errors count in full.
    floor = np.full(members, _MIN_WEIGHT)
    return Prior(np.full(members, 1 / members), precision, floor, shocks=False)
