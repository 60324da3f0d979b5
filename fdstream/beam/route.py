"""Stateless steps that split parsed rows by key and window, and address the pieces."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from fdstream import codec
from fdstream.beam.elements import Message, address, report, split, stamped
from fdstream.beam.messages import PARCEL, Note
from fdstream.beam.outbox import Outbox
from fdstream.beam.parcels import Parcel, Scored
from fdstream.beam.plan import Plan
from fdstream.engine.groups import Rows, by_key, by_window, groups, within
from fdstream.engine.join import bucket_of
from fdstream.engine.lessons import Lesson, label_lessons, score_lessons
from fdstream.engine.reading import Reader, known_at
from fdstream.engine.save import Overlap
from fdstream.engine.scorekeeper import label_tallies, score_tallies
from fdstream.engine.timeline import summarise
from fdstream.events import Events, Names

NOTES, FAR, IDS, CELLS = "notes", "far", "ids", "cells"

# On live input, a lesson due more than this many windows from now waits in a vault of its own.
# In the learner's state it would be read and written again in every window.
_NEAR_WINDOWS = 8


@dataclass
class Routed:
    """The collections of messages bound for one learner or scorekeeper, by destination."""

    streams: dict[str, list[Any]] = field(default_factory=lambda: defaultdict(list))

    def add(self, source: Any, label: str, fn: "_Route") -> None:
        outputs = split(source, label, beam.ParDo(fn), dict.fromkeys(fn.tags, Message))
        for tag, output in outputs.items():
            self.streams[tag].append(output)

    def take(self, tag: str, label: str, *more: Any) -> Any:
        streams = [*self.streams.pop(tag), *more]
        return streams[0] if len(streams) == 1 else streams | label >> beam.Flatten()


class _Route(beam.DoFn):
    def __init__(self, plan: Plan) -> None:
        self._plan, self._settings = plan, plan.settings
        self._counts: Counter[str] = Counter()
        self.tags = [NOTES] + [FAR] * plan.has_vault + [IDS] * bool(plan.settings.id)

    def start_bundle(self) -> None:
        self._outbox = Outbox()

    def finish_bundle(self) -> Iterator[Any]:
        report(self._counts)
        return _sent(self._outbox.empty())

    def _notes(
        self,
        key: str,
        lessons: Iterable[Lesson[Any]],
        latest: int,
        requests: Sequence[tuple[int, int]] = (),
    ) -> Iterator[Any]:
        if not self._plan.live:
            yield from _sent(self._outbox.add(key, lessons, requests))
            return
        near = []
        for lesson in lessons:
            if self._plan.has_vault and lesson.window > latest + _NEAR_WINDOWS:
                far = Note[Any](encoded_lessons=[lesson.to_fields()])
                yield TaggedOutput(FAR, (address(key, lesson.window), far.to_bytes()))
            else:
                near.append(lesson.to_fields())
        note = Note[Any](latest=latest, requests=requests, encoded_lessons=near)
        yield TaggedOutput(NOTES, (address(key), note.to_bytes()))

    def _to_buckets(self, events: Events, is_labels: bool) -> Iterator[Any]:
        for bucket, rows in groups(bucket_of(events, self._plan.layout.id_buckets)):
            data = codec.pack("ids", is_labels=is_labels, events=events[rows].to_fields())
            yield TaggedOutput(IDS, (address(bucket), data))

    def _window_of(self, times: Any) -> int:
        return int(times.max()) // self._settings.window_us


def _sent(notes: Iterable[tuple[str, Note[Any]]]) -> Iterator[Any]:
    for key, note in notes:
        yield TaggedOutput(NOTES, stamped((address(key), note.to_bytes()), MIN_TIMESTAMP.micros))


class RouteScores(_Route):
    """Sends rows to their cells, and their lessons and requests for models to their learners."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.tags.append(CELLS)

    def setup(self) -> None:
        self._turn = random.randrange(self._plan.layout.shards)
        self._overlap = Overlap(self._plan.save, "scores")

    def process(self, parcel: Parcel) -> Iterator[Any]:
        settings, shard = self._settings, self._shard_for(parcel)
        for key, rows, events in by_key(parcel.events):
            requests = []
            for window, inner, part in by_window(events, settings.window_us):
                requests.append((window, shard))
                cell = address(key, window, shard)
                yield from self._to_cell(cell, parcel, within(rows, inner), part)
            fresh = self._overlap.fresh(events, events.time)
            lessons = score_lessons(fresh, settings, summarise, self._counts)
            is_urgent = self._plan.live and not settings.wait
            if is_urgent:  # Prism queues a key's elements behind its earlier, unfired timers
                urgent = (address(key), Note[Any](requests=requests).to_bytes())
                yield TaggedOutput(NOTES, stamped(urgent, MIN_TIMESTAMP.micros))
            yield from self._notes(key, lessons, requests[-1][0], () if is_urgent else requests)
        if settings.id:
            fresh = self._overlap.fresh(parcel.events, parcel.events.time)
            yield from self._to_buckets(fresh, is_labels=False)

    def _shard_for(self, parcel: Parcel) -> int:
        self._turn = (self._turn + 1) % self._plan.layout.shards
        return self._turn

    def _to_cell(self, cell: bytes, parcel: Parcel, rows: Rows, events: Events) -> Iterator[Any]:
        for stamp, data in self._plan.shelf.put(parcel.part(rows, events)):
            yield TaggedOutput(CELLS, stamped((cell, PARCEL + data), stamp))


class RouteServed(_Route):
    """Sends tallies of what was served to the scorekeepers."""

    def process(self, scored: Scored) -> Iterator[Any]:
        key, events = scored.key, scored.parcel.events
        events = events.but(probabilities=scored.served.probabilities)
        latest = self._window_of(events.time)
        yield from self._notes(key, score_tallies(events, self._settings), latest)
        if self._settings.id:
            keys = Names.repeated(key, len(events))
            yield from self._to_buckets(events.but(keys=keys, segments=None), is_labels=False)


class RouteLabelled(_Route):
    """Sends on labels that have their event's score and time: as lessons, or else as tallies."""

    def __init__(self, plan: Plan, tallies: bool) -> None:
        super().__init__(plan)
        self._tallies = tallies
        self.tags = [tag for tag in self.tags if tag != IDS]

    def process(self, labelled: Events) -> Iterator[Any]:
        settings = self._settings
        for key, _, events in by_key(labelled):
            lessons: Iterable[Lesson[Any]] = (
                label_tallies(events, settings)
                if self._tallies
                else label_lessons(events, settings, summarise, self._counts)
            )
            yield from self._notes(key, lessons, self._window_of(known_at(events, settings)))


class RouteIds(_Route):
    """Sends labels to the bucket that holds their ids."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.tags = [IDS]

    def process(self, labels: Events) -> Iterator[Any]:
        return self._to_buckets(labels, is_labels=True)


class FreshLabels(beam.DoFn):
    """The events of a parcel of labels, without those that the warm start already holds."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader

    def setup(self) -> None:
        self._overlap = Overlap(self._plan.save, "labels")

    def process(self, parcel: Parcel) -> Iterator[Events]:
        events = self._overlap.fresh(parcel.events, self._reader.arrival(parcel.events))
        if len(events):
            yield events
