"""What only the whole of a bounded input can tell: where its time ends, and if it is usable."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import AsSingleton, PCollection
from apache_beam.transforms.window import GlobalWindows

from fdstream._base.errors import InputError
from fdstream.beam.counters import report
from fdstream.parse.column_paths import has_path
from fdstream.parse.named_columns import missing_column
from fdstream.parse.negative_labels import Negatives
from fdstream.parse.rows import IS_MISSING, Parsed
from fdstream.settings import Settings
from fdstream.streaming.extent import Extent
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.reader import Batch, Read, Reader
from fdstream.streaming.time_histogram import TimeHistogram


@dataclass(frozen=True)
class InputStats:
    times: TimeHistogram = field(default_factory=TimeHistogram)
    """Of the valid rows."""
    missing: tuple[str, tuple[str, ...]] | None = None
    """A column that some row lacks, and the columns that it has."""
    is_usable: bool = False
    """Whether some row has every column."""
    rows: int = 0
    rejected: int = 0
    negatives: Negatives = Negatives.NONE
    compact_dates: str | None = None
    ids: IdSample = field(default_factory=IdSample)
    extent: Extent = field(default_factory=Extent)
    """Only in the stats of the whole input."""


ExtentOf = Callable[[TimeHistogram], Extent]


def stats_of(rows: Batch, parsed: Read, reader: Reader) -> InputStats:
    """Of one batch. An Arrow batch that lacks a column has failed already, on being parsed."""
    stats = _of_valid(rows, parsed, reader)
    return replace(
        stats,
        rows=len(rows),
        rejected=len(parsed.rejected),
        negatives=parsed.negatives,
        compact_dates=parsed.compact_dates,
        ids=parsed.ids,
    )


def _of_valid(rows: Batch, parsed: Parsed, reader: Reader) -> InputStats:
    if not len(parsed.events):
        for position, reason in parsed.rejected:
            if (name := reason.removesuffix(IS_MISSING)) != reason:
                return InputStats(missing=(name, tuple(rows[position])))
        return InputStats()
    stats = InputStats(
        TimeHistogram.of(parsed.events.time, reader.settings.window_us), is_usable=True
    )
    # A dict may lack its label. If all lack one that the user named, the name is wrong.
    label = reader.settings.label
    is_named = "labels" in reader.wanted and label not in (None, Settings.label)
    if is_named and not isinstance(rows, pa.RecordBatch) and not has_path(rows, str(label)):
        return replace(stats, missing=(str(label), tuple(rows[0])), is_usable=False)
    return stats


def whole_stats(
    parts: PCollection[tuple[bytes, InputStats]],
    label: str,
    reader: Reader,
    extent_of: ExtentOf | None,
) -> AsSingleton:
    """A side input. It fails the job if a column that is needed is missing from every row."""
    if not parts.windowing.is_default():
        parts = parts | f"{label}Window" >> beam.WindowInto(GlobalWindows())
    # There is one part for each batch, so few that a combiner would cost more than it saves.
    check = beam.Map(_checked_sum, reader, extent_of)
    whole = parts | label >> beam.GroupByKey() | f"{label}Check" >> check
    empty = InputStats(extent=extent_of(TimeHistogram()) if extent_of else Extent())
    return AsSingleton(whole, default_value=empty)


def _checked_sum(
    group: tuple[bytes, Iterable[InputStats]], reader: Reader, extent_of: ExtentOf | None
) -> InputStats:
    parts = list(group[1])
    missing = next((part.missing for part in parts if part.missing), None)
    if missing and not any(part.is_usable for part in parts):
        with reader.suggesting_delay():
            raise missing_column(missing[0], list(missing[1]), "the input")
    reduce(or_, (part.negatives for part in parts)).check(str(reader.settings.label))
    times = TimeHistogram.merged(part.times for part in parts)
    _refuse_compact_dates(parts)
    extent = extent_of(times) if extent_of else Extent()
    report(extent.counts.copy())
    ids = IdSample.merged(part.ids for part in parts)
    return InputStats(times, rejected=sum(part.rejected for part in parts), ids=ids, extent=extent)


def _refuse_compact_dates(parts: list[InputStats]) -> None:
    """A few true epoch times can look like dates, so most of the rows must."""
    doubtful = [part for part in parts if part.compact_dates]
    if 2 * sum(part.rows for part in doubtful) > sum(part.rows for part in parts):
        raise InputError(doubtful[0].compact_dates)
