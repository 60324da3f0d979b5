"""The Fermi-Dirac model of Kim et al. (PNAS 118(34), 2021): logistic regression on ranks."""

import math
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.errors import FormatError, InputError
from fdstream.curve import to_probability
from fdstream.model.logistic import fit_logistic
from fdstream.sketch import ScoreSketch, effective_size
from fdstream.sketch.levels import Levels

# Where no finite fit exists, labels are smoothed by this share toward the prevalence. It is not
# a count, so that the fit depends on neither the unit of weight nor how rows are grouped.
_SMOOTHING = 1e-6
# Below this |β| the curve is flat to rounding, and ratios over β are noise.
_FLAT = 1e-9
# A curve as steep as this is a step, from which Newton's method can see no slope to follow.
_STEEP = 100

_FIELDS = codec.Record("alpha", "beta", "auc", "prevalence", "positives", "negatives")


@dataclass(frozen=True)
class FermiDirac:
    """The paper's curve: p(x) = 1 / (1 + exp(α + βx)) at the mid-rank x, 0 being the top score.

    >>> round(FermiDirac.from_auc(0.9, prevalence=0.5).beta, 2)
    7.56

    Attributes:
        alpha: the log-odds against a positive at rank 0.
        beta: how steeply the log-odds fall with rank; negative if lower scores mean positive.
        auc: the area under the ROC curve, ties counting half; None with only one class.
        prevalence: the positive share of the weight.
        positives, negatives: each class's effective number of rows; 0 if unknown.
    """

    alpha: float
    beta: float
    auc: float | None
    prevalence: float
    positives: float = 0.0
    negatives: float = 0.0

    @classmethod
    def fit(cls, sketch: ScoreSketch, start: "FermiDirac | None" = None) -> Self:
        """The maximum-likelihood fit to a sketch, which must not be empty.

        It solves Σ g·p = N and Σ g·p·x = E over the levels. Separated classes give a steep but
        finite curve, and one class a flat one. `start`, an earlier fit, only saves time.
        """
        levels = sketch.levels
        if not len(levels):
            raise InputError("there is nothing to fit: no row has a label and a weight above 0")
        positive, negative = sketch.positive_weight, sketch.negative_weight
        if positive and negative:
            gap = levels.rank @ (levels.negative / negative - levels.positive / positive)
            auc = min(max(0.5 + float(gap), 0.0), 1.0)
            alpha, beta = _solve(levels, positive, negative, start)
        else:
            auc, beta = None, 0.0
            alpha = _logit(_SMOOTHING) if positive else -_logit(_SMOOTHING)
        return cls(
            alpha,
            beta,
            auc,
            positive / (positive + negative),
            effective_size(positive, sketch.positive_square),
            effective_size(negative, sketch.negative_square),
        )

    @classmethod
    def from_auc(cls, auc: float, prevalence: float, rows: float | None = None) -> Self:
        """The curve with this AUC and prevalence. `auc_interval` needs the number of `rows`."""
        if not 0 <= auc <= 1:
            raise InputError(f"auc must be between 0 and 1; got {auc!r}")
        if not 0 < prevalence < 1:
            raise InputError(f"prevalence must be above 0 and below 1; got {prevalence!r}")
        beta = math.copysign(_steepness(max(auc, 1 - auc), prevalence), auc - 0.5)
        positives, negatives = (
            share * _checked_rows(rows) for share in (prevalence, 1 - prevalence)
        )
        return cls(_alpha(beta, prevalence), beta, auc, prevalence, positives, negatives)

    @property
    def mu(self) -> float:
        """The chemical potential −α/β: the rank where p = ½. A flat curve may put it at ±inf."""
        if abs(self.beta) < _FLAT:
            return 0.5 if abs(self.alpha) < _FLAT else math.copysign(math.inf, -self.alpha)
        return -self.alpha / self.beta

    @property
    def temperature(self) -> float:
        """1/β, which is infinite for a flat curve."""
        return math.inf if abs(self.beta) < _FLAT else 1 / self.beta

    @property
    def rank_threshold(self) -> float:
        """The rank where p equals the prevalence; cutting there maximises balanced accuracy."""
        if abs(self.beta) < _FLAT or not 0 < self.prevalence < 1:
            return 0.5
        return -(self.alpha + _logit(self.prevalence)) / self.beta

    def log_odds(self, ranks: ArrayLike) -> Any:
        """−α − βx at each rank x; a float for one rank."""
        return -self.alpha - self.beta * np.asarray(ranks, dtype=np.float64)

    def probability(self, ranks: ArrayLike) -> Any:
        """p(x) at each rank x; a float for one rank."""
        return to_probability(self.log_odds(ranks))

    def auc_variance(self, rows: float | None = None) -> float | None:
        """The variance of the AUC under this curve; None where the AUC is.

        `rows` asks about a sample of another size, with the same prevalence.
        """
        if self.auc is None:
            return None
        positives, negatives = self.positives, self.negatives
        if rows is not None:
            positives = _checked_rows(rows) * self.prevalence
            negatives = rows - positives
        if not (positives and negatives):
            raise InputError("the AUC's variance needs a sample size; give rows")
        positive, negative = _class_shares(self.alpha, self.beta)
        positives_above, negatives_below = _share_above(positive), 1 - _share_above(negative)
        auc = negative @ positives_above
        # These are Pxxy − A² and Pxyy − A², in a form that cannot cancel.
        two_positives = negative @ (positives_above - auc) ** 2
        two_negatives = positive @ (negatives_below - auc) ** 2
        spread = (
            self.auc * (1 - self.auc)
            + max(positives - 1, 0) * two_positives
            + max(negatives - 1, 0) * two_negatives
        )
        return float(spread / (positives * negatives))

    def auc_interval(
        self, level: float = 0.95, rows: float | None = None
    ) -> tuple[float, float] | None:
        """The paper's confidence interval, from `auc_variance(rows)` and cut to [0, 1].

        It is None with only one class, and too narrow when one class is rare.
        """
        if not 0 < level < 1:
            raise InputError(f"level must be above 0 and below 1, such as 0.95; got {level!r}")
        variance = self.auc_variance(rows)
        if variance is None or self.auc is None:
            return None
        margin = NormalDist().inv_cdf((1 + level) / 2) * math.sqrt(variance)
        return max(self.auc - margin, 0.0), min(self.auc + margin, 1.0)

    def to_dict(self) -> dict[str, float | None]:
        """The attributes, as a model's file holds them."""
        return _FIELDS.of(self)

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> Self:
        """The inverse of `to_dict`. Anything else raises `FormatError`."""
        try:
            numbers = {_FIELDS.attributes[k]: float(v) for k, v in fields.items() if k != "auc"}
            return cls(auc=None if fields["auc"] is None else float(fields["auc"]), **numbers)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise FormatError(f"these are not the fields of a Fermi-Dirac fit: {error}") from error


def _logit(share: float) -> float:
    return math.log(share) - math.log1p(-share)


def _checked_rows(rows: float | None) -> float:
    if rows is not None and not 0 < rows < math.inf:
        raise InputError(f"rows must be above 0; got {rows!r}")
    return rows or 0.0


def _solve(
    levels: Levels, positive: float, negative: float, start: FermiDirac | None
) -> tuple[float, float]:
    """α and β for levels that hold both classes, whose total weights are given."""
    flat = math.log(positive) - math.log(negative)
    if len(levels) == 1:
        return -flat, 0.0
    total = positive + negative
    negatives, positives = levels.negative / total, levels.positive / total
    if _separated(levels):
        # Moving each level toward the prevalence keeps N, and gives a finite slope.
        smoothed = levels.weight * (_SMOOTHING / total)
        negatives = negatives * (1 - _SMOOTHING) + smoothed * (negative / total)
        positives = positives * (1 - _SMOOTHING) + smoothed * (positive / total)
    design = np.ones((2, len(levels)))
    design[1] = levels.rank - 0.5
    guess = np.array([flat, 0.0])
    if start is not None and abs(start.alpha) + abs(start.beta) < _STEEP:
        guess = -np.array([start.alpha + start.beta / 2, start.beta])
    middle, slope = fit_logistic(design, negatives, positives, guess).tolist()
    return slope / 2 - middle, -slope


def _separated(levels: Levels) -> bool:
    """Whether one class lies wholly above the other, but for at most one shared level."""
    positive, negative = levels.positive.nonzero()[0], levels.negative.nonzero()[0]
    return bool(positive[0] >= negative[-1] or negative[0] >= positive[-1])


def _alpha(beta: float, prevalence: float) -> float:
    """The α for which ∫p = prevalence on [0, 1]."""
    if beta < 0:
        return _alpha(-beta, prevalence) - beta
    if beta < _FLAT:
        return -_logit(prevalence) - beta / 2
    odds = math.expm1(-beta * prevalence) / math.expm1(-beta * (1 - prevalence))
    return -beta * prevalence - math.log(odds)


def _steepness(auc: float, prevalence: float) -> float:
    """The β ≥ 0 whose curve has this AUC ≥ ½."""
    from scipy.optimize import brentq

    if auc - 0.5 < 1e-6:
        return 12 * (auc - 0.5)
    missed = max(1 - auc, np.finfo(np.float64).epsneg)  # keeps β finite for an AUC of 1

    def surplus(log_beta: float) -> float:
        beta = math.exp(log_beta)
        positive, negative = _class_shares(_alpha(beta, prevalence), beta)
        return float(positive @ _share_above(negative) - missed)

    # A step of width 1/β misorders at most π²/6 / (β²ρ(1−ρ)) of the pairs.
    steepest = 4 / math.sqrt(missed) / min(prevalence, 1 - prevalence)
    return math.exp(brentq(surplus, math.log(1e-6), math.log(steepest), xtol=1e-12))


def _class_shares(alpha: float, beta: float) -> tuple[Floats, Floats]:
    """Each class's share of fine slices of [0, 1], for integrals by the midpoint rule."""
    low, high = 0.0, 1.0
    if abs(beta) > 1:  # the curve is flat further than 60/β from μ
        centre, reach = min(max(-alpha / beta, 0.0), 1.0), 60 / abs(beta)
        low, high = max(centre - reach, 0.0), min(centre + reach, 1.0)
    edges = np.concatenate([[0.0], np.linspace(low, high, 20_001), [1.0]])
    odds = np.exp((-alpha - beta * (edges[:-1] + edges[1:]) / 2).clip(-700, 700))
    negative = np.diff(edges) / (1 + odds)
    positive = negative * odds
    return positive / positive.sum(), negative / negative.sum()


def _share_above(shares: Floats) -> Floats:
    """The share that outranks the middle of each slice."""
    return np.cumsum(shares) - shares / 2
