"""Lines of JSON as Python objects."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, TypedDict

import msgspec
import numpy as np

MAX_DEPTH = 128
"""Of objects and lists in a row, itself included. Far deeper, Python's recursion would run out."""

Text = str | bytes

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)


def to_value(text: Text) -> Any:
    """The JSON value, or None if there is none or it is nested too deep."""
    if len(text) > 2 * MAX_DEPTH and is_too_deep(text):
        return None
    try:
        return msgspec.json.decode(text)
    except ValueError:
        pass
    with suppress(ValueError):  # Python writes NaN, and JavaScript half a surrogate pair
        return json.loads(text if isinstance(text, str) else text.decode())
    return None


def to_object(line: Text) -> dict[str, Any] | None:
    return row if isinstance(row := to_value(line), dict) else None


def to_objects(lines: Sequence[Any], keys: Sequence[str] | None = None) -> list[Any]:
    """`to_object` of each line. Keys other than `keys` may be left out, which is quicker."""
    with suppress(ValueError, RecursionError):
        rows = list(map(_decoder(None if keys is None else tuple(keys)), lines))
        long = [line for line in lines if len(line) > 2 * MAX_DEPTH]
        if not long or not is_too_deep(long[0][:0].join(long), len(long)):
            return rows
    return list(map(to_object, lines))


def is_too_deep(text: Text, count: int = 1) -> bool:
    """Whether any of `count` JSON objects, laid end to end, is nested more than MAX_DEPTH deep."""
    data = text if isinstance(text, bytes) else text.encode(errors="replace")
    openings = (np.frombuffer(data, np.uint8) | 0x20) == ord("{")  # [ differs only in that bit
    if np.count_nonzero(openings) - count < MAX_DEPTH:
        return False
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(data.translate(None, _NOT_STRUCTURE), np.uint8)
    is_in_string = np.logical_xor.accumulate(marks == ord('"'))
    depths = _DEPTH_CHANGE[marks[~is_in_string]].cumsum(dtype=np.int32)
    return bool(depths.max(initial=0) > MAX_DEPTH)


@lru_cache
def _decoder(keys: tuple[str, ...] | None) -> Callable[[Text], Any]:
    if keys is None:
        return msgspec.json.Decoder(dict).decode
    row = TypedDict("row", dict.fromkeys(keys, Any), total=False)  # type: ignore[misc]
    return msgspec.json.Decoder(row).decode
