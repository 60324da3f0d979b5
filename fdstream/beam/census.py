"""What only the whole of a bounded input can tell: where its time ends, and if it is usable."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from fdstream.durations import from_datetime
from fdstream.engine import rules
from fdstream.engine.reading import Batch, Reader
from fdstream.rows import Parsed
from fdstream.rows.sources import missing_column
from fdstream.settings import Settings


@dataclass(frozen=True)
class Census:
    rows: int = 0
    latest: int = rules.NEVER
    future_rows: int = 0
    """Those dated after today."""
    latest_past: int = rules.NEVER
    missing: tuple[str, tuple[str, ...]] | None = None
    """A column that some row lacks, and the columns that it has."""
    is_usable: bool = False
    """Whether some row has every column."""
    rejected: int = 0

    @property
    def as_of(self) -> int:
        strays = rules.are_strays(self.future_rows, self.rows)
        absurd = strays and rules.is_absurd(self.latest, self.latest_past)
        return self.latest_past if absurd else self.latest


def census_of(rows: Batch, parsed: Parsed, reader: Reader) -> Census:
    """Of one batch. An Arrow batch that lacks a column has failed already, on being parsed."""
    return replace(_of_valid(rows, parsed, reader), rejected=len(parsed.rejected))


def _of_valid(rows: Batch, parsed: Parsed, reader: Reader) -> Census:
    if not len(parsed.events):
        for position, reason in parsed.rejected:
            if (name := reason.removesuffix(" is missing")) != reason:
                return Census(missing=(name, tuple(rows[position])))
        return Census()
    times = reader.arrival(parsed.events)
    latest, today = int(times.max()), from_datetime(datetime.now(UTC))
    census = Census(len(times), latest, 0, latest, is_usable=True)
    if latest > today:
        past = times[times <= today]
        latest_past = int(past.max(initial=rules.NEVER))
        census = replace(census, future_rows=len(times) - len(past), latest_past=latest_past)
    # A dict may lack its label. If all lack one that the user named, the name is wrong.
    label = reader.settings.label
    is_named = "labels" in reader.wanted and label not in (None, Settings.label)
    if is_named and not isinstance(rows, pa.RecordBatch) and not any(label in row for row in rows):
        return replace(census, missing=(str(label), tuple(rows[0])), is_usable=False)
    return census


def whole_census(parts: Any, label: str) -> Any:
    """A side input. It fails the job if a column that is needed is missing from every row."""
    if not parts.windowing.is_default():
        parts = parts | f"{label}Window" >> beam.WindowInto(GlobalWindows())
    # There is one part for each batch, so few that a combiner would cost more than it saves.
    whole = parts | label >> beam.GroupByKey() | f"{label}Check" >> beam.MapTuple(_checked_sum)
    return beam.pvalue.AsSingleton(whole, default_value=Census())


def _checked_sum(_: bytes, parts: Iterable[Census]) -> Census:
    total = Census()
    for part in parts:
        total = Census(
            total.rows + part.rows,
            max(total.latest, part.latest),
            total.future_rows + part.future_rows,
            max(total.latest_past, part.latest_past),
            total.missing or part.missing,
            total.is_usable or part.is_usable,
            total.rejected + part.rejected,
        )
    if total.missing and not total.is_usable:
        raise missing_column(total.missing[0], list(total.missing[1]), "the input")
    return total
