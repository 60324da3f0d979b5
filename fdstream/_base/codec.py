"""The one binary format for sketches, summaries and state: versioned, checksummed, never pickle.

    "FDST" | version u16 | CRC-32 u32 | header length u32 | JSON header | blobs

The header is `[kind, fields]`. An array or byte string in it is replaced by
`{"$blob": [offset, length, dtype, shape]}`, so user text belongs in values, never in dict keys.

Each kind declares its fields in a `Format`, and each dict nested in one in a `Record`. A new field
can have a default; any other change needs a migration, and golden files for the new version.
"""

import json
import struct
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from fdstream._base.errors import FormatError

T = TypeVar("T")
Fields = dict[str, Any]
Migration = Callable[[Fields], Fields]

_MAGIC = b"FDST"
_PREFIX = struct.Struct("<4sHII")


class Record:
    """The stored names of an object's attributes, so that renaming one cannot change a format.

    >>> from types import SimpleNamespace
    >>> Record("rows", total="_sum").of(SimpleNamespace(rows=2, _sum=0.5, cache=None))
    {'rows': 2, 'total': 0.5}
    """

    def __init__(self, /, *names: str, **attributes: str) -> None:
        self.attributes = {name: name for name in names} | attributes
        """By stored name."""

    def of(self, source: object) -> Fields:
        return {name: getattr(source, attribute) for name, attribute in self.attributes.items()}

    def arguments(self, fields: Fields) -> Fields:
        """The stored values by attribute, for a constructor."""
        return {attribute: fields[name] for name, attribute in self.attributes.items()}

    def restore(self, target: object, fields: Fields) -> None:
        for attribute, value in self.arguments(fields).items():
            setattr(target, attribute, value)


class Format(Record):
    """One kind of stored value.

    Args:
        defaults: the value of each field that stored data may lack.
        migrations: the first turns the fields of version 1 into those of version 2, and so on.
        attributes: for the fields whose attribute has another name.
    """

    def __init__(
        self,
        kind: str,
        *fields: str,
        defaults: Mapping[str, Any] | None = None,
        migrations: Sequence[Migration] = (),
        attributes: Mapping[str, str] | None = None,
    ) -> None:
        self.kind, self.version = kind, len(migrations) + 1
        self._defaults, self._migrations = dict(defaults or {}), migrations
        self._required = frozenset(fields)
        super().__init__(*fields, *self._defaults, **(attributes or {}))

    def pack(self, /, **fields: Any) -> bytes:
        """Encode JSON values, numeric arrays and byte strings, nested in lists and dicts."""
        if not self._required <= fields.keys() <= self.attributes.keys():
            raise TypeError(f"a {self.kind} has {sorted(self.attributes)}; got {sorted(fields)}")
        return _pack(self.kind, self.version, fields)

    def pack_object(self, source: object) -> bytes:
        return self.pack(**self.of(source))

    def unpack_object(self, kind: Callable[..., T], data: bytes) -> T:
        return kind(**self.arguments(self.unpack(data)))

    def unpack(self, data: bytes) -> Fields:
        """The fields of any version, as the newest has them. Arrays are writable copies."""
        version, fields = _unpack(self.kind, self.version, data)
        for migrate in self._migrations[version - 1 :]:
            fields = migrate(fields)
        fields = self._defaults | fields
        if fields.keys() != self.attributes.keys():
            names = ", ".join(sorted(fields.keys() ^ self.attributes.keys()))
            raise FormatError(f"this {self.kind} has other fields than its format: {names}")
        return fields


def _pack(kind: str, version: int, fields: Fields) -> bytes:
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
    return _PREFIX.pack(_MAGIC, version, zlib.crc32(body), len(header)) + body


def _unpack(kind: str, newest: int, data: bytes) -> tuple[int, Fields]:
    if bytes(data[:4]) != _MAGIC:
        raise FormatError(f"this is not an fdstream {kind}")
    if len(data) < _PREFIX.size:
        raise FormatError(f"this {kind} is truncated")
    _, version, checksum, header_size = _PREFIX.unpack_from(data)
    if version > newest:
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
    return version, dict(fields)
