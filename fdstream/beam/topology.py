"""How the steps of `Calibrate` are wired. Savepoints know them by these labels: keep them.

    rows -> Pack -> Route -+-> batches by (key, window, shard) ----------+-> Serve -> Unpack
                           +-> updates and requests by key -> Learn -> models -+

Only sketches reach a key's one learner. The rows themselves spread over its shards.
"""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from operator import itemgetter
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton, PCollection

from fdstream.beam import routing, saving
from fdstream.beam._runners import (
    UserRows,
    apply,
    apply_tagged,
    as_side_input,
    emptied,
    grouped,
    has_real_time_timers,
    in_one_group,
    stamped,
)
from fdstream.beam.batching import pack
from fdstream.beam.delay_buffer import DelayBufferStep
from fdstream.beam.inbox import SAVE_PARTS
from fdstream.beam.input_stats import InputStats
from fdstream.beam.joining import (
    JOINED,
    STATS,
    BoundedJoinFn,
    LiveJoinStep,
    check_join,
    timer_messages,
)
from fdstream.beam.learning import CHANGES, REPLIES, BoundedLearnFn, LiveLearnStep
from fdstream.beam.messages import KeyMessage, Message, address, decode_events
from fdstream.beam.metrics import WINDOWS, BoundedMetricsFn, LiveMetricsStep
from fdstream.beam.plan import Plan
from fdstream.beam.repeats import NewLabelsFn, mark_repeats
from fdstream.beam.routing import TO_BUFFER, TO_JOIN, TO_KEYS, TO_SHARDS, Routes
from fdstream.beam.row_batches import DICTS, RowBatch, ScoredBatch
from fdstream.beam.serving import SCORED, LiveServeStep, serve_group
from fdstream.beam.settings_check import check_settings
from fdstream.io.messages import Row
from fdstream.io.waiting_rows import waiting_rows
from fdstream.monitor import Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming.join_check import JoinStats
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.metrics_state import MetricsState
from fdstream.streaming.reader import Reader
from fdstream.streaming.save import WAITING, Save
from fdstream.streaming.save_builder import StateType


class Topology:
    """Builds the scoring path at once. The metrics and the saves are built only if asked for."""

    def __init__(self, plan: Plan, rows: UserRows, labels: UserRows | None) -> None:
        self.plan, self._pipeline, save = plan, rows.pipeline, plan.save
        self._parts: list[PCollection[bytes]] = []
        self._has_metrics = False
        self.warnings: PCollection[str] | None = None
        """About a join of bounded input."""
        # With ids on both sides, the join knows what the save has read.
        self._may_repeat = not plan.live and bool(save and not (plan.settings.id and save.join))
        self._reader = reader = Reader.of_scores(plan.settings)
        extent_of = None if plan.live else plan.extent
        batches, self.rejected, self._stats = pack(rows, "PackScores", reader, False, extent_of)
        batches = self._with_waiting_rows(self._recorded(batches, reader))
        self._labels = None if labels is None else self._read_labels(labels)

        routes = Routes()
        routes.add(batches, "RouteScores", self._router(learns=not self._may_repeat))
        if self._may_repeat:
            scores = batches | "Events" >> beam.Map(_events_of)
            scores = scores | "MarkRepeats" >> mark_repeats(plan, reader, counted=True)
            routes.add(scores, "RouteEvents", routing.RouteEvents(plan))
        messages = self._key_messages(routes, "", KeyState)
        if plan.live:
            check_settings(batches, plan)
            learned = self._keep_parts(LiveLearnStep(plan).apply(messages, "Learn"))
        else:
            types = {REPLIES: Message, CHANGES: Message}
            learned = self._per_group(messages, "Learn", BoundedLearnFn(plan), types)
        self.changes: PCollection[Message] = learned[CHANGES]
        self.scored = self._serve(routes, learned[REPLIES])

    @cached_property
    def metrics(self) -> PCollection[tuple[Row, Totals]]:
        """Each key's and window's row of metrics, with its `Totals`."""
        plan, routes, prefix = self.plan, Routes(), f"{self.plan.name}.Metrics."
        self._has_metrics = True
        if self._may_repeat:
            routes.add(
                self._served, f"{prefix}RouteServed", routing.RouteEvents(plan, MetricsState)
            )
        else:
            routes.add(self.scored, f"{prefix}RouteServed", routing.RouteServed(plan, MetricsState))
        routes.streams[TO_KEYS].append(self.changes)
        messages, label = self._key_messages(routes, prefix, MetricsState), f"{prefix}Judge"
        if plan.live:
            return self._keep_parts(LiveMetricsStep(plan).apply(messages, label))[WINDOWS]
        return self._per_group(messages, label, BoundedMetricsFn(plan), {WINDOWS: Any})[WINDOWS]

    def bounded_save(self) -> PCollection[Save]:
        """One `Save`, as of the end of the input. It has the state of any metrics."""
        prefix, plan = f"{self.plan.name}.Save.", self.plan
        for name, events in (("scores", self._served), ("labels", self._labels)):
            if events is not None:
                record = beam.ParDo(saving.BoundedRecordFn(plan, name), self._stats)
                self._parts.append(events | f"{prefix}Record{name.title()}" >> record)
        sides = [as_side_input(part, f"{prefix}Gather{n}") for n, part in enumerate(self._parts)]
        build = beam.Map(saving.bounded_save, plan, self._has_metrics, self._stats, *sides)
        return apply(
            self._pipeline | f"{prefix}Once" >> beam.Create([None]), f"{prefix}Build", build
        )

    def write_live_saves(
        self,
        folder: str,
        positions: Iterable[PCollection[bytes]] = (),
        after: Iterable[PCollection[Any]] = (),
    ) -> None:
        """A save waits until its rows are served, and have passed the collections in `after`."""
        prefix = f"{self.plan.name}.Save."
        waits = [
            emptied(each, f"{prefix}Await{n}", bytes)
            for n, each in enumerate([self.scored, *after])
        ]
        parts = [*self._parts, *positions, *waits] | f"{prefix}Parts" >> beam.Flatten()
        keyed = parts | f"{prefix}OneKey" >> beam.Map(_with_one_key)
        real_time = has_real_time_timers(self._pipeline)
        step = saving.LiveSaveStep(self.plan, folder, self._has_metrics, real_time)
        step.apply(keyed, f"{prefix}Write")

    @cached_property
    def _served(self) -> PCollection[Events]:
        """The events as they were served, with repeats marked."""
        plan = self.plan
        served = apply(self.scored, f"{plan.name}.Served", beam.Map(_served_events, plan.settings))
        if self._may_repeat:
            served |= f"{plan.name}.MarkServed" >> mark_repeats(plan, self._reader, counted=False)
        return served

    def _router(self, learns: bool) -> routing.RouteScores:
        return routing.RouteScores(self.plan, learns)

    def _serve(self, routes: Routes, replies: PCollection[Message]) -> PCollection[ScoredBatch]:
        shards = routes.take(TO_SHARDS, "Cells", replies)
        if self.plan.live:
            return LiveServeStep(self.plan).apply(shards, "Serve")[SCORED]
        serve = beam.FlatMap(serve_group, self.plan.settings)
        return apply(shards | "GroupShards" >> grouped(), "Serve", serve)

    def _per_group(
        self, messages: PCollection[Message], label: str, fn: beam.DoFn, types: Mapping[str, object]
    ) -> dict[str, PCollection[Any]]:
        groups = messages | f"{label}Group" >> grouped()
        types = {**types, SAVE_PARTS: bytes}
        return self._keep_parts(apply_tagged(groups, label, beam.ParDo(fn, self._stats), types))

    def _keep_parts(self, outputs: dict[str, PCollection[Any]]) -> dict[str, PCollection[Any]]:
        if SAVE_PARTS in outputs:
            self._parts.append(outputs[SAVE_PARTS])
        return outputs

    def _recorded(self, batches: PCollection[RowBatch], reader: Reader) -> PCollection[RowBatch]:
        if self.plan.live_saves is None:
            return batches
        record = beam.ParDo(saving.LiveRecordFn(self.plan, reader))
        types = {saving.BATCHES: RowBatch, SAVE_PARTS: bytes}
        outputs = apply_tagged(batches, f"Record{reader.input.title()}", record, types)
        return self._keep_parts(outputs)[saving.BATCHES]

    def _with_waiting_rows(self, batches: PCollection[RowBatch]) -> PCollection[RowBatch]:
        """A job that takes over a state also serves the rows that the last one had not."""
        if not (self.plan.live_saves and self.plan.save and WAITING in self.plan.save.live):
            return batches
        read = beam.FlatMap(_waiting, self.plan).with_output_types(RowBatch)
        waiting = self._pipeline | "Start" >> beam.Impulse() | "Waiting" >> read
        return apply((batches, waiting), "WithWaiting", beam.Flatten())

    def _read_labels(self, rows: UserRows) -> PCollection[Events]:
        plan, reader = self.plan, Reader.of_labels(self.plan.settings)
        batches, rejected, self._label_stats = pack(rows, "PackLabels", reader)
        self.rejected = (self.rejected, rejected) | "Rejected" >> beam.Flatten()
        batches = self._recorded(batches, reader)
        labels = apply(batches, "FreshLabels", beam.ParDo(NewLabelsFn(plan, reader)))
        if self._may_repeat:
            labels |= "MarkLabels" >> mark_repeats(plan, reader, counted=True)
        return labels

    def _key_messages(self, routes: Routes, prefix: str, kind: StateType) -> PCollection[Message]:
        """All the messages for this kind of state, with those from any separate labels."""
        plan, labelled = self.plan, self._labels
        if not plan.live and plan.save:
            self._resume(routes, prefix, kind, plan.save)
        elif plan.live_saves and plan.save and plan.settings.id:
            start = self._pipeline | f"{prefix}StartJoin" >> beam.Impulse()
            timers = start | f"{prefix}JoinTimers" >> beam.FlatMap(timer_messages, plan, kind.KIND)
            routes.streams[TO_JOIN].append(timers)
        if labelled is not None:
            if plan.settings.id:
                routes.add(labelled, f"{prefix}RouteIds", routing.RouteIds(plan))
                labelled = self._join(routes.take(TO_JOIN, f"{prefix}Ids"), prefix, kind)
            routes.add(labelled, f"{prefix}RouteLabels", routing.RouteLabelled(plan, kind))
        if plan.has_delay_buffer:
            far = routes.take(TO_BUFFER, f"{prefix}Far")
            evidence: type[Any] = kind.evidence()
            due = DelayBufferStep(plan, evidence).apply(far, f"{prefix}Vault")
            routes.streams[TO_KEYS].append(due[TO_KEYS])
        return routes.take(TO_KEYS, f"{prefix}Notes")

    def _resume(self, routes: Routes, prefix: str, kind: StateType, save: Save) -> None:
        """Bring in all that the warm start has, whether or not this input has rows for it."""
        plan = self.plan

        def send(tag: str, label: str, keys: Iterable[str | int], data: bytes) -> None:
            if messages := [(address(key), data) for key in keys]:
                routes.streams[tag].append(self._pipeline | prefix + label >> beam.Create(messages))

        send(TO_KEYS, "EveryKey", plan.builder.earlier_keys(kind), KeyMessage().to_bytes())
        send(TO_JOIN, "EveryBucket", range(plan.layout.id_buckets if plan.settings.id else 0), b"")
        if save.held:
            once = self._pipeline | f"{prefix}Once" >> beam.Create([kind is MetricsState])
            held = once | f"{prefix}Held" >> beam.FlatMap(_held, self._stats)
            routes.add(held, f"{prefix}RouteHeld", routing.RouteEvents(plan, kind))

    def _join(self, ids: PCollection[Message], prefix: str, kind: StateType) -> PCollection[Events]:
        if self.plan.live:
            outputs = self._keep_parts(LiveJoinStep(self.plan, kind).apply(ids, f"{prefix}Join"))
            return apply(outputs[JOINED], f"{prefix}Joined", beam.Map(decode_events))
        types = {JOINED: Any, STATS: tuple[bytes, Any]}
        outputs = self._per_group(ids, f"{prefix}Join", BoundedJoinFn(self.plan, kind), types)
        if kind is KeyState:
            self._check_join(outputs[STATS])
        return outputs[JOINED]

    def _check_join(self, stats: PCollection[tuple[bytes, JoinStats]]) -> None:
        """The learners wait for the input's stats, so from here on those wait for this check."""
        check = beam.Map(check_join, self.plan, self._stats, self._label_stats)
        checked = in_one_group(stats, "Stats", JoinStats()) | "CheckJoin" >> check
        self.warnings = checked | "JoinWarnings" >> beam.FlatMap(itemgetter(1))
        self._stats = AsSingleton(checked | "CheckedStats" >> beam.Map(itemgetter(0)))


# Beam would take `Events` for a schema if these declared it.
def _events_of(batch: RowBatch) -> Any:
    return batch.events


def _served_events(scored: ScoredBatch, settings: Settings) -> Any:
    return scored.events(settings)


def _with_one_key(part: bytes) -> Message:
    return b"", part


def _waiting(_: bytes, plan: Plan) -> Iterator[Any]:
    if waiting := waiting_rows(plan.save):
        rows, events = waiting
        batch = RowBatch(DICTS, rows, events.uncount(np.ones(len(rows), bool)), events.time)
        yield stamped(batch, int(events.time.min()))


def _held(for_metrics: bool, stats: InputStats) -> Iterator[Any]:
    """Only those with a probability are yet to be reported."""
    if (held := stats.extent.held) is None:
        return
    if not for_metrics:
        yield held.replace(probabilities=None)
    elif held.probabilities is not None:
        yield held
