"""Columns out of lines of JSON. A column of mixed or nested values is JSON text."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from fdstream.parse.column_paths import roots_of, values_at
from fdstream.parse.columns import packed
from fdstream.parse.internal_columns import UNREADABLE_LINE
from fdstream.parse.json_lines import to_object, to_objects

SMALL_INTEGERS = pa.int32()
"""Stands for whole numbers that a float64 holds exactly, so that they can share its column."""

_CHUNK = 256
_EXACT_INTEGERS = 2**53
_ENCODER = json.JSONEncoder(ensure_ascii=False)


def extract(lines: pa.Array, paths: Sequence[str]) -> pa.RecordBatch:
    """One row per line, with the value at each path, null where absent."""
    if pc.match_substring(
        lines[:_CHUNK], "NaN"
    ).true_count:  # NaN needs the slow parser, so make it null
        lines = pc.replace_substring_regex(lines, r'(\w": ?)NaN', r"\1null")
    roots = [root for path in paths for root in roots_of(path)]
    return _as_batch(lines, roots, paths, values_at)


def top_level(lines: pa.Array, keys: Sequence[str]) -> pa.RecordBatch:
    """As `extract`, for keys that are not to be taken as paths."""
    return _as_batch(lines, keys, keys, lambda rows, key: map(dict.get, rows, repeat(key)))


def key_types(lines: pa.Array) -> Iterator[tuple[str, pa.DataType]]:
    """Every key with its type, or SMALL_INTEGERS. A row that lacks a key costs nothing."""
    values = defaultdict[str, list[Any]](list)
    for rows in _objects(lines):
        by_keys = defaultdict(list)
        for row in filter(None, rows):
            by_keys[tuple(row)].append(row.values())
        for keys, alike in by_keys.items():
            for key, of_key in zip(keys, zip(*alike, strict=True), strict=True):
                values[key] += of_key
    for key, present in values.items():
        key.encode()  # raises for half a surrogate pair, which cannot name a column
        column = _typed(present)
        kind = pa.string() if column is None else column.type
        if kind == pa.int64() and max(map(abs, filter(None, present)), default=0) < _EXACT_INTEGERS:
            kind = SMALL_INTEGERS
        yield key, kind


def holds_key(lines: pa.Array, key: str) -> bool:
    spellings = {json.dumps(key, ensure_ascii=escaped) for escaped in (False, True)}
    return any(
        key in (to_object(line.as_py()) or ())
        for spelling in spellings
        for line in lines.filter(pc.match_substring(lines, spelling))
    )


def to_column(values: list[Any]) -> pa.Array:
    column = _typed(values)
    return pa.array(map(_as_text, values), pa.string()) if column is None else column


def _as_batch(
    lines: pa.Array,
    keys: Sequence[str],
    names: Sequence[str],
    values_of: Callable[[list[Any], str], Iterable[Any]],
) -> pa.RecordBatch:
    values: dict[str, list[Any]] = {name: [] for name in names}
    broken: list[bool] = []
    for rows in _objects(lines, keys):
        broken += [row is None for row in rows]
        rows = [row or {} for row in rows] if None in rows else rows
        for name, column in values.items():
            column += values_of(rows, name)
    columns = {name: to_column(column) for name, column in values.items()}
    if any(broken) or not names:  # a batch with no columns would lose its length
        columns[UNREADABLE_LINE] = pc.if_else(pa.array(broken, pa.bool_()), lines, None)
    return pa.record_batch(columns)


def _objects(lines: pa.Array, keys: Sequence[str] | None = None) -> Iterator[list[Any]]:
    """A few at a time, so that they stay in cache and the garbage collector meets few."""
    texts = lines.to_numpy(zero_copy_only=False)
    for start in range(0, len(texts), _CHUNK):
        yield to_objects(texts[start : start + _CHUNK].tolist(), keys)


def _typed(values: list[Any]) -> pa.Array | None:
    """None if the values are nested or of several types."""
    if all(value is None for value in values):
        return pa.nulls(len(values))
    return None if isinstance(column := packed(values, least=1), list) else column


def _as_text(value: Any) -> bytes | None:
    if value is None:
        return None
    if isinstance(value, float) and value.is_integer() and abs(value) < _EXACT_INTEGERS:
        value = int(value)  # so that the keys 7 and 7.0 agree, as they do in a numeric column
    text = value if isinstance(value, str) else _ENCODER.encode(value)
    return text.encode(errors="backslashreplace")
