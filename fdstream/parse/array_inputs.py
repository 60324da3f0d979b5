"""What users pass to the array API, as checked float64 arrays.

Lists, any dtype, strided arrays, pandas and Arrow columns all work. An array that is already
right is returned as it is, so never write to a result.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fdstream._base.arrays import Flags, Floats
from fdstream._base.errors import InputError
from fdstream.parse.labels import UNKNOWN, signed_from_numbers, to_signed
from fdstream.parse.negative_labels import Negatives, NegativeTracker

# One weight much further from the rest would leave a fit's matrices singular.
MAX_WEIGHT = 1e30

# Checked labels: float64, or bools, which are quicker in a large batch.
Labels = NDArray[Any]


def as_scores(scores: ArrayLike) -> Floats:
    """One finite score a row. One number gives an array of one."""
    numbers = _column(as_numbers(scores, "scores"), "scores")
    _require(np.isfinite(numbers), numbers, "scores must be finite numbers")
    return numbers


def as_labels(labels: ArrayLike, tracker: NegativeTracker | None = None) -> Floats:
    """Each row's positive share, from 0 to 1, or NaN where the label is blank.

    Negatives must be written in one way: here, and in the batches that `tracker` has seen.
    """
    return _shares(labels, tracker).astype(np.float64, copy=False)


def as_weights(weights: ArrayLike) -> Floats:
    """One weight a row, from 0 to `MAX_WEIGHT`."""
    numbers = _column(as_numbers(weights, "weights"), "weights")
    if not _all_up_to(numbers, MAX_WEIGHT):
        valid = (numbers >= 0) & (numbers <= MAX_WEIGHT)
        _require(valid, numbers, f"weights must be numbers from 0 to {MAX_WEIGHT:g}")
    return numbers


def as_numbers(values: ArrayLike, name: str) -> Floats:
    """A float64 array of any shape, with NaN for a blank."""
    array = _array(values, name)
    if array.dtype.kind in "cmMV":
        raise InputError(f"{name} must be real numbers; got {array.dtype}")
    if array.dtype.kind == "O":
        array = _without_pandas_blanks(array)
    try:
        return array.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} must be numbers: {error}") from error


def labelled_rows(
    scores: ArrayLike, labels: ArrayLike, weights: ArrayLike | None = None
) -> tuple[Floats, Labels, Floats | None]:
    """The rows to learn from: those with a label, and a weight above 0."""
    scores = as_scores(scores)
    labels, weights, kept = _with_labels(len(scores), _shares(labels), weights)
    return scores if kept is None else scores[kept], labels, weights


def learnable_labels(
    rows: int,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    tracker: NegativeTracker | None = None,
) -> tuple[Floats, Floats | None, Flags | None]:
    """The labels and weights of the rows to learn from, and which they are (None: all)."""
    return _with_labels(rows, as_labels(labels, tracker), weights)


def _with_labels(
    rows: int, labels: Labels, weights: ArrayLike | None
) -> tuple[Labels, Floats | None, Flags | None]:
    weights = None if weights is None else as_weights(weights)
    for name, column in (("labels", labels), ("weights", weights)):
        if column is not None and len(column) != rows:
            raise InputError(f"there are {rows} scores but {len(column)} {name}")
    blanks = labels.dtype.kind == "f" and np.isnan(labels.min(initial=0))
    if not blanks and (weights is None or weights.min(initial=1) > 0):
        return labels, weights, None
    kept = ~np.isnan(labels) & (weights is None or weights > 0)
    return labels[kept], None if weights is None else weights[kept], kept


def _array(values: ArrayLike, name: str) -> NDArray[Any]:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.array(None), values.data)
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"{name} must have the same shape in every row: {error}") from error
    except (TypeError, RuntimeError) as error:  # a tensor with gradients, or on another device
        if hasattr(values, "tolist"):
            return np.asarray(values.tolist())
        raise InputError(f"{name} cannot be read as an array: {error}") from error


def _column(array: NDArray[Any], name: str) -> NDArray[Any]:
    if array.ndim == 1:
        return array
    if array.ndim == 0 or array.shape[1:] == (1,):
        return array.reshape(-1)
    raise InputError(f"{name} must be one column; got the shape {array.shape}")


def _without_pandas_blanks(objects: NDArray[Any]) -> NDArray[Any]:
    """None in place of pandas.NA, which is neither a number nor comparable."""
    plain = (None if type(value).__name__ == "NAType" else value for value in objects.flat)
    return np.fromiter(plain, dtype=object, count=objects.size).reshape(objects.shape)


def _shares(labels: ArrayLike, tracker: NegativeTracker | None = None) -> Labels:
    values = _column(_array(labels, "labels"), "labels")
    shares = _plain_shares(values)
    if shares is None:
        shares = _signed_shares(values)
        (tracker or NegativeTracker()).check(Negatives.of(shares == 0, shares == -1), "labels")
        return np.maximum(shares, 0)
    # A 0 is nearly always among the first rows, which spares a pass over a large batch.
    if tracker and not (shares[:1000].all() and shares.all()):
        tracker.check(Negatives.ZERO, "labels")
    return shares


def _plain_shares(values: NDArray[Any]) -> Labels | None:
    """The labels, if they are all numbers from 0 to 1."""
    if values.dtype.kind not in "biuf":
        return None
    if values.dtype.kind != "f":
        return values.astype(bool, copy=False) if np.bitwise_or.reduce(values) in (0, 1) else None
    shares = values.astype(np.float64, copy=False)
    return shares if _all_up_to(shares, 1.0) else None


def _signed_shares(values: NDArray[Any]) -> Floats:
    """Labels of any type, as `to_signed` reads them."""
    if values.dtype.kind in "iuf":
        shares = signed_from_numbers(values.astype(np.float64, copy=False))
    else:
        shares = _signed_from_values(values)
    if (unknown := shares == UNKNOWN).any():
        found = ", ".join(map(repr, list(dict.fromkeys(values[unknown][:1000].tolist()))[:5]))
        raise InputError(
            f"labels must be 0/1, -1/+1, true/false, yes/no or a share from 0 to 1; got {found}. "
            "Compare them with the one that means positive, as in labels == 'spam' (or, for a "
            "table or file, give positive= or --positive)"
        )
    return shares


def _all_up_to(numbers: Floats, limit: float) -> bool:
    """In one pass: as unsigned bits, a negative number or NaN is above any positive number."""
    return bool(numbers.view(np.uint64).max(initial=0) <= np.float64(limit).view(np.uint64))


def _signed_from_values(values: NDArray[Any]) -> Floats:
    """Labels of any type. Each distinct value is read once."""
    items = values.tolist()
    try:
        meanings = {item: to_signed(item) for item in set(items)}
    except TypeError as error:
        raise InputError(f"labels must hold one value a row: {error}") from error
    return np.fromiter(map(meanings.__getitem__, items), np.float64, len(items))


def _require(valid: Flags, values: NDArray[Any], rule: str) -> None:
    if not valid.all():
        row = int(valid.argmin())
        raise InputError(f"{rule}; row {row} has {values[row]}")
