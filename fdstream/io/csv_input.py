"""CSV to batches in which every cell is its text, so that it can be written back unchanged."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fdstream._base.errors import InputError
from fdstream.io.csv_quoting import count_quotes, needs_backslash, with_doubled_quotes
from fdstream.io.options import FileOptions
from fdstream.io.text import LONGEST_ROW, Progress, TextFile, open_text, wrong_encoding
from fdstream.parse.columns import as_mask
from fdstream.parse.internal_columns import DECIMAL, HEADER, UNREADABLE_LINE
from fdstream.parse.named_columns import missing_column, repeated_column

DELIMITERS = "\t;,|"  # of two that fit equally, the first is less likely to be part of a cell
_HEAD = 2**16  # characters from which the delimiter and the decimal marks are taken
_MOST_TITLE_LINES = 20
_MOST_STRAY_ROWS = 3
_SENTINEL = "\0end of block"
_MOST_LINES_IN_A_CELL = 1000  # only a guess at where to cut a block; longer cells are read too
# 1,234 and 1.234 are no evidence: either mark may separate thousands.
_FRACTION = re.compile(r"(?![+-]?[1-9]\d{0,2}[.,]\d{3}$)[+-]?\d*([.,])\d+(?:[eE][+-]?\d+|\s?%)?")


class CsvParser:
    """Learns a file's layout from its first lines, and then parses any block of its rows.

    Blank rows are skipped. A row with too few or too many cells is an unreadable line.
    """

    def __init__(self, file: TextFile, options: FileOptions) -> None:
        self.path, self._options = file.path, options
        (above, header), head = _header_of(file, options), file.block(_HEAD)
        if "\0" in header:
            raise wrong_encoding(self.path, options)
        marks = options.delimiter or DELIMITERS
        header, head = self._standard_quotes(header, marks), self._standard_quotes(head, marks)
        self.delimiter = options.delimiter or _delimiter_of(header, head)
        try:
            cells = next(_records(header, self.delimiter), [])
        except csv.Error as error:
            raise InputError(f"the header of {self.path} is not CSV: {error}") from error
        rows = _some_records(head, self.delimiter)
        self._first_rows = dict(enumerate(rows[:_MOST_TITLE_LINES], options.skip_lines + above + 1))
        if options.unnamed_column and _extra_cells(len(cells), rows):
            cells.insert(0 if options.unnamed_column == "first" else len(cells), "")
        self._is_header_short = not _is_blank(_extra_cells(len(cells), rows))
        self._usual_width = len(cells) if self._is_header_short else _usual_width(cells, rows)
        self.schema = pa.schema(
            pa.field(name, pa.string(), metadata={DECIMAL: mark, HEADER: cell})
            for name, cell, mark in zip(
                _names_for(cells), cells, self._decimal_marks(rows, len(cells)), strict=True
            )
        )

    def check_header_width(self) -> None:
        if self._is_header_short:
            raise self._short_header()

    def _short_header(self) -> InputError:
        return InputError(
            f"the rows of {self.path} have one more cell than its header; say which column has "
            "no name with --unnamed-column first (as with R's row names) or last"
        )

    def _standard_quotes(self, text: str, delimiters: str) -> str:
        if self._options.escape is None and needs_backslash(text, delimiters):
            raise InputError(
                f'{self.path} has \\" inside quoted cells; give --escape backslash if that is a '
                "quote, as in Spark's CSV, or else --escape quote"
            )
        return with_doubled_quotes(text, delimiters, self._options.escape)

    def parse(self, text: str) -> pa.RecordBatch | None:
        """The rows of a block, or None if it ends inside quotes, which swallow the sentinel row."""
        sentinel = "\n" + _SENTINEL + self.delimiter * (len(self.schema) - 1) + "\n"
        data = (self._standard_quotes(text, self.delimiter) + sentinel).encode()
        skipped: list[tuple[int, str]] = []

        def skip(row: pyarrow.csv.InvalidRow) -> str:
            skipped.append((row.number - 1, row.text))
            return "skip"

        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=self.schema.names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=skip
            ),
            pyarrow.csv.ConvertOptions(column_types=self.schema, check_utf8=False),
        )
        if not len(table) or table.column(0)[-1].as_py() != _SENTINEL:
            return None
        columns = [column.chunk(0) for column in table.combine_chunks().columns]
        batch = pa.record_batch(columns, self.schema)[:-1]
        return _without_blank_rows(self._unskip(batch, skipped) if skipped else batch)

    def _unskip(self, batch: pa.RecordBatch, skipped: list[tuple[int, str]]) -> pa.RecordBatch:
        """Put back, in their places, the lines that Arrow skipped for their number of cells."""
        width = len(self.schema)
        rows = []
        for _, line in skipped:
            cells = next(iter(_some_records(line, self.delimiter, 1)), [line])
            padded = len(cells) == self._usual_width and _is_blank(cells[width:])
            if padded or _is_blank(cells):
                rows.append([*(cells + [""] * width)[:width], None])
            else:
                rows.append([*[None] * width, line])
        batch = batch.append_column(UNREADABLE_LINE, pa.nulls(len(batch), pa.string()))
        extra = pa.record_batch([list(column) for column in zip(*rows, strict=True)], batch.schema)
        places = np.array([place for place, _ in skipped]) - np.arange(len(skipped))
        order = np.insert(np.arange(len(batch)), places, len(batch) + np.arange(len(skipped)))
        return pa.Table.from_batches([batch, extra]).take(order).combine_chunks().to_batches()[0]

    def _decimal_marks(self, rows: list[list[str]], width: int) -> list[str]:
        """Each column's mark: by its own numbers, else by the file's, else by the delimiter."""
        if self._options.decimal:  # then the other mark can only separate thousands
            return [".," if self._options.decimal == "." else ",."] * width
        marks: list[Counter[str]] = [Counter() for _ in range(width)]
        for row in rows:
            for seen, cell in zip(marks, row, strict=False):
                if match := _FRACTION.fullmatch(cell.strip()):
                    seen[match[1]] += 1
        usual = Counter("," if self.delimiter == ";" else ".")
        if self.delimiter != ",":
            usual = sum(marks, Counter()) or usual
        return [(seen or usual).most_common(1)[0][0] for seen in marks]


class CsvFile(CsvParser):
    def __init__(self, path: str, options: FileOptions) -> None:
        with open_text(path, options) as file:
            super().__init__(file, options)
        self._asked: set[str] = set()

    def match_name(self, name: str) -> None:
        """If no column has this name, give it to the only one that differs just in case.

        A leading apostrophe is ignored too, as our CSV has one before a name such as @timestamp.
        """
        self._asked.add(name)
        names = self.schema.names
        spellings = name.casefold(), f"'{name.casefold()}"
        alike = [at for at, own in enumerate(names) if own.casefold() in spellings]
        if len(alike) == 1 and names[alike[0]] not in self._asked:
            self.schema = self.schema.set(alike[0], self.schema.field(alike[0]).with_name(name))

    def check(self, name: str) -> None:
        """Raise InputError if the column is there twice, or the header is not the rows' own."""
        if sum(field.metadata[HEADER].decode().strip() == name for field in self.schema) > 1:
            raise repeated_column(name, self.path)
        if name in self.schema.names:
            return self.check_header_width()
        for above, row in self._first_rows.items():
            if any(cell.strip().casefold() == name.casefold() for cell in row):
                advice = f"if its header is on line {above + 1}, give --skip-lines {above}"
                raise missing_column(name, self.schema.names, self.path, advice)

    def _check_extra_cells(self, lines: pa.Array) -> None:
        """What looked like a trailing delimiter may be an unnamed column that starts blank."""
        rows = _some_records("\n".join(lines[:200].to_pylist()), self.delimiter)
        if len(_extra_cells(len(self.schema), rows)) > _MOST_STRAY_ROWS:
            raise self._short_header()

    def read(
        self, columns: Sequence[str] | None, progress: Progress | None
    ) -> Iterator[pa.RecordBatch]:
        # Every column is read whatever is asked for: it takes all to tell that a row is blank.
        with open_text(self.path, self._options) as file:
            _header_of(file, self._options)
            while text := file.block():
                while (batch := self.parse(text := _balanced(text, file, self._options))) is None:
                    more = file.block()
                    if not more or len(text) > LONGEST_ROW:
                        raise InputError(
                            f'{self.path} has a cell that opens with a quote (") and is never '
                            "closed; the file is truncated, or that quote needs doubling"
                        )
                    text += more
                if self._usual_width > len(self.schema) and UNREADABLE_LINE in batch.schema.names:
                    self._check_extra_cells(batch[UNREADABLE_LINE].drop_null())
                file.report(progress)
                yield batch
            file.report(progress)


def _records(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)


def _some_records(text: str, delimiter: str, most: int = 200) -> list[list[str]]:
    records: list[list[str]] = []
    with suppress(csv.Error):  # at a cell longer than Python's reader takes
        records.extend(islice(_records(text, delimiter), most))
    return records


def _is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def _usual_width(header: list[str], rows: list[list[str]]) -> int:
    """The header's, unless it or most rows end in delimiters that the other lacks."""
    widths = Counter(map(len, filter(None, rows))).most_common(1)
    return widths[0][0] if widths and _is_blank(header[widths[0][0] :]) else len(header)


def _extra_cells(width: int, rows: list[list[str]]) -> list[str]:
    """If most rows have one cell more than `width`, the last cell of each."""
    cells = [row[-1] for row in rows if len(row) == width + 1]
    return cells if 2 * len(cells) > sum(map(bool, rows)) else []


def _header_of(file: TextFile, options: FileOptions) -> tuple[int, str]:
    """The number of blank lines above the header, and its text."""
    above, line = 0, file.line()
    while line and not line.strip(DELIMITERS + " \r\n"):
        above, line = above + 1, file.line()
    # Only a quote that opens a cell can carry the header over to another line.
    opened = re.search(r'(^|[,;\t|])"([^"]|"")*$', line)
    return above, _balanced(line, file, options) if opened else line


def _balanced(text: str, file: TextFile, options: FileOptions) -> str:
    """The text with the lines that close its last quote, if they are near."""
    lines = [text]
    quotes = count_quotes(text, options.escape)
    while quotes % 2 and len(lines) < _MOST_LINES_IN_A_CELL and (line := file.line()):
        lines.append(line)
        quotes += count_quotes(line, options.escape)
    return "".join(lines)


def _delimiter_of(header: str, head: str) -> str:
    """The one that splits the header, and into as many cells as most rows."""

    def fit(delimiter: str) -> tuple[bool, int, int]:
        width, *widths = [len(row) for row in _some_records(header + head, delimiter)] or [0]
        return (True, widths.count(width), width) if width > 1 else (False, 0, max([0, *widths]))

    return max(DELIMITERS, key=fit)


def _names_for(cells: list[str]) -> list[str]:
    """Trimmed, and numbered where they repeat: a, a.1, a.2."""
    stated = {cell.strip() for cell in cells}
    names: dict[str, None] = {}
    for cell in cells:
        name, copies = cell.strip(), 0
        while name in names or (copies and name in stated):
            copies += 1
            name = f"{cell.strip()}.{copies}"
        names[name] = None
    return list(names)


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(len(batch), np.bool_)
    for column in batch.columns:
        is_blank = pc.or_(pc.equal(column, ""), pc.ascii_is_space(column))
        blank &= as_mask(is_blank.fill_null(True))
        if not blank.any():
            return batch
    return batch.filter(~blank)
