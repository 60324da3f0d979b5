"""Arrow tables and DataFrames as batches, and back again with columns added."""

from typing import Any

import pyarrow as pa

from fdstream.errors import InputError
from fdstream.rows.added import ADDED, displaced
from fdstream.rows.columns import packed
from fdstream.rows.sources import missing_column, repeated_column
from fdstream.values import to_text

_BATCH_ROWS = 1 << 16


def _is_frame(table: Any) -> bool:
    return hasattr(table, "iloc")


def column_names(table: Any) -> list[str]:
    if _is_frame(table):
        return list(table.columns)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return list(table.schema.names)
    raise InputError(
        f"expected an Arrow table or a pandas DataFrame; got {type(table).__name__}, which "
        "pyarrow.table() may convert"
    )


def batches_of(table: Any, columns: list[str]) -> list[pa.RecordBatch]:
    """These columns of an Arrow table or a DataFrame."""
    if _is_frame(table) and (levels := set(columns) & set(table.index.names) - set(table.columns)):
        table = table.reset_index(list(levels))
    names = column_names(table)
    for name in columns:
        if name not in names:
            raise missing_column(name, [str(name) for name in names], "the table")
        if names.count(name) > 1:
            raise repeated_column(name, "the table")
    return list(
        pa.table({name: _to_arrow(table[name]) for name in columns}).to_batches(_BATCH_ROWS)
    )


def _to_arrow(column: Any) -> Any:
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return column
    if str(column.dtype).startswith("period"):
        return pa.array(column.array.to_timestamp())
    if column.dtype != object:
        return pa.array(column)
    # Left to itself, Arrow would read a number among datetimes as microseconds.
    values = packed(column.tolist())
    return pa.array(map(to_text, values), pa.string()) if isinstance(values, list) else values


def with_columns(table: Any, added: pa.Table) -> Any:
    names = column_names(table)
    if _is_frame(table):
        frame = table.rename(columns={name: displaced(name, names) for name in ADDED})
        return frame.assign(**added.to_pandas().set_axis(frame.index))
    if set(ADDED) & set(
        names
    ):  # pandas would give our column the dtype of the one that it displaces
        table = table.replace_schema_metadata(None)
    table = table.rename_columns([displaced(name, names) for name in names])
    for name, column in zip(ADDED, added.columns, strict=True):
        is_batch = isinstance(table, pa.RecordBatch)
        table = table.append_column(name, column.combine_chunks() if is_batch else column)
    return table


def like(table: Any, other: pa.Table) -> Any:
    """`other` as a DataFrame if `table` is one."""
    return other.to_pandas() if _is_frame(table) else other
