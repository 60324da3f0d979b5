"""How the stages of `Calibrate` are wired. Savepoints know them by these labels: keep them.

    rows -> Pack -> Route -+-> parcels by (key, window, shard) ----------+-> Serve -> Unpack
                           +-> lessons and requests by key -> Learn -> answers -+

Only sketches reach a key's one learner. The rows themselves spread over its shards.
"""

from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import GlobalWindows, TimestampCombiner

from fdstream.beam import route
from fdstream.beam.bounded import BoundedLearner, assemble_save, serve_cell
from fdstream.beam.cells import SCORED, LiveCells
from fdstream.beam.elements import Message, address, runner_of, split
from fdstream.beam.guard import guard_settings
from fdstream.beam.joining import JOINED, STATE, BoundedBucket, LiveBuckets, decode_joined
from fdstream.beam.learner import ANSWERS, CHANGES, LiveLearner
from fdstream.beam.machine import run_machine
from fdstream.beam.pack import pack
from fdstream.beam.plan import Plan
from fdstream.beam.route import CELLS, FAR, IDS, NOTES, Routed
from fdstream.beam.scorekeepers import JUDGED, BoundedScorekeeper, LiveScorekeepers
from fdstream.beam.vaults import Vaults
from fdstream.engine.reading import Reader
from fdstream.monitor import Tally
from fdstream.summary import Summary


@beam.ptransform_fn
def _group(messages: Any) -> Any:
    """By default a group is stamped at the end of time, and Prism would drop its rows as late."""
    if runner_of(messages) == "FnApiRunner":  # it drops nothing, and each step slows a short job
        return messages | beam.GroupByKey()
    earliest = TimestampCombiner.OUTPUT_AT_EARLIEST
    windows = beam.WindowInto(GlobalWindows(), timestamp_combiner=earliest)
    grouped = messages | "Earliest" >> windows | beam.GroupByKey()
    return grouped | "Default" >> beam.WindowInto(GlobalWindows())


class Topology:
    """Builds the scoring path at once. The metrics and the save are built only if asked for."""

    def __init__(self, plan: Plan, rows: Any, labels: Any | None) -> None:
        self._plan, self._pipeline = plan, rows.pipeline
        self._censuses: dict[str, Any] = {}
        self._join_state: Any = None
        self._labels: Any = None
        parcels, self.rejected = self._pack("scores", rows, Reader.of_scores(plan.settings))
        if labels is not None:
            reader = Reader.of_labels(plan.settings)
            packed, rejected = self._pack("labels", labels, reader)
            self._labels = packed | "FreshLabels" >> beam.ParDo(route.FreshLabels(plan, reader))
            self.rejected = (self.rejected, rejected) | "Rejected" >> beam.Flatten()

        routed = Routed()
        routed.add(parcels, "RouteScores", self._router())
        notes = self._notes(routed, "", for_metrics=False)
        if plan.live:
            guard_settings(parcels, plan)
            self._learned = run_machine(notes, "Learn", LiveLearner(plan))
        else:
            learn = beam.ParDo(BoundedLearner(plan), self._censuses["scores"])
            grouped = notes | "GroupLessons" >> _group()
            types = {ANSWERS: Message, CHANGES: Message, STATE: Any}
            self._learned = split(grouped, "Learn", learn, types)
        self.changes = self._learned[CHANGES]
        self.scored = self._serve(routed, self._learned[ANSWERS])

    def judged(self) -> Any:
        """Each key's and window's row of metrics, with its `Totals`."""
        plan, routed, prefix = self._plan, Routed(), f"{self._plan.name}.Metrics."
        routed.add(self.scored, f"{prefix}RouteServed", route.RouteServed(plan))
        routed.streams[NOTES].append(self.changes)
        notes = self._notes(routed, prefix, for_metrics=True)
        if plan.live:
            return run_machine(notes, f"{prefix}Judge", LiveScorekeepers(plan))[JUDGED]
        judge = beam.ParDo(BoundedScorekeeper(plan), self._censuses["scores"])
        return notes | f"{prefix}Group" >> _group() | f"{prefix}Judge" >> judge

    def save(self) -> Any:
        """One `Save`, as of the end of bounded input."""
        prefix, plan = f"{self._plan.name}.Save.", self._plan
        joins = () if self._join_state is None else beam.pvalue.AsIter(self._join_state)

        def assemble(keys: list[Any], joins: Any, **censuses: Any) -> Any:
            return assemble_save(keys, plan, joins, censuses)

        keys = self._learned[STATE] | f"{prefix}Keys" >> beam.combiners.ToList()
        return keys | f"{prefix}Assemble" >> beam.Map(assemble, joins, **self._censuses)

    def _router(self) -> route.RouteScores:
        return route.RouteScores(self._plan)

    def _serve(self, routed: Routed, answers: Any) -> Any:
        cells = routed.take(CELLS, "Cells", answers)
        if self._plan.live:
            return run_machine(cells, "Serve", LiveCells(self._plan))[SCORED]
        return cells | "GroupCells" >> _group() | "Serve" >> beam.FlatMap(serve_cell, self._plan)

    def _pack(self, name: str, rows: Any, reader: Reader) -> tuple[Any, Any]:
        parcels, rejected, self._censuses[name] = pack(rows, f"Pack{name.title()}", reader)
        return parcels, rejected

    def _notes(self, routed: Routed, prefix: str, for_metrics: bool) -> Any:
        """All the notes for the learners, or for the scorekeepers, with the separate labels'."""
        plan, labelled = self._plan, self._labels
        if plan.settings.id:
            routed.add(labelled, f"{prefix}RouteIds", route.RouteIds(plan))
            labelled = self._join(routed, prefix, for_metrics)
        if labelled is not None:
            routed.add(labelled, f"{prefix}RouteLabels", route.RouteLabelled(plan, for_metrics))
        if plan.has_vault:
            vaults = Vaults(plan, Tally) if for_metrics else Vaults(plan, Summary)
            far = routed.take(FAR, f"{prefix}Far")
            routed.streams[NOTES].append(run_machine(far, f"{prefix}Vault", vaults)[NOTES])
        return routed.take(NOTES, f"{prefix}Notes")

    def _join(self, routed: Routed, prefix: str, for_metrics: bool) -> Any:
        plan = self._plan
        if plan.live:
            ids, buckets = routed.take(IDS, f"{prefix}Ids"), LiveBuckets(plan, for_metrics)
            joined = run_machine(ids, f"{prefix}Join", buckets)[JOINED]
            return joined | f"{prefix}Joined" >> beam.Map(decode_joined)
        if plan.warm_start and not for_metrics:  # every bucket, lest its saved ids be left behind
            empty = [(address(bucket), b"") for bucket in range(plan.layout.id_buckets)]
            routed.streams[IDS].append(self._pipeline | "EveryBucket" >> beam.Create(empty))
        grouped = routed.take(IDS, f"{prefix}Ids") | f"{prefix}GroupIds" >> _group()
        join = beam.ParDo(BoundedBucket(plan, for_metrics), self._censuses["scores"])
        outputs = split(grouped, f"{prefix}Join", join, {JOINED: Any, STATE: bytes})
        if not for_metrics:
            self._join_state = outputs[STATE]
        return outputs[JOINED]
