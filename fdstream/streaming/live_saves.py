"""Saves of a live job whose state is spread over workers.

A row's *arrival window* is its own, or a later one if its source gave it more than `max_lag` late.
A save as of window B holds exactly the rows that arrived before B. Each part of the job takes its
input in by arrival window, and sends a snapshot after its last input before each such B.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from fdstream._base.arrays import Ints
from fdstream._base.codec import Format
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.fingerprints import SCORES, Fingerprints
from fdstream.streaming.save import WAITING, Save, fingerprints_of
from fdstream.streaming.save_builder import SaveBuilder
from fdstream.streaming.source_state import Rereading, SourceState
from fdstream.streaming.windowed_state import Snapshot

READ, POSITION = "read", "position"

_PART = Format("save part", "window", "serial", "kind", "name", "data", "models")
_READ = Format("rows read", "fingerprints", "held", "latest", "first_source_time")
_POSITION = Format("source position", "position", "rows", "undecided")


class SavePart(NamedTuple):
    snapshot: Snapshot
    window: int = rules.NEVER
    """The last arrival window that it covers."""
    serial: int = 0
    """Of two with the same kind and name, the higher is the newer."""

    def to_bytes(self) -> bytes:
        (kind, name, data, models), window, serial = self
        return _PART.pack(
            window=window, serial=serial, kind=kind, name=name, data=data, models=models
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _PART.unpack(data)
        snapshot = Snapshot(fields["kind"], fields["name"], fields["data"], fields["models"])
        return cls(snapshot, fields["window"], fields["serial"])


@dataclass
class RowsRead:
    """What a save needs to know of some rows, apart from what was learned. Mergeable."""

    fingerprints: Fingerprints
    held: list[Events] = field(default_factory=list)
    """As in `Save`."""
    latest: int = rules.NEVER
    """The time of the last score."""
    first_source_time: int = rules.FOREVER

    def add(self, events: Events, source: str, source_time: int = rules.FOREVER) -> None:
        self.fingerprints.add(events, source)
        self.first_source_time = min(self.first_source_time, source_time)
        if source == SCORES:
            self.latest = int(events.counted().time.max(initial=self.latest))

    def merge(self, parts: Iterable[Snapshot], settings: Settings) -> Self:
        for part in sorted(parts, key=lambda part: len(part.data)):  # so that most merges are small
            fields = _READ.unpack(part.data)
            self.fingerprints.merge(Fingerprints.from_fields(fields["fingerprints"], settings))
            self.held += map(Events.from_fields, fields["held"])
            self.latest = max(self.latest, fields["latest"])
            self.first_source_time = min(self.first_source_time, fields["first_source_time"])
        return self

    def snapshot(self, clock: int) -> Snapshot:
        data = _READ.pack(
            fingerprints=self.fingerprints.to_fields(clock),
            held=[events.to_fields() for events in self.held],
            latest=self.latest,
            first_source_time=self.first_source_time,
        )
        return Snapshot(READ, "", data)


def position_snapshot(
    source: str, position: Any, rows: Mapping[int, bytes], undecided: bytes
) -> Snapshot:
    """Where a pipe or a directory is after a poll. Its part's window is the last that has closed.

    `rows` are the poll's, as JSON Lines by arrival window, and `undecided` are those that the
    source holds back. A save that has the position, and not yet these rows, keeps them as text.
    """
    data = _POSITION.pack(position=position, rows=list(rows.items()), undecided=undecided)
    return Snapshot(POSITION, source, data)


@dataclass(frozen=True)
class LiveSaves:
    """When a job saves, and what it makes of the parts."""

    settings: Settings
    every: int
    """The least time between two saves."""
    sources: Mapping[str, SourceState] = field(default_factory=dict)
    """For "scores" and "labels", the source as the job begins, if the job knows it."""

    def boundary_after(self, window: int) -> int:
        """The first window after this one as of which there can be a save."""
        period = max(-(-self.every // self.settings.window_us), 1)
        return (window // period + 1) * period

    def is_last_before_boundary(self, window: int, following: int | None) -> bool:
        return following is None or following >= self.boundary_after(window)

    def sift(self, parts: Iterable[SavePart], boundary: int) -> list[SavePart]:
        """The parts that a save as of this boundary, or a later one, can need."""
        kept, newest, read = [], {}, []
        for part in sorted(parts, key=lambda part: part.serial):
            if part.window >= boundary or part.snapshot.kind == POSITION:
                kept += [part] * _reaches(part, boundary)
            elif part.snapshot.kind == READ:
                read.append(part.snapshot)
            else:
                newest[part.snapshot[:2]] = part
        return [*newest.values(), *kept, self.merged_reading(read, rules.NEVER, boundary)]

    def merged_reading(self, parts: Iterable[Snapshot], window: int, boundary: int) -> SavePart:
        clock = min(rules.start(self.settings, boundary), rules.FOREVER)
        read = RowsRead(Fingerprints(self.settings)).merge(parts, self.settings)
        if clock < rules.FOREVER:
            read.fingerprints.expire(rules.kept_from(self.settings, clock))
        return SavePart(read.snapshot(clock), window)

    def build(
        self, builder: SaveBuilder, parts: Sequence[SavePart], boundary: int, has_metrics: bool
    ) -> Save:
        """From sifted parts. As of `FOREVER`, it is the save at the end of input."""
        earlier, settings = builder.earlier, self.settings
        before = [part.snapshot for part in parts if part.window < boundary]
        read = RowsRead(fingerprints_of(earlier, settings))
        read.merge((each for each in before if each.kind == READ), settings)
        as_of = read.latest if boundary == rules.FOREVER else rules.start(settings, boundary)
        as_of = max(as_of, builder.clock)
        live = {
            name: self._source_at(name, parts, boundary, as_of).to_fields() for name in self.sources
        }
        waiting = earlier and earlier.live.get(WAITING)
        if waiting and waiting["events"]["time"].max() // settings.window_us >= boundary:
            live[WAITING] = waiting  # the job began with these rows, and has not served them all
        return builder.build(as_of, before, has_metrics, live=live).having_read(
            read.fingerprints, ()
        )

    def _source_at(
        self, name: str, parts: Sequence[SavePart], boundary: int, as_of: int
    ) -> SourceState:
        source = SourceState(source=self.sources[name].source, watermark=as_of)
        if source.can_seek:
            later = (p.snapshot for p in parts if p.snapshot.kind == READ and p.window >= boundary)
            first = RowsRead(Fingerprints(self.settings)).merge(later, self.settings)
            start = min(first.first_source_time, as_of)
            return replace(source, rereading=Rereading(start, as_of, self.settings.lag_us))
        unread = b""
        for part in (part for part in parts if part.snapshot[:2] == (POSITION, name)):
            fields = _POSITION.unpack(part.snapshot.data)
            unread += b"".join(rows for window, rows in fields["rows"] if window >= boundary)
            if part.window + 1 >= boundary:
                unread += fields["undecided"]
                return replace(source, position=fields["position"], unread=unread)
        return source


def arrival_windows(settings: Settings, times: Ints | int, source_times: Ints | int) -> Ints:
    return np.maximum(times, source_times - settings.lag_us) // settings.window_us


def _reaches(part: SavePart, boundary: int) -> bool:
    if part.window + 1 >= boundary:
        return True
    return any(window >= boundary for window, _ in _POSITION.unpack(part.snapshot.data)["rows"])
