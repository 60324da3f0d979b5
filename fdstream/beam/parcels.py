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
from apache_beam.typehints import Optional, row_type, schemas
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import create

from fdstream._base import codec
from fdstream._base.arrays import Ints
from fdstream.beam.elements import report
from fdstream.beam.plain import Fields, declared_fields
from fdstream.parse.events import Events, Names
from fdstream.parse.output_columns import ADDED, displaced
from fdstream.settings import Settings
from fdstream.streaming.groups import Rows
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Reader

DICTS, SCHEMA_ROWS, ARROW = "dicts", "schema rows", "arrow"

# Dataflow takes 80 MB in one element or state value. A batch of more rows is surely too large.
_MOST_BYTES = 16 << 20
_MOST_ROWS = 1 << 17
# A guess, only for the sizes that a runner displays.
_ROW_BYTES = 100


class Parcel:
    """Not a dataclass, nor is `Scored`, as Beam would take their fields for a schema."""

    def __init__(self, form: str, rows: Any, events: Events, stamps: Ints) -> None:
        self.form = form
        """What the user gave, and gets back."""
        self.rows = rows
        """An Arrow batch, or else a list of dicts."""
        self.events = events
        self.stamps = stamps
        """The event time with which each row leaves."""

    def part(self, rows: Rows, events: Events) -> "Parcel":
        """These rows, whose events the caller has already taken."""
        return Parcel(self.form, select(self.rows, rows), events, self.stamps[rows])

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
        if self.form != ARROW:  # pickled as Beam's default coder would, but in one call
            rows, events = pickle.dumps(self.rows, protocol=5), self.events.to_fields()
            return codec.pack(
                "parcel", form=self.form, rows=rows, events=events, stamps=self.stamps
            )
        # IPC writes only the rows of a slice. Parsing them again is cheaper than sending events.
        with pa.ipc.new_stream(sink := pa.BufferOutputStream(), self.rows.schema) as writer:
            writer.write_batch(self.rows)
        return codec.pack("parcel", form=ARROW, rows=sink.getvalue(), stamp=self.stamps.min())

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = codec.unpack("parcel", data)
        if fields["form"] != ARROW:
            events = Events.from_fields(fields["events"])
            return cls(fields["form"], pickle.loads(fields["rows"]), events, fields["stamps"])
        rows = pa.ipc.open_stream(fields["rows"]).read_next_batch()
        stamps = np.full(len(rows), fields["stamp"])
        reader = replace(Reader.of_scores(settings), tracker=None)
        events = reader.read(rows, stamps, live=True).events
        return cls(ARROW, rows, events, stamps)


def select(rows: Any, chosen: Rows) -> Any:
    if isinstance(chosen, slice):
        return rows[chosen]
    if isinstance(rows, pa.RecordBatch):
        return rows.take(chosen)
    return [rows[position] for position in chosen.tolist()]


class Scored:
    def __init__(self, key: str, parcel: Parcel, served: Predictions) -> None:
        self.key, self.parcel, self.served = key, parcel, served

    def events(self, settings: Settings) -> Events:
        """The rows with their key and the probabilities that they were given."""
        events = self.parcel.events
        keys = Names.repeated(self.key, len(events)) if settings.key else None
        return events.replace(keys=keys, probabilities=self.served.probabilities)


class _ParcelCoder(beam.coders.Coder):
    """Parcels stay within a fused stage, but runners sample their size, by default by encoding."""

    def encode(self, value: Parcel | Scored) -> bytes:
        return pickle.dumps(value)

    def decode(self, data: bytes) -> Any:
        return pickle.loads(data)

    def estimate_size(self, value: Parcel | Scored) -> int:
        parcel = value.parcel if isinstance(value, Scored) else value
        return int(parcel.rows.nbytes) if parcel.form == ARROW else _ROW_BYTES * len(parcel.rows)


beam.coders.registry.register_coder(Parcel, _ParcelCoder)
beam.coders.registry.register_coder(Scored, _ParcelCoder)


def unpack(scored: Any, element_type: Any) -> Any:
    """Each row back in its own form, at its own event time. `element_type` is the input's."""
    return scored | "Unpack" >> beam.FlatMap(_unpack).with_output_types(_output_type(element_type))


def _unpack(scored: Scored, window: Any = beam.DoFn.WindowParam) -> Iterable[Any]:
    parcel, served = scored.parcel, scored.served
    served.count(counts := Counter[str]())
    report(counts)
    windows = (window,)
    if parcel.form == ARROW:
        return [create(served.onto_batch(parcel.rows), int(parcel.stamps.min()), windows)]
    rows: list[Any] = served.onto_dicts(parcel.rows)
    if parcel.form == SCHEMA_ROWS:
        rows = _as_schema_rows(rows)
    return map(create, rows, parcel.stamps.tolist(), repeat(windows))


def _as_schema_rows(rows: list[dict[str, Any]]) -> list[beam.Row]:
    times = {row["model_time"] for row in rows} - {None}
    stamps = {time: Timestamp.from_utc_datetime(time) for time in times}
    for row in rows:
        row["model_time"] = stamps.get(row["model_time"])
    return [beam.Row(**row) for row in rows]


def _output_type(element_type: Any) -> Any:
    """The type of rows of this type once they have their results: a schema stays a schema."""
    if element_type in (pa.RecordBatch, pa.Table):
        return pa.RecordBatch
    try:
        fields = schemas.named_fields_from_element_type(element_type)
    except TypeError:
        return Any
    names = [name for name, _ in fields]
    added = list(zip(ADDED, (Optional[float], str, Optional[Timestamp]), strict=True))

    def with_added(own: Fields) -> Fields:
        return [*((displaced(name, names), kind) for name, kind in own), *added]

    output: Any = row_type.RowTypeConstraint.from_fields(with_added(fields))
    # For `PlainRows`. In the type itself they would change the coder, and so stop a job's update.
    output.declared_fields = with_added(declared_fields(element_type))
    return output
