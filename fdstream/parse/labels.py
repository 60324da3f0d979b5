"""The vocabulary of labels. A label is the share of a positive, in [0, 1], or NaN if unknown."""

import math
from typing import Any

import numpy as np

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.parse.values import to_number, to_text

UNKNOWN = math.inf
"""Stands for a value outside the vocabulary."""

_TRUTH = {"true": 1.0, "false": 0.0}
_NO = -0.5
_WORDS = {"true": 1.0, "false": _NO, "yes": 1.0, "no": _NO, "t": 1.0, "f": _NO, "y": 1.0, "n": _NO}


def to_label(value: Any, positive: Any = None, decimal: str = ".") -> float:
    """One value of any type as a label, NaN if it is blank, or UNKNOWN.

    >>> [to_label(value) for value in (1, "-1", "Yes", False, 0.5, "", 2, "spam")]
    [1.0, 0.0, 1.0, 0.0, 0.5, nan, inf, inf]
    >>> [to_label(value, positive="H") for value in ("H", "A", None)]
    [1.0, 0.0, nan]
    """
    if positive is not None:
        return _match(_identity(value, decimal), _identity(positive))
    return max(to_signed(value, decimal), 0.0)


def to_signed(value: Any, decimal: str = ".") -> float:
    """As `to_label`, but only the number 0 gives 0: -1 stays, and a word for no is below 0 too."""
    number = to_number(value, decimal)
    if number is None:
        return _WORDS.get(to_text(value).lower(), UNKNOWN)
    return UNKNOWN if number > 1 or (number < 0 and number != -1) else number


def from_numbers(numbers: Floats, positive: Any = None) -> Floats:
    """`to_label` for a whole array."""
    if positive is not None:
        wanted = _identity(positive)
        matches = not isinstance(wanted, str) and numbers == wanted
        return np.where(np.isnan(numbers), np.nan, matches)
    return np.maximum(signed_from_numbers(numbers), 0.0)


def signed_from_numbers(numbers: Floats) -> Floats:
    """`to_signed` for a whole array. The array itself comes back if nothing in it changes."""
    outside = (numbers < 0) | (numbers > 1)
    if outside.any() and (unknown := outside & (numbers != -1)).any():
        return np.where(unknown, UNKNOWN, numbers)
    return numbers


def unknown_labels(column: str, values: list[Any]) -> InputError:
    """The error for `values`, which are outside the vocabulary."""
    examples = list(dict.fromkeys(to_text(value)[:40] for value in values[:1000]))[:5]
    return InputError(
        f"{column} holds {', '.join(map(repr, examples))}, but labels are 0/1, -1/+1, true/false, "
        "yes/no or a share from 0 to 1; name the label that means positive with --positive VALUE "
        "(positive= in Python)"
    )


def spelling(positive: Any) -> str:
    """One text for all the ways to write a label.

    >>> spelling(True), spelling("1.0"), spelling("Fraud")
    ('1', '1', 'fraud')
    """
    return str(_identity(positive)).removesuffix(".0")


def _identity(value: Any, decimal: str = ".") -> float | str:
    """What is compared with `positive`, so that 1, 1.0, "1" and True are one label."""
    text = to_text(value).casefold()
    number = to_number(value, decimal)
    # Among named classes, such as fraud and none, "none" is a class and not a blank.
    return _TRUTH.get(text, text) if number is None or text == "none" else number


def _match(found: float | str, wanted: float | str) -> float:
    return found if isinstance(found, float) and math.isnan(found) else float(found == wanted)
