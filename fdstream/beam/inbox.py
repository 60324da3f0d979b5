"""The messages that wait in a key's state, so that its large value is read only once a window."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Generic, NamedTuple

from apache_beam.pvalue import TaggedOutput

from fdstream._base.codec import Fields, Format
from fdstream.beam._runners import Output, Outputs
from fdstream.beam.messages import KeyMessage
from fdstream.beam.plan import Plan
from fdstream.beam.stateful import KeyContext, StatefulStep, take_all
from fdstream.streaming import rules
from fdstream.streaming.live_saves import SavePart
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import E
from fdstream.streaming.windowed_state import Snapshot

SAVE_PARTS = "parts"
MOST_UNREAD = 64
"""An inbox is merged at this size, so that state stays bounded in a long window."""

_DATED = Format("dated note", "clock", "note")


@dataclass(kw_only=True)
class Header:
    """What every step that sends snapshots keeps in its small value."""

    unread: int = 0
    arrivals: list[int] = field(default_factory=list)
    """The arrival windows of its input that have not closed."""
    last_snapshot: tuple[int, int] = (rules.NEVER, 0)
    """Its window and serial number."""

    def send(self, snapshot: Snapshot, window: int) -> Output:
        self.last_snapshot = max(self.last_snapshot[0], window), self.last_snapshot[1] + 1
        return TaggedOutput(SAVE_PARTS, SavePart(snapshot, *self.last_snapshot).to_bytes())


def header_format(*fields: str, optional: Fields | None = None, **attributes: str) -> Format:
    shared = {"unread": 0, "arrivals": (), "last_snapshot": (rules.NEVER, 0)}
    return Format("front", *fields, defaults=shared | (optional or {}), attributes=attributes)


def save_outputs(plan: Plan) -> dict[str, type]:
    """A job that does not save has no such output, so that its steps keep their shape."""
    return {SAVE_PARTS: bytes} if plan.live_saves else {}


class Arrived(NamedTuple):
    """The messages of one arrival window, each with the clock when it came."""

    window: int
    messages: list[tuple[int, KeyMessage]]
    is_last: bool
    """Whether the key has no later input so far."""
    needs_snapshot: bool


class InboxStep(StatefulStep, Generic[E]):
    """In a job that saves, it takes a message in only when its arrival window has closed."""

    evidence: type[E]
    keeps_clock = False

    def store(
        self, context: KeyContext, header: Header, data: bytes, arrival: int, clock: int = 0
    ) -> Outputs:
        if arrival != rules.NEVER:
            clock = max(clock, rules.start(self.settings, arrival))
            if arrival not in header.arrivals:
                header.arrivals = [*header.arrivals, arrival]
                yield context.set_timer_and_hold(self.plan.due(arrival + 1))
        self._put(context, clock, data)
        header.unread += 1
        if header.unread >= MOST_UNREAD:
            list(self.take(context, header, before=rules.NEVER))
            header.unread = 1

    def take(self, context: KeyContext, header: Header, before: int) -> Iterator[Arrived]:
        """What arrived before this window, in order. The rest is merged, and stays."""
        by_window: dict[int, list[tuple[int, KeyMessage]]] = defaultdict(list)
        for data in take_all(context.inbox):
            stored: Fields = _DATED.unpack(data) if self.keeps_clock else {"clock": 0, "note": data}
            message = KeyMessage.from_bytes(stored["note"])
            by_window[message.arrival].append((stored["clock"], message))
        windows, saves = sorted(by_window), self.plan.live_saves
        header.unread, header.arrivals = 0, [at for at in header.arrivals if at >= before]
        for window, following in zip(windows, [*windows[1:], None], strict=False):
            if window >= before:
                self._put_merged(context, window, by_window[window])
                continue
            ends_period = saves is not None and saves.is_last_before_boundary(window, following)
            needs_snapshot = ends_period and window != rules.NEVER
            yield Arrived(window, by_window[window], following is None, needs_snapshot)

    def _put_merged(
        self, context: KeyContext, arrival: int, messages: list[tuple[int, KeyMessage]]
    ) -> None:
        by_clock: dict[int, list[KeyMessage]] = defaultdict(list)
        for clock, message in messages:
            if message.change:
                self._put(context, clock, message.to_bytes())
            else:
                by_clock[clock].append(message)
        for clock, alike in by_clock.items():
            self._put(context, clock, self.merged(alike, arrival).to_bytes())

    def merged(self, messages: list[KeyMessage], arrival: int = rules.NEVER) -> KeyMessage:
        if len(messages) == 1:
            return KeyMessage(encoded_updates=messages[0].encoded_updates, arrival=arrival)
        updates = (update for message in messages for update in message.encoded_updates)
        return KeyMessage.of(PendingUpdates.from_fields(updates, self.evidence), arrival)

    def _put(self, context: KeyContext, clock: int, data: bytes) -> None:
        context.inbox.add(_DATED.pack(clock=clock, note=data) if self.keeps_clock else data)
