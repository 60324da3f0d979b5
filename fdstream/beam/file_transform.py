"""`Calibrate` from files to files, with no row in any shuffle.

The first reading only learns. Each output path then gets the models that its rows asked for, and
its worker reads those rows again to score and write them.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import PCollection, TaggedOutput

from fdstream.beam import _runners
from fdstream.beam._runners import Outputs, UserRows
from fdstream.beam.calibrate import Calibrate
from fdstream.beam.files import part_of
from fdstream.beam.input_stats import InputStats
from fdstream.beam.messages import Message, decode_model, parts_of
from fdstream.beam.plan import Plan
from fdstream.beam.routing import Routes, RouteScores
from fdstream.beam.row_batches import ARROW, RowBatch, ScoredBatch
from fdstream.beam.serving import SCORED
from fdstream.beam.topology import Topology
from fdstream.io.digests import Identified
from fdstream.io.drafts import Drafts
from fdstream.io.files import Files
from fdstream.io.output import Writer
from fdstream.io.prefetch import prefetched
from fdstream.monitor import Totals
from fdstream.parse.events import Events
from fdstream.streaming.groups import by_key, by_window, within
from fdstream.streaming.history import WindowModel
from fdstream.streaming.metrics_state import before_sampling
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Reader
from fdstream.streaming.results import input_changed

_WRITTEN = "written"


class Rewriting(NamedTuple):
    files: Files
    drafts: Drafts
    known: Identified
    saves: bool
    input_start: int | None
    """These two are as in `Plan`."""


@dataclass
class Written:
    """Exact counts, where a runner's counters may count a retried bundle twice."""

    statuses: Counter[str] = field(default_factory=Counter)
    totals: Totals = field(default_factory=Totals)

    @classmethod
    def merged(cls, parts: Iterable["Written"]) -> "Written":
        whole = cls()
        for part in parts:
            whole.statuses += part.statuses
            whole.totals.merge(part.totals)
        return whole


class CalibrateFiles(Calibrate):
    """Takes the batches of `ReadFiles`. In place of rows, `scores` has each path's `Written`.

    It writes only drafts, and none if every row is rejected.
    """

    def __init__(self, rewriting: Rewriting, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._rewriting = rewriting

    def _wire(self, plan: Plan, rows: UserRows) -> tuple[Topology, PCollection[Any]]:
        plan = replace(plan, saves=self._rewriting.saves, input_start=self._rewriting.input_start)
        topology = _FileTopology(self._rewriting, plan, rows, self._labels)
        return topology, topology.written


class _FileTopology(Topology):
    def __init__(
        self,
        rewriting: Rewriting,
        plan: Plan,
        rows: UserRows,
        labels: UserRows | None,
    ) -> None:
        self._rewriting = rewriting
        super().__init__(plan, rows, labels)

    def _router(self, learns: bool) -> RouteScores:
        return _RouteFiles(self.plan, learns, one_path=self._rewriting.drafts.count == 1)

    def _serve(self, routes: Routes, replies: PCollection[Message]) -> PCollection[ScoredBatch]:
        every = [(path, (b"", b"")) for path in range(self._rewriting.drafts.count)]
        by_path = (
            self._pipeline | "EveryPath" >> beam.Create(every),
            replies | "ByPath" >> beam.Map(lambda reply: (parts_of(reply[0])[2], reply)),
        )
        grouped = by_path | "Paths" >> beam.Flatten() | "GroupAnswers" >> beam.GroupByKey()
        rewrite = beam.ParDo(_Rewrite(self.plan, self._rewriting), self._stats)
        outputs = _runners.apply_tagged(
            grouped, "Rewrite", rewrite, {SCORED: ScoredBatch, _WRITTEN: Any}
        )
        self.written = outputs[_WRITTEN]
        return outputs[SCORED]


class _RouteFiles(RouteScores):
    """A row's shard is the number of its output path, and the row itself stays behind."""

    def __init__(self, plan: Plan, learns: bool, one_path: bool) -> None:
        super().__init__(plan, learns)
        self._one_path = one_path

    def _shard_for(self, batch: RowBatch) -> int:
        return 0 if self._one_path else part_of(batch.rows)

    def _to_shard(self, *_: object) -> Outputs:
        return ()


class _Replies:
    """One path's replies, in a file: with many keys and windows they would not fit in memory."""

    def __init__(self, messages: Iterable[Message], file: IO[bytes]) -> None:
        self._file = file
        self._places = {
            tuple(parts_of(shard)[:2]): (file.tell(), file.write(reply))
            for shard, reply in messages
            if shard
        }

    def at(self, key: str, window: int) -> WindowModel:
        if (key, window) not in self._places:
            raise input_changed()
        offset, size = self._places[key, window]
        self._file.seek(offset)
        return decode_model(self._file.read(size))


class _Rewrite(beam.DoFn):
    def __init__(self, plan: Plan, rewriting: Rewriting) -> None:
        self._settings, self._rewriting = plan.settings, rewriting

    def process(self, group: tuple[int, Iterable[Message]], stats: InputStats) -> Outputs:
        (files, drafts, known, *_), number, written = self._rewriting, group[0], Written()
        parts = files.parts if drafts.count == 1 else [files.parts[number]]
        batches = (
            self._read(batch, part.path in known.repeated)
            for part in parts
            for batch in files.read(part)
        )
        if stats.times.total or not stats.rejected:
            with tempfile.TemporaryFile(prefix="fdstream-") as scratch:
                replies = _Replies(group[1], scratch)
                with drafts.open(number) as writer:
                    yield from self._write(batches, replies, writer, written)
                    if drafts.count == 1 and written.statuses.total() != stats.times.total:
                        raise input_changed()
        yield TaggedOutput(_WRITTEN, written)

    def _write(
        self,
        batches: Iterable[tuple[pa.RecordBatch, Events]],
        replies: _Replies,
        writer: Writer,
        written: Written,
    ) -> Outputs:
        """Gives each key's rows as they were served, for the metrics."""
        scored = (self._score(batch, events, replies, written) for batch, events in batches)
        for batch, events, served in prefetched(scored):
            writer.write(batch)
            for key, rows, of_key in by_key(events):
                columns = RowBatch(ARROW, batch.select([]), of_key, of_key.time)
                yield TaggedOutput(SCORED, ScoredBatch(key, columns, served[rows]))

    def _read(self, batch: pa.RecordBatch, repeated: bool) -> tuple[pa.RecordBatch, Events]:
        parsed = Reader.of_scores(self._settings).read(batch)
        events = parsed.events.uncount(np.full(len(parsed.events), repeated))
        return batch if parsed.kept is None else batch.take(parsed.kept), events

    def _score(
        self, batch: pa.RecordBatch, events: Events, replies: _Replies, written: Written
    ) -> tuple[pa.RecordBatch, Events, Predictions]:
        settings, served = self._settings, Predictions.expired(len(events))
        for key, rows, of_key in by_key(events):
            for window, inner, part in by_window(of_key, settings.window_us):
                replies.at(key, window).serve(served, within(rows, inner), part, settings)
        served.count(written.statuses)
        if not settings.horizon_us:
            judged = events.replace(probabilities=served.probabilities)
            written.totals.add(before_sampling(judged, settings))
        return served.onto_batch(batch), events, served
