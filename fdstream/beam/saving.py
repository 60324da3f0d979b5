"""Gathering the steps' snapshots into saves: one after bounded input, and many on live input."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput
from apache_beam.utils.timestamp import Timestamp

from fdstream import storage
from fdstream._base.codec import Format
from fdstream._base.durations import SECOND, from_datetime
from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.counters import report
from fdstream.beam.inbox import MOST_UNREAD, SAVE_PARTS
from fdstream.beam.input_stats import InputStats
from fdstream.beam.plan import Plan
from fdstream.beam.repeats import RepeatMarker
from fdstream.beam.row_batches import RowBatch
from fdstream.beam.stateful import KeyContext, StatefulStep, take_all
from fdstream.io.messages import wall_clock
from fdstream.io.saves import write_save
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.fingerprints import SCORES, Fingerprints
from fdstream.streaming.groups import groups
from fdstream.streaming.live_saves import READ, LiveSaves, RowsRead, SavePart, arrival_windows
from fdstream.streaming.reader import Reader
from fdstream.streaming.save import Save, fingerprints_of, kept_at
from fdstream.streaming.windowed_state import Snapshot

BATCHES = "batches"

# A source that is stopped sends the final watermark, which passes every boundary although rows may
# be unread. So a boundary counts only if the job still runs this much later.
_CONFIRM = 3 * SECOND
_END_OF_TIME = from_datetime(datetime(9999, 12, 31))

_HEADER = Format("saving", "unread", "passed", "confirming", "waiting_since", "saved_at")


class BoundedRecordFn(beam.DoFn):
    """Gives what each bundle has read, with the scores that are past the last window."""

    def __init__(self, plan: Plan, source: str) -> None:
        self._plan, self._source = plan, source

    def start_bundle(self) -> None:
        self._read = RowsRead(Fingerprints(self._plan.settings))
        self._clock: int | None = None

    def process(self, events: Events, stats: InputStats) -> None:
        plan, settings, self._clock = self._plan, self._plan.settings, stats.extent.as_of
        self._read.fingerprints.expire(kept_at(self._clock, plan.save, settings))
        self._read.add(events, self._source)
        if self._source == SCORES and (later := stats.extent.split(events, settings)[1]):
            self._read.held.append(later)

    def finish_bundle(self) -> Iterator[_runners.WindowedValue]:
        if self._clock is not None:
            part = SavePart(self._read.snapshot(self._clock))
            yield _runners.stamped(part.to_bytes(), _runners.EARLIEST)


def bounded_save(
    _: None, plan: Plan, has_metrics: bool, stats: InputStats, *parts: Iterable[bytes]
) -> Save:
    settings, extent = plan.settings, stats.extent
    snapshots = [SavePart.from_bytes(data).snapshot for each in parts for data in each]
    held = list(filter(None, [extent.split(extent.held, settings)[1]]))
    read = RowsRead(fingerprints_of(plan.save, settings), held)
    read.merge((each for each in snapshots if each.kind == READ), settings)
    save = plan.builder.build(extent.as_of, snapshots, has_metrics, began=extent.began)
    return save.having_read(read.fingerprints, read.held)


class LiveRecordFn(beam.DoFn):
    """Splits batches by arrival window, marks their repeats, and gives what has been read."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader

    def setup(self) -> None:
        self._marker = RepeatMarker(self._plan, self._reader)

    def start_bundle(self) -> None:
        self._read: dict[int, RowsRead] = {}

    def process(self, batch: RowBatch) -> Outputs:
        settings, counts = self._plan.settings, Counter[str]()
        events = self._marker.mark(batch, counts)
        arrivals = arrival_windows(settings, self._reader.arrival(events), batch.stamps)
        for window, rows in groups(arrivals):
            part = batch.part(rows, events[rows])
            read = self._read.setdefault(window, RowsRead(Fingerprints(settings)))
            read.add(part.events, self._reader.input, stamp := int(part.stamps.min()))
            yield TaggedOutput(BATCHES, _runners.stamped(part, stamp))
        report(counts)

    def finish_bundle(self) -> Outputs:
        for window, read in self._read.items():
            part = SavePart(read.snapshot(rules.start(self._plan.settings, window)), window)
            yield TaggedOutput(
                SAVE_PARTS, _runners.stamped(part.to_bytes(), read.first_source_time)
            )


@dataclass
class _Header:
    unread: int = 0
    passed: int = rules.NEVER
    """The last boundary that the watermark has passed."""
    confirming: int | None = None
    """The boundary that will be saved when the real-time timer fires."""
    waiting_since: int = rules.FOREVER
    """The wall clock when the first boundary since the last save passed."""
    saved_at: int = 0
    """The wall clock at the last save."""


class LiveSaveStep(StatefulStep):
    """Keeps the latest snapshot of every part of the job, under one key, and writes the saves."""

    uses_holds = False

    def __init__(self, plan: Plan, folder: str, has_metrics: bool, uses_real_time: bool) -> None:
        super().__init__(plan, {})
        assert plan.live_saves is not None
        self._saves: LiveSaves = plan.live_saves
        self._folder, self._has_metrics, self.uses_real_time = folder, has_metrics, uses_real_time

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        part, header = SavePart.from_bytes(data), context.read_header(_HEADER, _Header())
        if not context.header.read():
            if not (storage.is_url(self._folder) or os.path.isdir(self._folder)):
                raise InputError(
                    f"this worker has no folder {self._folder}; on a cluster, the state must be on "
                    "storage that both the workers and the launcher can reach"
                )
            context.set_timer(_END_OF_TIME)
        # The snapshots for a boundary are sent at its very time, so this timer is just after it.
        due = self.plan.due(self._saves.boundary_after(part.window)) + _runners.MILLISECOND
        if part.window > rules.NEVER:
            context.set_timer(min(due, _END_OF_TIME))
        if part.snapshot.kind != READ:
            context.history.add(data)
        else:
            context.inbox.add(data)
            header.unread += 1
            if header.unread >= MOST_UNREAD:
                self._merge_inbox(context)
                header.unread = 0
        context.write_header(_HEADER, header)
        return ()

    def on_timer(self, context: KeyContext) -> Outputs:
        header = context.read_header(_HEADER, _Header())
        if context.time < _END_OF_TIME:
            window = context.time - _runners.MILLISECOND - self.settings.lag_us
            header.passed = max(header.passed, window // self.settings.window_us)
            self._confirm(context, header)
        else:
            header.passed, header.confirming = rules.FOREVER, None
            if context.real_timer is not None:
                context.real_timer.clear()
            # What can be read again is better left to the next job than taken as all there is.
            if not any(source.can_seek for source in self._saves.sources.values()):
                self._save(context, header, rules.FOREVER)
        context.write_header(_HEADER, header)
        return ()

    def on_real_timer(self, context: KeyContext) -> Outputs:
        if not context.header.read():  # the final watermark has cleared the state
            return ()
        header = context.read_header(_HEADER, _Header())
        # While a backlog goes by, the save waits for a later boundary, but not for ever.
        is_overdue = wall_clock() >= header.waiting_since + self._saves.every
        boundary, header.confirming = header.confirming, None
        if boundary is not None and (boundary == header.passed or is_overdue):
            self._save(context, header, boundary)
        if boundary != header.passed:
            self._confirm(context, header)
        context.write_header(_HEADER, header)
        return ()

    def _confirm(self, context: KeyContext, header: _Header) -> None:
        """Save as of the last boundary once it is confirmed, and the last save is old enough."""
        if header.passed == rules.FOREVER or header.confirming is not None:
            return
        if context.real_timer is None:
            self._save(context, header, header.passed)
            return
        now, start = wall_clock(), header.saved_at + self._saves.every - _CONFIRM
        header.waiting_since = min(header.waiting_since, now)
        if now >= start - _CONFIRM:
            header.confirming, start = header.passed, max(now, start) + _CONFIRM
        context.real_timer.set(Timestamp(micros=start))

    def _save(self, context: KeyContext, header: _Header, boundary: int) -> None:
        if rules.start(self.settings, boundary) <= self.plan.builder.clock:
            header.waiting_since = rules.FOREVER
            return  # the job is reading again what its first save has
        stored = take_all(context.history) + take_all(context.inbox)
        parts = self._saves.sift(map(SavePart.from_bytes, stored), boundary)
        write_save(
            self._folder, self._saves.build(self.plan.builder, parts, boundary, self._has_metrics)
        )
        kept = [part.to_bytes() for part in parts]
        if self.plan.on_dataflow and (size := sum(map(len, kept))) > _runners.MOST_COMMIT_BYTES:
            raise InputError(
                f"the state has grown to {size >> 20} MB, more than a job on Dataflow can save; "
                "start again with a longer window, a shorter horizon or fewer keys, or no --state"
            )
        for data in kept:
            context.history.add(data)
        header.unread, header.waiting_since, header.saved_at = 0, rules.FOREVER, wall_clock()

    def _merge_inbox(self, context: KeyContext) -> None:
        by_window: dict[int, list[Snapshot]] = defaultdict(list)
        for part in map(SavePart.from_bytes, take_all(context.inbox)):
            by_window[part.window].append(part.snapshot)
        for window, read in by_window.items():
            merged = self._saves.merged_reading(read, window, window) if len(read) > 1 else None
            context.inbox.add((merged or SavePart(read[0], window)).to_bytes())
