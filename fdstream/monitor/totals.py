"""Running sums that say how well probabilities matched labels, before and after calibration."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Flags, Floats, Ints
from fdstream._base.blocks import blocks
from fdstream.parse.events import Events

# Probabilities are clipped no closer than this to 0 and 1, or one raw score of exactly 0 on a
# positive would make the log loss infinite.
_CLIP = 1e-6

# A bin is the exponent and first mantissa bit of the odds, so its edges are odds of ... 1/2, 3/4,
# 1, 3/2, 2, 3, 4 ... That resolves 0.01% from 0.02% as well as it does 40% from 55%.
_BIN_SHIFT = 51
_FIRST_BIN = int(np.float64(2.0**-20).view(np.int64)) >> _BIN_SHIFT
_BINS = 80

_BLOCK = 16_384  # rows whose temporaries stay in the processor's cache

_FORMAT = codec.Format("totals", "rows", "before", "after")


def clipped(probabilities: Floats) -> Floats:
    return np.minimum(np.maximum(probabilities, _CLIP), 1 - _CLIP)


def undo_sampling(labels: Floats, weights: Floats, rate: float) -> tuple[Floats, Floats]:
    """The labels and weights of the real traffic, of which only `rate` of negatives were kept."""
    if rate == 1:
        return labels, weights
    growth = labels + (1 - labels) / rate
    return labels / growth, weights * growth


class Quality:
    """Weighted sums over (probability, label) pairs. The figures need at least one pair."""

    def __init__(self, sums: Floats | None = None) -> None:
        self.sums = np.zeros(3 * _BINS + 3) if sums is None else sums
        """Positive, negative and predicted weight by bin; then Σw·loss, Σw·error², Σw²·error²."""

    def add(self, probabilities: Floats, labels: Floats, weights: Floats | None) -> None:
        """Count rows whose labels are exactly 0 or 1."""
        inside = clipped(probabilities)
        bins = (inside / (1 - inside)).view(np.int64)
        bins >>= _BIN_SHIFT
        bins -= _FIRST_BIN
        error = np.abs(inside - labels)
        weighted_error = error if weights is None else error * weights
        log_likelihood = np.log(1 - error)
        sums = self.sums
        sums[2 * _BINS : 3 * _BINS] += np.bincount(
            bins, inside if weights is None else inside * weights, _BINS
        )
        bins += (labels == 0) * _BINS
        sums[: 2 * _BINS] += np.bincount(bins, weights, 2 * _BINS)
        sums[-3] -= log_likelihood.sum() if weights is None else log_likelihood @ weights
        sums[-2] += weighted_error @ error
        sums[-1] += weighted_error @ weighted_error

    def without(self, part: "Quality | None", factor: float) -> "Quality":
        """What is left after taking out some of the pairs, with its weights times `factor`."""
        sums = factor * (self.sums if part is None else np.maximum(self.sums - part.sums, 0))
        sums[-1] *= factor
        return Quality(sums)

    @property
    def positive(self) -> Floats:
        return self.sums[:_BINS]

    @property
    def negative(self) -> Floats:
        return self.sums[_BINS : 2 * _BINS]

    @property
    def predicted(self) -> Floats:
        return self.sums[2 * _BINS : 3 * _BINS]

    @property
    def weight(self) -> float:
        return float(self.sums[: 2 * _BINS].sum())

    @property
    def prevalence(self) -> float:
        return min(float(self.positive.sum()) / self.weight, 1.0)

    @property
    def mean_probability(self) -> float:
        return float(self.predicted.sum()) / self.weight

    @property
    def squared_errors(self) -> tuple[float, float]:
        """Σw·error² and Σw²·error². Their ratio is the weight that counts as one row."""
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
    """The quality of the raw score and of the served probability, on the same rows.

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
        for rows in blocks(len(labels), _BLOCK):
            self._add_block(*_take(rows, scores, probabilities, labels, weights))

    def _add_block(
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
        both = self.merged([self, other])
        self.rows, self.before, self.after = both.rows, both.before, both.after

    @classmethod
    def merged(cls, parts: Iterable["Totals"]) -> Self:
        used = [part for part in parts if part.rows]
        before, after = [part.before for part in used], [part.after for part in used]
        return cls(sum(part.rows for part in used), _summed(before), _summed(after))

    def without(self, part: "Totals", factor: float) -> "Totals":
        """As `Quality.without`. `rows` stays, as the caller puts those rows back relabelled."""
        return Totals(
            self.rows,
            self.before and self.before.without(part.before, factor),
            self.after and self.after.without(part.after, factor),
        )

    def to_bytes(self) -> bytes:
        before, after = (side and side.sums for side in (self.before, self.after))
        return _FORMAT.pack(rows=self.rows, before=before, after=after)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _FORMAT.unpack(data)
        sides = (fields["before"], fields["after"])
        return cls(fields["rows"], *(None if sums is None else Quality(sums) for sums in sides))


def _take(rows: slice | Ints | Flags, *columns: Floats | None) -> list[Any]:
    return [None if column is None else column[rows] for column in columns]


def _split_fractions(labels: Floats, weights: Floats | None) -> tuple[Ints, Floats, Floats]:
    """Turn a label y into a positive of weight y and a negative of weight 1 − y."""
    shares = np.stack([1 - labels, labels])
    classes, rows = np.nonzero(shares)
    split = shares[classes, rows]
    return rows, classes.astype(np.float64), split if weights is None else split * weights[rows]


def _summed(sides: Sequence[Quality | None]) -> Quality | None:
    """None unless every part has this side."""
    sums = [side.sums for side in sides if side]
    return Quality(sum(sums[1:], sums[0].copy())) if sums and all(sides) else None
