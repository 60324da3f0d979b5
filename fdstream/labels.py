"""The vocabulary of labels. A label is the share of a positive, in [0, 1], or NaN if unknown."""

import math
from typing import Any

import numpy as np

from fdstream.arrays import Floats
from fdstream.errors import InputError
from fdstream.values import to_number, to_text

UNKNOWN = math.inf
"""Stands for a value outside the vocabulary."""

_TRUTH = {"true": 1.0, "false": 0.0}
_WORDS = _TRUTH | {"yes": 1.0, "no": 0.0, "t": 1.0, "f": 0.0, "y": 1.0, "n": 0.0}


def to_label(value: Any, positive: Any = None, decimal: str = ".", minus_one: float = 0.0) -> float:
    """One value of any type as a label, NaN if it is blank, or UNKNOWN. -1 gives `minus_one`.

    >>> [to_label(value) for value in (1, "-1", "Yes", False, 0.5, "", 2, "spam")]
    [1.0, 0.0, 1.0, 0.0, 0.5, nan, inf, inf]
    >>> [to_label(value, positive="H") for value in ("H", "A", None)]
    [1.0, 0.0, nan]
    """
    if positive is not None:
        return _match(_identity(value, decimal), _identity(positive))
    number = to_number(value, decimal)
    if number is None:
        return _WORDS.get(to_text(value).lower(), UNKNOWN)
    if number == -1:
        return minus_one
    return UNKNOWN if number < 0 or number > 1 else number


def from_numbers(numbers: Floats, positive: Any = None, minus_one: float = 0.0) -> Floats:
    """`to_label` for a whole array. The array itself comes back if nothing in it changes."""
    if positive is not None:
        wanted = _identity(positive)
        matches = not isinstance(wanted, str) and numbers == wanted
        return np.where(np.isnan(numbers), np.nan, matches)
    outside = (numbers < 0) | (numbers > 1)
    if not outside.any():
        return numbers
    is_minus_one = numbers == -1
    if (unknown := outside ^ is_minus_one).any():
        numbers = np.where(unknown, UNKNOWN, numbers)
    return numbers if minus_one == -1 else np.where(is_minus_one, minus_one, numbers)


def unknown_labels(column: str, values: list[Any]) -> InputError:
    """The error for `values`, which are outside the vocabulary."""
    examples = list(dict.fromkeys(to_text(value)[:40] for value in values[:1000]))[:5]
    return InputError(
        f"{column} holds {', '.join(map(repr, examples))}, but labels are 0/1, -1/+1, true/false, "
        "yes/no or a share from 0 to 1; name the label that means positive with --positive VALUE "
        "(positive= in Python)"
    )


def _identity(value: Any, decimal: str = ".") -> float | str:
    """What is compared with `positive`, so that 1, 1.0, "1" and True are one label."""
    text = to_text(value).casefold()
    number = to_number(value, decimal)
    # Among named classes, such as fraud and none, "none" is a class and not a blank.
    return _TRUTH.get(text, text) if number is None or text == "none" else number


def _match(found: float | str, wanted: float | str) -> float:
    return found if isinstance(found, float) and math.isnan(found) else float(found == wanted)
