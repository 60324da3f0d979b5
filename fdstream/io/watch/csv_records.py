"""The records of a watched CSV file. A quoted cell can carry one over several lines."""

import io

import pyarrow as pa

from fdstream._base.errors import InputError
from fdstream.io.csv_input import DELIMITERS, CsvParser
from fdstream.io.csv_quoting import open_cell_pattern
from fdstream.io.lines import EXCERPT, TOO_LONG, Overlong
from fdstream.io.text import LONGEST_ROW, TextFile
from fdstream.io.watch.listing import Entry
from fdstream.io.watch.records import Item, TextRecords
from fdstream.parse.internal_columns import UNREADABLE_LINE

_SAMPLE_LINES = 20
_WRONG_COLUMNS = "the line does not have the file's columns"


class CsvRecords(TextRecords):
    def __init__(self, entry: Entry) -> None:
        super().__init__(entry)
        self._header = b""
        self._parser: CsvParser | None = None
        self._delimiters = DELIMITERS.encode()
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
        return bool(open_cell_pattern(self._delimiters, self._entry.options.escape).fullmatch(text))

    def _is_blank(self, record: bytes) -> bool:
        return not record.strip(b' \t\r\n"' + self._delimiters)

    def _read_header(self, header: bytes, lines: list[bytes]) -> None:
        if isinstance(header, Overlong):
            raise InputError(f"its header is longer than {LONGEST_ROW // 2**20} MB")
        sample = b"".join(lines).decode(errors="replace")
        head = io.StringIO(f"{header.decode()}\n{sample}".removeprefix("\ufeff"), newline="")
        parser = CsvParser(TextFile(self._entry.path, head), self._entry.options)
        parser.check_header_width()
        self._parser, self._header, self._delimiters = parser, header, parser.delimiter.encode()

    def _decode(self, records: list[bytes]) -> list[Item]:
        assert self._parser is not None  # a header comes before any record
        if Overlong in map(type, records):
            reason = TOO_LONG
        else:
            try:
                items = _items(self._parser.parse(b"\n".join(records).decode()))
                if len(items) == len(records):
                    return items
                reason = _WRONG_COLUMNS
            except UnicodeDecodeError:
                reason = "the line is not UTF-8; name its encoding with --encoding"
            except InputError:
                reason = 'the line has \\" inside a quoted cell (see --escape)'
        if half := len(records) // 2:  # bisect, to find the bad records
            return self._decode(records[:half]) + self._decode(records[half:])
        return [(bytes(records[0]), reason)]


def _items(batch: pa.RecordBatch | None) -> list[Item]:
    return [
        row if (line := row.pop(UNREADABLE_LINE, None)) is None else (line.encode(), _WRONG_COLUMNS)
        for row in ([] if batch is None else batch.to_pylist())
    ]
