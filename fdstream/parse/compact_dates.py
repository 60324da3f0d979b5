"""Dates written as bare digits, such as 2024010113, which could be taken for epoch times."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Floats

UNMISTAKABLE = ("%Y%m%d", "%Y%m%d%H%M", "%Y%m%d%H%M%S")
"""These are read as dates unasked. For the others, the user is asked to give the format."""

_OTHERS = "%Y %Y%m %Y%j %Y%m%d%H %Y%m%d%H%M%S%f %d%m%Y %m%d%Y %y%m%d %y%m%d%H %y%m%d%H%M"
_FORMATS = (*UNMISTAKABLE, *_OTHERS.split(), "%y%m%d%H%M%S", "%G%V")
_DIGITS = {
    # A far year stands for "not yet", as in 29991231.
    **dict.fromkeys("YG", r"((1[89]|2[01])\d\d|9999|[2-9]\d{3}(?=1231|0101))"),
    **dict.fromkeys("MS", r"[0-5]\d"),
    "y": r"\d\d",
    "m": r"((^|0)[1-9]|1[0-2])",
    "d": r"((^|0)[1-9]|[12]\d|3[01])",
    "j": r"[0-3]\d\d",
    "V": r"[0-5]\d",
    "H": r"([01]\d|2[0-3])",
    "f": r"\d{3}",
}
_PATTERNS = {
    time_format: re.compile("".join(_DIGITS[code] for code in time_format[1::2]))
    for time_format in _FORMATS
}
_SAMPLE = 200
_MIN_SHARE = 0.95  # the rest may be mistakes


def sampled(values: NDArray[Any]) -> NDArray[Any]:
    return values[:: len(values) // _SAMPLE + 1]


def compact_format(numbers: Floats) -> str | None:
    """A format in which nearly all of these are dates. One that is infinite was no number."""
    if 2 * np.count_nonzero(np.isfinite(numbers)) <= len(numbers):
        return None
    # Zero, -1 and 99999999 stand for no date.
    sample = sampled(numbers[np.isfinite(numbers) & (numbers > 0)]).tolist()
    digits = [text for number in sample if (text := f"{number:.1f}".removesuffix(".0")).strip("9")]
    if not digits or 1e9 <= np.median(sample) < 1.9e9:  # seconds from 2001 to 2030
        return None
    for time_format, pattern in _PATTERNS.items():
        if np.mean([bool(pattern.fullmatch(text)) for text in digits]) >= _MIN_SHARE:
            return time_format
    return None


def ask_for_format(column: str, time_format: str) -> str:
    return (
        f"{column} has numbers that could be dates or times since 1970; say which with "
        f"--time-format, such as '{time_format}' or s for seconds (time_format= in Python)"
    )
