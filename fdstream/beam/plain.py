"""`PlainRows`: schema rows as Beam's Parquet, JSON and CSV writers can take them."""

from collections.abc import Mapping
from datetime import date, datetime, time
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Optional, Union, get_args, get_origin

import apache_beam as beam
from apache_beam.transforms.window import TimestampedValue
from apache_beam.typehints import schemas
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.typehints import TypeConstraint
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp

from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import UserRows
from fdstream.io.jsonl import to_plain
from fdstream.parse.column_paths import as_dict

Fields = list[tuple[str, Any]]

_TIMES = (Timestamp, datetime, date, time)
_SCALARS = {str, int, float, bool, bytes, NoneType}


class PlainRows(beam.PTransform[Any, Any]):
    """Goes straight before `WriteToParquet`, `WriteToJson` or `WriteToCsv`.

    Times, dates and decimals become text at any depth, and nested rows keep their field names.
    Bounded rows in the global window lose their event time, as the JSON and CSV writers build a
    DataFrame for each distinct one.
    """

    def expand(self, rows: UserRows) -> Any:
        try:
            plain_type = _plain_row_type(rows.element_type)
        except TypeError as error:
            raise InputError(
                f"PlainRows takes schema rows, such as NamedTuples; got {rows.element_type}"
            ) from error
        one_time = rows.is_bounded and rows.windowing.is_default()
        return rows | "Convert" >> beam.Map(_plain_row, one_time).with_output_types(plain_type)


def declared_fields(row_type: Any) -> Fields:
    """A row type's fields, with Python's own hints where it has them. TypeError if it is none."""
    of_schema = schemas.named_fields_from_element_type(row_type)
    hints = _runners.python_hints(row_type)
    return [
        (name, kind if isinstance(hints.get(name), TypeConstraint | None) else hints[name])
        for name, kind in of_schema
    ]


def _plain_row_type(row_type: object) -> RowTypeConstraint:
    plain = [(name, _plain_type(hint)) for name, hint in declared_fields(row_type)]
    return RowTypeConstraint.from_fields(plain)


def _plain_type(hint: Any) -> Any:
    origin, inner = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        kinds = [kind for kind in inner if kind is not NoneType]
        return Optional[_plain_type(kinds[0])] if len(kinds) == 1 else Any  # noqa: UP045
    if origin is not None and inner:  # a list or a map
        return origin[tuple(map(_plain_type, inner))]
    if isinstance(hint, RowTypeConstraint) or RowTypeConstraint.from_user_type(hint):
        return _plain_row_type(hint)
    return str if hint in (*_TIMES, Decimal) else hint


def _plain_row(row: Any, one_time: bool) -> Any:
    plain = beam.Row(**_plain(as_dict(row)))
    return TimestampedValue(plain, MIN_TIMESTAMP) if one_time else plain


def _plain(value: object) -> Any:
    if type(value) in _SCALARS:
        return value
    if isinstance(value, _TIMES):
        return to_plain(value)
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(inner) for key, inner in value.items()}
    if (fields := as_dict(value)) is not None:
        return _Struct(_plain(fields))
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


class _Struct(dict[str, Any]):
    """A nested row, as a dict with attributes.

    The Parquet writer refuses a `beam.Row`, the JSON writer drops a NamedTuple's names, and Beam's
    coder reads attributes, which may be called `values` or `items`.
    """

    def __getattribute__(self, name: str) -> object:
        return self[name] if name in self else super().__getattribute__(name)

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return _Struct, (list(dict.items(self)),)
