"""A bounded, weighted, labelled, mergeable summary of scores."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.blocks import blocks, map_in_threads
from fdstream._base.errors import FormatError, InputError
from fdstream.parse.array_inputs import Labels, as_scores, labelled_rows
from fdstream.sketch.buffer import LevelBuffer
from fdstream.sketch.levels import EMPTY, Levels, merged_levels
from fdstream.sketch.relabelling import confirmed_weight

# Decay drops a level this light, before it reaches the slow and imprecise subnormal floats.
_MIN_LEVEL_WEIGHT = 1e-280

_FORMAT = codec.Format("sketch", "levels", "exact", "totals")
# These add up when sketches merge, and are stored in this order.
_TOTALS = ("rows", "positive_rows", "positive_square", "negative_square")


class ScoreSketch:
    """The negative and positive weight seen at each level of score, in bounded space.

    Every distinct score has its own level until there are more than 5,300. Beyond that,
    neighbours are joined: totals stay exact, and ranks are within 0.001. Sketches can be merged
    in any order, so each worker can keep its own.

    >>> sketch = ScoreSketch()
    >>> sketch.add([0.9, 0.4, 0.4, 0.1], [1, 1, 0, 0])
    >>> sketch.rank([0.9, 0.4, 0.1]).tolist()
    [0.125, 0.5, 0.875]

    Attributes:
        rows, positive_rows: counts that ignore weights and `scale`; a label of 0.5 counts half.
        positive_square, negative_square: each class's sum of squared weights.
    """

    def __init__(self) -> None:
        self._buffer = LevelBuffer(EMPTY)
        self.rows = 0
        self.positive_rows = 0.0
        self.positive_square = 0.0
        self.negative_square = 0.0

    @classmethod
    def of(cls, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> Self:
        """A new sketch of these rows, which are as for `add`."""
        sketch = cls()
        sketch.add(scores, labels, weights)
        return sketch

    def __repr__(self) -> str:
        return f"ScoreSketch(rows={self.rows}, levels={len(self.levels)}, exact={self.exact})"

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    @property
    def levels(self) -> Levels:
        """Arrays by ascending `score`: `negative`, `positive`, `weight`, `rank`. Read only."""
        # The buffer is replaced, not changed, so that several threads may read at once.
        if (buffer := self._buffer).batches:
            buffer = self._buffer = buffer.flushed()
        return buffer.levels

    @levels.setter
    def levels(self, levels: Levels) -> None:
        self._buffer = LevelBuffer(levels)

    @property
    def exact(self) -> bool:
        """Whether every distinct score still has its own level."""
        return self.levels.exact

    @property
    def negative_rows(self) -> float:
        return self.rows - self.positive_rows

    @property
    def weight(self) -> float:
        """The total weight of both classes."""
        return float(self.levels.weight.sum())

    @property
    def positive_weight(self) -> float:
        """The total weight of the positives: the paper's N = Σ n."""
        return float(self.levels.positive.sum())

    @property
    def negative_weight(self) -> float:
        return float(self.levels.negative.sum())

    @property
    def total_energy(self) -> float:
        """The positives' weighted sum of ranks: the paper's E. It does not add across sketches."""
        return float(self.levels.positive @ self.levels.rank)

    @property
    def effective_rows(self) -> float:
        """How many rows of equal weight would be as informative: (Σw)² / Σw²."""
        return effective_size(self.weight, self.positive_square + self.negative_square)

    @property
    def typical_weight(self) -> float:
        """The root mean square of the rows' weights."""
        return math.sqrt((self.positive_square + self.negative_square) / (self.rows or 1))

    def add(self, scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None) -> None:
        """Add rows. One with a blank label or a weight of 0 is skipped.

        Scores must be finite, and weights from 0 to 1e30. Labels are 0/1, -1/+1, true/false,
        yes/no, or a share such as 0.5. Anything else raises `InputError`.
        """
        scores, labels, weights = labelled_rows(scores, labels, weights)
        self._buffer = self._buffer.plus(scores, labels, weights)
        positives = float(np.count_nonzero(labels) if labels.dtype == bool else labels.sum())
        self.rows += len(scores)
        self.positive_rows += positives
        squares = [(len(scores) - positives, positives)]
        if weights is not None:
            squares = map_in_threads(partial(_squares, labels, weights), len(scores))
        for negative, positive in squares:
            self.negative_square += negative
            self.positive_square += positive

    def merge(self, other: "ScoreSketch") -> None:
        """Add the rows of `other`, which is left as it is."""
        self._merge_all([other])

    @classmethod
    def merged(cls, sketches: Iterable["ScoreSketch"]) -> Self:
        """A new sketch of all their rows; quicker and more accurate than merging one by one."""
        result = cls()
        result._merge_all(sketches)
        return result

    def copy(self) -> Self:
        """An independent sketch of the same rows. It is cheap, as arrays are shared."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self))
        duplicate.levels = self.levels
        return duplicate

    def rank(self, scores: ArrayLike) -> Any:
        """The mid-rank in [0, 1] of each score, or of one; 0 is the highest.

        Between levels it is interpolated, and beyond them it is that of the nearest level.
        """
        if not len(self.levels):
            raise InputError("an empty sketch has no ranks; add labelled rows first")
        ranks = self.levels.rank_curve(as_scores(scores))
        return ranks if np.ndim(scores) else float(ranks[0])

    def scale(self, positive: float = 1.0, negative: float = 1.0) -> None:
        """Multiply each class's weights, to decay old rows or to undo downsampling."""
        if not (0 <= positive < np.inf and 0 <= negative < np.inf):
            raise InputError(f"factors must be finite and at least 0; got {positive}, {negative}")
        old = self.levels
        new = Levels(old.score, old.negative * negative, old.positive * positive, old.exact)
        if len(new) and new.weight.min() < _MIN_LEVEL_WEIGHT:
            kept = new.weight >= _MIN_LEVEL_WEIGHT
            new = Levels(new.score[kept], new.negative[kept], new.positive[kept], new.exact)
        self.levels = new
        self.positive_square *= positive * positive
        self.negative_square *= negative * negative

    def relabel(self, confirmed: "ScoreSketch") -> None:
        """Turn into positives those of this sketch's negatives that `confirmed` holds as positives.

        This sketch holds a whole cohort, silence counted as negative, and `confirmed` holds some
        of the same events with their real labels. The weight of each level does not change.
        """
        levels = self.levels
        if not len(levels) or not len(confirmed.levels):
            return
        moved = confirmed_weight(levels, confirmed.levels)
        exact = self.exact and confirmed.exact
        self.levels = Levels(levels.score, levels.negative - moved, levels.positive + moved, exact)
        self.positive_rows = min(self.positive_rows + confirmed.positive_rows, self.rows)
        square = min(confirmed.positive_square, self.negative_square)
        self.positive_square += square
        self.negative_square -= square

    def to_bytes(self) -> bytes:
        """At most 128,000 bytes, which every later release can read."""
        levels = self.levels
        return _FORMAT.pack(
            levels=np.array([levels.score, levels.negative, levels.positive]),
            exact=self.exact,
            totals=[getattr(self, name) for name in _TOTALS],
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`. Any other bytes raise `FormatError`."""
        fields = _FORMAT.unpack(data)
        sketch = cls()
        try:
            score, negative, positive = fields["levels"]
            sketch.levels = Levels(score, negative, positive, fields["exact"])
            for name, total in zip(_TOTALS, fields["totals"], strict=True):
                setattr(sketch, name, total)
        except (TypeError, ValueError) as error:
            raise FormatError(f"this sketch is damaged: {error}") from error
        return sketch

    def _merge_all(self, others: Iterable["ScoreSketch"]) -> None:
        def parts() -> Iterator[Levels]:
            yield self.levels
            for other in others:
                for name in _TOTALS:
                    setattr(self, name, getattr(self, name) + getattr(other, name))
                yield other.levels

        self.levels = merged_levels(parts())


def _squares(labels: Labels, weights: Floats, part: slice) -> tuple[float, float]:
    """Σw² of the negatives and of the positives. A dot product would wake BLAS's threads."""
    negative = positive = 0.0
    for rows in blocks(part):
        weight, share = weights[rows], labels[rows].astype(np.float64)
        share *= weight
        positive += float(np.einsum("i,i", share, weight))
        share -= weight
        negative -= float(np.einsum("i,i", share, weight))
    return negative, positive


def effective_size(weight: float, square: float) -> float:
    """(Σw)² / Σw², or 0 without weight. Weights so small that their squares vanish count as 1."""
    return weight / square * weight if square > 0 else float(weight > 0)
