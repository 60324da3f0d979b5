"""Looks up columns by name or path, in an Arrow batch or a list of dicts."""

import difflib
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from fdstream._base.arrays import Flags
from fdstream._base.errors import InputError, MissingColumnError
from fdstream.parse import json_columns
from fdstream.parse.arrow_types import periods_as_times
from fdstream.parse.column_paths import ABSENT, paths_in, roots_of, values_at
from fdstream.parse.columns import Column, packed, plain, values_of_rows
from fdstream.parse.internal_columns import DECIMAL, JSON_LINE
from fdstream.parse.nested_columns import column_at

_MOST_LISTED = 100


def missing_column(
    name: str, columns: Sequence[str], where: str = "the input", advice: str = ""
) -> MissingColumnError:
    by_lower_case = {column.lower(): column for column in columns}
    close = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
    guess = f" (did you mean {by_lower_case[close[0]]!r}?)" if close else ""
    listed = ", ".join(repr(column[:60]) for column in columns[:_MOST_LISTED]) or "none"
    more = f" and {len(columns) - _MOST_LISTED} more" if len(columns) > _MOST_LISTED else ""
    message = f"{where} has no column {name!r}{guess}; its columns are {listed}{more}"
    return MissingColumnError(f"{message}; {advice}" if advice else message, name)


def repeated_column(name: str, where: str = "the input") -> InputError:
    return InputError(f"{where} has more than one column named {name!r}; rename all but one")


def nested_names(columns: Mapping[str, Column]) -> list[str]:
    """Some paths into these columns, for an error to list."""
    paths: dict[str, None] = {}
    for root, column in columns.items():
        for value in values_of_rows(column, np.arange(min(len(column), _MOST_LISTED))):
            paths |= dict.fromkeys(islice(paths_in(value, root), _MOST_LISTED))
    return [path for path in paths if path not in columns]


class BatchColumns:
    """Unless `strict`, a column that the batch lacks is all null instead of an error."""

    def __init__(self, batch: pa.RecordBatch, names: Sequence[str], strict: bool = True) -> None:
        if JSON_LINE in batch.schema.names:
            paths = [name for name in names if name not in batch.schema.names]
            found = json_columns.extract(batch.column(JSON_LINE), paths)
            for field, column in zip(found.schema, found.columns, strict=True):
                batch = batch.append_column(field, column)
        self.batch, self._names, self._strict = batch, batch.schema.names, strict
        self._columns = {name: column_at(batch, name) for name in names}

    def get(self, name: str) -> tuple[Column, str]:
        """The column, and its decimal mark."""
        if self._names.count(name) > 1:
            raise repeated_column(name)
        if (column := self._columns[name]) is None:
            if not self._strict:
                return pa.nulls(len(self.batch), pa.float64()), "."
            roots = {root: self.batch[root] for root in roots_of(name) if root in self._names}
            raise missing_column(name, self._names + nested_names(roots))
        if name not in self._names:
            return plain(column), "."
        field = self.batch.field(name)
        return plain(periods_as_times(field, column)), decimal_of(field)

    def lacking(self, name: str) -> Flags:
        return np.full(len(self.batch), self._columns[name] is None)


class DictColumns:
    def __init__(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._rows = rows

    def get(self, name: str) -> tuple[Column, str]:
        return packed(values_at(self._rows, name)), "."

    def lacking(self, name: str) -> Flags:
        values = values_at(self._rows, name, ABSENT)
        return np.array([value is ABSENT for value in values], np.bool_)


def decimal_of(field: pa.Field) -> str:
    return str((field.metadata or {}).get(DECIMAL, b".").decode())
