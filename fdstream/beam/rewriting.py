"""`Calibrate` from files to files, with no row in any shuffle.

The first reading only teaches. Each output path then gets the models that its rows asked for, and
its worker reads those rows again to score and write them.
"""

import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import IO, Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import TaggedOutput

from fdstream.beam.calibrate import Calibrate
from fdstream.beam.cells import SCORED
from fdstream.beam.census import Census
from fdstream.beam.elements import Message, parts_of, split
from fdstream.beam.files import part_of
from fdstream.beam.messages import Answer
from fdstream.beam.parcels import ARROW, Parcel, Scored
from fdstream.beam.plan import Plan
from fdstream.beam.route import Routed, RouteScores
from fdstream.beam.topology import Topology
from fdstream.io.ahead import one_ahead
from fdstream.io.digests import Identified
from fdstream.io.drafts import Drafts
from fdstream.io.files import Files
from fdstream.io.output import Writer
from fdstream.monitor import Totals
from fdstream.parse.events import Events
from fdstream.streaming.groups import by_key, by_window, within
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

    def _adjusted(self, plan: Plan) -> Plan:
        return replace(plan, saves=self._rewriting.saves, input_start=self._rewriting.input_start)

    def _wire(self, plan: Plan, rows: Any) -> tuple[Topology, Any]:
        topology = _FileTopology(self._rewriting, plan, rows, self._labels)
        return topology, topology.written


class _FileTopology(Topology):
    def __init__(self, rewriting: Rewriting, *arguments: Any) -> None:
        self._rewriting = rewriting
        super().__init__(*arguments)

    def _router(self, teaches: bool) -> RouteScores:
        return _RouteFiles(self._plan, teaches, one_path=self._rewriting.drafts.count == 1)

    def _serve(self, routed: Routed, answers: Any) -> Any:
        every = [(path, (b"", b"")) for path in range(self._rewriting.drafts.count)]
        by_path = (
            self._pipeline | "EveryPath" >> beam.Create(every),
            answers | "ByPath" >> beam.Map(lambda answer: (parts_of(answer[0])[2], answer)),
        )
        grouped = by_path | "Paths" >> beam.Flatten() | "GroupAnswers" >> beam.GroupByKey()
        rewrite = beam.ParDo(_Rewrite(self._plan, self._rewriting), self._census)
        outputs = split(grouped, "Rewrite", rewrite, {SCORED: Scored, _WRITTEN: Any})
        self.written = outputs[_WRITTEN]
        return outputs[SCORED]


class _RouteFiles(RouteScores):
    """A row's shard is the number of its output path, and the row itself stays behind."""

    def __init__(self, plan: Plan, teaches: bool, one_path: bool) -> None:
        super().__init__(plan, teaches)
        self._one_path = one_path

    def _shard_for(self, parcel: Parcel) -> int:
        return 0 if self._one_path else part_of(parcel.rows)

    def _to_cell(self, *_: Any) -> Iterator[Any]:
        return iter(())


class _Answers:
    """One path's answers, in a file: with many keys and windows they would not fit in memory."""

    def __init__(self, messages: Iterable[Message], file: IO[bytes]) -> None:
        self._file = file
        self._places = {
            tuple(parts_of(cell)[:2]): (file.tell(), file.write(answer))
            for cell, answer in messages
            if cell
        }

    def at(self, key: str, window: int) -> Answer:
        if (key, window) not in self._places:
            raise input_changed()
        offset, size = self._places[key, window]
        self._file.seek(offset)
        return Answer.from_bytes(self._file.read(size))


class _Rewrite(beam.DoFn):
    def __init__(self, plan: Plan, rewriting: Rewriting) -> None:
        self._settings, self._rewriting = plan.settings, rewriting

    def process(self, group: tuple[int, Iterable[Message]], census: Census) -> Iterator[Any]:
        (files, drafts, known, *_), number, written = self._rewriting, group[0], Written()
        parts = files.parts if drafts.count == 1 else [files.parts[number]]
        batches = (
            self._read(batch, part.path in known.repeated)
            for part in parts
            for batch in files.read(part)
        )
        if census.times.total or not census.rejected:
            with tempfile.TemporaryFile(prefix="fdstream-") as scratch:
                answers = _Answers(group[1], scratch)
                with drafts.open(number) as writer:
                    yield from self._write(batches, answers, writer, written)
                    if drafts.count == 1 and written.statuses.total() != census.times.total:
                        raise input_changed()
        yield TaggedOutput(_WRITTEN, written)

    def _write(
        self, batches: Iterable[Any], answers: _Answers, writer: Writer, written: Written
    ) -> Iterator[Any]:
        """Gives each key's rows as they were served, for the metrics."""
        scored = (self._score(batch, events, answers, written) for batch, events in batches)
        for batch, events, served in one_ahead(scored):
            writer.write(batch)
            for key, rows, of_key in by_key(events):
                parcel = Parcel(ARROW, batch.select([]), of_key, of_key.time)
                yield TaggedOutput(SCORED, Scored(key, parcel, served[rows]))

    def _read(self, batch: Any, repeated: bool) -> tuple[Any, Events]:
        parsed = Reader.of_scores(self._settings).read(batch)
        events = parsed.events.uncount(np.full(len(parsed.events), repeated))
        return batch if parsed.kept is None else batch.take(parsed.kept), events

    def _score(
        self, batch: Any, events: Events, answers: _Answers, written: Written
    ) -> tuple[Any, Events, Predictions]:
        settings, served = self._settings, Predictions.expired(len(events))
        for key, rows, of_key in by_key(events):
            for window, inner, part in by_window(of_key, settings.window_us):
                served.put(within(rows, inner), answers.at(key, window).results(part, settings))
        served.count(written.statuses)
        if not settings.horizon_us:
            judged = events.replace(probabilities=served.probabilities)
            written.totals.add(before_sampling(judged, settings))
        return served.onto_batch(batch), events, served
