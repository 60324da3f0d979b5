"""Binary classifiers on ranks and on ensembles of scores."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.curve import to_probability
from fdstream.learn import calibrator
from fdstream.learn.summary import Summary
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.model.logistic import fit_logistic
from fdstream.parse.array_inputs import learnable_labels
from fdstream.sklearn.checks import checked, checked_weights, labels_of, two_classes
from fdstream.sklearn.ranks import ranks_of

# A penalty on the slopes, per unit of the rarer class's weight. It keeps them finite when features
# separate the classes, and is otherwise too small to show.
_RIDGE = 1e-10


class _BinaryClassifier(ClassifierMixin, BaseEstimator, ABC):  # type: ignore[misc]
    classes_: NDArray[Any]

    @abstractmethod
    def _log_odds(self, features: Floats) -> Floats: ...

    def decision_function(self, X: ArrayLike) -> Floats:
        """The log-odds of `classes_[1]`."""
        check_is_fitted(self, "classes_")
        return self._log_odds(checked(self, X, reset=False))

    def predict_proba(self, X: ArrayLike) -> Floats:
        """The probability of each of `classes_`, as (rows, 2)."""
        log_odds = self.decision_function(X)
        return np.column_stack([to_probability(-log_odds), to_probability(log_odds)])

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """The likelier class."""
        positive = self.decision_function(X) > 0
        return self.classes_[positive.astype(np.int64)]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags


class FermiDiracClassifier(_BinaryClassifier):
    """The paper's model: unpenalised logistic regression on each feature's mid-rank.

    Features must be finite. A row of `sample_weight` 2 counts as two rows.

    Attributes:
        classes_: the negative class, then the positive one.
        coef_, intercept_: as in `LogisticRegression`. With one feature they are −β and −α.
        fermi_diracs_: the `FermiDirac` fit of each feature on its own.

    >>> scores, labels = [[1], [1], [1], [1], [7], [7]], [0, 0, 0, 1, 0, 1]
    >>> FermiDiracClassifier().fit(scores, labels).predict_proba([[1], [7]]).round(6).tolist()
    [[0.75, 0.25], [0.5, 0.5]]
    """

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit on these rows alone. `y` must hold both classes."""
        return self._learn(X, y, None, sample_weight, first=True)

    def partial_fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Refit on these rows and all earlier ones, of which a bounded summary is kept.

        `classes` is needed if the first batch may hold only one of them.
        """
        return self._learn(X, y, classes, sample_weight, first=not hasattr(self, "classes_"))

    @property
    def fermi_diracs_(self) -> list[FermiDirac]:
        check_is_fitted(self, "classes_")
        return [FermiDirac.fit(sketch) for sketch in self._sketches]

    def _learn(
        self,
        X: ArrayLike,
        y: ArrayLike,
        classes: ArrayLike | None,
        sample_weight: ArrayLike | None,
        first: bool,
    ) -> Self:
        features, y = checked(self, X, y, reset=first)
        known = two_classes(y if classes is None else classes) if first else self.classes_
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise InputError(f"classes must stay {known.tolist()}; got {classes}")
        weights = checked_weights(sample_weight, len(features), first)
        labels, weights, kept = learnable_labels(
            len(features), labels_of(np.asarray(y), known), weights
        )
        features = features if kept is None else features[kept]
        single = features.shape[1] == 1
        summary = Summary.of(features[:, 0] if single else features, labels, weights)
        merged: Summary = summary if first else Summary.merged([self._summary, summary])
        self._summary: Summary = merged.whole()
        self._sketches = self._summary.members or (self._summary.sketch,)
        # With several features, the summary's own sketch has one level, and gives a flat curve.
        fit = FermiDirac.fit(self._summary.sketch)
        coefficients = np.array([-fit.alpha] + [-fit.beta] * features.shape[1])
        if not single and fit.auc is not None:
            weight = np.ones(len(labels)) if weights is None else weights
            positive = weight * labels
            if not first:
                rows = self._summary.joint_rows(1.0)
                assert rows is not None
                features, (weight, positive, _) = rows.scores, rows.sums
            coefficients = self._joint_fit(features, weight, positive, coefficients)
        self.intercept_, self.coef_ = coefficients[:1], coefficients[None, 1:]
        self.classes_ = known
        return self

    def _joint_fit(
        self, features: Floats, weight: Floats, positive: Floats, start: Floats
    ) -> Floats:
        negative = weight - positive
        design = np.vstack([np.ones(len(weight)), ranks_of(features, self._sketches).T])
        ridge = np.full(len(design), _RIDGE * min(negative.sum(), positive.sum()))
        ridge[0] = 0
        return fit_logistic(design, negative, positive, start, ridge)

    def _log_odds(self, features: Floats) -> Floats:
        # A matrix product would round a row differently alone and in a batch.
        terms = ranks_of(features, self._sketches) * self.coef_
        return sum(terms.T, start=np.full(len(features), self.intercept_[0]))


class FiDELClassifier(_BinaryClassifier):
    """Calibrates each column of scores and combines them, as `fdstream.fit` does.

    NaN is a missing member. One column gives that score's calibrated probability. For weighted
    rows use `fdstream.fit`: scikit-learn reads weights as counts, and this model does not.

    Args:
        ensemble: "learned" is calibrated although members are correlated. "fidel" is the paper's
            sum, and "odds" the geometric mean of the members' odds.
        energy: "learned", or "rank" for the paper's curve.

    Attributes:
        classes_: the negative class, then the positive one.
        model_: the fitted `fdstream.Model`, which can be saved and served without scikit-learn.
    """

    def __init__(self, ensemble: str = "learned", energy: str = "learned") -> None:
        self.ensemble = ensemble
        self.energy = energy

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit on a column of scores for each member, from rows that it was not trained on."""
        scores, y = checked(self, X, y, reset=True)
        classes = two_classes(y)
        labels = labels_of(np.asarray(y), classes)
        scored = ~np.isnan(scores).all(axis=1)
        self.model_ = calibrator.fit(
            scores[scored], labels[scored], energy=self.energy, ensemble=self.ensemble
        )
        self.classes_ = classes
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _log_odds(self, features: Floats) -> Floats:
        log_odds: Floats = self.model_.log_odds(features)
        # A row with no score at all gets the prevalence.
        fit = self.model_.fermi_dirac
        return np.where(np.isnan(log_odds), fit.log_odds(fit.rank_threshold), log_odds)
