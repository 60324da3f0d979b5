"""Users' tables and frames as batches, and back again with columns added."""

import sys
from contextlib import suppress
from typing import Any

import pyarrow as pa

from fdstream._base.errors import InputError
from fdstream.parse.arrow_types import periods_as_times, without_views
from fdstream.parse.column_paths import has_path, roots_of, values_at
from fdstream.parse.columns import Column, packed
from fdstream.parse.named_columns import missing_column, nested_names, repeated_column
from fdstream.parse.nested_columns import column_at
from fdstream.parse.output_columns import ADDED, output_name
from fdstream.parse.python_values import to_values
from fdstream.parse.values import to_text

_BATCH_ROWS = 1 << 16


def as_table(table: Any) -> "Table":
    """A stream, such as a query's result, is read here, once."""
    for library, kind in (("pandas", _PandasFrame), ("polars", _PolarsFrame)):
        if isinstance(table, getattr(sys.modules.get(library), "DataFrame", ())):
            return kind(table)
    if isinstance(table, pa.Table | pa.RecordBatch):
        return Table(table)
    name = type(table).__name__
    if not hasattr(table, "__arrow_c_stream__"):
        advice = "collect() it" if hasattr(table, "collect") else "pyarrow.table() may convert it"
        raise InputError(f"expected a DataFrame or an Arrow table or stream; got {name}: {advice}")
    try:
        return Table(pa.RecordBatchReader.from_stream(table).read_all())
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"this {name} is not a table that Arrow can read: {error}") from error


class Table:
    """An Arrow table or batch."""

    def __init__(self, data: Any) -> None:
        self._data = data

    @property
    def names(self) -> list[str]:
        return list(self._data.schema.names)

    def has(self, path: str) -> bool:
        return path in self.names or self._column_at(path) is not None

    def batches(self, columns: list[str]) -> list[pa.RecordBatch]:
        """These columns, or paths into them."""
        found = {name: self._column_at(name) for name in columns}
        if missing := [name for name in columns if found[name] is None]:
            name = missing[0]
            roots = {root: self._column_at(root) for root in roots_of(name) if root in self.names}
            raise missing_column(name, self.names + nested_names(roots), "the table")
        table = pa.table({name: _to_arrow(column) for name, column in found.items()})
        return list(map(without_views, table.to_batches(_BATCH_ROWS)))

    def with_columns(self, added: pa.Table) -> Any:
        table, names = self._data, self.names
        if set(ADDED) & set(names):  # pandas would give ours the dtype of the displaced column
            table = table.replace_schema_metadata(None)
            table = table.rename_columns([output_name(name, names) for name in names])
        for name, column in zip(ADDED, added.columns, strict=True):
            is_batch = isinstance(table, pa.RecordBatch)
            table = table.append_column(name, column.combine_chunks() if is_batch else column)
        return table

    def like(self, other: pa.Table) -> Any:
        """`other` as the user's kind of table."""
        return other

    def _column(self, place: int) -> Column:
        return periods_as_times(self._data.schema.field(place), self._data.column(place))

    def _column_at(self, path: str) -> Column | None:
        names = self.names
        roots = [path] if path in names else [root for root in roots_of(path) if root in names]
        if repeated := [root for root in roots if names.count(root) > 1]:
            raise repeated_column(repeated[0], "the table")
        for root in roots:
            column = self._column(names.index(root))
            if root == path or (column := _inside(column, root, path)) is not None:
                return column
        return None


class _PolarsFrame(Table):
    @property
    def names(self) -> list[str]:
        return list(self._data.columns)

    def with_columns(self, added: pa.Table) -> Any:
        names = self.names
        renamed = self._data.rename({name: output_name(name, names) for name in names})
        return renamed.hstack(self.like(added))

    def like(self, other: pa.Table) -> Any:
        return type(self._data)(other)

    def _column(self, place: int) -> Column:
        column = self._data.to_series(place)
        with suppress(pa.ArrowException):  # such as 128-bit integers
            if not column.dtype.is_object():
                return pa.chunked_array(column)
        return column.to_list()


class _PandasFrame(Table):
    """The levels of its index are columns too. One of times that has no name is `index`."""

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self._places()]

    def with_columns(self, added: pa.Table) -> Any:
        names = self.names
        frame = self._data.rename(columns={name: output_name(name, names) for name in ADDED})
        return frame.assign(**added.to_pandas().set_axis(frame.index))

    def like(self, other: pa.Table) -> Any:
        return other.to_pandas()

    def _places(self) -> list[tuple[str, int]]:
        """Each name with its column's number, or its level's counted from the end."""
        frame, index = self._data, self._data.index
        names = [
            ".".join(filter(None, map(str, label))) if isinstance(label, tuple) else str(label)
            for label in frame.columns
        ]
        levels = ["index"] if index.name is None and hasattr(index, "year") else index.names
        return [(name, place) for place, name in enumerate(names)] + [
            (str(name), level)
            for level, name in enumerate(levels, -len(levels))
            if name is not None and str(name) not in names
        ]

    def _column(self, place: int) -> Column:
        frame, place = self._data, self._places()[place][1]
        column = frame.iloc[:, place] if place >= 0 else frame.index.get_level_values(place)
        dtype = getattr(column.dtype, "categories", column).dtype
        if dtype.name.startswith("period"):
            return pa.array(column.astype(dtype).array.to_timestamp())
        if column.dtype != object:  # Arrow would read a number among datetimes as microseconds
            with suppress(pa.ArrowException, TypeError):
                return pa.array(column)
        return column.tolist()


def _inside(column: Column, root: str, path: str) -> Column | None:
    """The values at a path that begins in this column, if there is such a path."""
    if isinstance(column, list):
        rows = [{root: value} for value in column]
        values = values_at(rows, path)
        is_found = any(value is not None for value in values) or has_path(rows, path)
        return values if is_found or not any(map(to_text, column)) else None
    batches = list(map(without_views, pa.table({root: column}).to_batches()))
    pieces = [column_at(batch, path) for batch in batches]
    kinds = {pa.null() if piece is None else piece.type for piece in pieces}
    if len(kinds) == 1 and kinds != {pa.null()}:
        return pa.chunked_array(pieces)
    return _inside(to_values(column), root, path)


def _to_arrow(column: Column) -> Column:
    if isinstance(column, list) and isinstance(column := packed(column), list):
        return pa.array([to_text(value).encode(errors="replace") for value in column], pa.string())
    return column
