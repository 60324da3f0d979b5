"""The edge of the pipeline: elements are gathered per bundle, parsed in bulk, or rejected."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import AsSingleton, PCollection, TaggedOutput
from apache_beam.transforms.window import GlobalWindows

from fdstream._base.arrays import Ints
from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs, UserRows, WindowedValue, Windows
from fdstream.beam.counters import report
from fdstream.beam.input_stats import ExtentOf, stats_of, whole_stats
from fdstream.beam.row_batches import ARROW, DICTS, SCHEMA_ROWS, RowBatch, select
from fdstream.io.messages import Row
from fdstream.parse.arrow_types import without_views
from fdstream.parse.column_paths import as_dict
from fdstream.parse.python_values import to_rows
from fdstream.streaming import rules
from fdstream.streaming.reader import Batch, Reader, reject

# Enough to hide the cost per batch; more would only hold rows back.
_MOST_ROWS = 16_384
_KINDS = "dicts, Beam schema rows or Arrow batches"
_BATCHES, _REJECTED, _STATS = "parcels", "rejected", "stats"


class Packed(NamedTuple):
    batches: PCollection[RowBatch]
    """Of the valid rows."""
    rejected: PCollection[Row]
    stats: AsSingleton | None
    """The `InputStats` of bounded rows."""


def pack(
    rows: UserRows,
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
    fn = _BatchFn(reader, live) if by_column else _StampedBatchFn(reader, live, is_global)
    types = {_BATCHES: RowBatch, _REJECTED: Any} | ({} if live else {_STATS: tuple[bytes, Any]})
    packed = _runners.apply_tagged(rows, label, beam.ParDo(fn), types)
    stats = None if live else whole_stats(packed[_STATS], f"{label}InputStats", reader, extent_of)
    return Packed(packed[_BATCHES], packed[_REJECTED], stats)


class _BatchFn(beam.DoFn):
    """Asking Beam for each element's timestamp has a cost, so this one does not."""

    def __init__(self, reader: Reader, live: bool) -> None:
        self._reader, self._live = reader, live
        self._keys: set[str] = set()

    def start_bundle(self) -> None:
        self._rows: list[object] = []

    def process(self, element: Any) -> Any:
        if type(element) is not dict and isinstance(element, pa.RecordBatch | pa.Table):
            return self._pack_arrow(element, None, _runners.GLOBAL)
        self._rows.append(element)
        return self.finish_bundle() if len(self._rows) >= _MOST_ROWS else None

    def finish_bundle(self) -> Outputs | None:
        rows, self._rows = self._rows, []
        return self._pack_rows(rows, None, _runners.GLOBAL) if rows else None

    def _pack_arrow(
        self, data: pa.RecordBatch | pa.Table, stamp: int | None, windows: Windows
    ) -> Outputs:
        for batch in data.to_batches() if isinstance(data, pa.Table) else [data]:
            stamps = None if stamp is None else np.full(len(batch), stamp)
            yield from self._pack(ARROW, without_views(batch), stamps, windows)

    def _pack_rows(self, rows: list[object], stamps: Ints | None, windows: Windows) -> Outputs:
        if set(map(type, rows)) == {dict}:
            yield from self._pack(DICTS, rows, stamps, windows)
            return
        dicts = list(map(as_dict, rows))
        kept = np.flatnonzero([row is not None for row in dicts])
        for position in np.delete(np.arange(len(rows)), kept).tolist():
            if not self._live or stamps is None:
                raise InputError(f"elements must be {_KINDS}; got {type(rows[position]).__name__}")
            yield self._rejection(
                f"elements must be {_KINDS}", rows[position], stamps[position], windows
            )
        if len(kept):
            form = DICTS if isinstance(rows[kept[0]], Mapping) else SCHEMA_ROWS
            stamps = None if stamps is None else stamps[kept]
            yield from self._pack(form, select(dicts, kept), stamps, windows)

    def _pack(self, form: str, rows: Batch, stamps: Ints | None, windows: Windows) -> Outputs:
        reader = self._reader
        parsed = reader.read(rows, stamps, self._live)
        if reader.settings.timestamp is None and reader.needs_time:
            unstamped = parsed.events.time <= _runners.UNSTAMPED
            if unstamped.any() and not self._live:
                raise InputError("these elements have no event time, so timestamp must be a column")
            parsed = reject(parsed, unstamped, "it has no event time")
        if not self._live:
            self._keys.update(parsed.events.keys.names if parsed.events.keys else ())
            rules.check_keys(len(self._keys), reader.settings)
            stats = (b"", stats_of(rows, parsed, reader))
            stamp = _runners.EARLIEST if stamps is None or not len(stamps) else int(stamps.min())
            yield TaggedOutput(_STATS, _runners.windowed(stats, stamp, windows))
        if parsed.kept is not None:
            bad = select(rows, np.array([position for position, _ in parsed.rejected]))
            bad = to_rows(bad) if form == ARROW else bad
            for (position, reason), row in zip(parsed.rejected, bad, strict=True):
                stamp = _runners.EARLIEST if stamps is None else stamps[position]
                yield self._rejection(reason, row, stamp, windows)
            rows = select(rows, parsed.kept)
            stamps = None if stamps is None else stamps[parsed.kept]
        if len(parsed.events):
            stamps = parsed.events.time if stamps is None else stamps
            batch = _runners.windowed(
                RowBatch(form, rows, parsed.events, stamps), int(stamps.min()), windows
            )
            yield TaggedOutput(_BATCHES, batch)

    def _rejection(self, reason: str, row: object, stamp: int, windows: Windows) -> _runners.Output:
        report(Counter({"labels_rejected" if self._reader.is_labels else "rows_rejected": 1}))
        record = self._reader.dead_letter(reason, row=row)
        return TaggedOutput(_REJECTED, _runners.windowed(record, int(stamp), windows))


class _StampedBatchFn(_BatchFn):
    """Asks for the whole windowed value, which Beam has ready, unlike a timestamp or a window."""

    def __init__(self, reader: Reader, live: bool, is_global: bool) -> None:
        super().__init__(reader, live)
        self._is_global = is_global

    def default_label(self) -> str:
        return "_PackStamped"  # savepoints know the step by it

    def start_bundle(self) -> None:
        self._held: dict[Windows, tuple[list[object], list[int]]] = {}

    def process(self, element: Any, windowed: WindowedValue = _runners.WINDOWED_VALUE) -> Any:
        stamp = windowed.timestamp_micros
        if self._is_global:  # a window is slow to hash, so () stands for this one
            return self._add(element, stamp, ())
        return [out for one in windowed.windows for out in self._add(element, stamp, (one,)) or ()]

    def _add(self, element: object, stamp: int, windows: Windows) -> Outputs | None:
        if type(element) is not dict and isinstance(element, pa.RecordBatch | pa.Table):
            return self._pack_arrow(element, stamp, windows or _runners.GLOBAL)
        rows, stamps = self._held.get(windows) or self._held.setdefault(windows, ([], []))
        rows.append(element)
        stamps.append(stamp)
        return self._flush(windows) if len(rows) >= _MOST_ROWS else None

    def finish_bundle(self) -> Outputs:
        for windows in list(self._held):
            yield from self._flush(windows)

    def _flush(self, windows: Windows) -> Outputs:
        rows, stamps = self._held.pop(windows)
        return self._pack_rows(rows, np.array(stamps, np.int64), windows or _runners.GLOBAL)
