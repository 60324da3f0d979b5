"""Stateless steps that split parsed rows by key and window, and address the pieces."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from fdstream._base import codec
from fdstream.beam.elements import Message, address, report, split, stamped
from fdstream.beam.messages import PARCEL, Note
from fdstream.beam.outbox import Outbox
from fdstream.beam.parcels import Parcel, Scored
from fdstream.beam.plan import Plan
from fdstream.parse.events import Events
from fdstream.streaming.groups import Rows, by_key, by_window, groups, within
from fdstream.streaming.join import bucket_of
from fdstream.streaming.key_state import summarise
from fdstream.streaming.metrics_state import label_tallies, score_tallies
from fdstream.streaming.reader import Reader, known_at
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.updates import Update, label_lessons, score_lessons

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
    """`for_metrics` sends tallies to the scorekeepers, in place of lessons to the learners."""

    def __init__(self, plan: Plan, for_metrics: bool = False) -> None:
        self._plan, self._settings, self._for_metrics = plan, plan.settings, for_metrics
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
        lessons: Iterable[Update[Any]],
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

    def _score_lessons(self, events: Events) -> Iterable[Update[Any]]:
        if self._for_metrics:
            return score_tallies(events, self._settings)
        return score_lessons(events, self._settings, summarise, self._counts)

    def _score_notes(self, scores: Events) -> Iterator[Any]:
        for key, _, events in by_key(scores):
            yield from self._notes(key, self._score_lessons(events), self._window_of(events.time))

    def _to_buckets(self, events: Events, is_labels: bool) -> Iterator[Any]:
        for bucket, rows in groups(bucket_of(events, self._plan.layout.id_buckets)):
            fields = events[rows].to_fields()
            data = codec.pack("ids", is_labels=is_labels, events=fields, untaught=True)
            yield TaggedOutput(IDS, (address(bucket), data))

    def _window_of(self, times: Any) -> int:
        return int(times.max()) // self._settings.window_us


def _sent(notes: Iterable[tuple[str, Note[Any]]]) -> Iterator[Any]:
    for key, note in notes:
        yield TaggedOutput(NOTES, stamped((address(key), note.to_bytes()), MIN_TIMESTAMP.micros))


class RouteScores(_Route):
    """Sends rows to their cells, and their requests for models to their learners.

    If it `teaches`, it sends their lessons too; with ids, by way of the join, which knows repeats.
    """

    def __init__(self, plan: Plan, teaches: bool) -> None:
        super().__init__(plan)
        self._teaches = teaches
        self.tags.append(CELLS)

    def setup(self) -> None:
        self._turn = random.randrange(self._plan.layout.shards)
        self._mark = _marker(self._plan, Reader.of_scores(self._settings))

    def process(self, parcel: Parcel) -> Iterator[Any]:
        settings, shard = self._settings, self._shard_for(parcel)
        # Live, the reader marks a row that is far ahead; else, one from a file that is repeated.
        reason = "rows_mistimed" if self._plan.live else "rows_already_read"
        self._counts[reason] += len(parcel.events) - len(parcel.events.counted())
        for key, rows, events in by_key(scores := self._mark(parcel.events, self._counts)):
            requests = []
            for window, inner, part in by_window(events, settings.window_us):
                requests.append((window, shard))
                cell = address(key, window, shard)
                yield from self._to_cell(cell, parcel, within(rows, inner), part)
            lessons = self._score_lessons(events) if self._teaches and not settings.id else ()
            is_urgent = self._plan.live and not settings.wait
            if is_urgent:  # Prism queues a key's elements behind its earlier, unfired timers
                urgent = (address(key), Note[Any](requests=requests).to_bytes())
                yield TaggedOutput(NOTES, stamped(urgent, MIN_TIMESTAMP.micros))
            yield from self._notes(key, lessons, requests[-1][0], () if is_urgent else requests)
        if self._teaches and settings.id:
            yield from self._to_buckets(scores.counted(), is_labels=False)

    def _shard_for(self, parcel: Parcel) -> int:
        self._turn = (self._turn + 1) % self._plan.layout.shards
        return self._turn

    def _to_cell(self, cell: bytes, parcel: Parcel, rows: Rows, events: Events) -> Iterator[Any]:
        for stamp, data in self._plan.shelf.put(parcel.part(rows, events)):
            yield TaggedOutput(CELLS, stamped((cell, PARCEL + data), stamp))


class RouteEvents(_Route):
    """Sends on what scores teach, apart from their rows."""

    def process(self, scores: Events) -> Iterator[Any]:
        if not self._settings.id:
            return self._score_notes(scores)
        scores = scores.replace(segments=None) if self._for_metrics else scores
        return self._to_buckets(scores.counted(), is_labels=False)


class RouteServed(RouteEvents):
    """Sends tallies of what was served to the scorekeepers."""

    def process(self, scored: Scored) -> Iterator[Any]:  # type: ignore[override]
        return super().process(scored.events(self._settings))


class RouteLabelled(_Route):
    """Sends on labels that have their event's score and time, and the join's new scores."""

    def __init__(self, plan: Plan, for_metrics: bool) -> None:
        super().__init__(plan, for_metrics)
        self.tags = [tag for tag in self.tags if tag != IDS]

    def process(self, labelled: Events, time: Any = beam.DoFn.TimestampParam) -> Iterator[Any]:
        if labelled.labels is None:
            yield from self._score_notes(labelled)
            return
        settings = self._settings
        for key, _, events in by_key(labelled):
            lessons: Iterable[Update[Any]] = (
                label_tallies(events, settings)
                if self._for_metrics
                else label_lessons(events, settings, summarise, self._counts)
            )
            latest = self._window_of(known_at(events, settings))
            if settings.undated_labels:  # these are joined before they are known
                latest = min(latest, (time.micros - settings.lag_us // 2) // settings.window_us)
            yield from self._notes(key, lessons, latest)


class RouteIds(_Route):
    """Sends labels to the bucket that holds their ids."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.tags = [IDS]

    def process(self, labels: Events) -> Iterator[Any]:
        return self._to_buckets(labels, is_labels=True)


class FreshLabels(beam.DoFn):
    """The events of a parcel of labels."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader

    def setup(self) -> None:
        self._mark = _marker(self._plan, self._reader)

    def process(self, parcel: Parcel) -> Iterator[Events]:
        events = parcel.events.counted()
        counts = Counter(labels_already_read=len(parcel.events) - len(events))
        if len(events):
            yield self._mark(events, counts)
        report(counts)


def _marker(plan: Plan, reader: Reader) -> Callable[[Events, Counter[str]], Events]:
    """Marks live rows that the warm start has read, as they come. Bounded ones have a stage."""
    return Repeats(plan.save if plan.live else None, reader).take
