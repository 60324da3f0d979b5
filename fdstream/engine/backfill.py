"""Bounded input in any order, in bounded memory.

The few columns that matter are sorted by time, replayed through the engine, and the results sorted
back into the input's order. So the input is read twice and never held.
"""

from collections.abc import Callable
from typing import IO

import numpy as np
import pyarrow as pa

from fdstream.arrays import Ints
from fdstream.engine import rules
from fdstream.engine.groups import by_window
from fdstream.engine.process import Engine
from fdstream.engine.reading import Reader
from fdstream.engine.results import Results
from fdstream.engine.save import Overlap, Save, read_to
from fdstream.engine.serving import Served
from fdstream.engine.sorter import Columns, Cursor, Sorter
from fdstream.events import Events, Names


class _Stream:
    """One input's valid rows, sorted by time."""

    def __init__(self, file: IO[bytes]) -> None:
        self.rows = 0
        self.valid = 0
        self.latest = rules.NEVER
        """The time of the last row replayed."""
        self.sorter = Sorter("arrival", file)
        self._codes: dict[str, dict[str, int]] = {"keys": {}, "segments": {}}
        self._names: dict[str, list[str]] = {}

    def add(self, reader: Reader, batch: pa.RecordBatch) -> list[tuple[int, str]]:
        """Gives the rejected rows."""
        parsed = reader.read(batch)
        events, columns = parsed.events, parsed.events.columns()
        for name in self._codes.keys() & columns.keys():
            columns[name] = columns[name].recoded(self._codes[name])
        if reader.is_labels:
            columns["arrival"] = reader.arrival(events)
        else:
            kept = np.arange(len(batch)) if parsed.kept is None else parsed.kept
            columns["arrival"], columns["position"] = columns.pop("time"), kept + self.rows
        self.sorter.add(columns)
        self.rows, self.valid = self.rows + len(batch), self.valid + len(events)
        return parsed.rejected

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
        scratch: opens a file to sort in.
    """

    def __init__(self, engine: Engine, save: Save | None, scratch: Callable[[], IO[bytes]]) -> None:
        self._engine, self._earlier = engine, save
        self._scores, self._labels = _Stream(scratch()), _Stream(scratch())
        self._overlaps = {stream: Overlap(save, stream) for stream in ("scores", "labels")}
        self.results = Results(scratch())

    @property
    def rows(self) -> int:
        return self._scores.rows

    @property
    def valid_rows(self) -> int:
        return self._scores.valid

    def add_scores(self, reader: Reader, batch: pa.RecordBatch) -> None:
        offset = self._scores.rows
        self.results.add_rejected(self._scores.add(reader, batch), offset)

    def add_labels(self, reader: Reader, batch: pa.RecordBatch) -> list[tuple[int, str]]:
        """Gives the position in the batch, and the reason, of each rejected label."""
        return self._labels.add(reader, batch)

    def run(self, progress: Callable[[int, Callable[[], Save]], None] | None = None) -> None:
        """Replay the rows. As each window starts, `progress` gets the rows done and can save."""
        engine, settings, done = self._engine, self._engine.settings, 0
        labels = Cursor(iter(self._labels.sorter), "arrival")
        total = self._scores.valid
        for columns in self._scores.sorter:
            events = self._scores.events(columns)
            served = Served.expired(len(events))
            for window, rows, part in by_window(events, settings.window_us):
                start = rules.start(settings, window)
                absurd = rules.are_strays(total - done, total) and rules.is_absurd(
                    start, engine.clock
                )
                if start > engine.clock and not absurd:
                    self._add_labels_before(labels, start)
                    engine.advance(start)
                    if progress:
                        progress(done, self._partial_save)
                engine.add_scores(self._fresh("scores", part, part.time))
                served.put(rows, engine.serve(part, look_ahead=absurd))
                done += len(part)
                if not absurd:
                    self._scores.latest = int(part.time[-1])
            engine.count(events, served)
            self.results.add(columns["position"], served)
        self._add_labels_before(labels, rules.FOREVER)
        engine.advance(self._scores.latest)

    def final_save(self) -> Save:
        latest = {"scores": self._scores.latest, "labels": self._labels.latest}
        return self._engine.save(read_to(self._earlier, latest))

    def _partial_save(self) -> Save:
        reached = dict.fromkeys(("scores", "labels"), self._engine.clock)
        return self._engine.save(read_to(self._earlier, reached), partial=True)

    def _add_labels_before(self, labels: Cursor, time: int) -> None:
        for columns in labels.before(time):
            events = self._labels.events(columns)
            self._labels.latest = int(columns["arrival"][-1])
            self._engine.add_labels(self._fresh("labels", events, columns["arrival"]))

    def _fresh(self, stream: str, events: Events, times: Ints) -> Events:
        fresh = self._overlaps[stream].fresh(events, times)
        self._engine.counts["rows_already_saved"] += len(events) - len(fresh)
        return fresh
