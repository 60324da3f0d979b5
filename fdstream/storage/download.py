"""An object in a store as a file that can seek, and that fetches little more than is read."""

import io
from typing import Any

from fdstream.storage.stores import StoredObject, store_for

SMALL = 2**20
"""Up to this many bytes, a request costs more than its length, so an object is fetched whole."""

_MOST_AHEAD = 16 * 2**20


class Download(io.RawIOBase):
    """Each request is for at least `least` bytes, and reads further ahead until the next seek."""

    def __init__(self, file: StoredObject, least: int = 0) -> None:
        self._file, self._least = file, least
        self._block, self._block_start = file.content or b"", 0
        self._position = self._last_seek = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position != self._position:
            self._position = self._last_seek = position
        return position

    def readinto(self, buffer: Any) -> int:
        wanted, done = min(len(buffer), self._file.size - self._position), 0
        while done < wanted:
            if not 0 <= self._position - self._block_start < len(self._block):
                self._fetch(wanted - done)
            piece = memoryview(self._block)[self._position - self._block_start :][: wanted - done]
            buffer[done : done + len(piece)] = piece
            self._position, done = self._position + len(piece), done + len(piece)
        return done

    def _fetch(self, wanted: int) -> None:
        ahead = min((self._position - self._last_seek) // 4, _MOST_AHEAD)
        span = range(self._file.size)
        if len(span) > SMALL:
            span = span[self._position :][: max(wanted, ahead, self._least)]
        with store_for(self._file) as store:
            self._block, self._block_start = store.read(self._file, span), span.start
            if len(self._block) != len(span):
                raise OSError("its length changed while it was being read; run again")
