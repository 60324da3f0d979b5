"""Reading files on a runner, and finding their rejected rows again by position."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.pvalue import PBegin

from fdstream.io.files import Files
from fdstream.io.messages import Row
from fdstream.parse.internal_columns import REPEATED_FILE
from fdstream.streaming.results import numbered, rejected_rows

POSITION = "fdstream position"
# A row's position is its part's number in the high bits, and its place in the part in the low.
_ROW_BITS = 40


class ReadFiles(beam.PTransform[Any, Any]):
    """Arrow batches of these columns, and of each row's `POSITION`. `repeated` files are marked."""

    def __init__(self, files: Files, columns: list[str], repeated: Collection[str]) -> None:
        super().__init__()
        self._arguments, self._parts = (files, columns, repeated), len(files.parts)

    def expand(self, begin: PBegin) -> Any:
        parts = begin | beam.Create(range(self._parts))
        return parts | "Read" >> beam.FlatMap(_read, *self._arguments)


def _read(
    number: int, files: Files, columns: list[str], repeated: Collection[str]
) -> Iterator[pa.RecordBatch]:
    part = files.parts[number]
    for first, batch in numbered(files.read(part, columns), number << _ROW_BITS):
        if part.path in repeated:
            batch = batch.append_column(REPEATED_FILE, pa.nulls(len(batch)))
        yield batch.append_column(POSITION, pa.array(np.arange(first, first + len(batch))))


def part_of(batch: pa.RecordBatch) -> int:
    """The number of the part that a batch of `ReadFiles` came from."""
    return int(batch[POSITION][0].as_py()) >> _ROW_BITS


def _reread(files: Files, numbers: Iterable[int]) -> Iterator[tuple[int, pa.RecordBatch]]:
    for number in numbers:
        yield from numbered(files.read(files.parts[number]), number << _ROW_BITS)


def position_of(record: Row) -> tuple[str, int, str]:
    """The input, position and reason of a row of `ReadFiles` that `Calibrate` rejected."""
    return record["input"], record["row"][POSITION], record["reason"]


def rejected_batches(files: Files, rejected: list[tuple[int, str]]) -> Iterator[pa.RecordBatch]:
    """The whole of the rows at these sorted positions, each with its reason."""
    positions = np.array([position for position, _ in rejected], np.int64)
    for first, batch in _reread(files, np.unique(positions >> _ROW_BITS).tolist()):
        low, high = positions.searchsorted([first, first + len(batch)])
        if low < high:
            here = [(position - first, reason) for position, reason in rejected[low:high]]
            yield rejected_rows(batch, here)
