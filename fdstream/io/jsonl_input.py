"""JSON Lines to batches."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from fdstream._base.errors import InputError
from fdstream.io.options import FileOptions
from fdstream.io.text import Progress, open_text, wrong_encoding
from fdstream.parse import json_columns, json_lines
from fdstream.parse.internal_columns import JSON_LINE, UNREADABLE_LINE

MAX_KEYS = 5000
"""As columns. The size of such an output is its rows times its keys, however few a row has."""

_HEAD = 2**14  # characters in which most files show all their keys


def check_key_count(count: int, where: str) -> None:
    if count > MAX_KEYS:
        raise InputError(
            f"{where} has more than {MAX_KEYS:,} different keys, too many to be columns; write "
            ".jsonl, or move the keys that vary into one nested object"
        )


class JsonLinesFile:
    """Blank lines are skipped. A line that is not one JSON object is an unreadable line."""

    def __init__(self, path: str, options: FileOptions) -> None:
        self.path, self._options = path, options
        with open_text(path, options) as file:
            head = file.block(_HEAD)
        if "\0" in head[:2]:
            raise wrong_encoding(path, options)
        rows = json_lines.to_objects(_lines(head).to_pylist())
        self.first_keys = list(dict.fromkeys(key for row in rows for key in row or ()))
        opening = head.lstrip().partition("\n")[0].strip()
        if opening in ("[", "{") or (rows and not self.first_keys and opening.startswith("[")):
            raise InputError(
                f"{path} is JSON but not JSON Lines, which has one object on each line; convert "
                f"it with jq -c '{'.[]' if opening[0] == '[' else '.'}'"
            )

    @cached_property
    def types(self) -> dict[str, set[pa.DataType]]:
        """Every key in the file, and the types that it has from batch to batch."""
        types: dict[str, set[pa.DataType]] = {}
        for lines in self._blocks(None):
            try:
                for name, kind in json_columns.key_types(lines):
                    types.setdefault(name, set()).add(kind)
                    check_key_count(len(types), self.path)
            except UnicodeError as error:
                raise InputError(f"{self.path} has a key that is not valid Unicode") from error
        types.pop(UNREADABLE_LINE, None)
        return types

    def has(self, name: str) -> bool:
        """Whether any row has this key. Reads no further than the first that does."""
        return name in self.first_keys or any(
            json_columns.holds_key(lines, name) for lines in self._blocks(None)
        )

    def read(
        self, columns: Sequence[str] | None, progress: Progress | None
    ) -> Iterator[pa.RecordBatch]:
        for lines in self._blocks(progress):
            if columns is None:
                yield pa.record_batch({JSON_LINE: lines})
            else:
                yield json_columns.extract(lines, columns)

    def _blocks(self, progress: Progress | None) -> Iterator[pa.Array]:
        with open_text(self.path, self._options) as file:
            while text := file.block():
                file.report(progress)
                if len(lines := _lines(text)):
                    yield lines
            file.report(progress)


def _lines(text: str) -> pa.Array:
    """The lines that are not blank, trimmed."""
    lines = pc.split_pattern(pa.array([text]), "\n" if "\n" in text else "\r").flatten()
    lines = pc.ascii_trim_whitespace(lines)
    return lines.filter(pc.not_equal(lines, ""))
