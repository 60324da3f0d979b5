"""Names such as `result.values[1]`, which are paths into Arrow's nested columns."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fdstream.parse.arrow_types import is_list
from fdstream.parse.column_paths import ABSENT, index_of, splits, values_at
from fdstream.parse.columns import is_text, plain
from fdstream.parse.json_columns import to_column


def column_at(parent: pa.RecordBatch | pa.Array, path: str) -> pa.Array | None:
    """None if the types rule the path out, and of the null type if no row has it."""
    found = None
    for key, rest in splits(path):
        if (child := _child(parent, key)) is not None and rest:
            child = _inside(child, rest)
        if child is not None and (found := child).type != pa.null():
            break
    return found


def holds(batches: Iterable[pa.RecordBatch], path: str) -> bool:
    """Whether some row has the path. True also if its root columns are all null, so it may."""
    is_blank = True
    for batch in batches:
        column = column_at(batch, path)
        if column is not None and column.type != pa.null():
            return True
        is_blank &= all(root.null_count == len(root) for root in batch.columns)
    return is_blank


def _inside(column: pa.Array, path: str) -> pa.Array | None:
    column = plain(column.storage if isinstance(column, pa.ExtensionArray) else column)
    if column.type == pa.null():
        return column
    if not is_text(column) and not isinstance(column, pa.BinaryArray | pa.LargeBinaryArray):
        return column_at(column, path)
    values = values_at(column.to_pylist(), path, ABSENT)
    found = to_column([None if value is ABSENT else value for value in values])
    return found if all(value is ABSENT for value in values) else _not_null_typed(found)


def _child(parent: Any, key: str) -> pa.Array | None:
    if isinstance(parent, pa.RecordBatch):
        return parent.column(key) if parent.schema.get_field_index(key) >= 0 else None
    if pa.types.is_struct(parent.type):
        index = parent.type.get_field_index(key)
        return _not_null_typed(pc.struct_field(parent, index)) if index >= 0 else None
    if pa.types.is_map(parent.type):
        with suppress(pa.ArrowInvalid):  # such as a word where keys are numbers
            wanted = pa.scalar(key).cast(parent.type.key_type)
            return _item(pc.map_lookup(parent, wanted, "all"), -1)
    elif is_list(parent.type) and (index := index_of(key)) is not None:
        return _item(parent, index)
    return None


def _item(lists: pa.Array, index: int) -> pa.Array:
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    is_short = lengths <= (index if index >= 0 else -index - 1)
    if is_short.all():
        return pa.nulls(len(lists))
    ends = np.cumsum(lengths)
    places = index + (ends - lengths if index >= 0 else ends)
    return _not_null_typed(lists.flatten().take(pa.array(places, mask=is_short)))


def _not_null_typed(column: pa.Array) -> pa.Array:
    """The null type means that no row has the path, so a path that holds nulls needs another."""
    return column.cast(pa.string()) if column.type == pa.null() else column
