"""Cuts a live stream of bytes into whole lines, in bounded memory."""

from collections.abc import Sequence
from dataclasses import replace

from fdstream.io.messages import Polled, decode_all
from fdstream.io.text import LONGEST_ROW

TOO_LONG = f"the line is longer than {LONGEST_ROW // 2**20} MB; this is its start"
EXCERPT = 1024
"""Bytes that are kept of a line that is too long."""


class Overlong(bytes):
    """The start of a line that is too long to read."""


class LineSplitter:
    """A line over the limit comes out at once as `Overlong`, and its rest is dropped.

    >>> splitter = LineSplitter()
    >>> splitter.split(b"a\\nb"), splitter.split(b"c\\nd"), splitter.unfinished
    ([b'a'], [b'bc'], b'd')
    """

    def __init__(self, keep_endings: bool = False) -> None:
        self._keep_endings = keep_endings
        self._unfinished = bytearray()
        self._is_dropping = False

    @property
    def unfinished(self) -> bytes:
        """What has come since the last line ending."""
        return bytes(self._unfinished)

    def split(self, block: bytes) -> list[bytes]:
        """The lines that this block completes. A block must be shorter than the limit."""
        lines: list[bytes] = []
        first_end = min((at for at in map(block.find, b"\n\r") if at >= 0), default=len(block))
        if not self._is_dropping and len(self._unfinished) + first_end > LONGEST_ROW:
            lines.append(Overlong(self._unfinished[:EXCERPT]))
            self._unfinished, self._is_dropping = bytearray(), True
        if self._is_dropping:
            block, self._is_dropping = block[first_end:], first_end == len(block)
        if whole := max(block.rfind(b"\n"), block.rfind(b"\r")) + 1:
            lines += (self.unfinished + block[:whole]).splitlines(self._keep_endings)
            self._unfinished = bytearray()
        self._unfinished += block[whole:]
        return lines


def decode_lines(lines: Sequence[bytes]) -> Polled:
    """`decode_all` for the lines of a `LineSplitter`."""
    if Overlong not in map(type, lines):
        return decode_all(lines)
    polled = decode_all([line for line in lines if not isinstance(line, Overlong)])
    refused = [(bytes(line), TOO_LONG) for line in lines if isinstance(line, Overlong)]
    return replace(polled, malformed=polled.malformed + refused)
