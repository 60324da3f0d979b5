"""Input checks that follow scikit-learn's conventions."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.utils import get_tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.parse.array_inputs import as_weights


def checked(estimator: Any, *data: ArrayLike, reset: bool) -> Any:
    """X, or X and y, with X as float64. `reset` notes the features instead of comparing them."""
    finite = "allow-nan" if get_tags(estimator).input_tags.allow_nan else True
    return validate_data(estimator, *data, reset=reset, dtype=np.float64, ensure_all_finite=finite)


def checked_weights(sample_weight: ArrayLike | None, rows: int, first: bool) -> Floats | None:
    """One weight a row. Some must be above 0 in the `first` batch that an estimator sees."""
    if sample_weight is None:
        return None
    weights = as_weights(sample_weight)
    if np.isscalar(sample_weight):
        weights = weights.repeat(rows)
    if len(weights) != rows:
        raise InputError(f"there are {rows} rows but {len(weights)} values in sample_weight")
    if first and not weights.any():
        raise InputError("every sample_weight is zero; at least one must be above 0")
    return weights


def two_classes(y: ArrayLike) -> NDArray[Any]:
    """The negative class, then the positive one."""
    check_classification_targets(y)
    classes = np.unique(y)
    if len(classes) != 2:
        raise InputError(
            "Only binary classification is supported. "
            f"Found {len(classes)} class{'es' * (len(classes) != 1)}: {classes[:5].tolist()}"
        )
    return classes


def labels_of(y: NDArray[Any], classes: NDArray[Any]) -> Floats:
    known = np.isin(y, classes)
    if not known.all():
        raise InputError(f"y holds {y[~known].tolist()[0]!r}, which is not in {classes.tolist()}")
    labels: Floats = (y == classes[1]).astype(np.float64)
    return labels
