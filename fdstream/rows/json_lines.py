"""Columns out of lines of JSON.

Arrow's parser reads the ordinary case. Python's takes over for a batch in which a line is broken
or a wanted value changes its type, and a column of mixed or nested values is then JSON text.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from numpy.typing import NDArray

from fdstream.rows.marks import UNREADABLE_LINE

SMALL_INTEGERS = pa.int32()
"""Stands for whole numbers that a float64 holds exactly, so that they can share its column."""

MAX_DEPTH = 128
"""Of objects and lists in a row, itself included. Far deeper, Python's recursion would run out."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_EXACT_INTEGERS = 2**53
_SAMPLE = 16
_ARROW_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def to_object(line: str) -> dict[str, Any] | None:
    """The line's JSON object, or None if it is anything else or is nested too deep."""
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    if len(line) > 2 * MAX_DEPTH and is_too_deep(line.encode(errors="surrogatepass")):
        return None
    return row if isinstance(row, dict) else None


def is_too_deep(data: bytes, count: int = 1) -> bool:
    """Whether any of `count` JSON objects, laid end to end, is nested more than MAX_DEPTH deep."""
    if data.count(b"{") + data.count(b"[") - count < MAX_DEPTH:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    is_in_string = np.logical_xor.accumulate(marks == ord('"'))
    depths = _DEPTH_CHANGE[marks[~is_in_string]].cumsum(dtype=np.int32)
    return bool(depths.max(initial=0) > MAX_DEPTH)


def extract(lines: pa.Array, names: Sequence[str]) -> pa.RecordBatch:
    """One row per line, with the named keys, null where absent."""
    if batch := _try_arrow(lines, names):
        return batch
    rows = [to_object(line) for line in lines.to_pylist()]
    columns = _from_objects([row or {} for row in rows], names)
    if None in rows:
        columns[UNREADABLE_LINE] = pc.if_else([row is None for row in rows], lines, None)
    return _as_batch(columns, len(lines))


def key_types(lines: pa.Array) -> Iterator[tuple[str, pa.DataType]]:
    """Every key with its type, or SMALL_INTEGERS. A row that lacks a key costs nothing."""
    if batch := _try_arrow(lines, None):
        yield from zip(batch.schema.names, map(_narrowest_type, batch.columns), strict=True)
        return
    values = defaultdict(list)
    for line in lines.to_pylist():
        for name, value in (to_object(line) or {}).items():
            values[name].append(value)
    for name, present in values.items():
        name.encode()  # raises for half a surrogate pair, which cannot name a column
        yield name, _narrowest_type(_column(present))


def holds_key(lines: pa.Array, name: str) -> bool:
    spellings = {json.dumps(name, ensure_ascii=escaped) for escaped in (False, True)}
    return any(
        name in (to_object(line.as_py()) or ())
        for spelling in spellings
        for line in lines.filter(pc.match_substring(lines, spelling))
    )


def joined(texts: pa.Array) -> pa.Buffer:
    """The bytes of a string array without nulls, end to end and not copied."""
    start, end = offsets_of(texts)[[0, -1]]
    return texts.buffers()[2][start:end] if end > start else pa.py_buffer(b"")


def offsets_of(texts: pa.Array) -> NDArray[Any]:
    """Where each string starts in the array's buffer, and where the last ends."""
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets: NDArray[Any] = np.frombuffer(texts.buffers()[1], width)
    return offsets[texts.offset : texts.offset + len(texts) + 1]


def _narrowest_type(column: pa.Array) -> pa.DataType:
    if column.type == pa.int64() and not _may_have_rounded(column.cast(pa.float64(), safe=False)):
        return SMALL_INTEGERS
    return column.type


def _try_arrow(lines: pa.Array, names: Sequence[str] | None) -> pa.RecordBatch | None:
    """The named keys, or all keys for None, if this is the ordinary case."""
    if _has_deep_line(lines):
        return None
    sample = [to_object(line) or {} for line in lines[:: len(lines) // _SAMPLE + 1].to_pylist()]
    keys = list(dict.fromkeys(name for row in sample for name in row)) if names is None else names
    if names is None and len(keys) * len(lines) > len(joined(lines)):
        return None  # most cells would be null
    types = {
        name: _type_of_rare_key(lines, name) if column.type == pa.null() else column.type
        for name, column in _from_objects(sample, keys).items()
    }
    # A column that looks whole in the sample may have a fraction elsewhere.
    wider = {name: pa.float64() if kind == pa.int64() else kind for name, kind in types.items()}
    for attempt in [types] if wider == types else [types, wider]:
        with suppress(pa.ArrowInvalid):
            if batch := _read_with_arrow(lines, attempt, closed=names is not None):
                return batch if attempt is types else _narrowed(batch, types)
    return None


def _has_deep_line(lines: pa.Array) -> bool:
    """Only a long line with many brackets can be one, and those are quick to find."""
    ends = offsets_of(lines)
    if np.diff(ends).max(initial=0) <= 2 * MAX_DEPTH:
        return False
    data = np.frombuffer(joined(lines), np.uint8)
    openings = np.flatnonzero((data | 0x20) == ord("{"))  # [ differs from { only in that bit
    suspects = lines.filter(np.diff(openings.searchsorted(ends - ends[0])) > MAX_DEPTH)
    return len(suspects) > 0 and is_too_deep(joined(suspects).to_pybytes(), len(suspects))


def _read_with_arrow(
    lines: pa.Array, types: dict[str, pa.DataType], closed: bool
) -> pa.RecordBatch | None:
    """None or ArrowInvalid unless the result is what Python's parser would give."""
    # With this, as many objects as lines means that each line is exactly one object.
    if not pc.all(pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}"))).as_py():
        return None
    data = joined(lines)
    table = pyarrow.json.read_json(
        pa.BufferReader(data),
        pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1),
        pyarrow.json.ParseOptions(
            explicit_schema=pa.schema(types),
            unexpected_field_behavior="ignore" if closed else "error",
        ),
    )
    if not types or table.num_rows != len(lines) or any(map(_may_have_rounded, table.columns)):
        return None
    table.validate(full=True)  # half a surrogate pair is not UTF-8
    return table.combine_chunks().to_batches()[0]


def _narrowed(batch: pa.RecordBatch, types: dict[str, pa.DataType]) -> pa.RecordBatch:
    """Give their type back to the columns of whole numbers that were widened in vain."""
    for place, (name, kind) in enumerate(types.items()):
        with suppress(pa.ArrowInvalid):
            batch = batch.set_column(place, name, batch.column(place).cast(kind))
    return batch


def _type_of_rare_key(lines: pa.Array, name: str) -> pa.DataType:
    """The type of a key that had no value in the sample, such as a label that is mostly absent."""
    key = json.dumps(name, ensure_ascii=False)
    holding = lines.filter(pc.match_substring_regex(lines, rf"\Q{key}\E\s*:\s*[^n\s]"))
    rows = [to_object(line) or {} for line in holding[:_SAMPLE].to_pylist()]
    return _column([row.get(name) for row in rows]).type


def _may_have_rounded(column: pa.Array | pa.ChunkedArray) -> bool:
    if not pa.types.is_floating(column.type):
        return False
    size = pc.abs(column)
    return bool(
        pc.any(pc.and_(pc.greater_equal(size, _EXACT_INTEGERS), pc.is_finite(size))).as_py()
    )


def _from_objects(rows: list[dict[str, Any]], names: Sequence[str]) -> dict[str, pa.Array]:
    return {name: _column([row.get(name) for row in rows]) for name in names}


def _column(values: list[Any]) -> pa.Array:
    kinds = set(map(type, values)) - {type(None)}
    if not kinds:
        return pa.nulls(len(values))
    kind = float if kinds == {int, float} else kinds.pop() if len(kinds) == 1 else None
    if kind in _ARROW_TYPES:
        with suppress(pa.ArrowInvalid, OverflowError, UnicodeError):
            return pa.array(values, _ARROW_TYPES[kind])
    return pa.array([_as_text(value) for value in values], pa.string())


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        value = int(value)  # so that the keys 7 and 7.0 agree, as they do in a numeric column
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace")


def _as_batch(columns: dict[str, pa.Array], rows: int) -> pa.RecordBatch:
    # A batch with no columns would lose its length.
    return pa.record_batch(columns or {UNREADABLE_LINE: pa.nulls(rows, pa.string())})
