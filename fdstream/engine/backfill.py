"""Bounded input in any order, in bounded memory.

The few columns that matter are sorted by time, replayed through the engine, and the results sorted
back into the input's order. So the input is read twice and never held.
"""

from collections.abc import Callable
from typing import IO

import numpy as np
import pyarrow as pa

from fdstream.engine import rules
from fdstream.engine.extent import Extent
from fdstream.engine.groups import by_window
from fdstream.engine.process import Engine
from fdstream.engine.reading import Reader
from fdstream.engine.repeats import Repeats
from fdstream.engine.results import Results
from fdstream.engine.save import Save, fingerprints_of, kept_at
from fdstream.engine.serving import Served
from fdstream.engine.sorter import Columns, Cursor, Sorter
from fdstream.engine.time_histogram import TimeHistogram
from fdstream.events import Events, Names
from fdstream.rows import Parsed

_MOST_HISTOGRAMS = 256


class _Stream:
    """One input's valid rows, sorted by time."""

    def __init__(self, reader: Reader, save: Save | None, file: IO[bytes]) -> None:
        self.reader, self.repeats = reader, Repeats(save, reader)
        self.rows = 0
        self.valid = 0
        self.sorter = Sorter("arrival", file)
        self._codes: dict[str, dict[str, int]] = {"keys": {}, "segments": {}}
        self._names: dict[str, list[str]] = {}

    def add(self, batch: pa.RecordBatch, parsed: Parsed) -> None:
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
        self.rows, self.valid = self.rows + len(batch), self.valid + len(events)

    def events(self, columns: Columns) -> Events:
        self._names = self._names or {name: list(codes) for name, codes in self._codes.items()}
        fields = {
            name: Names(column, self._names[name]) if name in self._names else column
            for name, column in columns.items()
            if name not in ("arrival", "position")
        }
        return Events(**{"time": columns["arrival"], **fields})  # type: ignore[arg-type]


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
        last, held = extent.last(settings), self._take_held(extent)
        labels = Cursor(iter(self._labels.sorter if self._labels else ()), "arrival")
        has_ended = False
        for columns in self._scores.sorter:
            events = self._marked(columns, extent)
            served = Served.expired(len(events))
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
                    held.append(part.but(probabilities=results.probabilities))
            engine.count(events, served)
            self.results.add(columns["position"], served)
        if not has_ended:
            self._end(extent, labels, held, goes_on=False)
        if self.save is not None:
            self.save = self.save.having_read(self._read, held)

    def _extent(self) -> Extent:
        earlier, settings = self._earlier, self._engine.settings
        times = TimeHistogram.merged(self._times)
        if earlier is not None:
            earlier.check_can_serve(times, settings)
        held = earlier.held_events if earlier else None
        extent = Extent.of(times, settings, self._engine.clock, held, self._saves)
        self._engine.counts.update(extent.counts)
        self._read.expire(kept_at(extent.as_of, earlier, settings))
        return extent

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
        engine.finish_metrics()
        self.save = engine.save(final=True, began=extent.began) if self._saves else None
        engine.finish(goes_on)
        for events in held if goes_on else ():
            engine.add_scores(events.but(probabilities=None))

    def _partial_save(self) -> Save:
        engine = self._engine
        reached = dict.fromkeys(("scores", "labels"), engine.clock - 1)
        return engine.save(read_to=reached, partial=True)

    def _add_labels_before(self, labels: Cursor, time: int) -> None:
        for columns in labels.before(time):
            assert self._labels is not None
            events = self._labels.repeats.mark(self._labels.events(columns), self._engine.counts)
            if self._saves:
                self._read.add(events, "labels")
            self._engine.add_labels(events)
