"""One type for each column of an output, where the input has none (CSV) or several."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from fdstream._base.errors import InputError
from fdstream.io.csv_input import CsvFile
from fdstream.io.files import Files
from fdstream.io.jsonl_input import JsonLinesFile
from fdstream.io.parquet_input import ParquetFile
from fdstream.io.rendering import to_texts
from fdstream.parse.arrow_types import periods_as_times, with_leaves
from fdstream.parse.columns import as_mask, with_decimal_points
from fdstream.parse.internal_columns import HEADER
from fdstream.parse.json_columns import SMALL_INTEGERS
from fdstream.parse.named_columns import decimal_of
from fdstream.parse.output_columns import output_name
from fdstream.parse.times import read_times
from fdstream.parse.values import BLANKS
from fdstream.settings import Settings

# 15 digits are what every reader of JSON or of doubles keeps, so longer ids stay text.
_INTEGER = r"^(0|-?[1-9][0-9]{0,14})$"
# How Python and others spell some numbers that Arrow spells another way: 2.0, 0.0000001, 1e-05.
_OTHER_SHORTEST = (
    r"^-?((0|[1-9][0-9]{0,14})(\.0)?|0\.0{6,}[0-9]{0,14}[1-9]|[1-9](\.[0-9]{0,15}[1-9])?e-0[0-9])$"
)
_QUANTITY_TYPES = (pa.int64(), pa.float64(), pa.bool_())
_TIME_TYPES = (pa.int64(), pa.float64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_BLANKS = sorted(BLANKS - {"none"})  # with --positive, "none" may be a label


@dataclass(frozen=True)
class ColumnTypes:
    """The types of the input's columns in a Parquet or JSON Lines output."""

    types: dict[str, pa.DataType]
    quantities: frozenset[str]
    """Scores, labels, weights and times: the columns in which 1.50 is 1.5 and NA is null."""
    differ: bool = False
    """Whether some column has several types in the input."""

    @classmethod
    def of(cls, files: Files, settings: Settings | None, parquet: bool) -> "ColumnTypes":
        """Reads CSV once, and for Parquet also JSON Lines, as any row may change the answer.

        Without `settings`, CSV stays text.
        """
        named = (*settings.scores, settings.label, settings.weight) if settings else ()
        times = {settings.timestamp, settings.label_time} if settings else set()
        quantities = frozenset(filter(None, {*named, *times}))
        found = defaultdict[str, set[pa.DataType]](set)
        parquet_files = files.of_type(ParquetFile) if parquet else []
        for field in (field for file in parquet_files for field in file.schema):
            kind = _with_wide_codes(field.type) if len(files.paths) > 1 else field.type
            found[field.name].add(kind)
        for name, kind in _types_of_json(files.of_type(JsonLinesFile) if parquet else []).items():
            found[name].add(kind)
        csv_files, dated = files.of_type(CsvFile), frozenset(filter(None, times if parquet else ()))
        text_types = {name: pa.string() for file in csv_files for name in file.schema.names}
        if settings:
            text_types = _types_of_text(csv_files, quantities, dated)
        for name, kind in text_types.items():
            found[name].add(kind)
        for name in {name for partition in files.partitions.values() for name in partition}:
            found.setdefault(name, {pa.string()})
        common = {
            output_name(name, found): _common_type(types, partial(_to_be_cast, parquet_files, name))
            for name, types in found.items()
        }
        differ = any(len(types) > 1 for types in found.values())
        return cls(common, frozenset(output_name(name, found) for name in quantities), differ)

    def type_of(self, name: str) -> pa.DataType:
        return self.types.get(name, pa.string())

    def convert(self, field: pa.Field, column: pa.Array, target: pa.DataType) -> pa.Array:
        if column.type == target:
            return column
        if target == pa.string():
            return to_texts(periods_as_times(field, column))
        if HEADER in (field.metadata or {}):
            column = _prepared(column, decimal_of(field), field.name in self.quantities)
            if pa.types.is_timestamp(target):  # Arrow's cast would insist on a zone, or on none
                column = pa.array(read_times(column), pa.timestamp("us"), as_mask(column.is_null()))
        try:
            return _cast(column, target)
        except pa.ArrowException as error:
            raise InputError(
                f"{field.name} is {column.type} in some rows and cannot be {target} like the "
                "others; write .jsonl or .csv, which need no single type"
            ) from error


def _types_of_json(files: Iterable[JsonLinesFile]) -> dict[str, pa.DataType]:
    found = defaultdict[str, set[pa.DataType]](set)
    for file in files:
        for name, types in file.types.items():
            found[name] |= types
    return {name: _json_type(types) for name, types in found.items()}


def _json_type(types: set[pa.DataType]) -> pa.DataType:
    if {pa.int64(), pa.float64()} <= types:
        return pa.string()  # some integers are too long for a float
    common = _common_type(types)
    return pa.int64() if common == SMALL_INTEGERS else common


def _to_be_cast(files: list[ParquetFile], name: str, kind: pa.DataType) -> Iterator[pa.Array]:
    """The column, from the files in which a cast to `kind` could fail. Widening codes cannot."""
    for file in files:
        own = file.schema.field(name).type if name in file.schema.names else kind
        if kind not in (own, _with_wide_codes(own)):
            for groups in file.pieces():
                yield from (batch[name] for batch in file.read([name], None, groups))


def _types_of_text(
    files: Iterable[CsvFile], quantities: frozenset[str], dated: frozenset[str]
) -> dict[str, pa.DataType]:
    """For each column, the first type that loses nothing of any cell."""
    possible: dict[str, list[pa.DataType]] = {}
    filled = set()
    for file in files:
        for name in file.schema.names:
            kinds = _QUANTITY_TYPES if name in quantities else _QUANTITY_TYPES[:2]
            possible.setdefault(name, list(_TIME_TYPES if name in dated else kinds))
        for batch in file.read(None, None):
            for field in filter(lambda field: possible[field.name], file.schema):
                name, is_quantity = field.name, field.name in quantities
                cells = _prepared(batch.column(name), decimal_of(field), is_quantity).drop_null()
                if len(cells):
                    filled.add(name)
                    possible[name] = _still_possible(cells, possible[name], is_quantity)
    return {
        name: kinds[0] if kinds and (name in filled or name in quantities) else pa.string()
        for name, kinds in possible.items()
    }


def _prepared(cells: pa.Array, decimal: str, is_quantity: bool) -> pa.Array:
    """The cells as Arrow's casts need them: null for blank, and with decimal points."""
    blank = pc.equal(cells, "")
    if is_quantity:
        cells = pc.ascii_trim_whitespace(cells)
        blank = pc.is_in(pc.ascii_lower(cells), pa.array(_BLANKS))
    cells = pc.if_else(blank, None, cells) if blank.true_count else cells
    return with_decimal_points(cells, decimal)


def _still_possible(
    cells: pa.Array, kinds: list[pa.DataType], is_quantity: bool
) -> list[pa.DataType]:
    def fits(kind: pa.DataType) -> bool:  # a failing cast is slow, so try a few cells first
        return _fits(cells[:16], kind, is_quantity) and _fits(cells, kind, is_quantity)

    if kinds[0] == pa.int64() and _all_match(cells[:16], _INTEGER) and _all_match(cells, _INTEGER):
        return [kind for kind in kinds if kind in (pa.int64(), pa.float64())]
    return [kind for kind in kinds if fits(kind)]


def _fits(cells: pa.Array, kind: pa.DataType, is_quantity: bool) -> bool:
    if kind == pa.int64() and not (is_quantity and _all_match(cells, "^-?[0-9]+$")):
        return False
    if kind == pa.bool_():
        return _all_match(cells.unique(), "(?i)^(true|false)$")
    if kind == pa.timestamp("us", "UTC") and not _all_match(cells, r"(Z|\+00(:?00)?)$"):
        return False  # any other offset says something that UTC does not
    with suppress(pa.ArrowInvalid):
        values = cells.cast(kind)
        if kind != pa.float64():
            return True
        if is_quantity:  # but long whole numbers, such as nanoseconds, would lose digits
            large = pc.greater_equal(pc.abs(values), 1e15)
            return not pc.any(pc.ascii_is_decimal(cells.filter(large))).as_py()
        return _round_trips(cells, values)
    return False


def _round_trips(cells: pa.Array, values: pa.Array) -> bool:
    """Whether the numbers give their cells back: 1.5 and 2.0 do, and 1.50 and 007 do not."""
    odd = cells.filter(pc.not_equal(cells, values.cast(pa.string())))
    return _all_match(odd, _OTHER_SHORTEST) and bool(pc.all(pc.is_finite(values)).as_py())


def _all_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.match_substring_regex(cells, pattern).true_count == len(cells))


def _common_type(
    types: Collection[pa.DataType],
    values: Callable[[pa.DataType], Iterable[pa.Array]] = lambda _: (),
) -> pa.DataType:
    """The first type that holds them all, which is text if no other does.

    `values(candidate)` reads the column where it has another type, to try the cast.
    """
    for candidate in _candidates(types):
        with suppress(pa.ArrowException):
            for column in values(candidate):
                _cast(column, candidate)
            return candidate
    return pa.string()


def _cast(column: pa.Array, target: pa.DataType) -> pa.Array:
    """Lossless, except that nanoseconds are cut if another file's times are out of their range."""
    return pc.cast(column, options=pc.CastOptions(target, allow_time_truncate=True))


def _with_wide_codes(kind: pa.DataType) -> pa.DataType:
    """Several files' categories together may outnumber the codes of each."""

    def widened(leaf: pa.DataType) -> pa.DataType:
        is_coded = pa.types.is_dictionary(leaf)
        return pa.dictionary(pa.int32(), leaf.value_type, leaf.ordered) if is_coded else leaf

    return with_leaves(kind, widened)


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
