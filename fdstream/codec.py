"""The one binary format for sketches, summaries and state: versioned, checksummed, never pickle.

    "FDST" | version u16 | CRC-32 u32 | header length u32 | JSON header | blobs

The header is `[kind, fields]`. An array or byte string in it is replaced by
`{"$blob": [offset, length, dtype, shape]}`, so user text belongs in values, never in dict keys.
"""

import json
import struct
import zlib
from typing import Any

import numpy as np

from fdstream.errors import FormatError

# A kind that is not here has version 1. Each kind's reader opens all of its versions.
VERSIONS = {"save": 2, "timeline": 2, "scorekeeper": 2, "join": 2, "ids": 2}
_MAGIC = b"FDST"
_PREFIX = struct.Struct("<4sHII")


def pack(kind: str, /, **fields: Any) -> bytes:
    """Encode JSON values, numeric arrays and byte strings, nested in lists and dicts."""
    blobs: list[bytes] = []
    size = 0

    def set_aside(value: Any) -> Any:
        nonlocal size
        if isinstance(value, np.generic):
            return value.item()
        is_array = isinstance(value, np.ndarray)
        blob = value.tobytes() if is_array else bytes(memoryview(value))
        place = [size, len(blob), *((value.dtype.str, value.shape) if is_array else (None, None))]
        blobs.append(blob)
        size += len(blob)
        return {"$blob": place}

    header = json.dumps([kind, fields], default=set_aside, separators=(",", ":")).encode()
    body = b"".join([header, *blobs])
    return _PREFIX.pack(_MAGIC, VERSIONS.get(kind, 1), zlib.crc32(body), len(header)) + body


def unpack(kind: str, data: bytes) -> dict[str, Any]:
    """Decode what `pack` made of this `kind`. Arrays come back as writable copies."""
    if bytes(data[:4]) != _MAGIC:
        raise FormatError(f"this is not an fdstream {kind}")
    if len(data) < _PREFIX.size:
        raise FormatError(f"this {kind} is truncated")
    _, version, checksum, header_size = _PREFIX.unpack_from(data)
    if version > (newest := VERSIONS.get(kind, 1)):
        raise FormatError(
            f"this {kind} has format {version}, newer than format {newest} that this release "
            "reads; upgrade fdstream"
        )
    body = memoryview(data)[_PREFIX.size :]
    if zlib.crc32(body) != checksum:
        raise FormatError(f"this {kind} is truncated or damaged: its checksum does not match")

    def bring_back(item: dict[str, Any]) -> Any:
        if "$blob" not in item:
            return item
        offset, length, dtype, shape = item["$blob"]
        blob = body[header_size + offset : header_size + offset + length]
        return bytes(blob) if dtype is None else np.frombuffer(blob, dtype).reshape(shape).copy()

    try:
        found, fields = json.loads(bytes(body[:header_size]), object_hook=bring_back)
    except (ValueError, TypeError) as error:
        raise FormatError(f"this {kind} is damaged: {error}") from error
    if found != kind:
        raise FormatError(f"this is an fdstream {found}, not a {kind}")
    return dict(fields)
