"""How the stages of `Calibrate` are wired. Savepoints know them by these labels: keep them.

    rows -> Pack -> Route -+-> parcels by (key, window, shard) ----------+-> Serve -> Unpack
                           +-> lessons and requests by key -> Learn -> answers -+

Only sketches reach a key's one learner. The rows themselves spread over its shards.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from operator import itemgetter
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton

from fdstream.beam import route
from fdstream.beam.bounded import BoundedLearner, serve_cell
from fdstream.beam.cells import SCORED, LiveCells
from fdstream.beam.census import Census
from fdstream.beam.elements import Message, address, grouped, split
from fdstream.beam.guard import guard_settings
from fdstream.beam.joining import JOINED, STATE, STATS, BoundedBucket, LiveBuckets, check_join
from fdstream.beam.learner import ANSWERS, CHANGES, LiveLearner
from fdstream.beam.machine import run_machine
from fdstream.beam.messages import Note, decode_events
from fdstream.beam.pack import pack
from fdstream.beam.parcels import Parcel, Scored
from fdstream.beam.plan import Plan
from fdstream.beam.repeats import mark_repeats
from fdstream.beam.route import CELLS, FAR, IDS, NOTES, Routed
from fdstream.beam.saving import Record, assemble_save
from fdstream.beam.scorekeepers import JUDGED, BoundedScorekeeper, LiveScorekeepers
from fdstream.beam.vaults import Vaults
from fdstream.learn.summary import Summary
from fdstream.monitor import MetricsAccumulator
from fdstream.settings import Settings
from fdstream.streaming.join_check import JoinStats
from fdstream.streaming.reader import Reader


class Topology:
    """Builds the scoring path at once. The metrics and the save are built only if asked for."""

    def __init__(self, plan: Plan, rows: Any, labels: Any | None) -> None:
        self._plan, self._pipeline, save = plan, rows.pipeline, plan.save
        self._state: dict[str, Any] = {}
        """The stages' parts of the save, by their names in `assemble_save`."""
        self._labels: Any = None
        self.warnings: Any = None
        """About a join of bounded input."""
        # With ids on both sides, the join knows what the save has read.
        self._may_repeat = not plan.live and bool(save and not (plan.settings.id and save.join))
        self._reader = reader = Reader.of_scores(plan.settings)
        extent_of = None if plan.live else plan.extent
        parcels, self.rejected, self._census = pack(rows, "PackScores", reader, False, extent_of)
        if labels is not None:
            self._read_labels(labels)

        routed = Routed()
        routed.add(parcels, "RouteScores", self._router(teaches=not self._may_repeat))
        if self._may_repeat:
            scores = parcels | "Events" >> beam.Map(_events_of)
            scores = scores | "MarkRepeats" >> mark_repeats(plan, reader, counted=True)
            routed.add(scores, "RouteEvents", route.RouteEvents(plan))
        notes = self._notes(routed, "", for_metrics=False)
        if plan.live:
            guard_settings(parcels, plan)
            self._learned = run_machine(notes, "Learn", LiveLearner(plan))
        else:
            learn = beam.ParDo(BoundedLearner(plan), self._census)
            types = {ANSWERS: Message, CHANGES: Message, STATE: Any}
            self._learned = split(notes | "GroupLessons" >> grouped(), "Learn", learn, types)
        self.changes = self._learned[CHANGES]
        self.scored = self._serve(routed, self._learned[ANSWERS])

    def judged(self) -> Any:
        """Each key's and window's row of metrics, with its `Totals`."""
        plan, routed, prefix = self._plan, Routed(), f"{self._plan.name}.Metrics."
        if self._may_repeat:
            routed.add(self._served, f"{prefix}RouteServed", route.RouteEvents(plan, True))
        else:
            routed.add(self.scored, f"{prefix}RouteServed", route.RouteServed(plan, True))
        routed.streams[NOTES].append(self.changes)
        notes = self._notes(routed, prefix, for_metrics=True)
        if plan.live:
            return run_machine(notes, f"{prefix}Judge", LiveScorekeepers(plan))[JUDGED]
        judge, types = (
            beam.ParDo(BoundedScorekeeper(plan), self._census),
            {JUDGED: Any, STATE: bytes},
        )
        judged = split(notes | f"{prefix}Group" >> grouped(), f"{prefix}Judge", judge, types)
        self._state["keepers"] = judged[STATE]
        return judged[JUDGED]

    def save(self) -> Any:
        """One `Save`, as of the end of bounded input. It has the state of any metrics."""
        prefix, plan = f"{self._plan.name}.Save.", self._plan
        records = [
            events | f"{prefix}Record{name.title()}" >> beam.ParDo(Record(plan, name), self._census)
            for name, events in (("scores", self._served), ("labels", self._labels))
            if events is not None
        ]
        parts = self._state | {"records": records | f"{prefix}Records" >> beam.Flatten()}
        # BundleBasedDirectRunner misreads a tagged output as a side input, so each is copied.
        sides = {
            name: AsIter(part | f"{prefix}Gather.{name}" >> beam.Map(lambda one: one))
            for name, part in parts.items()
        }
        keys = self._learned[STATE] | f"{prefix}Keys" >> beam.combiners.ToList()
        return keys | f"{prefix}Assemble" >> beam.Map(assemble_save, plan, self._census, **sides)

    @cached_property
    def _served(self) -> Any:
        """The events as they were served, with repeats marked."""
        plan = self._plan
        served = self.scored | f"{plan.name}.Served" >> beam.Map(_served_events, plan.settings)
        if self._may_repeat:
            served |= f"{plan.name}.MarkServed" >> mark_repeats(plan, self._reader, counted=False)
        return served

    def _router(self, teaches: bool) -> route.RouteScores:
        return route.RouteScores(self._plan, teaches)

    def _serve(self, routed: Routed, answers: Any) -> Any:
        cells = routed.take(CELLS, "Cells", answers)
        if self._plan.live:
            return run_machine(cells, "Serve", LiveCells(self._plan))[SCORED]
        return cells | "GroupCells" >> grouped() | "Serve" >> beam.FlatMap(serve_cell, self._plan)

    def _read_labels(self, labels: Any) -> None:
        plan, reader = self._plan, Reader.of_labels(self._plan.settings)
        parcels, rejected, self._label_census = pack(labels, "PackLabels", reader)
        self._labels = parcels | "FreshLabels" >> beam.ParDo(route.FreshLabels(plan, reader))
        if self._may_repeat:
            self._labels |= "MarkLabels" >> mark_repeats(plan, reader, counted=True)
        self.rejected = (self.rejected, rejected) | "Rejected" >> beam.Flatten()

    def _notes(self, routed: Routed, prefix: str, for_metrics: bool) -> Any:
        """All the notes for the learners, or for the scorekeepers, with the separate labels'."""
        plan, labelled = self._plan, self._labels
        if not plan.live:
            self._resume(routed, prefix, for_metrics)
        if plan.settings.id:
            routed.add(labelled, f"{prefix}RouteIds", route.RouteIds(plan))
            labelled = self._join(routed, prefix, for_metrics)
        if labelled is not None:
            routed.add(labelled, f"{prefix}RouteLabels", route.RouteLabelled(plan, for_metrics))
        if plan.has_vault:
            vaults = Vaults(plan, MetricsAccumulator) if for_metrics else Vaults(plan, Summary)
            far = routed.take(FAR, f"{prefix}Far")
            routed.streams[NOTES].append(run_machine(far, f"{prefix}Vault", vaults)[NOTES])
        return routed.take(NOTES, f"{prefix}Notes")

    def _resume(self, routed: Routed, prefix: str, for_metrics: bool) -> None:
        """Bring in all that the warm start has, whether or not this input has rows for it."""
        plan = self._plan
        if (start := plan.start) is None:
            return

        def wake(tag: str, label: str, keys: Iterable[str | int], message: bytes) -> None:
            if messages := [(address(key), message) for key in keys]:
                routed.streams[tag].append(self._pipeline | prefix + label >> beam.Create(messages))

        keys = start.keepers if for_metrics else start.timelines
        wake(NOTES, "EveryKey", keys, Note[Any]().to_bytes())
        wake(IDS, "EveryBucket", range(plan.layout.id_buckets if plan.settings.id else 0), b"")
        if start.save.held:
            once = self._pipeline | f"{prefix}Once" >> beam.Create([for_metrics])
            held = once | f"{prefix}Held" >> beam.FlatMap(_held, self._census)
            routed.add(held, f"{prefix}RouteHeld", route.RouteEvents(plan, for_metrics))

    def _join(self, routed: Routed, prefix: str, for_metrics: bool) -> Any:
        plan, ids = self._plan, routed.take(IDS, f"{prefix}Ids")
        if plan.live:
            joined = run_machine(ids, f"{prefix}Join", LiveBuckets(plan, for_metrics))[JOINED]
            return joined | f"{prefix}Joined" >> beam.Map(decode_events)
        join = beam.ParDo(BoundedBucket(plan, for_metrics), self._census)
        buckets = ids | f"{prefix}GroupIds" >> grouped()
        types = {JOINED: Any, STATE: bytes, STATS: tuple[bytes, Any]}
        outputs = split(buckets, f"{prefix}Join", join, types)
        if not for_metrics:
            self._check_join(outputs[STATS])
        self._state["metrics_joins" if for_metrics else "joins"] = outputs[STATE]
        return outputs[JOINED]

    def _check_join(self, stats: Any) -> None:
        """The learners wait for the census, so from here on it waits for this check."""
        # A side input would be simpler, but BundleBasedDirectRunner reads this one while empty.
        empty = self._pipeline | "NoStats" >> beam.Create([(b"", JoinStats())]).with_output_types(
            stats.element_type
        )
        whole = (stats, empty) | "AllStats" >> beam.Flatten() | "GroupStats" >> grouped()
        check = beam.Map(check_join, self._plan, self._census, self._label_census)
        checked = whole | "CheckJoin" >> check
        self.warnings = checked | "JoinWarnings" >> beam.FlatMap(itemgetter(1))
        self._census = AsSingleton(checked | "CheckedCensus" >> beam.Map(itemgetter(0)))


def _events_of(parcel: Parcel) -> Any:
    return parcel.events


def _served_events(scored: Scored, settings: Settings) -> Any:
    return scored.events(settings)


def _held(for_metrics: bool, census: Census) -> Iterator[Any]:
    """Only those with a probability are yet to be tallied."""
    if (held := census.extent.held) is None:
        return
    if not for_metrics:
        yield held.replace(probabilities=None)
    elif held.probabilities is not None:
        yield held
