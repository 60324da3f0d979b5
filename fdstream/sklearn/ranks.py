"""Features as mid-ranks."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from fdstream._base.arrays import Floats
from fdstream.sketch import ScoreSketch
from fdstream.sklearn.checks import checked, checked_weights


class RankTransformer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Replaces each feature by its mid-rank in the training data; 0 is the highest value.

    NaN is ignored in fitting and stays NaN. Memory is bounded however many rows there are.

    Attributes:
        sketches_: a `ScoreSketch` for each feature.

    >>> RankTransformer().fit_transform([[9], [4], [4], [1]]).ravel().tolist()
    [0.125, 0.5, 0.5, 0.875]
    """

    def fit(self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on these rows alone. `y` is ignored."""
        return self._learn(X, sample_weight, first=True)

    def partial_fit(
        self, X: ArrayLike, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add rows to those already seen. `y` is ignored."""
        return self._learn(X, sample_weight, first=not hasattr(self, "sketches_"))

    def transform(self, X: ArrayLike) -> Floats:
        """Each value's rank in [0, 1]; interpolated for a value that was not seen."""
        check_is_fitted(self, "sketches_")
        return ranks_of(checked(self, X, reset=False), self.sketches_)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _learn(self, X: ArrayLike, sample_weight: ArrayLike | None, first: bool) -> Self:
        features = checked(self, X, reset=first)
        weights = checked_weights(sample_weight, len(features), first)
        if first:
            self.sketches_ = [ScoreSketch() for _ in features.T]
        for sketch, column in zip(self.sketches_, features.T, strict=True):
            # A blank label makes the sketch skip the row.
            labels = np.where(np.isnan(column), np.nan, 0)
            sketch.merge(ScoreSketch.of(np.nan_to_num(column), labels, weights))
        return self


def ranks_of(features: Floats, sketches: Sequence[ScoreSketch]) -> Floats:
    """Each column's ranks in its sketch; NaN for NaN, and where the sketch has seen nothing."""
    ranks = np.full(features.shape, np.nan, order="F")
    for sketch, column, out in zip(sketches, features.T, ranks.T, strict=True):
        if len(sketch.levels):
            out[:] = sketch.levels.rank_curve(np.ascontiguousarray(column))
    return ranks
