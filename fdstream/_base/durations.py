"""Lengths and points of time. Inside the package both are whole microseconds, in UTC."""

import re
from datetime import UTC, datetime, timedelta

from fdstream._base.errors import InputError

Duration = str | float | timedelta

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR

_UNITS = {"w": 7 * DAY, "d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000}
_PART = re.compile(r"(\d+(?:\.\d+)?) *(ms|w|d|h|m|s)(?:(?<=m)in)? *")
_LONGEST = 365_000 * DAY
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration(value: Duration, name: str) -> int:
    """Microseconds in a text such as "1h30m", a timedelta, or a number of seconds.

    >>> parse_duration("1.5s", "window")
    1500000
    """
    micros: float | None = None
    if isinstance(value, timedelta):
        micros = value // timedelta(microseconds=1)
    elif hasattr(value, "micros"):  # Beam's Duration
        micros = value.micros
    elif isinstance(value, str):
        # "1M" could be a month, so minutes are lower case only.
        text = re.sub("[WDHS]", lambda unit: unit[0].lower(), value.strip())
        if text == "0" or (text and not _PART.sub("", text)):
            micros = sum(float(count) * _UNITS[unit] for count, unit in _PART.findall(text))
    elif isinstance(value, int | float) and not isinstance(value, bool):
        micros = value * SECOND
    if micros is None or not 0 <= micros <= _LONGEST:
        raise InputError(
            f"{name} must be a length of time from 0 to 1,000 years, with a unit, such as 500ms, "
            f"30s, 5m, 1h, 7d or 2w; got {value!r}"
        )
    return round(micros)


def format_duration(micros: int) -> str:
    """The shortest exact spelling in one unit, from days down.

    >>> format_duration(90 * 60 * SECOND)
    '90m'
    """
    for unit in ("d", "h", "m", "s", "ms"):
        if micros and micros % _UNITS[unit] == 0:
            return f"{micros // _UNITS[unit]}{unit}"
    return f"{micros / 1000:.3f}ms" if micros else "0s"


def to_datetime(micros: int) -> datetime:
    return _EPOCH + timedelta(microseconds=int(micros))


def from_datetime(moment: datetime) -> int:
    """Microseconds since the epoch. A time without a zone is in UTC."""
    aware = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return (aware - _EPOCH) // timedelta(microseconds=1)
