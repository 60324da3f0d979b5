"""Continues a pipe from a save of format 1."""

import hashlib
from dataclasses import replace

import numpy as np

from fdstream._base import codec
from fdstream.io.jsonl import encode
from fdstream.io.messages import Polled
from fdstream.streaming.reader import Reader


class Format1Replay:
    """Format 1 knew a pipe only by its first row, and counted the rows that it had read."""

    def __init__(self, entry: codec.Fields) -> None:
        self._first, self._left = entry["replay"]["first"], entry["replay"]["rows"]
        self._end = max([entry["watermark"], *entry["recent"]])

    def unread(self, polled: Polled, reader: Reader) -> Polled:
        """A log that starts alike is the same one for as long as its times are not new."""
        if polled.rows and self._first is not None:
            self._left *= hashlib.sha256(encode(polled.rows[0])).hexdigest() == self._first
            self._first = None
        if not (rows := polled.rows[: self._left]):
            return polled
        is_new = np.append(reader.arrivals(rows) > self._end, True)
        skipped = int(is_new.argmax())
        self._left = self._left - skipped if skipped == len(rows) else 0
        return replace(polled, rows=polled.rows[skipped:], skipped=polled.skipped + skipped)
