"""The edge of the pipeline: elements are gathered per bundle, parsed in bulk, or rejected."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows
from apache_beam.utils.timestamp import MIN_TIMESTAMP
from apache_beam.utils.windowed_value import create

from fdstream._base.errors import InputError
from fdstream.beam.census import ExtentOf, census_of, whole_census
from fdstream.beam.elements import GLOBAL, report, split
from fdstream.beam.parcels import ARROW, DICTS, SCHEMA_ROWS, Parcel, select
from fdstream.parse.arrow_types import without_views
from fdstream.parse.column_paths import as_dict
from fdstream.parse.python_values import to_rows
from fdstream.streaming import rules
from fdstream.streaming.reader import Reader, reject

# Enough to hide the cost per parcel; more would only hold rows back.
_MOST_ROWS = 16_384
_UNSTAMPED = MIN_TIMESTAMP.micros + 1000  # runners round it to a millisecond
_KINDS = "dicts, Beam schema rows or Arrow batches"
_PARCELS, _REJECTED, _CENSUS = "parcels", "rejected", "census"


class Packed(NamedTuple):
    parcels: Any
    """Of the valid rows."""
    rejected: Any
    census: Any
    """A side input; None for unbounded rows."""


def pack(
    rows: Any,
    label: str,
    reader: Reader,
    own_windows: bool = False,
    extent_of: ExtentOf | None = None,
) -> Packed:
    """Unless `own_windows`, the window is global, and bounded rows take their column's time."""
    if not own_windows and not rows.windowing.is_default():
        rows = rows | f"{label}Window" >> beam.WindowInto(GlobalWindows())
    live = not rows.is_bounded
    by_column = not live and not own_windows and reader.settings.timestamp is not None
    is_global = rows.windowing.is_default()
    fn = _Pack(reader, live) if by_column else _PackStamped(reader, live, is_global)
    types = {_PARCELS: Parcel, _REJECTED: Any} | ({} if live else {_CENSUS: tuple[bytes, Any]})
    packed = split(rows, label, beam.ParDo(fn), types)
    census = None if live else whole_census(packed[_CENSUS], f"{label}Census", reader, extent_of)
    return Packed(packed[_PARCELS], packed[_REJECTED], census)


class _Pack(beam.DoFn):
    """Asking Beam for each element's timestamp has a cost, so this one does not."""

    def __init__(self, reader: Reader, live: bool) -> None:
        self._reader, self._live = reader, live
        self._keys: set[str] = set()

    def start_bundle(self) -> None:
        self._rows: list[Any] = []

    def process(self, element: Any) -> Any:
        if type(element) is not dict and isinstance(element, pa.RecordBatch | pa.Table):
            return self._pack_arrow(element, None, GLOBAL)
        self._rows.append(element)
        return self.finish_bundle() if len(self._rows) >= _MOST_ROWS else None

    def finish_bundle(self) -> Any:
        rows, self._rows = self._rows, []
        return self._pack_rows(rows, None, GLOBAL) if rows else None

    def _pack_arrow(self, data: Any, stamp: int | None, windows: Any) -> Iterator[Any]:
        for batch in data.to_batches() if isinstance(data, pa.Table) else [data]:
            stamps = None if stamp is None else np.full(len(batch), stamp)
            yield from self._pack(ARROW, without_views(batch), stamps, windows)

    def _pack_rows(self, rows: list[Any], stamps: Any, windows: Any) -> Iterator[Any]:
        if set(map(type, rows)) == {dict}:
            yield from self._pack(DICTS, rows, stamps, windows)
            return
        dicts = list(map(as_dict, rows))
        kept = np.flatnonzero([row is not None for row in dicts])
        for position in np.delete(np.arange(len(rows)), kept).tolist():
            if not self._live:
                raise InputError(f"elements must be {_KINDS}; got {type(rows[position]).__name__}")
            yield self._refusal(
                f"elements must be {_KINDS}", rows[position], stamps[position], windows
            )
        if len(kept):
            form = DICTS if isinstance(rows[kept[0]], Mapping) else SCHEMA_ROWS
            stamps = None if stamps is None else stamps[kept]
            yield from self._pack(form, select(dicts, kept), stamps, windows)

    def _pack(self, form: str, rows: Any, stamps: Any, windows: Any) -> Iterator[Any]:
        reader = self._reader
        parsed = reader.read(rows, stamps, self._live)
        if reader.settings.timestamp is None and reader.needs_time:
            unstamped = parsed.events.time <= _UNSTAMPED
            if unstamped.any() and not self._live:
                raise InputError("these elements have no event time, so timestamp must be a column")
            parsed = reject(parsed, unstamped, "it has no event time")
        if not self._live:
            self._keys.update(parsed.events.keys.names if parsed.events.keys else ())
            rules.check_keys(len(self._keys), reader.settings)
            census = (b"", census_of(rows, parsed, reader))
            stamp = MIN_TIMESTAMP.micros if stamps is None or not len(stamps) else int(stamps.min())
            yield beam.pvalue.TaggedOutput(_CENSUS, create(census, stamp, windows))
        if parsed.kept is not None:
            bad = select(rows, np.array([position for position, _ in parsed.rejected]))
            bad = to_rows(bad) if form == ARROW else bad
            for (position, reason), row in zip(parsed.rejected, bad, strict=True):
                stamp = MIN_TIMESTAMP.micros if stamps is None else stamps[position]
                yield self._refusal(reason, row, stamp, windows)
            rows = select(rows, parsed.kept)
            stamps = None if stamps is None else stamps[parsed.kept]
        if len(parsed.events):
            stamps = parsed.events.time if stamps is None else stamps
            parcel = create(Parcel(form, rows, parsed.events, stamps), int(stamps.min()), windows)
            yield beam.pvalue.TaggedOutput(_PARCELS, parcel)

    def _refusal(self, reason: str, row: Any, stamp: int, windows: Any) -> Any:
        report(Counter({"labels_rejected" if self._reader.is_labels else "rows_rejected": 1}))
        letter = self._reader.dead_letter(reason, row=row)
        return beam.pvalue.TaggedOutput(_REJECTED, create(letter, int(stamp), windows))


class _PackStamped(_Pack):
    """Asks for the whole windowed value, which Beam has ready, unlike a timestamp or a window."""

    def __init__(self, reader: Reader, live: bool, is_global: bool) -> None:
        super().__init__(reader, live)
        self._is_global = is_global

    def start_bundle(self) -> None:
        self._held: dict[tuple[Any, ...], tuple[list[Any], list[int]]] = {}

    def process(self, element: Any, windowed: Any = beam.DoFn.WindowedValueParam) -> Any:
        stamp = windowed.timestamp_micros
        if self._is_global:  # a window is slow to hash, so () stands for this one
            return self._add(element, stamp, ())
        return [out for one in windowed.windows for out in self._add(element, stamp, (one,)) or ()]

    def _add(self, element: Any, stamp: int, windows: tuple[Any, ...]) -> Any:
        if type(element) is not dict and isinstance(element, pa.RecordBatch | pa.Table):
            return self._pack_arrow(element, stamp, windows or GLOBAL)
        rows, stamps = self._held.get(windows) or self._held.setdefault(windows, ([], []))
        rows.append(element)
        stamps.append(stamp)
        return self._flush(windows) if len(rows) >= _MOST_ROWS else None

    def finish_bundle(self) -> Iterator[Any]:
        for windows in list(self._held):
            yield from self._flush(windows)

    def _flush(self, windows: tuple[Any, ...]) -> Iterator[Any]:
        rows, stamps = self._held.pop(windows)
        return self._pack_rows(rows, np.array(stamps, np.int64), windows or GLOBAL)
