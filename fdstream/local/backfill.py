"""The steps of a backfill, whether its rows are in files or in tables."""

from collections.abc import Callable, Iterable, Iterator
from typing import IO

import pyarrow as pa

from fdstream.local.inputs import Input, MarkedBatch
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.streaming.backfill import Backfill
from fdstream.streaming.engine import Engine
from fdstream.streaming.results import Calibrated, all_rejected, numbered
from fdstream.streaming.save import Save

OnWindow = Callable[[int, Callable[[], Save] | None], None]
"""Gets the rows done so far, and a way to take a partial save if there can be one."""


class BackfillRun:
    """Call its methods in the order below. `scratch` opens a file to sort in."""

    def __init__(
        self, engine: Engine, state: RunState, scores: Input, scratch: Callable[[], IO[bytes]]
    ) -> None:
        self._state, self._inputs = state, [scores]
        self._backfill = Backfill(engine, scores.reader, state.save, scratch, bool(state.folder))
        scores.reasons = self._backfill.results.reasons
        self.stats = RunStats(engine.counts, scores.reasons, engine.totals)

    def add_scores(self, batches: Iterable[MarkedBatch], names: Callable[[], list[str]]) -> int:
        """Gives the number of valid rows. `names` lists the input's columns, for an error."""
        for batch, repeated in batches:
            self._backfill.add_scores(batch, repeated)
        if self._backfill.rows and not self._backfill.valid_rows:
            raise all_rejected("row", self.stats.reasons, names())
        return self._backfill.valid_rows

    def add_labels(
        self,
        labels: Input,
        batches: Iterable[MarkedBatch],
        on_rejected: Callable[[pa.RecordBatch, list[tuple[int, str]]], None] | None = None,
    ) -> int:
        """Gives the number of rows. `on_rejected` gets a batch, and its bad rows' positions."""
        self._inputs.append(labels)
        rows = 0
        for batch, repeated in batches:
            rows += len(batch)
            rejected = self._backfill.add_labels(labels.reader, batch, repeated)
            labels.reasons.update(reason for _, reason in rejected)
            if rejected and on_rejected:
                on_rejected(batch, rejected)
        return rows

    def replay(self, on_window: OnWindow | None = None) -> None:
        self._backfill.run(on_window)
        self.stats.warnings += self._backfill.warnings

    def onto(self, batches: Iterable[pa.RecordBatch]) -> Iterator[Calibrated]:
        """The input's rows again, each with its result."""
        return self._backfill.results.onto(numbered(batches))

    def save(self) -> None:
        """Only after the output is written, so that a failed run can simply be repeated."""
        if save := self._backfill.save:
            self._state.write(save.with_files(sum((each.digests for each in self._inputs), ())))
