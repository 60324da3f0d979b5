"""Stateless steps that split parsed rows by key and window, and address the pieces."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput
from apache_beam.utils.timestamp import Timestamp

from fdstream._base.arrays import Ints
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.counters import report
from fdstream.beam.message_combiner import MessageCombiner
from fdstream.beam.messages import IDS, ROWS, KeyMessage, Message, address
from fdstream.beam.plan import Plan
from fdstream.beam.repeats import RepeatMarker
from fdstream.beam.row_batches import RowBatch, ScoredBatch
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.groups import Rows, by_key, by_window, groups, within
from fdstream.streaming.join import bucket_of
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.live_saves import arrival_windows
from fdstream.streaming.reader import Reader, known_at
from fdstream.streaming.save_builder import StateType
from fdstream.streaming.updates import Update

# Savepoints know these tags, and the labels that the classes below give their steps.
TO_KEYS, TO_BUFFER, TO_JOIN, TO_SHARDS = "notes", "far", "ids", "cells"

# On live input, an update due more than this many windows from now goes to the delay buffer.
_NEAR_WINDOWS = 8


class Routes:
    """Collections of messages, by where they are bound."""

    def __init__(self) -> None:
        self.streams: dict[str, list[PCollection[Message]]] = defaultdict(list)

    def add(self, source: PCollection[Any], label: str, fn: "Router") -> None:
        types = dict.fromkeys(fn.tags, Message)
        for tag, output in _runners.apply_tagged(source, label, beam.ParDo(fn), types).items():
            self.streams[tag].append(output)

    def take(self, tag: str, label: str, *more: PCollection[Message]) -> PCollection[Message]:
        streams = [*self.streams.pop(tag), *more]
        return streams[0] if len(streams) == 1 else _runners.apply(streams, label, beam.Flatten())


class Router(beam.DoFn):
    """`kind` is the state that the messages are for.

    In a live job that saves, all the rows of an element have one arrival window.
    """

    def __init__(self, plan: Plan, kind: StateType = KeyState) -> None:
        self._plan, self._settings, self._kind = plan, plan.settings, kind
        self._counts: Counter[str] = Counter()
        self.tags = [TO_KEYS, *[TO_BUFFER] * plan.has_delay_buffer]

    def start_bundle(self) -> None:
        self._combiner = MessageCombiner()

    def finish_bundle(self) -> Outputs:
        report(self._counts)
        yield from _at_once(self._combiner.flush())

    def _arrival(self, source_time: int, times: Ints | None = None) -> int:
        if self._plan.live_saves is None:
            return rules.NEVER
        own = rules.NEVER if times is None else times.max(initial=rules.NEVER)
        return int(arrival_windows(self._settings, own, source_time))

    def _to_key(
        self,
        key: str,
        updates: Iterable[Update[Any]],
        latest: int,
        arrival: int,
        requests: Sequence[tuple[int, int]] = (),
    ) -> Outputs:
        if not self._plan.live:
            yield from _at_once(self._combiner.add(key, updates, requests))
            return
        near = []
        for update in updates:
            if self._plan.has_delay_buffer and update.window > latest + _NEAR_WINDOWS:
                far = KeyMessage.of([update]).to_bytes()
                yield TaggedOutput(TO_BUFFER, (address(key, update.window), far))
            else:
                near.append(update.to_fields())
        message = KeyMessage(
            latest=latest, arrival=arrival, requests=requests, encoded_updates=near
        )
        yield TaggedOutput(TO_KEYS, (address(key), message.to_bytes()))

    def _scores_to_keys(self, scores: Events, arrival: int) -> Outputs:
        for key, _, events in by_key(scores):
            updates = self._kind.score_updates(events, self._settings, self._counts)
            yield from self._to_key(key, updates, self._window_of(events.time), arrival)

    def _to_join(self, events: Events, arrival: int, is_labels: bool = False) -> Outputs:
        for bucket, rows in groups(bucket_of(events, self._plan.layout.id_buckets)):
            fields = events[rows].to_fields()
            data = IDS.pack(is_labels=is_labels, events=fields, untaught=True, arrival=arrival)
            yield TaggedOutput(TO_JOIN, (address(bucket), data))

    def _window_of(self, times: Ints) -> int:
        return int(times.max()) // self._settings.window_us


def _at_once(messages: Iterable[tuple[str, KeyMessage]]) -> Outputs:
    for key, message in messages:
        pair = (address(key), message.to_bytes())
        yield TaggedOutput(TO_KEYS, _runners.stamped(pair, _runners.EARLIEST))


class RouteEvents(Router):
    """Sends on the updates in scores, apart from their rows; with ids, by way of the join."""

    def __init__(self, plan: Plan, kind: StateType = KeyState) -> None:
        super().__init__(plan, kind)
        self.tags += [TO_JOIN] * bool(plan.settings.id)

    def process(self, scores: Events) -> Outputs:
        yield from self._route(scores, rules.NEVER)

    def _route(self, scores: Events, arrival: int) -> Outputs:
        if self._settings.id:
            return self._to_join(self._kind.to_join(scores).counted(), arrival)
        return self._scores_to_keys(scores, arrival)


class RouteServed(RouteEvents):
    def process(self, scored: ScoredBatch) -> Outputs:  # type: ignore[override]
        events = scored.events(self._settings)
        yield from self._route(events, self._arrival(scored.batch.stamps.min(), events.time))


class RouteScores(RouteEvents):
    """Sends rows to their shards, and requests for models. If it `learns`, also their updates."""

    def __init__(self, plan: Plan, learns: bool) -> None:
        super().__init__(plan)
        self._learns = learns
        self.tags.append(TO_SHARDS)

    def setup(self) -> None:
        self._turn = random.randrange(self._plan.layout.shards)
        self._marker = RepeatMarker.unless_saving(self._plan, Reader.of_scores(self._settings))

    def process(self, batch: RowBatch) -> Outputs:  # type: ignore[override]
        settings, shard = self._settings, self._shard_for(batch)
        scores = self._marker.mark(batch, self._counts) if self._marker else batch.events
        arrival = self._arrival(batch.stamps.min(), scores.time)
        for key, rows, events in by_key(scores):
            requests = []
            for window, inner, part in by_window(events, settings.window_us):
                requests.append((window, shard))
                to = address(key, window, shard)
                yield from self._to_shard(to, batch, within(rows, inner), part)
            latest = requests[-1][0]
            updates: Iterable[Update[Any]] = ()
            if self._learns and not settings.id:
                updates = KeyState.score_updates(events, settings, self._counts)
            if self._plan.live and not settings.wait:
                yield from _at_once([(key, KeyMessage(requests=requests))])
                requests = []
            yield from self._to_key(key, updates, latest, arrival, requests)
        if self._learns and settings.id:
            yield from self._route(scores, arrival)

    def _shard_for(self, batch: RowBatch) -> int:
        self._turn = (self._turn + 1) % self._plan.layout.shards
        return self._turn

    def _to_shard(self, to: bytes, batch: RowBatch, rows: Rows, events: Events) -> Outputs:
        for stamp, data in batch.part(rows, events).encoded():
            yield TaggedOutput(TO_SHARDS, _runners.stamped((to, ROWS + data), stamp))


class RouteLabelled(Router):
    """Sends on labels that have their event's score and time, and the join's new scores."""

    def process(self, labelled: Events, time: Timestamp = _runners.TIMESTAMP) -> Outputs:
        settings = self._settings
        # What comes from a join arrives when the join sends it, whatever its own times.
        arrival = self._arrival(time.micros, None if settings.id else known_at(labelled, settings))
        if labelled.labels is None:
            yield from self._scores_to_keys(labelled, arrival)
            return
        for key, _, events in by_key(labelled):
            updates = self._kind.label_updates(events, settings, self._counts)
            latest = self._window_of(known_at(events, settings))
            if settings.undated_labels:  # these are joined before they are known
                latest = min(latest, (time.micros - settings.lag_us // 2) // settings.window_us)
            yield from self._to_key(key, updates, latest, arrival)


class RouteIds(Router):
    """Sends labels to the bucket that holds their ids."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.tags = [TO_JOIN]

    def process(self, labels: Events, time: Timestamp = _runners.TIMESTAMP) -> Outputs:
        yield from self._to_join(labels, self._arrival(time.micros), is_labels=True)
