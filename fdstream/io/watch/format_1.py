"""Continues from a save of format 1, which knew a file by its name and its first row."""

import sys
import time
import zlib
from collections import defaultdict
from itertools import islice
from typing import Any, NamedTuple

from fdstream.io.jsonl import encode
from fdstream.io.options import format_of
from fdstream.io.watch.cursor import Cursor, open_records
from fdstream.io.watch.listing import Entry
from fdstream.io.watch.records import Records

_LONGEST_CUT = 4096  # bytes of a half-written line that can be recognised


class _Format1Prefix(NamedTuple):
    """Stored as a list, so the order of the fields is fixed."""

    version: str
    """Its size and time of change, once the file had been read to its end."""
    items: int
    first: int
    last: int
    """The checksums of the first and the last item that were read."""


class Format1History:
    """Each entry is kept until a file is found to hold its rows; then `History` takes over."""

    def __init__(self, prefixes: dict[str, list[Any]], until: int | None = None) -> None:
        self._prefixes = {name: _Format1Prefix(*prefix) for name, prefix in prefixes.items()}
        self._by_first = defaultdict(list)
        for name, prefix in self._prefixes.items():
            self._by_first[prefix.first].append(name)
        if until is None:
            versions = [prefix.version.rpartition(" at ") for prefix in self._prefixes.values()]
            until = max((int(at) for _, has, at in versions if has), default=time.time_ns())
        self._until = until

    def to_json(self) -> list[Any]:
        return [{name: list(prefix) for name, prefix in self._prefixes.items()}, self._until]

    def skip_read(self, cursor: Cursor, entry: Entry) -> None:
        count, name = self._find(entry)
        cursor.seek(count)
        if name:
            del self._prefixes[name]

    def _find(self, entry: Entry) -> tuple[int, str | None]:
        """How many of the file's records had been read, and the name that they had then."""
        own, status = self._prefixes.get(entry.name), entry.status
        if own and own.version == f"{status.st_size} bytes at {status.st_mtime_ns}":
            return own.items, entry.name
        found = max(self._matches(entry) if self._prefixes else (), default=None)
        # Format 1 passed over names such as app.jsonl.1, and forgot what they had been called.
        is_rotated = not (entry.options.format or format_of(entry.path))
        if found is None and is_rotated and status.st_mtime_ns <= self._until:
            return sys.maxsize, None
        return (found[0], found[2]) if found else (0, None)

    def _matches(self, entry: Entry) -> list[tuple[int, bool, str]]:
        records = open_records(entry)
        remaining = iter(records)
        if (record := next(remaining, None)) is None:
            return []
        names = self._by_first.get(_checksum(records, record), ())
        prefixes = sorted((self._prefixes[n].items, n) for n in names if n in self._prefixes)
        found, passed = [], 1
        for items, name in prefixes:
            if items > passed:
                record, passed = next(islice(remaining, items - passed - 1, None), None), items
            if record is None:
                break
            last, is_own = self._prefixes[name].last, name == entry.name
            if _checksum(records, record) == last:
                found.append((items, is_own, name))
            elif (is_own or len(prefixes) == 1) and _was_cut(records, record, last):
                found.append((items - 1, is_own, name))
        return found


def _was_cut(records: Records, record: bytes, checksum: int) -> bool:
    """Whether the checksum is that of a beginning of this line."""
    ends = range(1, min(len(record), _LONGEST_CUT))
    return type(record) is bytes and any(
        _checksum(records, record[:end]) == checksum for end in ends
    )


def _checksum(records: Records, record: bytes) -> int:
    return zlib.crc32(encode(records.decode([record])[0]))
