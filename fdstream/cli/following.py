"""One live input: its rows, its watermark, and how to continue it from a save."""

import hashlib
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fdstream.io.addresses import WATCH, is_broker
from fdstream.io.jsonl import encode
from fdstream.io.live import Polled, open_source
from fdstream.io.message_keys import put_keys
from fdstream.io.messages import Row, wall_clock
from fdstream.io.options import FileOptions
from fdstream.parse.events import Events
from fdstream.streaming import rules, wrong_times
from fdstream.streaming.fingerprints import Fingerprints
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.save import Save
from fdstream.streaming.source_state import SourceState
from fdstream.streaming.watermark import QUIET_SECONDS, RowWatermark

_BETWEEN_DELIVERIES = 0.3
"""In seconds. Files that come closer together are one delivery, as in one run."""


class Batch(NamedTuple):
    rows: Sequence[Row] = ()
    """The valid rows."""
    events: Events | None = None
    """Theirs, with repeats and wrong times marked."""
    confirmed: Events | None = None
    """The scores, of this batch or earlier ones, that can now be learned."""
    dead: Sequence[Row] = ()


class Followed:
    """
    Attributes:
        unconfirmed: scores that are far ahead of the watermark, until later rows decide on them.
        ids: a sample from its latest rows.
        is_undated: whether it has labels that take their times from their scores.
        quiet_seconds: how long its polls have been giving nothing.
    """

    def __init__(
        self,
        uri: str,
        reader: Reader,
        options: FileOptions,
        save: Save | None,
        counts: Counter[str],
    ) -> None:
        self._reader, self._counts, settings = reader, counts, reader.settings
        self.is_broker = is_broker(uri)
        if self.is_broker:
            rules.check_live(settings)
        self._identity = _identity(uri)
        known = save.live.get(reader.input) if save else None
        known = known if known and _identity(known["source"]) == self._identity else {}
        times = reader.arrivals if settings.timestamp else None
        self.source = open_source(uri, known.get("position"), options, times, keys=True)
        self.caught_up, self.idle, self.ended = True, False, False
        self._repeats = Repeats(save, reader, SourceState.from_fields(known) if known else None)
        self._replay = _Format1Replay(known) if known.get("replay") else None
        self.watermark: int = known.get("watermark", rules.NEVER)
        if save and not self.is_broker and not reader.is_labels:
            self.watermark = max(self.watermark, save.as_of)
        self._clock = None
        if not self.is_broker and settings.timestamp is not None:
            self._clock = RowWatermark.of(settings, value=self.watermark, **known.get("seen", {}))
        self.unconfirmed: Events | None = None
        self.ids, self.is_undated = IdSample(), reader.is_labels and settings.undated_labels
        self.quiet_seconds, self._quiet_since = 0.0, time.monotonic()

    @property
    def believed_to(self) -> int:
        """No row dated later should wait for the watermark to reach it."""
        if self._clock is None:  # a partition can be far ahead of the others while they catch up
            return self.watermark + wrong_times.TOLERANCE if self.idle else rules.FOREVER
        if self.unconfirmed and self.quiet_seconds < QUIET_SECONDS:
            return rules.FOREVER
        return self.watermark + self._clock.step + wrong_times.TOLERANCE

    def take_held(self, held: Events) -> Events | None:
        """Take up the rows that a save held, giving those that can be learned at once."""
        if self._clock is None:  # then they wait for their windows like any others
            return held[held.time <= wrong_times.today()]
        self.unconfirmed, self._clock.undecided = held, held.time.tolist()
        return None

    def poll(self, timeout: float, read: Fingerprints) -> Batch:
        """`read` has all the rows so far. Each delivery of files is compared with those before."""
        polled = self.source.poll(timeout)
        if self._identity == WATCH and polled.rows and self.quiet_seconds >= _BETWEEN_DELIVERIES:
            self._repeats.compare_with(read)
        self.caught_up, self.idle, self.ended = polled.caught_up, polled.idle, polled.ended
        now, was_quiet = time.monotonic(), self.quiet_seconds >= QUIET_SECONDS
        if polled.rows or polled.skipped:
            self._quiet_since = now
        self.quiet_seconds = now - self._quiet_since
        falls_quiet = self.quiet_seconds >= QUIET_SECONDS and not was_quiet
        falls_quiet &= self.watermark != rules.NEVER  # the first rows are cold, so can wait
        # Labels are learned whatever their times, so their watermark need not wait as long.
        is_quiet = self.ended or falls_quiet or (self._reader.is_labels and self.caught_up)
        return self._read(polled, is_quiet)

    def drain(self) -> Batch:
        """What the source had held back, when the job stops."""
        return self._read(self.source.drain(), is_quiet=False)

    def end(self) -> Events | None:
        """With no more rows to come, the unconfirmed scores that are believed after all."""
        if self._clock is None or (events := self.unconfirmed) is None:
            return None
        believed = self._clock.end()
        self.watermark, self.unconfirmed = self._clock.value, events[~believed] or None
        return events[believed]

    def to_fields(self) -> dict[str, Any]:
        fields = {
            "source": self._identity,
            "position": self.source.position(),
            "watermark": self.watermark,
        }
        if self._clock is not None:
            fields["seen"] = {"rows": self._clock.rows, "longest_gap": self._clock.longest_gap}
        return fields

    def _read(self, polled: Polled, is_quiet: bool) -> Batch:
        reader = self._reader
        if self._replay is not None:
            polled = self._replay.unread(polled, reader)
        self._counts["labels_already_read" if reader.is_labels else "rows_skipped"] += (
            polled.skipped
        )
        if not self.is_broker and reader.settings.timestamp is None:
            now = wall_clock()
            polled = replace(polled, times=np.full(len(polled.rows), now), watermark=now)
        dead = [reader.dead_letter(reason, message=data) for data, reason in polled.malformed]
        put_keys(dead, polled.malformed_keys)
        rows, events = polled.rows, None
        if rows:
            parsed = reader.read(rows, polled.times, live=True)
            if self.is_broker:
                parsed = reader.limited(parsed, np.full(len(rows), wall_clock()))
            dead += [reader.dead_letter(why, row=rows[at]) for at, why in parsed.rejected]
            rows = rows if parsed.kept is None else [rows[at] for at in parsed.kept.tolist()]
            events = parsed.events or None
            self.ids = parsed.ids if events else self.ids
        if events is not None:
            self._counts["rows_mistimed"] += len(events) - len(events.counted())
            events = self._repeats.take(events, polled.times, self._counts)
        confirmed = events
        if self._clock is None:
            self.watermark = max(self.watermark, polled.watermark or rules.NEVER)
        elif events is not None or (is_quiet and self._clock.undecided):
            events, confirmed = self._judge(self._clock, events, is_quiet)
        return Batch(rows, events, confirmed, dead)

    def _judge(
        self, clock: RowWatermark, events: Events | None, is_quiet: bool
    ) -> tuple[Events | None, Events | None]:
        """Move the watermark. Gives these events as marked, and those that are now confirmed."""
        times = self._reader.arrival(events) if events else np.zeros(0, np.int64)
        wrong, undecided = clock.see(times, wall_clock(), is_quiet)
        self.watermark = clock.value
        if self._reader.is_labels:
            return events, None
        judged = Events.joined([part for part in (self.unconfirmed, events) if part])
        if wrong.any():
            expired = judged.time < clock.value - clock.lateness
            self._counts["rows_mistimed"] += len(judged[wrong & ~expired].counted())
            self._counts["labels_expired"] += judged[wrong & expired].labelled
            judged = judged.uncount(wrong)
            events = events and judged[-len(events) :]
        self.unconfirmed = judged[undecided] if undecided.any() else None
        return events, judged[~undecided] if self.unconfirmed else judged


def _identity(uri: str) -> str:
    if uri.startswith(WATCH):
        return WATCH  # its files are known by their content, wherever they are
    return uri.partition("?")[0]  # the options may hold a password, so they stay out of the save


class _Format1Replay:
    """Format 1 knew a pipe only by its first row, and counted the rows that it had read."""

    def __init__(self, known: dict[str, Any]) -> None:
        self._first, self._left = known["replay"]["first"], known["replay"]["rows"]
        self._end = max([known["watermark"], *known["recent"]])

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
