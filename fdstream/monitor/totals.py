"""Running sums that say how well probabilities matched labels, before and after calibration."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats, Ints
from fdstream.parse.events import Events

# Probabilities are judged no closer than this to 0 and 1, or one raw score of exactly 0 on a
# positive would make the log loss infinite.
CLIP = 1e-6

# A bin is the exponent and first mantissa bit of the odds, so its edges are odds of ... 1/2, 3/4,
# 1, 3/2, 2, 3, 4 ... That resolves 0.01% from 0.02% as well as it does 40% from 55%.
_BIN_SHIFT = 51
_FIRST_BIN = int(np.float64(2.0**-20).view(np.int64)) >> _BIN_SHIFT
BINS = 80

_CHUNK = 16_384  # rows whose temporaries stay in the processor's cache


def bin_of(probabilities: Floats) -> Ints:
    """The bin of each probability, which must be within CLIP of neither 0 nor 1."""
    odds = probabilities / (1 - probabilities)
    bins: Ints = odds.view(np.int64)
    bins >>= _BIN_SHIFT
    bins -= _FIRST_BIN
    return bins


def clipped(probabilities: Floats) -> Floats:
    return np.minimum(np.maximum(probabilities, CLIP), 1 - CLIP)


def row_losses(probabilities: Floats, labels: Floats) -> Floats:
    """The log loss of each row."""
    inside = clipped(probabilities)
    return -(labels * np.log(inside) + (1 - labels) * np.log1p(-inside))


def undo_sampling(labels: Floats, weights: Floats, rate: float) -> tuple[Floats, Floats]:
    """The labels and weights of the real traffic, of which only `rate` of negatives were kept."""
    if rate == 1:
        return labels, weights
    growth = labels + (1 - labels) / rate
    return labels / growth, weights * growth


class Quality:
    """Weighted sums over (probability, label) pairs. The figures need at least one pair."""

    def __init__(self, sums: Floats | None = None) -> None:
        self.sums = np.zeros(3 * BINS + 3) if sums is None else sums
        """Positive, negative and predicted weight by bin; then Σw·loss, Σw·miss², Σw²·miss²."""

    def add(self, probabilities: Floats, labels: Floats, weights: Floats | None) -> None:
        """Count rows whose labels are exactly 0 or 1."""
        inside = clipped(probabilities)
        bins = bin_of(inside)
        miss = np.abs(inside - labels)
        weighted_miss = miss if weights is None else miss * weights
        log_hit = np.log(1 - miss)
        sums = self.sums
        sums[2 * BINS : 3 * BINS] += np.bincount(
            bins, inside if weights is None else inside * weights, BINS
        )
        bins += (labels == 0) * BINS
        sums[: 2 * BINS] += np.bincount(bins, weights, 2 * BINS)
        sums[-3] -= log_hit.sum() if weights is None else log_hit @ weights
        sums[-2] += weighted_miss @ miss
        sums[-1] += weighted_miss @ weighted_miss

    def without(self, part: "Quality | None", factor: float) -> "Quality":
        """What is left after taking out some of the pairs, with its weights times `factor`."""
        sums = factor * (self.sums if part is None else np.maximum(self.sums - part.sums, 0))
        sums[-1] *= factor
        return Quality(sums)

    @property
    def positive(self) -> Floats:
        return self.sums[:BINS]

    @property
    def negative(self) -> Floats:
        return self.sums[BINS : 2 * BINS]

    @property
    def predicted(self) -> Floats:
        return self.sums[2 * BINS : 3 * BINS]

    @property
    def weight(self) -> float:
        return float(self.sums[: 2 * BINS].sum())

    @property
    def prevalence(self) -> float:
        return min(float(self.positive.sum()) / self.weight, 1.0)

    @property
    def mean_probability(self) -> float:
        return float(self.predicted.sum()) / self.weight

    @property
    def squared_misses(self) -> tuple[float, float]:
        """Σw·miss² and Σw²·miss². Their ratio is the weight that counts as one row of evidence."""
        return float(self.sums[-2]), float(self.sums[-1])

    @property
    def log_loss(self) -> float:
        return float(self.sums[-3]) / self.weight

    @property
    def brier(self) -> float:
        return float(self.sums[-2]) / self.weight

    @property
    def calibration_error(self) -> float:
        """The weighted mean over bins of |mean probability − observed rate|."""
        return float(np.abs(self.predicted - self.positive).sum()) / self.weight

    @property
    def predicted_over_observed(self) -> float | None:
        observed = float(self.positive.sum())
        return float(self.predicted.sum()) / observed if observed else None


@dataclass
class Totals:
    """The raw score and the served probability, judged on the same rows.

    Those are the rows with a label, a probability and a weight above 0.
    """

    rows: int = 0
    before: Quality | None = None
    """None without rows, for an ensemble, and unless every score was in [0, 1]."""
    after: Quality | None = None
    """None without rows."""

    def add(self, events: Events) -> None:
        if events.labels is None or events.probabilities is None:
            return
        single = events.scores if events.scores is not None and events.scores.ndim == 1 else None
        self.add_columns(single, events.probabilities, events.labels, events.weights)

    def add_columns(
        self, scores: Floats | None, probabilities: Floats, labels: Floats, weights: Floats | None
    ) -> None:
        for start in range(0, len(labels), _CHUNK):
            rows = slice(start, start + _CHUNK)
            self._add_chunk(*_take(rows, scores, probabilities, labels, weights))

    def _add_chunk(
        self, scores: Floats | None, served: Floats, labels: Floats, weights: Floats | None
    ) -> None:
        unusable = np.isnan(served + labels)
        if weights is not None:
            unusable |= weights == 0
        if np.count_nonzero(unusable):
            scores, served, labels, weights = _take(~unusable, scores, served, labels, weights)
        if not len(labels):
            return
        if self.after is None:
            self.before, self.after = Quality(), Quality()
        self.rows += len(labels)
        if labels @ (1 - labels):
            rows, labels, weights = _split_fractions(labels, weights)
            scores, served = _take(rows, scores, served)
        self.after.add(served, labels, weights)
        if self.before is None or scores is None or scores.min() < 0 or scores.max() > 1:
            self.before = None
        else:
            self.before.add(scores, labels, weights)

    def merge(self, other: "Totals") -> None:
        """Add the other's rows to these, in place."""
        vars(self).update(vars(self.merged([self, other])))

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> Self:
        used = [part for part in parts if part.rows]
        return cls(
            sum(part.rows for part in used),
            _summed(part.before for part in used),
            _summed(part.after for part in used),
        )

    def without(self, part: "Totals", factor: float) -> "Totals":
        """As `Quality.without`. `rows` stays, as the caller puts those rows back relabelled."""
        return Totals(
            self.rows,
            self.before and self.before.without(part.before, factor),
            self.after and self.after.without(part.after, factor),
        )

    def to_bytes(self) -> bytes:
        before, after = (side and side.sums for side in (self.before, self.after))
        return codec.pack("totals", rows=self.rows, before=before, after=after)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = codec.unpack("totals", data)
        sides = (fields["before"], fields["after"])
        return cls(fields["rows"], *(None if sums is None else Quality(sums) for sums in sides))


def _take(rows: Any, *columns: Floats | None) -> list[Any]:
    return [None if column is None else column[rows] for column in columns]


def _split_fractions(labels: Floats, weights: Floats | None) -> tuple[Ints, Floats, Floats]:
    """Turn a label y into a positive of weight y and a negative of weight 1 − y."""
    shares = np.stack([1 - labels, labels])
    classes, rows = np.nonzero(shares)
    split = shares[classes, rows]
    return rows, classes.astype(np.float64), split if weights is None else split * weights[rows]


def _summed(sides: Iterable[Quality | None]) -> Quality | None:
    total = None
    for side in sides:
        if side is None:
            return None
        total = Quality(side.sums.copy() if total is None else total.sums + side.sums)
    return total
