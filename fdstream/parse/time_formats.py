"""Infers the format of a column of times from all its rows, where one row is ambiguous."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.parse.columns import Column, as_mask, is_numeric, is_text, read_numbers
from fdstream.parse.compact_dates import UNMISTAKABLE, ask_for_format, compact_format, sampled
from fdstream.parse.named_columns import BatchColumns
from fdstream.parse.time_parts import AMBIGUOUS, ORDERS, UNREADABLE, YEAR_LAST, start_of_day
from fdstream.parse.times import EPOCH_UNITS, UNIT_LIMITS, ambiguous_dates, check_format
from fdstream.settings import Settings

Batches = Callable[[list[str]], Iterable[pa.RecordBatch]]
_Piece = tuple[Column, str]  # a batch's column and its decimal mark

_SAMPLE = 1000
_MISTAKE_SHARE = 0.01  # so few rows are taken for mistakes rather than evidence
_RECENT_SECONDS = (1e8, 4.2e9)  # 1973 to 2103
_SPREADSHEET_DAYS = (30_000, 60_000)  # 1982 to 2064


def infer_time_format(settings: Settings, batches: Batches) -> Settings:
    """Fill in `time_format` from the whole input, or raise InputError if it stays ambiguous.

    `batches(columns)` reads those columns afresh. ISO times and recent epoch times need no
    format, so for them one batch is read and the settings come back as they are.
    """
    check_format(settings.time_format)
    if settings.time_format:
        return settings
    ambiguity = None
    for name in filter(None, (settings.timestamp, settings.label_time)):
        try:
            if time_format := _format_of(name, _pieces(name, batches)):
                if ambiguity and time_format not in ORDERS:
                    break
                return replace(settings, time_format=time_format)
        except _AmbiguousOrder as error:
            ambiguity = ambiguous_dates(name, str(error))  # the other column may yet tell
    if ambiguity:
        raise ambiguity
    return settings


class _AmbiguousOrder(Exception):
    """Every date fits both orders. The argument is an example."""


def _pieces(name: str, batches: Batches) -> Iterator[_Piece]:
    for batch in batches([name]):
        column, decimal = BatchColumns(batch, [name]).get(name)
        if pa.types.is_decimal(column.type):  # as some warehouses export every number
            column = column.cast(pa.string())
        if not (is_text(column) or is_numeric(column) or column.null_count == len(column)):
            return
        column = column.drop_null()
        if is_text(column):
            column = pc.utf8_trim_whitespace(column)
            column = column.filter(pc.match_substring_regex(column, "[0-9]"))
        if len(column):
            yield column, decimal


def _format_of(name: str, pieces: Iterator[_Piece]) -> str | None:
    first = next(pieces, None)
    if first is None:
        return None
    column, decimal = first
    sample = column[:: len(column) // _SAMPLE + 1]
    pieces = chain([first], pieces)
    if is_text(sample) and as_mask(pc.match_substring_regex(sample, f"^{YEAR_LAST}")).any():
        return _order_of(name, pieces)
    numbers = _finite(sample, decimal)
    if 2 * len(numbers) <= len(sample):
        return None
    seconds = np.median(np.abs(numbers)) / 1000.0 ** np.arange(4)
    is_recent = ((seconds >= _RECENT_SECONDS[0]) & (seconds <= _RECENT_SECONDS[1])).any()
    return None if is_recent and not compact_format(numbers) else _number_format(name, pieces)


def _finite(column: Column, decimal: str) -> Floats:
    numbers = read_numbers(column, decimal)
    return numbers[np.isfinite(numbers)]


def _number_format(name: str, pieces: Iterator[_Piece]) -> str:
    """Near 1970 a number's size does not give its unit, so the largest ones decide for all."""
    rows = np.zeros(len(EPOCH_UNITS), np.int64)
    like_days, samples = 0, []
    for piece in pieces:
        numbers = _finite(*piece)
        samples.append(sampled(numbers))
        units = np.searchsorted(UNIT_LIMITS, np.abs(numbers), side="right")
        rows += np.bincount(units, minlength=len(rows))
        like_days += int(np.sum(numbers == numbers.clip(*_SPREADSHEET_DAYS)))
    if compact := compact_format(np.concatenate(samples)):
        if compact in UNMISTAKABLE:
            return compact
        raise InputError(ask_for_format(name, compact))
    if like_days >= (1 - _MISTAKE_SHARE) * rows.sum():
        raise InputError(
            f"{name} has numbers that could be a spreadsheet's days or seconds; say which with "
            "--time-format excel or --time-format s (time_format= in Python)"
        )
    return EPOCH_UNITS[np.flatnonzero(rows > _MISTAKE_SHARE * rows.sum())[-1]]


def _order_of(name: str, pieces: Iterator[_Piece]) -> str | None:
    """Whether the day or the month comes first, by the dates that can be read only one way."""
    dates: Counter[str] = Counter()
    for column, _ in filter(lambda piece: is_text(piece[0]), pieces):
        found = pc.extract_regex(column, f"^(?P<date>{YEAR_LAST})").flatten()[0]
        for entry in found.drop_null().value_counts().to_pylist():
            dates[entry["values"]] += entry["counts"]
    _refuse_short_year_first(name, list(dates))

    votes: Counter[str] = Counter()
    examples = {}
    for text, rows in dates.items():
        fits = [o for o in ORDERS if start_of_day(text, o) != UNREADABLE]
        if len(fits) == 1:
            votes[fits[0]] += rows
            examples[fits[0]] = text
    if len(votes) == 2 and min(votes.values()) > max(1, _MISTAKE_SHARE * votes.total()):
        raise InputError(
            f"{name} mixes dates with the day first ({examples['dmy']!r}) and the month first "
            f"({examples['mdy']!r}); write them one way, or choose with --time-format dmy or mdy"
        )
    if votes["dmy"] != votes["mdy"]:
        return votes.most_common(1)[0][0]
    for text in dates:
        if start_of_day(text, None) == AMBIGUOUS:
            raise _AmbiguousOrder(text)
    return None


def _refuse_short_year_first(name: str, dates: list[str]) -> None:
    """24-01-31 is also a date with the day first, but then years would outnumber days."""
    short = [match for text in dates if (match := re.fullmatch(r"(\d\d)(\D)\d\d\D(\d\d)", text))]
    days, years = {match[1] for match in short}, {match[3] for match in short}
    if len(years) > len(days) and max(years) <= "31":
        year_first = short[0][2].join(("%y", "%m", "%d"))
        raise InputError(
            f"{name} has dates such as {short[0][0]!r} whose year could be first or last; say "
            f"which with --time-format '{year_first}', dmy or mdy (time_format= in Python)"
        )
