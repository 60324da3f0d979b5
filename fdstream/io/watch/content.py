"""The text of a file that may grow, read piece by piece without keeping the file open."""

import codecs
import io
import os
import zlib
from typing import Any, BinaryIO

import pyarrow as pa

from fdstream.io.options import FileOptions, compression_of
from fdstream.io.text import SIGNATURE_BYTES, refuse_binary

_SAMPLE = 1024  # bytes at each end of what was read, by which a rewritten file is noticed
_TRIAL_BYTES = 2**20
_GZIP = 16 + zlib.MAX_WBITS


class FileChanged(Exception):
    """The path no longer holds the content that was being read."""


class _Reopened(io.RawIOBase):
    """One stream for a decompressor, while the file is opened anew for each read."""

    file: BinaryIO

    def close(self) -> None:
        """Stay open for the next decompressor."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.file.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)


class Content:
    """A file's bytes, decompressed and in UTF-8."""

    def __init__(self, path: str, options: FileOptions) -> None:
        self._path, self._compression = path, compression_of(path) or options.compression
        self._source = _Reopened()
        self._stream: pa.NativeFile | None = None
        self._is_cut = False
        # A byte that the encoding lacks comes out as invalid UTF-8, and spoils only its line.
        decoder = codecs.getincrementaldecoder(options.encoding)("surrogateescape")
        self._decoder = None if codecs.lookup(options.encoding).name == "utf-8" else decoder
        self._member: zlib._Decompress | None = None
        self._inode: int | None = None
        self._offset = 0
        self._samples: list[tuple[int, bytes]] = []

    @property
    def is_complete(self) -> bool:
        """Whether the file itself shows that nothing is missing at this point."""
        return self._compression is not None and not self.is_truncated

    @property
    def is_truncated(self) -> bool:
        return self._member is not None or self._is_cut

    def read(self, size: int) -> bytes:
        """About `size` more bytes, or none at the present end of the file."""
        try:
            with open(self._path, "rb", buffering=0) as file:
                self._check(file)
                while data := self._read(file, size):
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

    def _read(self, file: BinaryIO, size: int) -> bytes:
        if self._compression == "gzip":
            return self._inflate(file, size)
        if self._compression:
            return self._decompress(file, size)
        if not self._offset:
            refuse_binary(self._path, os.pread(file.fileno(), SIGNATURE_BYTES, 0))
        return file.read(size)

    def _decompress(self, file: BinaryIO, size: int) -> bytes:
        """Arrow cannot resume a truncated stream, so a trial read first checks that it is whole."""
        self._source.file = file
        if self._stream is None:
            start, trial = file.tell(), pa.CompressedInputStream(self._source, self._compression)
            try:
                while trial.read(_TRIAL_BYTES):
                    pass
                self._is_cut = False
            except OSError as error:
                if "Truncated" not in str(error):
                    raise
                self._is_cut = True
            file.seek(start)
            if self._is_cut:
                return b""
            self._stream = pa.CompressedInputStream(self._source, self._compression)
        if not (data := bytes(self._stream.read(size))):
            self._stream = None
        return data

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
