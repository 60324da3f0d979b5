"""Bounded input in any order, in bounded memory.

The few columns that matter are sorted by time, replayed through the engine, and the results sorted
back into the input's order. So the input is read twice and never held.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa

from fdstream._base.external_sort import Columns, Cursor, Sorter
from fdstream.parse.events import Events, Names
from fdstream.streaming import rules
from fdstream.streaming.engine import Engine
from fdstream.streaming.extent import Extent
from fdstream.streaming.groups import by_window
from fdstream.streaming.id_buckets import Bucket, ids_of, in_buckets, up_to
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.join_check import JoinCheck, JoinStats
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Read, Reader
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.results import Results
from fdstream.streaming.save import Save, fingerprints_of, kept_at
from fdstream.streaming.time_histogram import TimeHistogram

_MOST_HISTOGRAMS = 256
_BUCKET_ROWS = 1 << 18


class _Stream:
    """One input's valid rows, sorted by time."""

    def __init__(self, reader: Reader, save: Save | None, file: IO[bytes]) -> None:
        self.reader, self.repeats = reader, Repeats(save, reader)
        self.rows = 0
        self.valid = 0
        self.sorter = Sorter("arrival", file)
        self.ids = IdSample()
        self._codes: dict[str, dict[str, int]] = {"keys": {}, "segments": {}}
        self._names: dict[str, list[str]] = {}

    def add(self, batch: pa.RecordBatch, parsed: Read) -> None:
        reader, events, columns = self.reader, parsed.events, parsed.events.columns()
        for name in self._codes.keys() & columns.keys():
            columns[name] = columns[name].recoded(self._codes[name])
        rules.check_keys(len(self._codes["keys"]), reader.settings)
        if reader.is_labels:
            columns["arrival"] = reader.arrival(events)
        else:
            kept = np.arange(len(batch)) if parsed.kept is None else parsed.kept
            columns["arrival"], columns["position"] = columns.pop("time"), kept + self.rows
        self.sorter.add(columns)
        self.ids = IdSample.merged([self.ids, parsed.ids])
        self.rows, self.valid = self.rows + len(batch), self.valid + len(events)

    def events(self, columns: Columns) -> Events:
        self._names = self._names or {name: list(codes) for name, codes in self._codes.items()}
        fields = {
            name: Names(column, self._names[name]) if name in self._names else column
            for name, column in columns.items()
            if name not in ("arrival", "position")
        }
        return Events(**{"time": columns["arrival"], **fields})  # type: ignore[arg-type]

    def unsorted(self) -> Iterator[Events]:
        return map(self.events, self.sorter.unsorted())


class Backfill:
    """Call `add_scores` and `add_labels` for each batch, then `run`, then read `results`.

    Args:
        earlier: the save that the engine began from.
        scratch: opens a file to sort in.
        saves: whether to make a save, which is `save` after the run.
    """

    def __init__(
        self,
        engine: Engine,
        reader: Reader,
        earlier: Save | None,
        scratch: Callable[[], IO[bytes]],
        saves: bool,
    ) -> None:
        self._engine, self._earlier, self._scratch, self._saves = engine, earlier, scratch, saves
        self._scores = _Stream(reader, earlier, scratch())
        self._labels: _Stream | None = None
        self._times: list[TimeHistogram] = []
        self._repeated: list[int] = []
        """The first position, then the end, of each stretch of rows from a file read before."""
        self._read = fingerprints_of(earlier, engine.settings)
        self.results = Results(scratch())
        self.save: Save | None = None
        self.warnings: list[str] = []
        self._saved_labels = engine.take_undated() if engine.settings.undated_labels else []
        self._waiting_labels: list[Events] = []

    @property
    def rows(self) -> int:
        return self._scores.rows

    @property
    def valid_rows(self) -> int:
        return self._scores.valid

    def add_scores(self, batch: pa.RecordBatch, repeated: bool = False) -> None:
        """`repeated` says that the batch's file has been read before."""
        parsed = self._scores.reader.read(batch)
        self.results.add_rejected(parsed.rejected, self.rows)
        self._times.append(TimeHistogram.of(parsed.events.time, self._engine.settings.window_us))
        if len(self._times) >= _MOST_HISTOGRAMS:
            self._times = [TimeHistogram.merged(self._times)]
        if repeated:
            self._repeated += [self.rows, self.rows + len(batch)]
            self._engine.counts["rows_already_read"] += len(parsed.events)
        else:
            self._scores.repeats.observe(parsed.events)
        self._scores.add(batch, parsed)

    def add_labels(
        self, reader: Reader, batch: pa.RecordBatch, repeated: bool = False
    ) -> list[tuple[int, str]]:
        """Gives the position in the batch, and the reason, of each rejected label."""
        self._labels = self._labels or _Stream(reader, self._earlier, self._scratch())
        parsed = reader.read(batch)
        if repeated:
            self._engine.counts["labels_already_read"] += len(parsed.events)
        else:
            self._labels.repeats.observe(parsed.events)
            self._labels.add(batch, parsed)
        return parsed.rejected

    def run(self, progress: Callable[[int, Callable[[], Save] | None], None] | None = None) -> None:
        """Replay the rows. As each window starts, `progress` gets the rows done and can save."""
        engine, settings, done = self._engine, self._engine.settings, 0
        extent = self._extent()
        if settings.undated_labels:
            self._date_labels(extent)
        elif settings.id and self._labels and not self._sample_is_sound(extent, self._labels):
            self._check_join(self._join_stats(self._by_id(extent)))
        last, held = extent.last(settings), self._take_held(extent)
        labels = Cursor(iter(self._labels.sorter if self._labels else ()), "arrival")
        has_ended = False
        for columns in self._scores.sorter:
            events = self._marked(columns, extent)
            served = Predictions.expired(len(events))
            for window, rows, part in by_window(events, settings.window_us):
                if window > last and not has_ended:
                    self._end(extent, labels, held, goes_on=True)
                    has_ended = True
                if (start := rules.start(settings, window)) > engine.clock:
                    self._add_labels_before(labels, start)
                    engine.advance(start)
                    if progress:
                        progress(done, None if has_ended else self._partial_save)
                engine.add_scores(part)
                served.put(rows, results := engine.serve(part))
                done += len(part)
                if has_ended and self._saves:
                    held.append(part.replace(probabilities=results.probabilities))
            engine.count(events, served)
            self.results.add(columns["position"], served)
        if not has_ended:
            self._end(extent, labels, held, goes_on=False)
        if self.save is not None:
            self.save = self.save.having_read(self._read, held)

    def _extent(self) -> Extent:
        earlier, settings = self._earlier, self._engine.settings
        extent = Extent.after(earlier, TimeHistogram.merged(self._times), settings, self._saves)
        self._engine.counts.update(extent.counts)
        self._read.expire(kept_at(extent.as_of, earlier, settings))
        return extent

    def _sample_is_sound(self, extent: Extent, labels: _Stream) -> bool:
        """A join that works shows it in a few ids, which spares a sort of them all."""
        last = max((digest for digest, _ in self._scores.ids.ids + labels.ids.ids), default=0)
        return self._join_stats([up_to(last, each) for each in self._by_id(extent)]).is_sound

    def _join_stats(self, inputs: list[Iterable[Events]]) -> JoinStats:
        settings = self._engine.settings
        return JoinStats.merged(bucket.stats(settings) for bucket in self._in_buckets(inputs))

    def _check_join(self, stats: JoinStats) -> None:
        if self._labels is not None and self._engine.join is not None:
            self.warnings += JoinCheck(
                settings=self._engine.settings,
                stats=stats,
                score_ids=self._scores.ids,
                label_ids=self._labels.ids,
                has_state=self._earlier is not None or self._saves,
                earlier_share=self._engine.join.matched_share,
            ).warnings()

    def _date_labels(self, extent: Extent) -> None:
        """Sort the labels by their scores' times, so that each is in memory only when it is due."""
        settings, counts = self._engine.settings, self._engine.counts
        sorter, stats = Sorter("arrival", self._scratch()), JoinStats()
        for bucket in self._in_buckets([*self._by_id(extent), self._saved_labels]):
            stats = JoinStats.merged([stats, bucket.stats(settings)])
            dated, waiting = bucket.date_labels(settings, extent.as_of, self._buckets, counts)
            for labels in dated:
                sorter.add(labels.columns() | {"arrival": labels.time})
            if self._saves:
                self._waiting_labels += waiting
            else:
                counts["labels_waiting"] += sum(map(len, waiting))
        self._check_join(stats)
        reader = Reader.of_labels(settings)
        self._labels = self._labels or _Stream(reader, self._earlier, self._scratch())
        self._labels.sorter = sorter

    def _by_id(self, extent: Extent) -> list[Iterable[Events]]:
        """The input's scores, its labels and the save's scores."""
        scores, labels, join = self._scores, self._labels, self._engine.join
        return [
            map(ids_of, chain(scores.unsorted(), filter(None, [extent.held]))),
            labels.unsorted() if labels else (),
            map(ids_of, join.events if join else ()),
        ]

    @property
    def _buckets(self) -> int:
        rows = self._scores.valid + (self._labels.valid if self._labels else 0)
        rows += self._engine.join.pending_events if self._engine.join else 0
        return 1 + rows // _BUCKET_ROWS

    def _in_buckets(self, inputs: list[Iterable[Events]]) -> Iterator[Bucket]:
        return in_buckets(inputs, self._buckets, self._scratch)

    def _take_held(self, extent: Extent) -> list[Events]:
        """Learn the rows that the earlier save held, and give those that are still past the end."""
        confirmed, unconfirmed = extent.split(extent.held, self._engine.settings)
        if confirmed is not None:
            self._engine.add_held(confirmed)
        return [unconfirmed] if unconfirmed else []

    def _marked(self, columns: Columns, extent: Extent) -> Events:
        events, counts = self._scores.events(columns), self._engine.counts
        if self._repeated:
            stretch = np.searchsorted(self._repeated, columns["position"], side="right")
            events = events.uncount(stretch % 2 == 1)
        events = self._scores.repeats.mark(events, counts)
        if self._saves:
            self._read.add(events, "scores")
        return extent.mark_early(events, self._engine.settings)

    def _end(self, extent: Extent, labels: Cursor, held: list[Events], goes_on: bool) -> None:
        """Stop at the last window that is believed. Later rows are served, and change no output."""
        engine = self._engine
        self._add_labels_before(labels, rules.FOREVER)
        engine.advance(extent.as_of)
        for waiting in self._waiting_labels:
            engine.add_labels(waiting)
        engine.finish_metrics()
        self.save = engine.save(final=True, began=extent.began) if self._saves else None
        engine.finish(goes_on)
        for events in held if goes_on else ():
            engine.add_scores(events.replace(probabilities=None))

    def _partial_save(self) -> Save:
        engine = self._engine
        reached = dict.fromkeys(("scores", "labels"), engine.clock - 1)
        for waiting in self._saved_labels:
            engine.add_labels(waiting)
        save = engine.save(read_to=reached, partial=True)
        if self._saved_labels:
            engine.take_undated()
        return save

    def _add_labels_before(self, labels: Cursor, time: int) -> None:
        for columns in labels.before(time):
            assert self._labels is not None
            events = self._labels.repeats.mark(self._labels.events(columns), self._engine.counts)
            if self._saves:
                self._read.add(events, "labels")
            self._engine.add_labels(events)
