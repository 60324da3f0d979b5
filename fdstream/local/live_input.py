"""One live input: its rows, its watermark, and how to continue it from a save."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fdstream._base import codec
from fdstream.io.addresses import WATCH, is_broker
from fdstream.io.live import Polled, open_source, position_of, saved_source, unread_rows
from fdstream.io.message_keys import put_keys
from fdstream.io.messages import Row, wall_clock
from fdstream.io.options import FileOptions
from fdstream.local.pipe_format_1 import Format1Replay
from fdstream.parse.events import Events
from fdstream.settings import Settings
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

_SEEN = codec.Record("rows", "longest_gap")


class LiveBatch(NamedTuple):
    rows: Sequence[Row] = ()
    """The valid rows."""
    events: Events | None = None
    """Theirs, with repeats and wrong times marked."""
    confirmed: Events | None = None
    """The scores, of this batch or earlier ones, that can now be learned."""
    dead_letters: Sequence[Row] = ()


class LiveInput:
    """Reads one live source, from where a save left it.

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
        saved = saved_source(save, reader.input, uri)
        self._identity, self._unread = saved.source, unread_rows(saved)
        times = reader.arrivals if settings.timestamp else None
        self.source = open_source(uri, position_of(uri, saved), options, times, keys=True)
        self.caught_up, self.idle, self.ended = True, False, False
        self._repeats = Repeats(save, reader, saved)
        self._rereading, self.watermark = saved.rereading, saved.watermark
        entry = save.live[reader.input] if save and saved.is_saved else {}
        self._replay = Format1Replay(entry) if entry.get("replay") else None
        if save and not self.is_broker and not reader.is_labels:
            self.watermark = max(self.watermark, save.as_of)
        self._row_watermark = None
        if follows_row_times(uri, settings):
            seen = _SEEN.arguments(saved.seen) if saved.seen else {}
            self._row_watermark = RowWatermark.of(settings, value=self.watermark, **seen)
        self.unconfirmed: Events | None = None
        self.ids, self.is_undated = IdSample(), reader.is_labels and settings.undated_labels
        self.quiet_seconds, self._quiet_since = 0.0, time.monotonic()

    @property
    def has_paused(self) -> bool:
        """Whether it has been quiet for longer than scores wait for labels."""
        return self.quiet_seconds >= rules.LABEL_WAIT_SECONDS

    @property
    def is_busy(self) -> bool:
        """Whether it has more rows to give at once."""
        return not (self.ended or self.caught_up or self.has_paused)

    @property
    def believed_to(self) -> int:
        """No row dated later should wait for the watermark to reach it."""
        if self._row_watermark is None:  # while catching up, one partition can be far ahead
            return self.watermark + wrong_times.TOLERANCE if self.idle else rules.FOREVER
        if self.unconfirmed and self.quiet_seconds < QUIET_SECONDS:
            return rules.FOREVER
        return self.watermark + self._row_watermark.step + wrong_times.TOLERANCE

    def resume_unconfirmed(self, held: Events) -> None:
        """Take up the rows that a save held, for later rows to decide on."""
        assert self._row_watermark is not None
        self.unconfirmed, self._row_watermark.undecided = held, held.time.tolist()

    def poll(self, timeout: float, read: Fingerprints) -> LiveBatch:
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
        return self._parse(polled, is_quiet)

    def drain(self) -> LiveBatch:
        """What the source had held back, when the job stops."""
        return self._parse(self.source.drain(), is_quiet=False)

    def end(self) -> Events | None:
        """With no more rows to come, the unconfirmed scores that are believed after all."""
        if self._row_watermark is None or (events := self.unconfirmed) is None:
            return None
        believed = self._row_watermark.end()
        self.watermark, self.unconfirmed = self._row_watermark.value, events[~believed] or None
        return events[believed]

    def to_fields(self) -> codec.Fields:
        return SourceState(
            source=self._identity,
            position=self.source.position(),
            watermark=self.watermark,
            seen=_SEEN.of(self._row_watermark) if self._row_watermark else {},
            rereading=self._rereading and self._rereading._replace(start=None),
        ).to_fields()

    def _parse(self, polled: Polled, is_quiet: bool) -> LiveBatch:
        reader = self._reader
        if self._unread:
            polled, self._unread = replace(polled, rows=self._unread + polled.rows), []
        if self._replay is not None:
            polled = self._replay.unread(polled, reader)
        counter = "labels_already_read" if reader.is_labels else "rows_skipped"
        self._counts[counter] += polled.skipped
        if not self.is_broker and reader.settings.timestamp is None:
            now = wall_clock()
            polled = replace(polled, times=np.full(len(polled.rows), now), watermark=now)
        dead_letters = [
            reader.dead_letter(reason, message=data) for data, reason in polled.malformed
        ]
        put_keys(dead_letters, polled.malformed_keys)
        rows, events = polled.rows, None
        if rows:
            parsed = reader.read(rows, polled.times, live=True)
            if self.is_broker:
                parsed = reader.limited(parsed, np.full(len(rows), wall_clock()))
            dead_letters += [reader.dead_letter(why, row=rows[at]) for at, why in parsed.rejected]
            rows = rows if parsed.kept is None else [rows[at] for at in parsed.kept.tolist()]
            events = parsed.events or None
            self.ids = parsed.ids if events else self.ids
        if events is not None:
            self._counts["rows_mistimed"] += len(events) - len(events.counted())
            events = self._repeats.take(events, polled.times, self._counts)
        confirmed = events
        if self._row_watermark is None:
            self.watermark = max(self.watermark, polled.watermark or rules.NEVER)
        elif events is not None or (is_quiet and self._row_watermark.undecided):
            events, confirmed = self._confirm(self._row_watermark, events, is_quiet)
        return LiveBatch(rows, events, confirmed, dead_letters)

    def _confirm(
        self, clock: RowWatermark, events: Events | None, is_quiet: bool
    ) -> tuple[Events | None, Events | None]:
        """Move the watermark. Gives these events as marked, and those that are now confirmed."""
        times = self._reader.arrival(events) if events else np.zeros(0, np.int64)
        wrong, undecided = clock.see(times, wall_clock(), is_quiet)
        self.watermark = clock.value
        if self._reader.is_labels:
            return events, None
        pending = Events.joined([part for part in (self.unconfirmed, events) if part])
        if wrong.any():
            expired = pending.time < clock.value - clock.lateness
            self._counts["rows_mistimed"] += len(pending[wrong & ~expired].counted())
            self._counts["labels_expired"] += pending[wrong & expired].labelled
            pending = pending.uncount(wrong)
            events = events and pending[-len(events) :]
        self.unconfirmed = pending[undecided] if undecided.any() else None
        return events, pending[~undecided] if self.unconfirmed else pending


def follows_row_times(uri: str, settings: Settings) -> bool:
    """Whether its watermark comes from the rows' own times, not a broker's or the wall clock."""
    return not is_broker(uri) and settings.timestamp is not None
