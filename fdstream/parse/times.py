"""Columns of times, as microseconds since the epoch in UTC."""

import math
import re
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdstream._base.arrays import Flags, Ints
from fdstream._base.durations import DAY, SECOND, from_datetime
from fdstream._base.errors import InputError
from fdstream.parse import time_parts
from fdstream.parse.columns import (
    FEW,
    Column,
    as_mask,
    concatenate,
    each,
    is_numeric,
    is_text,
    packed,
    with_decimal_points,
)
from fdstream.parse.time_parts import AFTER_LATEST, BLANK, EARLIEST, LATEST, ORDERS, UNREADABLE
from fdstream.parse.values import to_number, to_text

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1, "excel": DAY * 1000}
"""The length of each unit of numeric times."""
EPOCH_UNITS = ("s", "ms", "us", "ns")
UNIT_LIMITS = (10**11, 10**14, 10**17)
"""A number is in the first epoch unit whose limit it is under: any time from 1973 to 5138 fits."""

_EXCEL_EPOCH = from_datetime(datetime(1899, 12, 30))
_EXAMPLE = datetime.fromisoformat("2001-02-03T04:05:06Z")
_FAR = from_datetime(datetime(2250, 1, 1))
_LAST_DAYS = np.array([LATEST - 2 * DAY, LATEST + DAY])
# As an epoch number, 9999-12-31 is so large that it is read in the next finer unit, as 1978. It is
# 1816 if a reader has let its nanoseconds overflow int64, as pandas does with Spark's files.
_MISREAD_LAST_DAYS = (_LAST_DAYS // 1000, _LAST_DAYS * 1000 // 1000)
_RECENT_EPOCH = r"^1[0-8][0-9]{8}([0-9]{3}){0,3}(\.[0-9]+)?$"
_MINUTE = 60 * SECOND
_ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}"
_ISO_CLOCK = r"[T ][0-9]{2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?"
# The spellings that Arrow casts, and the type that each needs.
_CASTS = {
    f"{_ISO_DATE}({_ISO_CLOCK})?$": pa.timestamp("us"),
    f"{_ISO_DATE}{_ISO_CLOCK}(Z|[+-][0-9]{{2}}(:?[0-9]{{2}})?)$": pa.timestamp("us", "UTC"),
    r"^-?[0-9]{1,19}$": pa.int64(),
    r"^-?[0-9]{1,15}\.[0-9]+$": pa.float64(),
}


@lru_cache
def check_format(time_format: str | None) -> None:
    if time_format is None or time_format in (*NANOSECONDS, *ORDERS):
        return
    with suppress(ValueError, re.error):
        day, full_format = _with_weekday(time_format)
        if datetime.strptime(_EXAMPLE.strftime(time_format) + day, full_format).year == 2001:
            return
    raise InputError(
        "time_format must be a strptime format with a year, such as '%d/%m/%Y %H:%M', or one of "
        f"{', '.join((*ORDERS, *NANOSECONDS))}; got {time_format!r}"
    )


def read_times(column: Column, time_format: str | None = None, decimal: str = ".") -> Ints:
    """Where there is no time: BLANK, UNREADABLE, AMBIGUOUS or AFTER_LATEST.

    >>> read_times(["1970-01-01 05:30:01 Asia/Kolkata", 1, "1 Jan 1970 0:00:01"]).tolist()
    [1000000, 1000000, 1000000]
    """
    check_format(time_format)
    if isinstance(column, list):
        column = packed(column, least=1)
    if isinstance(column, list):
        return _from_objects(column, time_format, decimal)
    if isinstance(column, pa.Date32Array | pa.Date64Array):
        column = column.cast(pa.timestamp("ms"))
    if isinstance(column, pa.TimestampArray):
        return _from_numbers(column.view(pa.int64()), column.type.unit)
    if pa.types.is_temporal(column.type):  # a duration or a time of day
        return np.full(len(column), UNREADABLE)
    if is_numeric(column) and "%" not in (time_format or ""):
        return _from_numbers(column, time_format)
    if not is_text(column):
        column = pa.array(each(column, to_text, object), pa.string())
    if time_format and "%" in time_format:
        return _by_format(pc.utf8_trim_whitespace(column).fill_null(""), time_format)
    return _from_text(column, time_format, decimal)


def is_far(times: Ints) -> Flags:
    """Which stand for "not yet", as infinity, 9999-12-31 and pandas' last time, in 2262, do."""
    far: Flags = (times >= _FAR) | (times == AFTER_LATEST)
    for start, end in _MISREAD_LAST_DAYS:
        far |= (times >= start) & (times < end)
    return far


def ambiguous_dates(column: str, example: str) -> InputError:
    return InputError(
        f"{column} has dates such as {example!r} that could be day first or month first; say which "
        "with --time-format dmy or --time-format mdy (time_format= in Python), or give a format "
        "such as '%d/%m/%Y'"
    )


def _from_objects(values: list[Any], time_format: str | None, decimal: str) -> Ints:
    times = np.array(list(map(_typed, values)), np.int64)
    if len(rest := np.flatnonzero(times == UNREADABLE)):
        texts = [to_text(values[row]).encode(errors="replace") for row in rest]
        times[rest] = read_times(pa.array(texts, pa.string()), time_format, decimal)
    return _in_range(times)


def _typed(value: Any) -> int:
    if hasattr(value, "micros"):  # Beam's Timestamp
        return int(value.micros)
    value = getattr(value, "start_time", value)  # pandas' Period
    if not isinstance(value, date | np.datetime64) or value != value:
        return UNREADABLE
    if isinstance(value, datetime):
        return from_datetime(value)
    return int(np.array(value, "datetime64[us]").astype(np.int64))


def _from_numbers(column: pa.Array, unit: str | None) -> Ints:
    if pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
        blank = column.is_null(nan_is_null=True)
        column = pc.if_else(blank, None, column) if blank.true_count else column
    numbers = (column.fill_null(0) if column.null_count else column).to_numpy()
    if not len(numbers):
        return np.zeros(0, np.int64)
    times = _scaled(numbers, unit) if unit in NANOSECONDS else _scaled_by_size(numbers)
    if unit == "excel":
        # A fraction of a day is rarely exact, and 00:59:59.999 would fall in the wrong window.
        whole = (times + SECOND // 2) // SECOND * SECOND + _EXCEL_EPOCH
        times = np.where(times < EARLIEST, times, _in_range(whole))
    return np.where(as_mask(column.is_null()), BLANK, times) if column.null_count else times


def _scaled_by_size(numbers: Ints) -> Ints:
    ends = np.array([numbers.min(), numbers.max()], np.float64)
    low, high = np.searchsorted(UNIT_LIMITS, np.abs(ends), side="right")
    if low == high and (low == 0 or ends[0] * ends[1] > 0):
        return _scaled(numbers, EPOCH_UNITS[low])
    units = np.searchsorted(UNIT_LIMITS, np.abs(numbers.astype(np.float64)), side="right")
    return np.asarray(np.choose(units, [_scaled(numbers, unit) for unit in EPOCH_UNITS]))


def _scaled(numbers: Ints, unit: str) -> Ints:
    length = NANOSECONDS[unit]
    # The limits stay clear of 2**63, which is how DuckDB and others store an infinite time.
    lowest = max(EARLIEST * 1000 // length, 1024 - 2**63)
    highest = min(LATEST * 1000 // length, 2**63 - 1024)
    if numbers.min() < lowest or numbers.max() > highest:
        inside = (numbers >= lowest) & (numbers <= highest)
        outside = np.where(numbers > 0, AFTER_LATEST, UNREADABLE)
        return np.where(inside, _scaled(np.where(inside, numbers, 0), unit), outside)
    if numbers.dtype.kind == "f":
        return np.asarray(np.rint(numbers * (length / 1000)), np.int64)
    whole = numbers.astype(np.int64, copy=False)
    if unit == "us":
        return whole
    return whole // 1000 if unit == "ns" else whole * (length // 1000)


def _from_text(column: pa.Array, time_format: str | None, decimal: str) -> Ints:
    first = column[0].as_py() or "" if len(column) else ""
    for pattern, arrow_type in _CASTS.items():
        if re.match(pattern, first) and (decimal[0] == "." or arrow_type != pa.float64()):
            with suppress(pa.ArrowInvalid):
                return read_times(column.cast(arrow_type), time_format)

    # Some value is blank, bad or spelt another way. Quick ways for common spellings come first.
    text = pc.utf8_trim_whitespace(column)
    quick = [*(partial(_by_cast, *cast, decimal) for cast in _CASTS.items()), _by_parts]
    times, rest = np.full(len(text), UNREADABLE), np.arange(len(text))
    for read in (*(quick if len(text) >= FEW else ()), partial(_by_value, decimal)):
        if len(rest):
            times[rest] = _in_range(read(text.take(rest), time_format))
            rest = rest[times[rest] == UNREADABLE]
    return times


def _by_cast(
    pattern: str, arrow_type: pa.DataType, decimal: str, text: pa.Array, unit: str | None
) -> Ints:
    is_time = pa.types.is_timestamp(arrow_type)
    text = (
        pc.replace_substring(text, " UTC", "Z") if is_time else with_decimal_points(text, decimal)
    )
    fits = as_mask(pc.match_substring_regex(text, pattern))
    times = np.where(as_mask(pc.not_equal(text, "")), UNREADABLE, BLANK)
    with suppress(pa.ArrowInvalid):  # such as 30 February
        times[fits] = read_times(text.filter(fits).cast(arrow_type), unit)
    return times


def _by_parts(text: pa.Array, order: str | None) -> Ints:
    """Times may all differ, but their dates, minutes and zones repeat."""
    parts = pc.extract_regex(text.cast(pa.string()), time_parts.PARTS).flatten()
    dates, minutes, seconds, fractions, halves, zones = (part.fill_null("") for part in parts)
    days = each(dates, partial(time_parts.start_of_day, order=order), np.int64)
    clocks = each(concatenate([minutes, halves]), time_parts.time_of_day, np.int64)
    fractions = pc.utf8_slice_codeunits(pc.utf8_rpad(fractions, 6, "0"), 0, 6)
    micros = concatenate([seconds, fractions]).cast(pa.int64()).to_numpy()
    is_read = (days >= EARLIEST) & (clocks != UNREADABLE)
    return _in_utc(np.where(is_read, days + clocks + micros, UNREADABLE), zones)


def _by_value(decimal: str, text: pa.Array, time_format: str | None) -> Ints:
    def read(value: str | None) -> int:
        number = to_number(value, decimal)
        if number is None or math.isinf(number):
            return time_parts.to_time(to_text(value), time_format)
        if re.fullmatch("[+-]?[0-9]{1,19}", value or "") and abs(number) < 2**63:
            number = int(value or 0)  # a float would drop digits
        return int(_from_numbers(pa.array([number]), time_format)[0])

    return each(text, read, np.int64)


def _in_utc(clocks: Ints, zones: pa.Array) -> Ints:
    """From the times that clocks showed in these zones."""
    times, zones = clocks.copy(), zones.dictionary_encode()
    for code, name in enumerate(zones.dictionary.to_pylist()):
        zone = time_parts.zone_of(name)
        rows = np.flatnonzero((zones.indices.to_numpy() == code) & (clocks >= EARLIEST))
        if zone is None:
            times[rows] = UNREADABLE
        elif name:
            minutes = pa.array(clocks[rows] // _MINUTE * _MINUTE)
            times[rows] -= each(minutes, partial(time_parts.utc_offset, zone), np.int64)
    return times


def _by_format(text: pa.Array, time_format: str) -> Ints:
    """Besides the format, only blanks, ISO times and epoch times of another length are read."""
    own = text
    if (example := _EXAMPLE.strftime(time_format.removesuffix("%f"))).isdigit():
        # As numbers, such dates lose their first zero, or gain a fraction.
        own = pc.utf8_lpad(pc.replace_substring_regex(text, r"\.0+$", ""), len(example), "0")
    if time_format.endswith(" %Z"):  # which Python would read as UTC, or not at all
        clocks, zones = pc.extract_regex(own, r"^(?P<clock>.*) (?P<zone>.+)$").flatten()
        times = _in_utc(_strptime(clocks.fill_null(""), time_format[:-3]), zones.fill_null(""))
    else:
        times = _strptime(own, time_format)
    if example.isdigit() and not re.match(_RECENT_EPOCH, "1" * len(example)):
        is_epoch = as_mask(pc.match_substring_regex(text, _RECENT_EPOCH))
        times[is_epoch] = _from_text(text.filter(is_epoch), None, ".")
    if len(rest := np.flatnonzero(times == UNREADABLE)):
        left = text.take(rest)
        is_iso = as_mask(pc.match_substring_regex(left, r"^[0-9]{8}[T ]|^\+?[0-9]{4,}-|^[^0-9]*$"))
        times[rest[is_iso]] = _from_text(left.filter(is_iso), None, ".")
    return _in_range(times)


def _strptime(text: pa.Array, time_format: str) -> Ints:
    day, full = _with_weekday(time_format)
    times = np.full(len(text), UNREADABLE)
    with suppress(pa.ArrowException):
        # Arrow is quick, but makes 30 February a day in March: keep what it spells back alike.
        quick = pc.strptime(text, time_format, "s", error_is_null=True)
        is_alike = pc.and_(pc.equal(pc.strftime(quick, time_format), text), not day)
        times = read_times(pc.if_else(is_alike, quick, None)).copy()
    rest = np.flatnonzero(times < EARLIEST)
    times[rest] = each(text.take(rest), lambda one: time_parts.parse(one + day, full), np.int64)
    return times


def _with_weekday(time_format: str) -> tuple[str, str]:
    """What to add to a text, and its format then: `strptime` ignores a week that has no day."""
    if re.search("%[UWV]", time_format) and not re.search("%[aAuwdj]", time_format):
        return " 0" if "%U" in time_format else " 1", f"{time_format} %w"
    return "", time_format


def _in_range(times: Ints) -> Ints:
    is_early = (times < EARLIEST) & ((times > AFTER_LATEST) | (times < BLANK))
    return np.where(times > LATEST, AFTER_LATEST, np.where(is_early, UNREADABLE, times))
