"""Parquet to batches, with the file's own types."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.text import Progress
from fdstream.parse.arrow_types import schema_with_leaves, unviewed
from fdstream.parse.named_columns import repeated_column

_PIECE_ROWS = 2**21
_BATCH_ROWS = 2**18
_PROBE_ROWS = 256
_BATCH_BYTES = 32 * 2**20
_BUFFER_BYTES = 2**20  # without a buffer, Arrow reads a row group's whole column at once


class ParquetFile:
    def __init__(self, path: str) -> None:
        self.path = path
        with self._open() as file:
            self.schema: pa.Schema = _schema_of(file)
            groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
            self.group_rows: list[int] = [group.num_rows for group in groups]
            self._widths = [group.total_byte_size / max(group.num_rows, 1) for group in groups]
        self._size = storage.size(path)
        for name in self.schema.names:
            if len(self.schema.get_all_field_indices(name)) > 1:
                raise repeated_column(name, path)

    def pieces(self) -> list[range]:
        """Runs of row groups, each large enough to be one worker's task."""
        starts, rows = [0], 0
        for group, count in enumerate(self.group_rows):
            if rows >= _PIECE_ROWS:
                starts.append(group)
                rows = 0
            rows += count
        return list(map(range, starts, [*starts[1:], len(self.group_rows)]))

    def read(
        self, columns: Sequence[str] | None, progress: Progress | None, groups: range
    ) -> Iterator[pa.RecordBatch]:
        fields = [field for field in self.schema if columns is None or field.name in columns]
        schema = pa.schema(fields, self.schema.metadata)
        total, done = sum(self.group_rows), sum(self.group_rows[: groups.start])
        if not total:
            if progress:
                progress(self._size)
            return
        with self._open() as file:
            # Stored sizes alone would miss a long value that a dictionary repeats.
            first = islice(_batches(file, _PROBE_ROWS, groups, schema), 1)
            widths = [batch.nbytes / max(len(batch), 1) for batch in first]
            width = max(1, *widths, *self._widths[groups.start : groups.stop])
            rows = min(_BATCH_ROWS, int(_BATCH_BYTES / width) + 1)
            for batch in _batches(file, rows, groups, schema):
                if progress:
                    after = done + len(batch)
                    progress(self._size * after // total - self._size * done // total)
                    done = after
                yield batch

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            is_url = storage.is_url(self.path)
            with storage.open_ranges(self.path) if is_url else pa.OSFile(self.path) as stored:
                yield pq.ParquetFile(
                    stored,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                    coerce_int96_timestamp_unit="us",  # nanoseconds would wrap around in 2262
                )
        except PermissionError as error:
            raise InputError(f"cannot read {self.path}: permission denied") from error
        except pa.ArrowNotImplementedError as error:
            raise InputError(f"{self.path} has a type that Arrow cannot read: {error}") from error
        except (pa.ArrowException, OSError) as error:
            message = f"{self.path} is truncated, damaged or not Parquet: {error}"
            raise InputError(message) from error


def _batches(
    file: pq.ParquetFile, rows: int, groups: range, schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    # Arrow cannot carry a batch over from one row group's nested categories to the next's.
    is_apart = any(kind.num_fields and "dictionary<" in str(kind) for kind in schema.types)
    for run in [[group] for group in groups] if is_apart else [groups]:
        for batch in file.iter_batches(rows, run, schema.names, use_threads=False):
            # It also takes a name with a dot as a path, and may give more than is asked for.
            batch = batch.select(schema.names)
            yield batch if schema == batch.schema else batch.cast(schema)


def _schema_of(file: pq.ParquetFile) -> pa.Schema:
    """Spark's INT96 times are instants, which it would not know again without a zone."""
    schema = schema_with_leaves(file.schema_arrow, unviewed)
    if b"org.apache.spark.version" not in (schema.metadata or {}):
        return schema
    stored = (column.physical_type for column in file.schema)  # one for each leaf, in order
    instant = pa.timestamp("us", "UTC")
    return schema_with_leaves(schema, lambda kind: instant if next(stored) == "INT96" else kind)
