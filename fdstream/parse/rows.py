"""Checking rows: which are valid, what they hold, and why the others are rejected."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream.parse import columns as read
from fdstream.parse.array_inputs import MAX_WEIGHT
from fdstream.parse.column_paths import paths_in
from fdstream.parse.columns import Column
from fdstream.parse.compact_dates import ask_for_format, compact_format, sampled
from fdstream.parse.events import Events, Names, Texts
from fdstream.parse.internal_columns import UNREADABLE_LINE
from fdstream.parse.labels import UNKNOWN, unknown_labels
from fdstream.parse.named_columns import BatchColumns, DictColumns
from fdstream.parse.negative_labels import Negatives, NegativeTracker
from fdstream.parse.output_columns import PROBABILITY
from fdstream.parse.time_parts import AFTER_LATEST, AMBIGUOUS, BLANK, EARLIEST, ORDERS, UNREADABLE
from fdstream.parse.times import ambiguous_dates, is_far, read_times
from fdstream.parse.values import to_number, to_text
from fdstream.settings import Settings

LONGEST_NAME = 1000
"""Keys and segments are kept in state, and runners limit the size of a key."""

NOT_KNOWN_YET = "the label is not known yet"
IS_BLANK, IS_MISSING = NO_VALUE = (" is blank", " is missing")
"""These follow a column's name in the reason for a row with an empty value, or with none."""


@dataclass(frozen=True)
class Parsed:
    events: Events
    """The valid rows."""
    kept: Ints | None
    """Their positions in the input, or None when every row is valid."""
    rejected: list[tuple[int, str]]
    """The position of each other row, in order, and a reason that names no value."""
    negatives: Negatives = Negatives.NONE
    """How this batch of strict input writes its negatives, for checking it against the others."""
    compact_dates: str | None = None
    """If its epoch times look like dates, a message. It is an error if most batches have one."""


def needed_columns(settings: Settings, wanted: Collection[str]) -> list[str]:
    """The columns that `parse` reads for these fields of `Events`."""
    by_field = {
        "scores": settings.scores,
        "labels": [settings.label],
        "weights": [settings.weight],
        "label_time": [settings.label, settings.label_time] if settings.label_time else [],
        "keys": [settings.key],
        "segments": [settings.segment],
        "ids": [settings.id],
        "probabilities": [PROBABILITY],
    }
    names = [name for field, names in by_field.items() if field in wanted for name in names]
    return [name for name in dict.fromkeys([*names, settings.timestamp]) if name is not None]


def parse(
    columns: pa.RecordBatch | Sequence[Mapping[str, Any]],
    settings: Settings,
    *,
    wanted: Collection[str],
    source_time: Ints | None = None,
    strict: bool = True,
    tracker: NegativeTracker | None = None,
    epoch_columns: set[str] | None = None,
    has_label_times: bool = False,
) -> Parsed:
    """Read the `wanted` fields of `Events`, and the time, from an Arrow batch or a list of dicts.

    The time is the `timestamp` column, or else `source_time`, or else 0. With `strict`, a missing
    column, a label outside the vocabulary or an ambiguous date raises InputError; without, it
    rejects the row. A dict may always lack its label. With `has_label_times`, the time is when a
    label became known, and a far one rejects it as not known yet.

    No row's result depends on another row, except that labels of both 0 and -1 raise InputError
    if `strict`. A `tracker` extends that to earlier batches, or else rejects the ambiguous -1s.
    Likewise `epoch_columns` gathers the columns of live input that have had a true epoch time.
    Until then, their numbers are rejected if they look like dates.
    """
    rows = _RowParser(columns, wanted, settings, strict, tracker, epoch_columns)
    found: dict[str, Any] = {}
    if "scores" in wanted:
        found["scores"] = rows.scores()
    if settings.timestamp is not None:
        time = rows.times(settings.timestamp, of_labels=has_label_times)
    else:
        time = np.zeros(len(columns), np.int64) if source_time is None else source_time
    if "label_time" in wanted and settings.label_time:
        labels, found["label_time"] = rows.timed_labels(settings.label_time, time)
        found["labels"] = labels if "labels" in wanted else None
    elif "labels" in wanted:
        found["labels"] = rows.labels()
    if "weights" in wanted and settings.weight:
        found["weights"] = rows.weights(settings.weight)
    if "keys" in wanted and settings.key:
        found["keys"] = rows.names(settings.key)
    if "segments" in wanted and settings.segment:
        found["segments"] = rows.names(settings.segment)
    if "ids" in wanted and settings.id:
        found["ids"] = rows.ids(settings.id)
    if "probabilities" in wanted and settings.separate_labels:
        found["probabilities"] = rows.numbers_or_blanks(PROBABILITY)  # never rejects a label
    elif "probabilities" in wanted:
        found["probabilities"] = rows.numbers(PROBABILITY, may_be_blank=True)
    return rows.result(Events(time=time, **found))


class _RowParser:
    """Reads columns, and remembers the first fault of each row."""

    def __init__(
        self,
        rows: pa.RecordBatch | Sequence[Mapping[str, Any]],
        wanted: Collection[str],
        settings: Settings,
        strict: bool,
        tracker: NegativeTracker | None,
        epoch_columns: set[str] | None,
    ) -> None:
        self._count, self._settings, self._strict = len(rows), settings, strict
        self._tracker, self._negatives = tracker, Negatives.NONE
        self._epoch_columns = epoch_columns
        self._compact_dates: str | None = None
        self._reasons: dict[int, str] = {}
        self._columns: BatchColumns | DictColumns
        if isinstance(rows, pa.RecordBatch):
            self._columns = BatchColumns(rows, needed_columns(settings, wanted), strict)
            if UNREADABLE_LINE in (batch := self._columns.batch).schema.names:
                is_malformed = read.as_mask(batch[UNREADABLE_LINE].is_valid())
                self._reject(is_malformed, "the line is malformed")
        else:
            self._columns = DictColumns(rows)

    def result(self, events: Events) -> Parsed:
        if not self._reasons:
            return Parsed(events, None, [], self._negatives, self._compact_dates)
        kept = np.delete(np.arange(self._count), list(self._reasons))
        rejected = sorted(self._reasons.items())
        return Parsed(events[kept], kept, rejected, self._negatives, self._compact_dates)

    def scores(self) -> Floats:
        names = self._settings.scores
        if len(names) == 1:
            return self.numbers(names[0])
        scores = np.column_stack([self.numbers(name, may_be_blank=True) for name in names])
        self._reject(np.isnan(np.fmax.reduce(scores, axis=1)), "every score" + IS_BLANK)
        return scores

    def weights(self, name: str) -> Floats:
        weights = self.numbers(name)
        self._reject(weights < 0, f"{name} is negative")
        self._reject(weights > MAX_WEIGHT, f"{name} is too large")
        return weights

    def numbers(self, name: str, may_be_blank: bool = False) -> Floats:
        column, decimal = self._columns.get(name)
        numbers = read.read_numbers(column, decimal)
        if np.count_nonzero(np.isfinite(numbers)) == self._count:
            return numbers
        if not may_be_blank:
            self._reject_missing(name)
            self._reject(np.isnan(numbers), f"{name} is blank or NaN")
        rows = np.flatnonzero(np.isinf(numbers))
        for row, value in zip(rows.tolist(), read.values_of_rows(column, rows), strict=True):
            self._reasons.setdefault(row, f"{name} {_why_not_finite(name, value, decimal)}")
        return numbers

    def numbers_or_blanks(self, name: str) -> Floats:
        numbers = read.read_numbers(*self._columns.get(name))
        return np.where(np.isinf(numbers), np.nan, numbers)

    def labels(self) -> Floats:
        name = self._settings.label
        if name is None:
            return np.ones(self._count)
        column, decimal = self._columns.get(name)
        labels = read.read_labels(column, self._settings.positive, decimal)
        if np.count_nonzero(unknown := labels == UNKNOWN):
            if self._strict and len(rows := self._not_yet_rejected(unknown)):
                raise unknown_labels(name, read.values_of_rows(column, rows))
            self._reject(unknown, f"{name} is not a known label (see --positive)")
        return labels if self._settings.positive is not None else self._unsigned(labels, name)

    def timed_labels(self, name: str, time: Ints) -> tuple[Floats, Ints]:
        labels, known = self.labels(), self.times(name, is_optional=True)
        undated = known == BLANK
        if np.count_nonzero(far := is_far(known) & ~is_far(time)):
            if self._settings.separate_labels:
                self._reject(far, NOT_KNOWN_YET)
            labels, known = np.where(far, np.nan, labels), np.where(far, time, known)
        if self._settings.silence == "negative":
            # A negative with no time only says "nothing yet", so the horizon decides its label.
            labels = np.where(undated & (labels == 0), np.nan, labels)
        self._reject(undated & ~np.isnan(labels), f"{name} is blank on a labelled row")
        # A label that seems older than its score (a bare date does) must not update past models.
        return labels, np.maximum(known, time)

    def times(self, name: str, is_optional: bool = False, of_labels: bool = False) -> Ints:
        column, decimal = self._columns.get(name)
        times = read_times(column, self._settings.time_format, decimal)
        if of_labels:
            self._reject(is_far(times), NOT_KNOWN_YET)
        if self._settings.time_format in (None, *ORDERS):
            self._check_epochs(name, column, times >= EARLIEST)
        if not np.count_nonzero(times < EARLIEST):
            return times
        if not is_optional:
            self._reject_missing(name)
            self._reject(times == AFTER_LATEST, f"{name} is after the year 9999")
            self._reject(times == BLANK, name + IS_BLANK)
        self._reject(times == UNREADABLE, f"{name} is not a readable time (see --time-format)")
        ambiguous = times == AMBIGUOUS
        if self._strict and len(rows := self._not_yet_rejected(ambiguous)):
            raise ambiguous_dates(name, to_text(read.values_of_rows(column, rows[:1])[0]))
        self._reject(ambiguous, f"{name} could be day or month first (see --time-format)")
        return times

    def names(self, name: str) -> Names:
        names = read.read_names(self._columns.get(name)[0])
        if "" in names.names:
            self._reject_missing(name)
        if max(map(len, names.names), default=0) > LONGEST_NAME:
            too_long = np.array([len(text) > LONGEST_NAME for text in names.names])
            reason = f"{name} is longer than {LONGEST_NAME:,} characters"
            self._reject(too_long[names.codes], reason)
        return names

    def ids(self, name: str) -> Texts:
        ids = read.read_ids(self._columns.get(name)[0])
        if np.count_nonzero(blank := ids == ""):
            self._reject_missing(name)
            self._reject(blank, name + IS_BLANK)
        return ids

    def _check_epochs(self, name: str, column: Column, is_time: Flags) -> None:
        confirmed = self._epoch_columns
        if confirmed is None or (name in confirmed and not self._strict) or not is_time.any():
            return
        sample = read.values_of_rows(column, sampled(np.flatnonzero(is_time)))
        if (time_format := compact_format(read.read_numbers(sample, "."))) is None:
            confirmed.add(name)
        elif self._strict:
            self._compact_dates = ask_for_format(name, time_format)
        else:
            self._reject(is_time, f"{name} could be a date or an epoch time (see --time-format)")

    def _unsigned(self, labels: Floats, name: str) -> Floats:
        """Signed labels as shares, having refused any -1 that may not be a negative."""
        zero, minus_one = labels == 0, labels < 0
        if np.count_nonzero(minus_one):  # words for "no" are below 0 too
            minus_one, labels = labels == -1, np.maximum(labels, 0)
        if self._reasons:
            zero[list(self._reasons)] = minus_one[list(self._reasons)] = False
        if self._strict:
            self._negatives = Negatives.of(zero, minus_one)
            (self._tracker or NegativeTracker()).check(self._negatives, name)
        elif self._tracker:
            self._reject(
                self._tracker.ambiguous(zero, minus_one),
                f"{name} is -1 where others are 0 (blank it if unknown; --positive 1 if negative)",
            )
        return labels

    def _reject_missing(self, name: str) -> None:
        self._reject(self._columns.lacking(name), name + IS_MISSING)

    def _reject(self, faulty: Flags, reason: str) -> None:
        for row in faulty.nonzero()[0].tolist():
            self._reasons.setdefault(row, reason)

    def _not_yet_rejected(self, faulty: Flags) -> Ints:
        """A row that is bad anyway, such as a repeated header, is no reason to stop the run."""
        rows = faulty.nonzero()[0]
        return rows[~np.isin(rows, list(self._reasons))] if len(rows) else rows


def _why_not_finite(name: str, value: Any, decimal: str) -> str:
    if len(list(islice(paths_in(value, name), 2))) > 1:
        return f"holds several values (name one, as in {name}[1] or {name}.values[1])"
    number = to_number(value, decimal)
    if number is not None and math.isinf(number):
        return "is infinite"
    if number is None and to_number(value, "," if decimal[0] == "." else ".") is not None:
        return "has another decimal mark (see --decimal)"
    return "is not a number"
