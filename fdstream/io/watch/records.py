"""A watched file as a sequence of records: the bytes of each row, which are hashed and decoded."""

import codecs
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator

import pyarrow as pa

from fdstream._base.errors import InputError
from fdstream.io.jsonl import encode
from fdstream.io.lines import TOO_LONG, LineSplitter, Overlong, decode_lines
from fdstream.io.messages import Row, decode
from fdstream.io.text import wrong_encoding
from fdstream.io.watch.content import Content
from fdstream.io.watch.listing import Entry

Item = Row | tuple[bytes, str]
"""A row, or an unreadable record with the reason."""

LARGEST_READ = 2**20


class Records(ABC):
    """Reads on from where it stopped. Raises `FileChanged` if that is no longer possible."""

    def __init__(self, entry: Entry) -> None:
        self._entry = entry
        self.error: str | None = None
        """Why nothing more can be read."""

    @property
    def context(self) -> bytes:
        """The partition and any header, which seed the hashes. Known once there is a record."""
        return encode(self._entry.partition)

    @property
    def tail(self) -> bytes:
        """The record after the last line ending, which may be half written."""
        return b""

    @property
    def is_tail_whole(self) -> bool | None:
        """None if that is unknown."""
        return None

    @property
    def fault(self) -> str | None:
        """What is wrong with the file if it ends here."""
        return self.error

    def read(self, size: int) -> list[bytes]:
        """About `size` bytes of whole records; none only at the file's present end."""
        if self.error is None:
            try:
                return self._read(size)
            except UnicodeError:
                self.error = str(wrong_encoding(self._entry.path, self._entry.options))
            except zlib.error as error:
                self.error = f"it is damaged or not gzip: {error}"
            except (InputError, OSError, OverflowError, ValueError, pa.ArrowException) as error:
                self.error = str(error)
        return []

    def decode(self, records: list[bytes]) -> list[Item]:
        """One item for each record."""
        items = self._decode(records) if records else []
        if partition := self._entry.partition:
            return [partition | item if isinstance(item, dict) else item for item in items]
        return items

    def __iter__(self) -> Iterator[bytes]:
        size = 2**12
        while records := self.read(size):
            yield from records
            size = min(2 * size, LARGEST_READ)
        if self.tail:
            yield self.tail

    @abstractmethod
    def _read(self, size: int) -> list[bytes]: ...

    @abstractmethod
    def _decode(self, records: list[bytes]) -> list[Item]: ...


class TextRecords(Records):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._content = Content(entry.path, entry.options)
        self._splitter = LineSplitter(keep_endings=True)
        self._to_skip = entry.options.skip_lines
        self._is_at_start = True
        self._follows_return = False

    @property
    def fault(self) -> str | None:
        return self.error or ("it is truncated" if self._content.is_truncated else None)

    @property
    def _unfinished(self) -> bytes:
        return b"" if self._to_skip else self._splitter.unfinished

    def _read(self, size: int) -> list[bytes]:
        while block := self._content.read(size):
            if self._is_at_start:
                block = self._without_preamble(block)
            if records := self._records(self._after_skipped(self._splitter.split(block))):
                return records
            size = min(2 * size, LARGEST_READ)
        return []

    def _without_preamble(self, block: bytes) -> bytes:
        # A log that is truncated under a writer that keeps its offset starts with zeros.
        block = block.lstrip(b"\0").removeprefix(codecs.BOM_UTF8)
        if b"\0" in block[:4]:
            raise wrong_encoding(self._entry.path, self._entry.options)
        self._is_at_start = not block
        return block

    def _after_skipped(self, lines: list[bytes]) -> list[bytes]:
        start = 0
        while self._to_skip and start < len(lines):
            # A read can end between the two bytes of one line ending.
            self._to_skip -= not (self._follows_return and lines[start] == b"\n")
            self._follows_return, start = lines[start].endswith(b"\r"), start + 1
        return lines[start:]

    @abstractmethod
    def _records(self, lines: list[bytes]) -> list[bytes]:
        """The records that these lines complete, without blank ones."""


class JsonRecords(TextRecords):
    _has_records = False

    @property
    def tail(self) -> bytes:
        return self._unfinished.strip()

    @property
    def is_tail_whole(self) -> bool:
        return self.tail.endswith(b"}") and isinstance(decode(self.tail), dict)

    def _records(self, lines: list[bytes]) -> list[bytes]:
        stripped = (line if type(line) is Overlong else line.strip() for line in lines)
        records = list(filter(None, stripped))
        if not self._has_records and records[:1] in ([b"["], [b"{"]):
            raise InputError("it is JSON but not JSON Lines, which has one object on each line")
        self._has_records |= bool(records)
        return records

    def _decode(self, records: list[bytes]) -> list[Item]:
        if not (polled := decode_lines(records)).malformed:
            return list(polled.rows)
        rows = (TOO_LONG if isinstance(record, Overlong) else decode(record) for record in records)
        pairs = zip(records, rows, strict=True)
        return [(bytes(record), row) if isinstance(row, str) else row for record, row in pairs]
