"""Users' rows in bulk, with what was parsed from them, and back again with their results."""

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import repeat
from typing import Any, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import BoundedWindow
from apache_beam.typehints import Optional, schemas
from apache_beam.utils.timestamp import Timestamp

from fdstream._base.arrays import Ints
from fdstream._base.codec import Format
from fdstream.beam import _runners
from fdstream.beam.counters import report
from fdstream.beam.plain import Fields, declared_fields
from fdstream.parse.events import Events, Names
from fdstream.parse.output_columns import ADDED_SCHEMA, MODEL_TIME, STATUS, output_name
from fdstream.settings import Settings
from fdstream.streaming.groups import Rows
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Batch, Reader

DICTS, SCHEMA_ROWS, ARROW = "dicts", "schema rows", "arrow"

# Dataflow takes 80 MB in one element or state value. A batch of more rows is surely too large.
_MOST_BYTES = 16 << 20
_MOST_ROWS = 1 << 17
# A guess, only for the sizes that a runner displays.
_ROW_BYTES = 100
_TYPES = {pa.string(): str, pa.int64(): int, pa.float64(): float, pa.bool_(): bool}

_FORMAT = Format(
    "parcel", "form", "rows", defaults=dict.fromkeys(("events", "stamps", "stamp", "uncounted"))
)


class RowBatch:
    """Not a dataclass, nor is `ScoredBatch`, as Beam would take their fields for a schema."""

    def __init__(self, form: str, rows: Batch, events: Events, stamps: Ints) -> None:
        self.form = form
        """What the user gave, and gets back."""
        self.rows = rows
        """An Arrow batch, or else a list of dicts."""
        self.events = events
        self.stamps = stamps
        """The event time with which each row leaves."""

    def part(self, rows: Rows, events: Events) -> "RowBatch":
        """These rows, whose events the caller has already taken."""
        return RowBatch(self.form, select(self.rows, rows), events, self.stamps[rows])

    def encoded(self) -> Iterator[tuple[int, bytes]]:
        """The earliest event time and the bytes of each piece, in pieces that runners accept."""
        count = len(self.events)
        data = None if self.form == ARROW and count > _MOST_ROWS else self._to_bytes()
        if data is not None and (len(data) <= _MOST_BYTES or count == 1):
            yield int(self.stamps.min()), data
            return
        for half in (slice(0, count // 2), slice(count // 2, count)):
            yield from self.part(half, self.events[half]).encoded()

    def _to_bytes(self) -> bytes:
        if not isinstance(self.rows, pa.RecordBatch):
            # Pickled as Beam's default coder would, but in one call.
            rows, events = pickle.dumps(self.rows, protocol=5), self.events.to_fields()
            return _FORMAT.pack(form=self.form, rows=rows, events=events, stamps=self.stamps)
        # IPC writes only the rows of a slice. Parsing them again is cheaper than sending events.
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.rows.schema) as writer:
            writer.write_batch(self.rows)
        stamp, uncounted = self.stamps.min(), self.events.uncounted
        return _FORMAT.pack(form=ARROW, rows=sink.getvalue(), stamp=stamp, uncounted=uncounted)

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = _FORMAT.unpack(data)
        if fields["form"] != ARROW:
            events = Events.from_fields(fields["events"])
            return cls(fields["form"], pickle.loads(fields["rows"]), events, fields["stamps"])
        rows = pa.ipc.open_stream(fields["rows"]).read_next_batch()
        stamps = np.full(len(rows), fields["stamp"])
        reader = replace(Reader.of_scores(settings), tracker=None)
        events = reader.read(rows, stamps, live=True).events
        return cls(ARROW, rows, events.uncount(fields["uncounted"]), stamps)


def select(rows: Batch, chosen: Rows) -> Batch:
    if isinstance(chosen, slice):
        return rows[chosen]
    if isinstance(rows, pa.RecordBatch):
        return rows.take(chosen)
    return [rows[position] for position in chosen.tolist()]


class ScoredBatch:
    def __init__(self, key: str, batch: RowBatch, served: Predictions) -> None:
        self.key, self.batch, self.served = key, batch, served

    def events(self, settings: Settings) -> Events:
        """The rows with their key and the probabilities that they were given."""
        events = self.batch.events
        keys = Names.repeated(self.key, len(events)) if settings.key else None
        return events.replace(keys=keys, probabilities=self.served.probabilities)


class _BatchCoder(beam.coders.Coder):
    """Batches stay within a fused stage, but runners sample their size, by default by encoding."""

    def encode(self, value: RowBatch | ScoredBatch) -> bytes:
        return pickle.dumps(value)

    def decode(self, data: bytes) -> object:
        return pickle.loads(data)

    def estimate_size(self, value: RowBatch | ScoredBatch) -> int:
        rows = (value.batch if isinstance(value, ScoredBatch) else value).rows
        return int(rows.nbytes) if isinstance(rows, pa.RecordBatch) else _ROW_BYTES * len(rows)


beam.coders.registry.register_coder(RowBatch, _BatchCoder)
beam.coders.registry.register_coder(ScoredBatch, _BatchCoder)


def unpack(scored: PCollection[ScoredBatch], element_type: object) -> _runners.UserRows:
    """Each row back in its own form, at its own event time. `element_type` is the input's."""
    rows = beam.FlatMap(_unpack).with_output_types(_output_type(element_type))
    return _runners.apply(scored, "Unpack", rows)


def _unpack(scored: ScoredBatch, window: BoundedWindow = _runners.WINDOW) -> Iterable[Any]:
    batch, served = scored.batch, scored.served
    served.count(counts := Counter[str]())
    report(counts)
    windows = (window,)
    if batch.form == ARROW:
        return [_runners.windowed(served.onto_batch(batch.rows), int(batch.stamps.min()), windows)]
    rows: list[Any] = served.onto_dicts(batch.rows)
    if batch.form == SCHEMA_ROWS:
        rows = _as_schema_rows(rows)
    return map(_runners.windowed, rows, batch.stamps.tolist(), repeat(windows))


def _as_schema_rows(rows: list[dict[str, Any]]) -> list[beam.Row]:
    times = {row[MODEL_TIME] for row in rows} - {None}
    stamps = {time: Timestamp.from_utc_datetime(time) for time in times}
    for row in rows:
        row[MODEL_TIME] = stamps.get(row[MODEL_TIME])
    return [beam.Row(**row) for row in rows]


def _output_type(element_type: Any) -> object:
    """The type of rows of this type once they have their results: a schema stays a schema."""
    if element_type in (pa.RecordBatch, pa.Table):
        return pa.RecordBatch
    try:
        fields = schemas.named_fields_from_element_type(element_type)
    except TypeError:
        return Any
    names = [name for name, _ in fields]
    added = [(column.name, field_type(column)) for column in ADDED_SCHEMA]

    def with_added(own: Fields) -> Fields:
        return [*((output_name(name, names), kind) for name, kind in own), *added]

    hints = with_added(declared_fields(element_type))
    return _runners.row_type_with_hints(with_added(fields), hints)


def field_type(column: pa.Field, time_type: type = Timestamp) -> object:
    """The type in a Beam schema of a column that we add. Beam takes `x | None` for any object."""
    kind = time_type if pa.types.is_timestamp(column.type) else _TYPES[column.type]
    return kind if column.name == STATUS and time_type is Timestamp else Optional[kind]
