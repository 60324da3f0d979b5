"""The records of a watched Parquet file: each row as JSON, so that a rewritten file is known."""

from bisect import bisect_right
from itertools import accumulate
from typing import cast

import numpy as np
import pyarrow as pa

from fdstream.io.jsonl import encode_all
from fdstream.io.messages import Row
from fdstream.io.parquet_input import ParquetFile
from fdstream.io.watch.content import FileChanged
from fdstream.io.watch.listing import Entry
from fdstream.io.watch.records import Item, Records
from fdstream.parse.python_values import to_rows

_READS_PER_OPENING = 16  # each opening decodes a row group from its start
_JSON_BYTES_PER_CELL = 16


class _Record(bytes):
    row: Row


class ParquetRecords(Records):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._loaded: pa.RecordBatch | None = None
        self._rows_loaded = 0

    def _read(self, size: int) -> list[bytes]:
        if not self._loaded:
            self._loaded = self._load(size * _READS_PER_OPENING)
        if not self._loaded:
            return []
        count = _rows_in(size, self._loaded)
        rows, self._loaded = to_rows(self._loaded[:count]), self._loaded[count:]
        records = list(map(_Record, encode_all(rows)))
        for record, row in zip(records, rows, strict=True):
            record.row = row
        return list(records)

    def _decode(self, records: list[bytes]) -> list[Item]:
        return [cast(_Record, record).row for record in records]

    def _load(self, size: int) -> pa.RecordBatch | None:
        try:
            return self._next_batch(size) if self._entry.status.st_size else None
        finally:
            if not self._entry.is_current():
                raise FileChanged

    def _next_batch(self, size: int) -> pa.RecordBatch | None:
        counts = (file := ParquetFile(self._entry.path)).group_rows
        starts = [0, *accumulate(counts)]
        first = bisect_right(starts, self._rows_loaded) - 1
        if first == len(counts):
            return None
        passed = self._rows_loaded - starts[first]
        for batch in file.read(None, None, range(first, len(counts))):
            if passed < len(batch):
                end = min(len(batch), passed + _rows_in(size, batch))
                self._rows_loaded += end - passed
                return batch.take(np.arange(passed, end))  # a slice would keep the whole batch
            passed -= len(batch)
        return None


def _rows_in(size: int, batch: pa.RecordBatch) -> int:
    """How many of the batch's rows make about `size` bytes of JSON."""
    width = batch.nbytes / len(batch) + _JSON_BYTES_PER_CELL * batch.num_columns
    return int(size / max(width, 1)) + 1
