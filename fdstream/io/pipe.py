"""JSON Lines on standard input and output, and appended to a file."""

import os
import select
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from fdstream._base.errors import InputError
from fdstream.io import prefix_hashes
from fdstream.io.lines import LineSplitter, decode_lines
from fdstream.io.message_keys import encode_messages
from fdstream.io.messages import Polled, Sink, Source, saved
from fdstream.io.prefix_hashes import ReplayFilter

_BLOCK = 2**20  # bytes in one poll: about MOST_MESSAGES ordinary rows
# The first poll waits this long for more, as the first rows decide where the stream's time begins.
_FIRST_PAUSE = 0.05
_NAME = "a pipe"


class PipeSource(Source):
    """Lines from a file descriptor, as soon as each is whole. Blank lines are skipped.

    If the stream starts with the lines that `position` has seen, they are skipped too.
    """

    def __init__(self, descriptor: int, position: Any = None) -> None:
        self._descriptor = descriptor
        self._splitter, self._has_begun = LineSplitter(), False
        self._replay = ReplayFilter(prefix_hashes.from_json(saved(position, _NAME, {})))

    def poll(self, timeout: float) -> Polled:
        lines: list[bytes] = []
        size, ended = 0, False
        pause = 0 if self._has_begun else _FIRST_PAUSE
        while not ended and size < _BLOCK and self._is_readable(timeout):
            block = os.read(self._descriptor, _BLOCK)
            size, ended, timeout = size + len(block), not block, pause
            self._has_begun = True
            lines += self._splitter.split(block or b"\n")
        lines, skipped = self._replay.filter(list(filter(bytes.strip, lines)))
        if ended:
            lines += self._replay.release()
        return replace(decode_lines(lines), skipped=skipped, caught_up=size < _BLOCK, ended=ended)

    def drain(self) -> Polled:
        return decode_lines(self._replay.release())

    def position(self) -> Any:
        return {_NAME: prefix_hashes.to_json(self._replay.hashes)}

    def _is_readable(self, timeout: float) -> bool:
        return bool(select.select([self._descriptor], [], [], timeout)[0])


class LineSink(Sink):
    """Lines to a file descriptor, unbuffered. Closing the sink closes the descriptor."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    @classmethod
    def appending_to(cls, path: str) -> "LineSink":
        try:
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from error
        size = os.fstat(descriptor).st_size
        if size and os.pread(descriptor, 1, size - 1) != b"\n":
            os.write(descriptor, b"\n")  # a line cut short by a crash must not swallow the next
        return cls(descriptor)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        _, lines = encode_messages(rows)
        unwritten = memoryview(b"\n".join([*lines, b""]))
        while unwritten:
            unwritten = unwritten[os.write(self._descriptor, unwritten) :]

    def flush(self) -> None:
        if stat.S_ISREG(os.fstat(self._descriptor).st_mode):
            os.fsync(self._descriptor)

    def close(self) -> None:
        self.flush()
        os.close(self._descriptor)
