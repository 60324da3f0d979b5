"""Reading a text file in blocks of whole lines."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, BinaryIO, TextIO

import pyarrow as pa

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.options import FileOptions, compression_of

Progress = Callable[[int], object]
"""Called with the number of stored bytes read since the last call."""

BLOCK = 4 * 2**20
"""Characters in a block: enough to hide the cost per batch, and few enough to stay in cache."""
LONGEST_ROW = 32 * 2**20
SIGNATURE_BYTES = 10

# Only to explain an error: a file is never read as other than its name or the flags say.
_SIGNATURES = {
    rb"\x1f\x8b": "compressed with gzip; end its name in .gz, or give --compression gzip",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; end its name in .zst, or give --compression zstd",
    rb"BZh\d1AY&SY": "compressed with bz2; end its name in .bz2, or give --compression bz2",
    rb"\x04\x22\x4d\x18": "compressed with lz4; end its name in .lz4, or give --compression lz4",
    rb"PAR1\x15": "Parquet; end its name in .parquet, or give --format parquet",
    rb"Obj\x01|ORC[\x00-\x08]": "Avro or ORC, for which there is no reader; convert it to Parquet",
}


class TextFile:
    def __init__(self, path: str, text: TextIO, stored: BinaryIO | None = None) -> None:
        self.path, self._text, self._stored = path, text, stored
        self._reported = 0

    def line(self) -> str:
        """The rest of this line with its ending, or "" at the end of the file."""
        line = self._text.readline(LONGEST_ROW)
        if len(line) == LONGEST_ROW:
            raise InputError(f"{self.path} has a line of more than {LONGEST_ROW // 2**20} MB")
        return line

    def block(self, size: int | None = None) -> str:
        """About `size` characters, up to the end of a line, or "" at the end of the file."""
        return self._text.read(size or BLOCK) + self.line()

    def report(self, progress: Progress | None) -> None:
        if progress and self._stored:
            position = self._stored.tell()
            progress(position - self._reported)
            self._reported = position


@contextmanager
def open_text(path: str, options: FileOptions) -> Iterator[TextFile]:
    """The file after `skip_lines`. Faults of compression and encoding become InputError."""
    is_utf8 = codecs.lookup(options.encoding).name == "utf-8"
    compression = compression_of(path) or options.compression
    try:
        with storage.open_read(path) as stored:
            data: Any = stored
            if compression == "gzip":  # Arrow's reader refuses the padding that gzip allows
                data = gzip.GzipFile(fileobj=stored)
            elif compression:
                data = pa.CompressedInputStream(stored, compression)
            else:
                refuse_binary(path, stored.read(SIGNATURE_BYTES))
                stored.seek(0)
            text = io.TextIOWrapper(data, "utf-8-sig" if is_utf8 else options.encoding, newline="")
            for _ in islice(text, options.skip_lines):
                pass
            yield TextFile(path, text, stored)
    except UnicodeError as error:
        raise wrong_encoding(path, options) from error
    except (EOFError, zlib.error, OSError) as error:
        # The errors of the system have a number, and those of a decompressor have none.
        is_access = isinstance(error, FileNotFoundError) or getattr(error, "errno", None)
        if compression and not is_access:
            message = f"{path} is truncated, damaged or not {compression}: {error}"
            raise InputError(message) from error
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from error


def refuse_binary(path: str, start: bytes) -> None:
    """Raise InputError if a file that is to be read as plain text begins as another kind does."""
    for signature, kind in _SIGNATURES.items():
        if re.match(signature, start):
            raise InputError(f"{path} is {kind}")


def wrong_encoding(path: str, options: FileOptions) -> InputError:
    return InputError(
        f"{path} is not {options.encoding} text; name its encoding with --encoding, such as "
        "--encoding cp1252 or --encoding utf-16"
    )
