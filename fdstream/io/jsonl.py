"""The one way a row becomes JSON."""

import base64
import json
import math
import secrets
from collections.abc import Mapping, Sequence
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import lru_cache
from typing import Any

import numpy as np

from fdstream._base.durations import to_datetime
from fdstream.parse.column_paths import as_dict
from fdstream.parse.values import to_text

_SEPARATOR = secrets.randbits(62)
"""Separates rows that are encoded as one array. It is random, so no row holds it."""


def encode(row: object) -> bytes:
    """A row, or any value, as JSON in UTF-8. Times are ISO, bytes base64, and NaN null.

    There is no line ending. Saves hold hashes of this spelling, so it must not change.

    >>> encode({"on": date(2026, 3, 1), "values": [1.0, float("nan")]})
    b'{"on":"2026-03-01","values":[1.0,null]}'
    """
    try:
        text = _ENCODER.encode(row)
    except (ValueError, TypeError):
        text = _ENCODER.encode(_cleaned(row))
    return text.encode(errors="backslashreplace")  # half a surrogate pair stays a JSON escape


def encode_all(rows: Sequence[Mapping[str, Any]]) -> list[bytes]:
    """`encode` of each row, in one call to the encoder."""
    if not rows:
        return []
    separated: list[Any] = [_SEPARATOR] * (2 * len(rows) - 1)
    separated[::2] = rows
    return encode(separated)[1:-1].split(b",%d," % _SEPARATOR)


def to_plain(value: Any) -> Any:
    """What stands in JSON for a value of a type that JSON lacks."""
    if type(value) is datetime and value.tzinfo is UTC:
        return _in_utc(value)
    if isinstance(value, np.datetime64):
        value = value.astype("datetime64[us]").item()
    elif hasattr(value, "tolist"):  # NumPy's, or a tensor
        return _cleaned(value.tolist())
    elif hasattr(value, "micros"):  # Beam's Timestamp
        value = to_datetime(value.micros)
    if isinstance(value, date | time):
        return value.isoformat().replace("+00:00", "Z") if value == value else None
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, Decimal) and value.is_finite():
        if value.as_tuple().exponent == 0:  # as warehouses export whole numbers, ids among them
            return int(value)
        return float(value) if Decimal(repr(float(value))) == value else to_text(value)
    if (fields := as_dict(value)) is not None:
        return _cleaned(fields)
    return to_text(value) or None


@lru_cache(maxsize=256)
def _in_utc(moment: datetime) -> str:
    """Row after row has the same `model_time`."""
    return moment.isoformat().replace("+00:00", "Z")


def _cleaned(value: Any) -> Any:
    """Without the numbers and keys that JSON cannot hold."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        # A comprehension would take a second frame for each level, and so fail at half the depth.
        keys = [key if isinstance(key, str) else to_text(key) for key in value]
        return dict(zip(keys, map(_cleaned, value.values()), strict=True))
    return list(map(_cleaned, value)) if isinstance(value, list | tuple) else value


_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=to_plain
)
