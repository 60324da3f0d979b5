"""A splittable DoFn that reads any `io.live` source, for runners without Beam's Java readers."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import compress, zip_longest
from time import monotonic, sleep
from typing import Any, Self

import apache_beam as beam
import numpy as np
from apache_beam.io.iobase import RestrictionProgress, RestrictionTracker
from apache_beam.io.watermark_estimators import ManualWatermarkEstimator
from apache_beam.transforms.window import TimestampedValue
from apache_beam.utils.shared import Shared
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp

from fdstream._base.arrays import Ints
from fdstream._base.codec import Fields, Record
from fdstream.io.addresses import is_broker
from fdstream.io.jsonl import encode
from fdstream.io.kafka_clock import IDLE
from fdstream.io.live import Polled, Source, open_source
from fdstream.io.messages import Row, wall_clock
from fdstream.io.options import FileOptions
from fdstream.streaming import rules
from fdstream.streaming.groups import groups
from fdstream.streaming.live_saves import LiveSaves, SavePart, arrival_windows, position_snapshot
from fdstream.streaming.reader import Reader
from fdstream.streaming.watermark import QUIET_SECONDS, RowWatermark
from fdstream.streaming.wrong_times import TOLERANCE

MALFORMED, POSITIONS = "malformed", "positions"

_POLL_SECONDS = 0.1  # how often a quiet source reports its watermark
# Each poll starts a bundle in every stage. Without a pause those fill the cores, and rows queue.
_PAUSE_SECONDS = 0.04
_FIRST, _FINISHED = "{}", ""

_STATE = Record("position", "unread", "clock", "undecided", "closed", "parts")
_CLOCK = Record(
    *("step", "disorder", "lateness", "value", "rows", "longest_gap", "undecided", "returned"),
    *("behind", "moved_at"),
)


class _PositionTracker(RestrictionTracker):
    """The restriction is a `PollState` as JSON."""

    def __init__(self, text: str) -> None:
        self._text, self._is_split = text, False

    def current_restriction(self) -> str:
        return self._text

    def try_claim(self, position: str) -> bool:
        if not self._is_split:
            self._text = position
        return not self._is_split

    def try_split(self, fraction_of_remainder: float) -> tuple[str, str] | None:
        # A stream cannot be shared out; it can only be put down and taken up again.
        if fraction_of_remainder or self._is_split or self._text == _FINISHED:
            return None
        rest, self._text, self._is_split = self._text, _FINISHED, True
        return _FINISHED, rest

    def current_progress(self) -> RestrictionProgress:
        return RestrictionProgress(completed=0, remaining=1)

    def check_done(self) -> None:
        if self._text != _FINISHED:
            raise ValueError("the source was left without saving its position")

    def is_bounded(self) -> bool:
        return False


class _PositionProvider(beam.RestrictionProvider):
    def initial_restriction(self, element: bytes) -> str:
        return _FIRST

    def create_tracker(self, restriction: str) -> _PositionTracker:
        return _PositionTracker(restriction)

    def restriction_size(self, element: bytes, restriction: str) -> int:
        return 1

    def restriction_coder(self) -> beam.coders.Coder:
        return beam.coders.StrUtf8Coder()


_TRACKER = beam.DoFn.RestrictionParam(_PositionProvider())
_ESTIMATOR = beam.DoFn.WatermarkEstimatorParam(ManualWatermarkEstimator.default_provider())


@dataclass
class _Connection:
    """Outlives a bundle, and is shared by the copies of the DoFn that take turns in a process."""

    source: Source | None = None
    restriction: str | None = None
    next_poll: float = 0.0
    heard: float = field(default_factory=monotonic)
    """When the source last gave a row."""


@dataclass
class PollState:
    """All that the next poll needs. As JSON it is the restriction, which a runner may store."""

    position: object = None
    unread: list[Row] = field(default_factory=list)
    """Rows that come before the position's."""
    clock: Fields | None = None
    """The `RowWatermark` of a source that has no times."""
    undecided: list[Row] = field(default_factory=list)
    closed: int = rules.NEVER
    """The windows before this one have closed."""
    parts: int = 0
    """How many it has given for saves."""

    def to_json(self) -> str:
        return encode(_STATE.of(self)).decode()

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**_STATE.arguments(_STATE.of(cls()) | json.loads(text)))


class Poll(beam.DoFn):
    """Emits rows at their source's time, and (bytes, reason) under `MALFORMED`.

    Pipes and files have no time. Given a `reader`, they follow their rows' own; else the clock.
    `keys` is as for `ReadMessages`. With `saves`, the parts that those need go under `POSITIONS`.
    """

    def __init__(
        self,
        uri: str,
        reader: Reader | None,
        options: FileOptions | None,
        keys: bool,
        first: PollState,
        saves: LiveSaves | None,
    ) -> None:
        self._first, self._saves = first, saves
        self._uri, self._reader, self._options, self._keys = uri, reader, options, keys
        self._shared = Shared()

    def setup(self) -> None:
        self._connection: _Connection = self._shared.acquire(_Connection)

    @beam.DoFn.unbounded_per_element()  # type: ignore[untyped-decorator]
    def process(
        self,
        _: bytes,
        tracker: Any = _TRACKER,
        estimator: Any = _ESTIMATOR,
    ) -> Iterator[Any]:
        if (restriction := tracker.current_restriction()) == _FINISHED:
            return
        state = replace(self._first) if restriction == _FIRST else PollState.from_json(restriction)
        source = self._source_at(restriction, state.position)
        sleep(max(self._connection.next_poll - monotonic(), 0))
        polled = source.poll(_POLL_SECONDS)
        polled, state.unread = replace(polled, rows=state.unread + polled.rows), []
        self._connection.next_poll = monotonic() + _PAUSE_SECONDS * polled.caught_up
        if polled.rows:
            self._connection.heard = monotonic()
        rows, times, watermark = self._timed(polled, state)
        state.position = source.position()
        part = None
        if self._saves and self._reader and not is_broker(self._uri):
            reached = rules.FOREVER if polled.ended else watermark
            part = _save_part(self._saves, self._reader, rows, times, reached, state)
        restriction = self._connection.restriction = state.to_json()
        if not tracker.try_claim(_FINISHED if polled.ended else restriction):
            self._connection.restriction = None
            return
        for row, time in zip(rows, times.tolist(), strict=True):
            yield TimestampedValue(row, Timestamp(micros=time))
        current = estimator.current_watermark() or MIN_TIMESTAMP
        if part is not None:
            yield beam.TaggedOutput(POSITIONS, TimestampedValue(part.to_bytes(), current))
        if watermark is not None:
            current = max(current, Timestamp(micros=watermark))
        for pair, key in zip_longest(polled.malformed, polled.malformed_keys):
            record = (*pair, key) if self._keys else pair
            yield beam.TaggedOutput(MALFORMED, TimestampedValue(record, current))
        estimator.set_watermark(current)
        if not polled.ended:
            tracker.defer_remainder()

    def _source_at(self, restriction: str, position: object) -> Source:
        connection = self._connection
        if connection.source is not None and connection.restriction == restriction:
            connection.source.commit()  # the runner has taken all that was polled
            return connection.source
        if connection.source is not None:
            connection.source.close()
        connection.source = connection.restriction = None
        times = reader.arrivals if (reader := self._reader) and reader.settings.timestamp else None
        connection.source = open_source(self._uri, position, self._options, times, self._keys)
        return connection.source

    def _timed(self, polled: Polled, state: PollState) -> tuple[list[Row], Ints, int | None]:
        """The rows that can go on, their times and the watermark. Updates the clock in `state`."""
        now, reader, quiet = wall_clock(), self._reader, monotonic() - self._connection.heard
        rows, watermark = polled.rows, polled.watermark
        if polled.times is not None:
            times = np.where(polled.times > now + TOLERANCE, now, polled.times)
        elif reader is None or reader.settings.timestamp is None:
            times, watermark = np.full(len(rows), now), now
        else:
            rows, times, watermark = _follow(polled, reader, state, quiet >= QUIET_SECONDS)
        # A runner cannot pass over a source of labels that has nothing to give, so that source
        # follows the wall clock, as Beam's own do.
        may_be_labels = reader is None or reader.is_labels
        if may_be_labels and (polled.idle or (reader and quiet >= rules.LABEL_WAIT_SECONDS)):
            watermark = now - IDLE
        return rows, times, watermark


def _save_part(
    saves: LiveSaves,
    reader: Reader,
    rows: list[Row],
    stamps: Ints,
    watermark: int | None,
    state: PollState,
) -> SavePart | None:
    """The position and these rows, if a save could be as of a time among or just after them."""
    settings, before = saves.settings, state.closed
    reached = before if watermark is None else (watermark - settings.lag_us) // settings.window_us
    closed = state.closed = rules.FOREVER if watermark == rules.FOREVER else max(before, reached)
    boundary = saves.boundary_after(before)
    if closed < boundary and not (stamps // settings.window_us >= boundary).any():
        return None
    own = (
        np.minimum(reader.arrivals(rows), stamps) if rows and reader.settings.timestamp else stamps
    )
    by_window = {
        window: _as_lines(rows[at] for at in np.arange(len(rows))[chosen])
        for window, chosen in groups(arrival_windows(settings, own, stamps))
        if window >= boundary
    }
    undecided = _as_lines(state.undecided)
    state.parts += 1
    snapshot = position_snapshot(reader.input, state.position, by_window, undecided)
    return SavePart(snapshot, closed - 1, state.parts)


def _as_lines(rows: Iterable[Row]) -> bytes:
    return b"".join(encode(row) + b"\n" for row in rows)


def _follow(
    polled: Polled, reader: Reader, state: PollState, is_quiet: bool
) -> tuple[list[Row], Ints, int | None]:
    """A row leaves at its own time. One whose time is wrong or late leaves at the earliest that it
    can, so the next step knows it by the difference. One that is undecided stays in `state`.
    """
    clock = RowWatermark.of(reader.settings)
    if state.clock is not None:
        _CLOCK.restore(clock, state.clock)
    times, now, before = reader.arrivals(polled.rows), wall_clock(), clock.value
    is_timed = times != rules.NEVER
    rows = [*state.undecided, *compress(polled.rows, is_timed)]
    own = np.append(np.array(clock.undecided, np.int64), times[is_timed])
    wrong, undecided = clock.see(times[is_timed], now, is_quiet or polled.ended)
    if polled.ended:
        wrong[undecided], undecided = ~clock.end(), np.zeros_like(undecided)
    state.clock, state.undecided = _CLOCK.of(clock), list(compress(rows, undecided))
    earliest = before if before != rules.NEVER else int(own[~wrong].min(initial=now))
    stamps = np.where(wrong, earliest, np.maximum(own, earliest))[~undecided]
    rows = [*compress(rows, ~undecided), *compress(polled.rows, ~is_timed)]
    stamps = np.append(stamps, np.full(len(rows) - len(stamps), earliest))
    return rows, stamps, None if clock.value == rules.NEVER else clock.value
