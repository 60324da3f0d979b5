"""The members' weights in the learned ensemble."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.stacking import Prior, Stack
from fdstream.model.ensemble import completed

# Before any label, members are equal and their weights add up to 1, which is right for copies of
# one model. These are the standard deviations of that belief.
SHARE_SPREAD = 0.3
TOTAL_SPREAD = 0.3
# No weight is negative, so the probability is monotone in every score. None is 0, so that a row
# with only the weakest members still has a mean.
LIGHTEST = 1e-4
# Each member is calibrated, so little bias is left, and in a stream most of it is a passing shock.
_BIAS = Prior(np.zeros(1), np.array([[1 / 0.05**2]]), np.array([-100.0]), shocks=True)

# The prior odds of the lone members together against the regression, and the number of windows by
# which half of that is reached: the lone members get no say until they have a record.
_LONE_ODDS = 8.0
_PROBATION = 10.0
# The log-odds that a lead of one standard error earns.
_EAGERNESS = 0.7


@dataclass
class MemberWeights:
    """A blend of *candidates*: a logistic regression on the members, and each member alone.

    The regression gains where members differ. The lone members insure against its errors: each
    candidate's share follows its log loss on labels that it had not yet seen.
    """

    regression: Stack
    bias: Stack
    leads: Floats
    """How much less log loss each candidate has had than the blend."""
    variance: float = 0.0
    """Of those leads, from how they varied between windows."""
    windows: float = 0.0

    @classmethod
    def equal(cls, members: int) -> Self:
        return cls(Stack.untaught(_prior(members)), Stack.untaught(_BIAS), np.zeros(members + 1))

    @property
    def weights(self) -> Floats:
        return self._shares() @ self._candidates()

    def fade(self, kept: float) -> None:
        self.regression, self.bias = self.regression.faded(kept), self.bias.faded(kept)
        self.leads, self.variance = kept * self.leads, kept * self.variance

    def forget_leads(self) -> None:
        self.leads, self.variance, self.windows = np.zeros_like(self.leads), 0.0, 0.0

    def judge(
        self,
        evidence: Floats,
        base: float,
        weight: Floats,
        positive: Floats,
        windows: float,
        delay: float,
    ) -> None:
        """Compare the candidates on rows that none has learned, worth this many windows."""
        said = base + np.array([one @ completed(evidence, one) for one in self._candidates()])
        losses = (np.maximum(said, 0) + np.log1p(np.exp(-np.abs(said)))) @ weight - said @ positive
        shares = self._shares()
        leads = shares @ losses - losses
        self.leads = self.leads + leads
        # While a label is on its way, the errors of successive windows go together.
        self.variance += float(shares @ leads**2) * (1 + delay)
        self.windows += windows

    def learn(self, evidence: Floats, base: float, weight: Floats, positive: Floats) -> None:
        """Refit on more rows, whose log-odds are `base` plus the weighted evidence."""
        self.regression = self.regression.taught(
            _prior(len(evidence)), lambda one: completed(evidence, one), base, weight, positive
        )
        pooled = base + self.weights @ completed(evidence, self.weights)
        ones = np.ones((1, len(weight)))
        self.bias = self.bias.taught(_BIAS, lambda _: ones, pooled, weight, positive)

    def to_dict(self) -> dict[str, Any]:
        return {**vars(self), "regression": vars(self.regression), "bias": vars(self.bias)}

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        stacks = {name: Stack(**fields[name]) for name in ("regression", "bias")}
        return cls(**{**fields, **stacks})

    def _candidates(self) -> Floats:
        lone = np.maximum(np.eye(len(self.leads) - 1), LIGHTEST)
        return np.vstack([self.regression.weights, lone])

    def _shares(self) -> Floats:
        if not self.windows:
            return np.append(1.0, np.zeros(len(self.leads) - 1))
        # At most Bayes' rule, and slower where the leads are noisy.
        support = self.leads * (_EAGERNESS / max(self.variance**0.5, _EAGERNESS))
        record = self.windows / (self.windows + _PROBATION)
        support[1:] += np.log(_LONE_ODDS * record / (len(support) - 1))
        shares: Floats = np.exp(support - np.logaddexp.reduce(support))
        return shares


def _prior(members: int) -> Prior:
    precision = (np.eye(members) - 1 / members) / SHARE_SPREAD**2 + 1 / TOTAL_SPREAD**2
    # A total above 1 magnifies a shock, so the regression must answer for shocks in full.
    return Prior(np.full(members, 1 / members), precision, np.full(members, LIGHTEST), shocks=False)
