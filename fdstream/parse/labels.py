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


def to_signed(value: Any, decimal: str = ".") -> float:
    """One value of any type as a label, NaN if it is blank, or UNKNOWN.

    Only the number 0 gives 0. Other negatives are below 0, for `negative_labels` to tell apart.

    >>> [to_signed(value) for value in (1, "-1", "Yes", "no", 0, 0.5, "", 2, "spam")]
    [1.0, -1.0, 1.0, -0.5, 0.0, 0.5, nan, inf, inf]
    """
    number = to_number(value, decimal)
    if number is None:
        return _WORDS.get(to_text(value).lower(), UNKNOWN)
    return UNKNOWN if number > 1 or (number < 0 and number != -1) else number


def to_label(value: Any, positive: Any, decimal: str = ".") -> float:
    """1 if the value is the class `positive`, NaN if it is blank, and otherwise 0.

    >>> [to_label(value, positive="H") for value in ("H", "A", None)]
    [1.0, 0.0, nan]
    """
    found = _canonical(value, decimal)
    is_blank = isinstance(found, float) and math.isnan(found)
    return math.nan if is_blank else float(found == _canonical(positive))


def from_numbers(numbers: Floats, positive: Any) -> Floats:
    """`to_label` for a whole array."""
    wanted = _canonical(positive)
    return np.where(np.isnan(numbers), np.nan, not isinstance(wanted, str) and numbers == wanted)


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
    return str(_canonical(positive)).removesuffix(".0")


def _canonical(value: Any, decimal: str = ".") -> float | str:
    """What is compared with `positive`, so that 1, 1.0, "1" and True are one label."""
    text = to_text(value).casefold()
    number = to_number(value, decimal)
    # Among named classes, such as fraud and none, "none" is a class and not a blank.
    return _TRUTH.get(text, text) if number is None or text == "none" else number
