"""A place in a watched file, with the hash of all that comes before it."""

from collections.abc import Callable
from functools import cached_property

from fdstream.io.prefix_hashes import PrefixHasher, PrefixHashes
from fdstream.io.watch.csv_records import CsvRecords
from fdstream.io.watch.listing import Entry
from fdstream.io.watch.parquet_records import ParquetRecords
from fdstream.io.watch.records import LARGEST_READ, JsonRecords, Records

SMALLEST_READ = 2**12

_FIRST_RECORDS = 32  # records by which copies are recognised: more than a shared banner has
_SHORTEST_RECORD = 16  # bytes, as a guess that keeps a seek from reading far past its target
_READERS: dict[str, Callable[[Entry], Records]] = {
    "csv": CsvRecords,
    "jsonl": JsonRecords,
    "parquet": ParquetRecords,
}


def open_records(entry: Entry) -> Records:
    return _READERS[entry.format](entry)


class Cursor:
    """The tail, a last line with no ending, can be passed too. If it grows, it is unread again."""

    def __init__(self, entry: Entry) -> None:
        self.records = open_records(entry)
        self.unread: list[bytes] = []
        """The whole records that have been read ahead."""
        self.is_at_end = False
        self.passed_tail = b""
        self._first_hashes: list[int] = []
        while len(self._first_hashes) < _FIRST_RECORDS and not self.is_at_end:
            self.read_ahead(SMALLEST_READ)

    @cached_property
    def _hasher(self) -> PrefixHasher:
        return PrefixHasher(dense=0, spread=4, seed=self.records.context)

    @property
    def whole(self) -> int:
        """How many whole records have been passed."""
        return self._hasher.count if self._first_hashes else 0

    @property
    def count(self) -> int:
        return self.whole + bool(self.passed_tail)

    @property
    def hashes(self) -> PrefixHashes:
        tail = {self.count: self._hasher.digest_with(self.passed_tail)} if self.passed_tail else {}
        return self._hasher.hashes | tail if self.count else {}

    @property
    def digest(self) -> str | None:
        return self.hashes.get(self.count)

    @property
    def unread_tail(self) -> bytes:
        tail = self.records.tail if self.is_at_end else b""
        return b"" if tail == self.passed_tail else tail

    @property
    def is_after_partial(self) -> bool:
        """Whether the last record that was passed may be half written."""
        return bool(self.passed_tail) and not self.records.is_tail_whole

    def read_ahead(self, size: int) -> None:
        records = self.records.read(size)
        self.is_at_end = not records
        self._first_hashes += map(
            self._record_hash, records[: _FIRST_RECORDS - len(self._first_hashes)]
        )
        if records and self.passed_tail:
            if records[0] == self.passed_tail:
                self._hasher.add([records.pop(0)])
            self.passed_tail = b""
        self.unread += records

    def advance(self, count: int) -> None:
        """Pass so many unread records. One more than there are is the tail."""
        if count > len(self.unread):
            self.passed_tail = self.records.tail
        if count:
            self._hasher.add(self.unread[:count])
            del self.unread[:count]

    def seek(self, count: int) -> bool:
        """Go forward until `count` records are passed, or return False at the file's end."""
        while (left := count - self.count) > 0:
            if self.unread:
                self.advance(min(left, len(self.unread)))
            elif not self.is_at_end:
                self.read_ahead(min(SMALLEST_READ + left * _SHORTEST_RECORD, LARGEST_READ))
            elif self.unread_tail:
                self.advance(1)
            else:
                return False
        return True

    def has_more(self) -> bool:
        """Whether anything follows, to be served or reported."""
        while not self.unread and not self.is_at_end:
            self.read_ahead(SMALLEST_READ)
        return bool(self.unread or self.unread_tail or self.records.fault)

    def starts_like(self, other: "Cursor") -> bool:
        """Whether one of the two files may be a copy of the other, or of its beginning."""
        mine, theirs = (
            self._first_hashes or self._tail_only(),
            other._first_hashes or other._tail_only(),
        )
        return (
            bool(mine and theirs)
            and mine[0] == theirs[0]
            and mine[: len(theirs)] == theirs[: len(mine)]
        )

    def _tail_only(self) -> list[int]:
        return [self._record_hash(self.records.tail)] if self.records.tail else []

    def _record_hash(self, record: bytes) -> int:
        return hash((self._context, record))

    @cached_property
    def _context(self) -> bytes:
        return self.records.context
