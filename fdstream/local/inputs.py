"""Bounded inputs of scores or of labels, and which of them a save has read before."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa

from fdstream.io.digests import Identified, identify, table_digest
from fdstream.io.files import Files
from fdstream.io.options import FileOptions
from fdstream.local.state import RunState
from fdstream.parse.tables import Table
from fdstream.parse.time_formats import Batches
from fdstream.streaming.reader import Reader
from fdstream.streaming.time_histogram import TimeHistogram

MarkedBatch = tuple[pa.RecordBatch, bool]
"""A batch, and whether it has been read before."""


class Input(ABC):
    """Rows that can be read more than once.

    Attributes:
        reader: knows how this input writes its times.
        known: what has been read before, once `compare_with` has been called.
        reasons: why rows were rejected, as counted by whoever reads them.
    """

    def __init__(self, reader: Reader, select: Batches) -> None:
        self.reader, self._select = reader, select
        self.known, self.reasons = Identified(), Counter[str]()

    @property
    def digests(self) -> tuple[str, ...]:
        """What the next save should remember of this input."""
        return self.known.whole(self.reasons.total())

    def times(self) -> TimeHistogram:
        return TimeHistogram.merged(
            TimeHistogram.of(self.reader.read(batch).events.time, self.reader.settings.window_us)
            for batch in self._select(self.reader.columns)
        )

    def compare_with(self, state: RunState) -> Identified:
        """With ids there is no need: the join knows what it has had."""
        if not self.reader.settings.id:
            earlier = state.save.files if state.save else [] if state.folder else None
            self.known = self._identify(earlier)
        return self.known

    @abstractmethod
    def _identify(self, earlier: list[str] | None) -> Identified:
        """`earlier` are the save's digests, or None in a run without state."""

    def _settle(self, has: Callable[[str], bool], require: Callable[[list[str]], None]) -> None:
        reader = self.reader.with_optional_time(has)
        with reader.suggesting_delay():
            require(reader.columns)
        self.reader = reader.with_time_format(self._select)


class FileInput(Input):
    def __init__(self, paths: Sequence[str], reader: Reader, options: FileOptions) -> None:
        self.files = Files(paths, options)
        super().__init__(reader, self.files.batches)
        if reader.is_labels and not self.files.size:  # a night with no labels
            self.files.parts = []
        else:
            self._settle(self.files.has, self.files.require)

    def _identify(self, earlier: list[str] | None) -> Identified:
        return identify(self.files, self.reader.input, earlier, self.reader.columns)


class TableInput(Input):
    def __init__(self, table: Table, reader: Reader) -> None:
        self.batches: list[pa.RecordBatch] = []
        super().__init__(reader, lambda columns: (each.select(columns) for each in self.batches))
        self._settle(table.has, lambda columns: self.batches.extend(table.batches(columns)))

    def marked(self, state: RunState) -> Iterable[MarkedBatch]:
        repeated = bool(self.compare_with(state).repeated)
        return [(batch, repeated) for batch in self.batches]

    def _identify(self, earlier: list[str] | None) -> Identified:
        if earlier is None:
            return Identified()
        digest = table_digest(self.batches, self.reader.input)
        return Identified(frozenset([digest]).intersection(earlier), (digest,))
