"""Named columns out of an Arrow batch or a list of dicts."""

import difflib
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fdstream._base.arrays import Flags
from fdstream._base.errors import InputError
from fdstream.parse import json_columns
from fdstream.parse.column_paths import ABSENT, paths_in, roots_of, values_at
from fdstream.parse.columns import Column, as_mask, packed, plain, values_of_rows
from fdstream.parse.marks import DECIMAL, JSON_LINE, UNREADABLE_LINE
from fdstream.parse.nested_columns import column_at
from fdstream.parse.periods import periods_as_times

_MOST_LISTED = 100


def missing_column(name: str, columns: Sequence[str], where: str = "the input") -> InputError:
    by_lower_case = {column.lower(): column for column in columns}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
    guess = f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""
    listed = ", ".join(repr(column[:60]) for column in columns[:_MOST_LISTED]) or "none"
    more = f" and {len(columns) - _MOST_LISTED} more" if len(columns) > _MOST_LISTED else ""
    return InputError(f"{where} has no column {name!r}{guess}; its columns are {listed}{more}")


def repeated_column(name: str, where: str = "the input") -> InputError:
    return InputError(f"{where} has more than one column named {name!r}; rename all but one")


def nested_names(columns: Mapping[str, Column]) -> list[str]:
    """Some paths into these columns, for an error to list."""
    paths: dict[str, None] = {}
    for root, column in columns.items():
        for value in values_of_rows(column, np.arange(min(len(column), _MOST_LISTED))):
            paths |= dict.fromkeys(islice(paths_in(value, root), _MOST_LISTED))
    return [path for path in paths if path not in columns]


class BatchSource:
    def __init__(self, batch: pa.RecordBatch, names: Sequence[str]) -> None:
        if JSON_LINE in batch.schema.names:
            paths = [name for name in names if name not in batch.schema.names]
            found = json_columns.extract(batch.column(JSON_LINE), paths)
            for field, column in zip(found.schema, found.columns, strict=True):
                batch = batch.append_column(field, column)
        self._batch, self._names = batch, batch.schema.names
        self._columns = {name: column_at(batch, name) for name in names}

    def has(self, name: str) -> bool:
        return name in self._names or self._columns[name] is not None

    def column(self, name: str) -> Column:
        if self._names.count(name) > 1:
            raise repeated_column(name)
        if (column := self._columns[name]) is None:
            roots = {root: self._batch[root] for root in roots_of(name) if root in self._names}
            raise missing_column(name, self._names + nested_names(roots))
        if name in self._names:
            column = periods_as_times(self._batch.field(name), column)
        return plain(column)

    def decimal(self, name: str) -> str:
        return decimal_of(self._batch.field(name)) if name in self._names else "."

    def lacking(self, name: str) -> Flags:
        return np.full(len(self._batch), not self.has(name))

    def unreadable(self) -> Flags | None:
        """The rows that stand for lines which could not be read at all."""
        if UNREADABLE_LINE not in self._names:
            return None
        return as_mask(self._batch.column(UNREADABLE_LINE).is_valid())


class DictSource:
    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows = rows

    def column(self, name: str) -> Column:
        return packed(values_at(self._rows, name))

    def decimal(self, name: str) -> str:
        return "."

    def lacking(self, name: str) -> Flags:
        values = values_at(self._rows, name, ABSENT)
        return np.array([value is ABSENT for value in values], np.bool_)


def decimal_of(field: pa.Field) -> str:
    return str((field.metadata or {}).get(DECIMAL, b".").decode())
