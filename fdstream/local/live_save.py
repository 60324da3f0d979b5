"""What a live job stores in `Save.live`: an entry for each input, and the rows that wait."""

import hashlib
import json
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fdstream._base import codec
from fdstream.io.jsonl import encode
from fdstream.io.message_keys import put_keys, split_keys
from fdstream.io.messages import Polled, Row
from fdstream.parse.events import Events
from fdstream.streaming.reader import Reader

SOURCE = codec.Record("position", "watermark", source="identity")
"""An input's entry, under "scores" or "labels"."""
SEEN = codec.Record("rows", "longest_gap")
"""Of its `RowWatermark`, if it has one, under "seen" in that entry."""
WAITING = "waiting"
_WAITING = codec.Record("rows", "events")


class _Waiting(NamedTuple):
    rows: bytes
    """JSON, with the rows' message keys in hexadecimal if they have any."""
    events: codec.Fields


def waiting_to_fields(rows: list[Row], events: Events) -> codec.Fields:
    keys, plain = split_keys(rows)
    stored: codec.Fields = {"rows": plain}
    if keys.count(None) < len(keys):
        stored["keys"] = [None if key is None else key.hex() for key in keys]
    return _WAITING.of(_Waiting(encode(stored), events.to_fields()))


def waiting_from_fields(fields: codec.Fields) -> tuple[list[Row], Events]:
    waiting = _Waiting(**_WAITING.arguments(fields))
    stored = json.loads(waiting.rows)
    keys = (None if key is None else bytes.fromhex(key) for key in stored.get("keys", ()))
    put_keys(stored["rows"], keys)
    return stored["rows"], Events.from_fields(waiting.events)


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
