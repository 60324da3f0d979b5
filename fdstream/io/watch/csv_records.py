"""The records of a watched CSV file. A quoted cell can carry one over several lines."""

import re
from dataclasses import replace
from functools import lru_cache
from tempfile import NamedTemporaryFile

from fdstream._base.errors import InputError
from fdstream.io.csv_input import CsvFile
from fdstream.io.lines import EXCERPT, TOO_LONG, Overlong
from fdstream.io.text import LONGEST_ROW
from fdstream.io.watch.listing import Entry
from fdstream.io.watch.records import Item, TextRecords
from fdstream.parse.marks import UNREADABLE_LINE

_ANY_DELIMITER = b",;\t|"
_SAMPLE_LINES = 20
_WRONG_COLUMNS = "the line does not have the file's columns"


class CsvRecords(TextRecords):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._header = b""
        self._parser: _Parser | None = None
        self._in_quotes = bytearray()
        """The lines so far of a record whose last cell is still open."""

    @property
    def context(self) -> bytes:
        return super().context + self._header

    @property
    def tail(self) -> bytes:
        tail = bytes(self._in_quotes) + self._unfinished
        return tail if self._header and not self._is_blank(tail) else b""

    @property
    def is_tail_whole(self) -> bool | None:
        if self._content.is_truncated or self._ends_in_quotes(self.tail):
            return False
        return True if self._content.is_complete else None

    @property
    def _delimiters(self) -> bytes:
        return self._parser.delimiter if self._parser else _ANY_DELIMITER

    def _records(self, lines: list[bytes]) -> list[bytes]:
        records = []
        for at, line in enumerate(lines):
            if self._in_quotes or b'"' in line or type(line) is Overlong:
                record = self._joined(line)
            else:
                record = line.rstrip(b"\r\n")
            if self._is_blank(record):
                continue
            if self._header:
                records.append(record)
            else:
                self._read_header(record, lines[at + 1 : at + _SAMPLE_LINES])
        return records

    def _joined(self, line: bytes) -> bytes:
        """The record that this line ends, if it ends one."""
        earlier = self._in_quotes
        if isinstance(line, Overlong) or len(earlier) + len(line) > LONGEST_ROW:
            self._in_quotes = bytearray()
            return Overlong((earlier[:EXCERPT] + line)[:EXCERPT])
        if self._ends_in_quotes(b'"' + line if earlier else line):
            earlier += line
            return b""
        self._in_quotes = bytearray()
        return bytes(earlier) + line.rstrip(b"\r\n")

    def _ends_in_quotes(self, text: bytes) -> bool:
        return bool(_open_cell(self._delimiters, self._entry.options.escape).fullmatch(text))

    def _is_blank(self, record: bytes) -> bool:
        return not record.strip(b' \t\r\n"' + self._delimiters)

    def _read_header(self, header: bytes, lines: list[bytes]) -> None:
        if isinstance(header, Overlong):
            raise InputError(f"its header is longer than {LONGEST_ROW // 2**20} MB")
        sample = b"".join(lines).decode(errors="replace")
        self._parser = _Parser(f"{header.decode()}\n{sample}", self._entry)
        self._header = header

    def _decode(self, records: list[bytes]) -> list[Item]:
        assert self._parser is not None  # a header comes before any record
        if Overlong in map(type, records):
            reason = TOO_LONG
        else:
            try:
                items = self._parser.items(b"\n".join(records).decode())
                if len(items) == len(records):
                    return items
                reason = _WRONG_COLUMNS
            except UnicodeDecodeError:
                reason = "the line is not UTF-8; name its encoding with --encoding"
            except InputError:
                reason = 'the line has \\" inside a quoted cell (see --escape)'
        if half := len(records) // 2:
            return self._decode(records[:half]) + self._decode(records[half:])
        return [(bytes(records[0]), reason)]


class _Parser(CsvFile):
    """Learns the layout from the file's first whole lines, and then parses any text in it."""

    def __init__(self, head: str, entry: Entry) -> None:
        options = replace(entry.options, encoding="utf-8", skip_lines=0, compression=None)
        with NamedTemporaryFile() as sample:
            sample.write(head.encode())
            sample.flush()
            try:
                super().__init__(sample.name, options)
                self._check_header_width()
            except InputError as error:
                raise InputError(str(error).replace(sample.name, entry.path)) from error
        self.delimiter = self._delimiter.encode()

    def items(self, text: str) -> list[Item]:
        batch = self._parse(text)
        return [
            row
            if (line := row.pop(UNREADABLE_LINE, None)) is None
            else (line.encode(), _WRONG_COLUMNS)
            for row in ([] if batch is None else batch.to_pylist())
        ]


@lru_cache
def _open_cell(delimiters: bytes, escape: str | None) -> re.Pattern[bytes]:
    """Matches text whose last cell is open. A quote is special only at the start of a cell."""
    marks = re.escape(delimiters)
    opened = rb'"(?s:[^"\\]++|\\.|"")*+' if escape == "backslash" else rb'"(?:[^"]++|"")*+'
    return re.compile(rb'(?:(?:%b"|(?!"))[^%b]*+[%b])*+%b' % (opened, marks, marks, opened))
