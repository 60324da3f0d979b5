"""Batches to the bytes of each output format."""

import json
from collections.abc import Sequence
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from fdstream._base.errors import InputError
from fdstream.io.column_types import ColumnTypes
from fdstream.io.rendering import csv_cells, json_values
from fdstream.parse import json_columns, json_lines
from fdstream.parse.arrow_types import periods_as_times
from fdstream.parse.columns import as_mask, concatenate, joined, plain
from fdstream.parse.internal_columns import HEADER, JSON_LINE, UNREADABLE_LINE
from fdstream.parse.output_columns import ADDED, DISPLACED_PREFIX, STATUS, output_name

Columns = dict[str, tuple[pa.Field, pa.Array]]

_ROW_GROUP_ROWS = 2**18
_ROW_GROUP_BYTES = 32 * 2**20
_MAX_CELLS = 2**23
# Readers that find their own copy of the input's schema would not see the added columns.
_SCHEMA_COPIES = (
    b"org.apache.spark.sql.parquet.row.metadata",
    b"parquet.avro.schema",
    b"avro.schema",
    b"iceberg.schema",
)


class CsvWriter:
    def __init__(self, file: BinaryIO, names: Sequence[str], delimiter: str) -> None:
        self._file, self._inputs, self._delimiter = file, names, delimiter
        self._names = [output_name(name, names) for name in names]
        self.started = False

    def write(self, batch: pa.RecordBatch) -> None:
        for piece in _bounded_slices(batch, self._inputs):
            columns = _columns_of(piece, self._inputs)
            if not self.started:
                self._names = list(dict.fromkeys([*self._names, *columns]))
                self._write_header(columns)
            blank = pa.field("", pa.null()), pa.nulls(len(piece))
            pairs = (columns.get(name, blank) for name in self._names)
            self._write_rows([(periods_as_times(*pair), _is_csv(pair[0])) for pair in pairs])

    def close(self) -> None:
        """Nothing is held back."""

    def _write_header(self, columns: Columns) -> None:
        own = {name: _header_of(columns[name][0]) for name in self._inputs if name in columns}
        cells = [(own.get(name) or name, own.get(name) is not None) for name in self._names]
        self._write_rows([(pa.array([cell], pa.string()), from_csv) for cell, from_csv in cells])
        self.started = True

    def _write_rows(self, columns: list[tuple[pa.Array, bool]]) -> None:
        """Each column comes with whether it was read from CSV."""
        *cells, last = [csv_cells(column, self._delimiter, copied) for column, copied in columns]
        lines = pc.binary_join_element_wise(*cells, concatenate([last, "\n"]), self._delimiter)
        self._file.write(joined(lines))


class JsonLinesWriter:
    def __init__(self, file: BinaryIO, types: ColumnTypes) -> None:
        self._file, self._types = file, types
        self.started = True  # there is no header

    def write(self, batch: pa.RecordBatch) -> None:
        if JSON_LINE in batch.schema.names:
            batch = _with_unreadable_lines(batch)
        columns = _columns_of(batch, None)
        pieces: list[pa.Array | str] = []
        for name, (field, column) in columns.items():
            if name == JSON_LINE:
                continue
            column = periods_as_times(field, column)
            if _is_csv(field):
                column = self._types.convert(field, column, self._types.type_of(name))
            key = json.dumps(name, ensure_ascii=False)
            pieces += [f"{',' if pieces else ''}{key}:", json_values(column)]
        if JSON_LINE not in columns:
            lines = concatenate(["{", *pieces, "}\n"])
        elif pieces:
            lines = concatenate([_open_objects(columns[JSON_LINE][1]), *pieces, "}\n"])
        else:
            lines = concatenate([columns[JSON_LINE][1], "\n"])
        self._file.write(joined(lines))
        self._file.flush()

    def close(self) -> None:
        """Nothing is held back."""


class ParquetWriter:
    def __init__(self, file: BinaryIO, names: Sequence[str], types: ColumnTypes) -> None:
        self._file, self._names, self._types = file, names, types
        self._writer: pq.ParquetWriter | None = None
        self._held: list[pa.RecordBatch] = []
        self._held_rows = self._held_bytes = 0

    @property
    def started(self) -> bool:
        return self._writer is not None

    def write(self, batch: pa.RecordBatch) -> None:
        for piece in _bounded_slices(batch, self._names):
            self._write_piece(piece)

    def _write_piece(self, batch: pa.RecordBatch) -> None:
        columns = _columns_of(batch, self._names)
        self._writer = self._writer or self._start(batch.schema, columns)
        schema = self._writer.schema
        arrays = [
            self._types.convert(*columns[field.name], field.type)
            if field.name in columns
            else pa.nulls(len(batch), field.type)
            for field in schema
        ]
        self._held.append(pa.record_batch(arrays, schema))
        self._held_rows += len(batch)
        self._held_bytes += self._held[-1].nbytes
        if self._held_rows >= _ROW_GROUP_ROWS or self._held_bytes >= _ROW_GROUP_BYTES:
            self._flush(self._writer)

    def close(self) -> None:
        self._writer = self._writer or self._start(pa.schema([]), {})
        try:
            self._flush(self._writer)
        finally:
            self._writer.close()

    def _start(self, first: pa.Schema, columns: Columns) -> pq.ParquetWriter:
        inputs = [output_name(name, self._names) for name in self._names]
        fields = {name: pa.field(name, self._types.type_of(name)) for name in inputs}
        for name, (field, _) in columns.items():
            is_same = name in fields and field.type == fields[name].type
            if name not in fields or (is_same and not _is_csv(field)):
                fields[name] = field.with_nullable(True)
        metadata = {k: v for k, v in (first.metadata or {}).items() if k not in _SCHEMA_COPIES}
        # pandas keeps dtypes here by name, and would give a displaced column's to the added one.
        if self._types.differ or any(name in ADDED for name in self._names):
            metadata.pop(b"pandas", None)
        schema = pa.schema(fields.values(), metadata or None)
        # Trying a dictionary on values that rarely repeat takes longer than all the rest.
        varied = {name for name, (_, column) in columns.items() if _is_varied(column)}
        repeating = [name for name in schema.names if name not in varied]
        return pq.ParquetWriter(self._file, schema, use_dictionary=repeating)

    def _flush(self, writer: pq.ParquetWriter) -> None:
        held, self._held, self._held_rows, self._held_bytes = self._held, [], 0, 0
        if held:
            writer.write_table(pa.Table.from_batches(held))


def _is_varied(column: pa.Array) -> bool:
    sample = plain(column[:: len(column) // 1024 + 1]).drop_null()
    if pa.types.is_nested(sample.type) or pa.types.is_dictionary(column.type):
        return False
    return len(sample) > 0 and 2 * len(sample.unique()) > len(sample)


def _header_of(field: pa.Field) -> bytes | None:
    """The column's header cell, if it was read from CSV."""
    header: bytes | None = (field.metadata or {}).get(HEADER)
    return header


def _is_csv(field: pa.Field) -> bool:
    return _header_of(field) is not None


def _bounded_slices(batch: pa.RecordBatch, keys: Sequence[str]) -> list[pa.RecordBatch]:
    """Cut to `_MAX_CELLS`: lines that each have few of the keys take far more memory as columns."""
    if JSON_LINE not in batch.schema.names or len(batch) * len(keys) <= _MAX_CELLS:
        return [batch]
    rows = _MAX_CELLS // len(keys) + 1
    return [batch.slice(start, rows) for start in range(0, len(batch), rows)]


def _columns_of(batch: pa.RecordBatch, keys: Sequence[str] | None) -> Columns:
    """The columns by name. Lines of JSON give their `keys`."""
    pairs = list(zip(batch.schema, batch.columns, strict=True))
    if keys is not None and JSON_LINE in batch.schema.names:
        found = json_columns.top_level(batch.column(JSON_LINE), keys)
        rest = [pair for pair in pairs if pair[0].name != JSON_LINE]
        fields = [field.with_name(output_name(field.name, keys)) for field in found.schema]
        pairs = [*zip(fields, found.columns, strict=True), *rest]
    columns = {field.name: (field, column) for field, column in pairs}
    _, unreadable = columns.pop(UNREADABLE_LINE, (None, pa.nulls(0)))
    if unreadable.null_count < len(unreadable):
        if STATUS not in columns:
            raise InputError(f"this line is malformed: {unreadable.drop_null()[0].as_py()[:200]}")
        field, status = columns[STATUS][0], plain(columns[STATUS][1]).cast(pa.string())
        status = pc.coalesce(concatenate([status, ": ", unreadable]), status)
        columns[STATUS] = (field.with_type(pa.string()), status)
    return columns


def _with_unreadable_lines(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Moves each line that is no JSON object to UNREADABLE_LINE. Only rejected rows can be so."""
    place = batch.schema.get_field_index(JSON_LINE)
    lines = batch.column(place)
    broken = np.ones(len(batch), np.bool_)
    if STATUS in batch.schema.names:
        broken = as_mask(pc.starts_with(plain(batch.column(STATUS)), "rejected")).copy()
    broken[broken] = [json_lines.to_object(x) is None for x in lines.filter(broken).to_pylist()]
    if not broken.any():
        return batch
    batch = batch.set_column(place, JSON_LINE, pc.if_else(broken, "{}", lines))
    return batch.append_column(UNREADABLE_LINE, pc.if_else(broken, lines, None))


def _open_objects(lines: pa.Array) -> pa.Array:
    """Each object ready for the added keys: without its last brace, and with no key so named."""
    data = joined(lines).to_pybytes()
    if any(f'"{name}"'.encode() in data for name in ADDED):
        lines = _with_displaced_keys(lines)
    opened = pc.ascii_rtrim_whitespace(pc.binary_replace_slice(lines, -1, 2**31, ""))
    return concatenate([opened, pc.if_else(pc.equal(opened, "{"), "", ",")])


def _with_displaced_keys(lines: pa.Array) -> pa.Array:
    # In an object with no other inside, a quoted name before a colon can only be its own key.
    is_flat = pc.equal(pc.count_substring(lines, "{"), 1)
    is_simple = as_mask(pc.and_not(is_flat, pc.match_substring(lines, f'"{DISPLACED_PREFIX}')))
    key = rf'([{{,]\s*")({"|".join(ADDED)})("\s*:)'
    renamed = pc.replace_substring_regex(lines, key, rf"\1{DISPLACED_PREFIX}\2\3")
    others = [_displace_keys(line) for line in lines.filter(~is_simple).to_pylist()]
    return pc.replace_with_mask(renamed, ~is_simple, pa.array(others, pa.string()))


def _displace_keys(line: str) -> bytes:
    row = json.loads(line)
    if not row.keys().isdisjoint(ADDED):
        row = {output_name(name, row): value for name, value in row.items()}
        line = json.dumps(row, ensure_ascii=False, separators=(",", ":"))
    return line.encode(errors="backslashreplace")
