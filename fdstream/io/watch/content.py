"""The text of a file that may grow, read piece by piece without keeping the file open."""

import codecs
import os
import zlib
from typing import BinaryIO

from fdstream.io.options import is_gzip

_SAMPLE = 1024  # bytes at each end of what was read, by which a rewritten file is noticed
_GZIP = 16 + zlib.MAX_WBITS


class FileChanged(Exception):
    """The path no longer holds the content that was being read."""


class Content:
    """Decompressed, and in UTF-8."""

    def __init__(self, path: str, encoding: str) -> None:
        self._path = path
        is_utf8 = codecs.lookup(encoding).name == "utf-8"
        # A byte that the encoding lacks comes out as invalid UTF-8, and spoils only its line.
        decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")
        self._decoder = None if is_utf8 else decoder
        self._member: zlib._Decompress | None = None
        self._inode: int | None = None
        self._offset = 0
        self._samples: list[tuple[int, bytes]] = []

    @property
    def is_complete(self) -> bool:
        """Whether the file itself shows that nothing is missing at this point."""
        return is_gzip(self._path) and self._member is None

    @property
    def is_truncated(self) -> bool:
        return self._member is not None

    def read(self, size: int) -> bytes:
        """About `size` more bytes, or none at the present end of the file."""
        try:
            with open(self._path, "rb", buffering=0) as file:
                self._check(file)
                while data := self._inflate(file, size) if is_gzip(self._path) else file.read(size):
                    if self._decoder:
                        data = self._decoder.decode(data).encode(errors="surrogatepass")
                    if data:
                        break
                self._offset = file.tell()
                # If it was truncated and refilled just now, these bytes are from another text.
                self._check(file)
                self._sample(file)
                return data
        except FileNotFoundError:
            raise FileChanged from None

    def _inflate(self, file: BinaryIO, size: int) -> bytes:
        while True:
            stored = file.read(size)
            if self._member is None:
                if not stored:
                    return b""
                if not (stored := stored.lstrip(b"\0")):  # padding may follow a member
                    continue
                self._member = zlib.decompressobj(_GZIP)
            member = self._member
            data = member.decompress(stored, size)
            file.seek(-len(member.unused_data or member.unconsumed_tail), os.SEEK_CUR)
            if member.eof:
                self._member = None
            if data or not stored:
                return data

    def _check(self, file: BinaryIO) -> None:
        """Raise unless the file holds the sampled bytes, and go to where reading ended."""
        inode = os.fstat(file.fileno()).st_ino
        if self._inode not in (None, inode) or any(
            os.pread(file.fileno(), len(sample), start) != sample for start, sample in self._samples
        ):
            raise FileChanged
        self._inode = inode
        file.seek(self._offset)

    def _sample(self, file: BinaryIO) -> None:
        size = min(_SAMPLE, self._offset)
        starts = (0, self._offset - size)
        self._samples = [(start, os.pread(file.fileno(), size, start)) for start in starts]
        if any(len(sample) < size for _, sample in self._samples):
            raise FileChanged
