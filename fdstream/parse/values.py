"""What one value of any Python type means as a number or as text."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any

import numpy as np

BLANKS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "\\n", "none"})
"""How databases, spreadsheets, R and pandas spell a missing value, in lower case."""

NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?"

_NUMBER = re.compile(rf"({NUMBER}|[+-]?inf(?:inity)?)\s*(%?)", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([, '])[0-9]{3}((?:\1[0-9]{3})*(?:\.[0-9]+)?)")
_SWAP_MARKS = str.maketrans(",.", ".,")
_MINUS_SIGN = "\u2212"


def to_text(value: Any) -> str:
    """A key, segment or id as text that does not depend on the format it came in.

    >>> [to_text(value) for value in (7, 7.0, " 7", "007", True, None, float("nan"))]
    ['7', '7', '7', '007', 'true', '', '']
    """
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, float | np.floating):
        return "" if math.isnan(value) else str(int(value) if value.is_integer() else value)
    if isinstance(value, Decimal) and value.is_finite():
        return f"{value:f}".rstrip("0").rstrip(".") if "." in f"{value:f}" else f"{value:f}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace").strip()
    if hasattr(value, "tolist") and not isinstance(value, np.generic):  # an array or a tensor
        return to_text(value.tolist())
    return "" if value is None or type(value).__name__ in ("NAType", "NaTType") else str(value)


def to_number(value: Any, decimal: str = ".") -> float | None:
    """The value as a float: NaN if it is blank, None if it is no number.

    `decimal` is the decimal mark, followed by the thousands mark if that is known. If it is not,
    1,234 is no number, as it could be either, but 1,234.5 is. A list of one number is that number.

    >>> to_number(" 45% "), to_number("0,5", decimal=","), to_number("NA"), to_number("high")
    (0.45, 0.5, nan, None)
    >>> to_number([0.63]), to_number("[[0.63]]"), to_number("[1,234]", decimal=",")
    (0.63, 0.63, None)
    """
    if isinstance(value, float | int | np.floating | np.integer | np.bool_):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    if isinstance(value, list | tuple):
        return to_number(value[0], decimal) if len(value) == 1 else None
    text = to_text(value)
    if text.startswith("[") and text.endswith("]"):
        return to_number(text.strip("[]")) if "," not in text and text.strip("[] ") else None
    if not text.isascii():  # narrow spaces and full-width digits, but not 10² as 102
        plain = (
            unicodedata.normalize("NFKC", c) if c.isdecimal() or not c.isalnum() else c
            for c in text
        )
        text = "".join(plain).replace(_MINUS_SIGN, "-")
    if text.lower() in BLANKS:
        return math.nan
    if decimal[0] == ",":
        text = text.translate(_SWAP_MARKS)
    match = _NUMBER.fullmatch(text)
    if match is None and (grouped := _GROUPED.fullmatch(text)):
        is_certain = grouped[1] != "," or grouped[2] or len(decimal) > 1
        return float(text.replace(grouped[1], "")) if is_certain else None
    if match is None:
        return None
    return float(match[1]) / 100 if match[2] else float(match[1])
