"""How input files are written, defined once for keyword arguments and command-line flags."""

import io
import os
from dataclasses import dataclass

from fdstream._base.errors import InputError
from fdstream.settings import check_choices, setting

FORMATS = ("csv", "jsonl", "parquet")
COMPRESSIONS = ("gzip", "zstd", "bz2", "lz4")
_COMPRESSED = {".gz": "gzip", ".zst": "zstd", **{f".{name}": name for name in COMPRESSIONS}}
_ENDINGS = {
    ".csv": "csv",
    ".tsv": "csv",
    ".txt": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}


@dataclass(frozen=True, kw_only=True)
class FileOptions:
    format: str | None = setting(None, "of the input, if its ending does not say", choices=FORMATS)
    compression: str | None = setting(
        None, "of CSV and JSON Lines, if their ending does not say", choices=COMPRESSIONS
    )
    delimiter: str | None = setting(None, "between CSV cells; by default , ; | or tab", "CHAR")
    decimal: str | None = setting(None, "the decimal mark in CSV numbers: . or ,", "CHAR")
    escape: str | None = setting(
        None, "what goes before a quote inside a quoted CSV cell", choices=("quote", "backslash")
    )
    unnamed_column: str | None = setting(
        None, "the column that a CSV header one cell short leaves out", choices=("first", "last")
    )
    encoding: str = setting("utf-8", "of CSV and JSON Lines, such as cp1252 or utf-16", "NAME")
    skip_lines: int = setting(0, "lines to skip at the top of each file", "N", type=int)

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        check_choices(self)
        if (mark := self.delimiter) is not None and (
            len(mark) != 1 or not mark.isascii() or mark in '"\r\n\0'
        ):
            raise InputError(f"delimiter must be one ASCII character, or tab; got {mark!r}")
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal must be . or ,; got {self.decimal!r}")
        if self.skip_lines < 0:
            raise InputError(f"skip_lines must be 0 or more; got {self.skip_lines!r}")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise InputError(
                f"encoding must be a name such as utf-8, cp1252 or utf-16; got {self.encoding!r}"
            ) from None


def is_gzip(path: str) -> bool:
    return path.lower().endswith(".gz")


def ending_of(path: str) -> str:
    """The ending that gives the format, in lower case: ".csv" for "a.CSV.gz"."""
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def format_of(path: str) -> str | None:
    """Of a file that can be written, and so is plain or gzip."""
    return _ENDINGS.get(ending_of(path))


def compression_of(path: str) -> str | None:
    return _COMPRESSED.get(os.path.splitext(path.lower())[1])


def without_compression(path: str) -> str:
    """In lower case: "a.csv" for "a.CSV.zst"."""
    return os.path.splitext(path.lower())[0] if compression_of(path) else path.lower()


def input_format(path: str) -> str | None:
    """Parquet is compressed within, and some writers name the codec after its ending."""
    if path.lower().endswith(".parquet.snappy"):
        return "parquet"
    return format_of(without_compression(path))
