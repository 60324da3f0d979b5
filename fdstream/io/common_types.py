"""One type for a column whose type differs from file to file."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from fdstream.parse.arrow_types import with_leaves


def common_type(
    types: Collection[pa.DataType],
    values: Callable[[pa.DataType], Iterable[pa.Array]] = lambda _: (),
) -> pa.DataType:
    """The first type that holds them all, which is text if no other does.

    `values(candidate)` reads the column where it has another type, to try the cast.
    """
    for candidate in _candidates(types):
        with suppress(pa.ArrowException):
            for column in values(candidate):
                cast(column, candidate)
            return candidate
    return pa.string()


def cast(column: pa.Array, target: pa.DataType) -> pa.Array:
    """Nothing may be lost but nanoseconds, where another file's times are too far for them."""
    return pc.cast(column, options=pc.CastOptions(target, allow_time_truncate=True))


def with_wide_codes(kind: pa.DataType) -> pa.DataType:
    """Several files' categories together may outnumber the codes of each."""
    if pa.types.is_dictionary(kind):
        return pa.dictionary(pa.int32(), kind.value_type, kind.ordered)
    return kind


def _candidates(types: Collection[pa.DataType]) -> Iterator[pa.DataType]:
    for change in (lambda kind: kind, _in_utc, lambda kind: _in_utc(kind, "us")):
        changed = sorted({with_leaves(kind, change) for kind in types}, key=str)
        with suppress(pa.ArrowException):
            schemas = [pa.schema({"column": kind}) for kind in changed]
            unified = pa.unify_schemas(schemas, promote_options="permissive").types[0]
            yield unified if unified in changed else with_leaves(unified, _within_38_digits)


def _within_38_digits(kind: pa.DataType) -> pa.DataType:
    """Spark, Polars and DuckDB hold no more."""
    return pa.decimal128(38, min(kind.scale, 38)) if pa.types.is_decimal256(kind) else kind


def _in_utc(kind: pa.DataType, unit: str | None = None) -> pa.DataType:
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return pa.timestamp(unit or getattr(kind, "unit", "us"), "UTC")
    return kind.value_type if pa.types.is_dictionary(kind) else kind
