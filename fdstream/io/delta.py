"""A Delta table's live rows: `deltalake` reads the log, and the files are read as Parquet."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from fdstream import storage
from fdstream._base.arrays import Ints
from fdstream._base.errors import InputError
from fdstream.io.parquet_input import ParquetFile
from fdstream.io.table_formats import Table
from fdstream.io.text import Progress
from fdstream.storage.stores import store_for

_STORED_NAME = b"delta.columnMapping.physicalName"
_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "typeWidening", "v2Checkpoint"),
    *("vacuumProtocolCheck", "variantType"),
}


@dataclass(frozen=True)
class DeltaEntry:
    """What the log says of one live file."""

    schema: pa.Schema
    """The table's."""
    stored_names: dict[str, str]
    """The name that each column has in the files."""
    partition: dict[str, Any]
    deleted: Ints | None
    """The positions of the rows that a deletion vector removes."""


def live_files(table: Table) -> dict[str, DeltaEntry]:
    """By path, as of the table's latest version."""
    try:
        from deltalake import DeltaTable
    except ImportError as error:
        raise InputError(
            f"reading {table} needs deltalake; install it with: pip install 'fdstream[delta]'"
        ) from error
    options = None
    if storage.is_url(table.root):
        with store_for(table.root) as store:
            options = store.delta_options(table.root)
    try:
        return _entries(DeltaTable(table.root, storage_options=options), table.root)
    except Exception as error:  # deltalake's errors have no common base
        raise InputError(f"cannot read {table}: {error}") from error


def _entries(log: Any, root: str) -> dict[str, DeltaEntry]:
    features = {name.removesuffix("-preview") for name in log.protocol().reader_features or ()}
    if unknown := features - _FEATURES:
        raise _unsupported(f"the feature {min(unknown)}")
    logical = pa.schema(log.schema().to_arrow())
    stored = _stored_names(logical, log.metadata().configuration.get("delta.columnMapping.mode"))
    schema = pa.schema(zip(logical.names, logical.types, strict=True))
    actions = pa.table(log.get_add_actions(flatten=False))
    partitions = actions["partition"].to_pylist() if "partition" in actions.schema.names else None
    deleted = _deleted_rows(log) if "deletionVectors" in features else {}
    entries = {}
    for at, path in enumerate(map(unquote, actions["path"].to_pylist())):
        if path.startswith("/") or ":/" in path:
            raise _unsupported("files outside its folder, as a shallow clone does")
        partition = (partitions[at] if partitions else None) or {}
        rows = deleted.pop(unquote(log.table_uri).rstrip("/") + "/" + path, None)
        entries[storage.join(root, path)] = DeltaEntry(schema, stored, partition, rows)
    if deleted:
        raise _unsupported(f"a deletion vector for an unknown file, {min(deleted)}")
    return entries


def _stored_names(schema: pa.Schema, mode: str | None) -> dict[str, str]:
    if mode in (None, "none"):
        return {name: name for name in schema.names}
    if mode != "name":
        raise _unsupported(f"column mapping by {mode}")
    for field in schema:
        if _has_mapped_fields(field.type):
            raise _unsupported(f"column mapping within the column {field.name}")
    return {field.name: field.metadata[_STORED_NAME].decode() for field in schema}


def _has_mapped_fields(kind: pa.DataType) -> bool:
    return any(
        (field.metadata or {}).get(_STORED_NAME, field.name.encode()) != field.name.encode()
        or _has_mapped_fields(field.type)
        for field in map(kind.field, range(kind.num_fields))
    )


def _deleted_rows(log: Any) -> dict[str, Ints]:
    return {
        unquote(uri.as_py()): np.flatnonzero(~kept.values.to_numpy(zero_copy_only=False))
        for batch in pa.RecordBatchReader.from_stream(log.deletion_vectors())
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True)
    }


def _unsupported(what: str) -> ValueError:
    return ValueError(f"it uses {what}. Export its rows to Parquet, or to a table without that")


class DeltaFile(ParquetFile):
    """A live file with the table's columns, and without the rows that were deleted from it."""

    def __init__(self, path: str, entry: DeltaEntry) -> None:
        self.path, self._entry, self._file = path, entry, ParquetFile(path)
        own = self._file.schema
        self._stored = {
            name: stored
            for name, stored in entry.stored_names.items()
            if stored in own.names and name not in entry.partition
        }
        self.schema = pa.schema(
            own.field(self._stored[f.name]).with_name(f.name) if f.name in self._stored else f
            for f in entry.schema
        )

    def pieces(self) -> list[range]:
        return self._file.pieces()

    def read(
        self, columns: Sequence[str] | None, progress: Progress | None, groups: range
    ) -> Iterator[pa.RecordBatch]:
        schema = pa.schema(f for f in self.schema if columns is None or f.name in columns)
        stored = [self._stored[name] for name in schema.names if name in self._stored]
        start, deleted = sum(self._file.group_rows[: groups.start]), self._entry.deleted
        for batch in self._file.read(stored, progress, groups):
            count = len(batch)
            if schema:
                batch = pa.record_batch([self._column(field, batch) for field in schema], schema)
            if deleted is not None:
                low, high = deleted.searchsorted([start, start + count])
                kept = np.delete(np.arange(count), deleted[low:high] - start)
                batch = batch.take(kept) if schema else batch.slice(0, len(kept))
            start += count
            yield batch

    def _column(self, field: pa.Field, batch: pa.RecordBatch) -> pa.Array:
        if field.name in self._stored:
            return batch[self._stored[field.name]]
        # A column that is no partition was added after the file was written, and is null.
        return pa.repeat(pa.scalar(self._entry.partition.get(field.name), field.type), len(batch))
