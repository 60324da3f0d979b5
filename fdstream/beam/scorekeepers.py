"""Each key's metrics, from tallies of what was served and the learner's changes."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream._base import codec
from fdstream._base.durations import from_datetime
from fdstream.beam.census import Census
from fdstream.beam.elements import parts_of, stamped
from fdstream.beam.joining import STATE
from fdstream.beam.learner import MOST_UNREAD
from fdstream.beam.machine import Machine, Step
from fdstream.beam.messages import Note
from fdstream.beam.plan import Plan
from fdstream.monitor import MetricsAccumulator
from fdstream.streaming import rules
from fdstream.streaming.extent import Extent
from fdstream.streaming.metrics_state import MetricsState

JUDGED = "judged"


def _take_in(keeper: MetricsState, messages: Iterable[bytes], extent: Extent | None = None) -> None:
    for note in map(Note[MetricsAccumulator].from_bytes, messages):
        lessons = note.lessons(MetricsAccumulator)
        keeper.add(extent.split_lessons(lessons, keeper.settings)[0] if extent else lessons)
        if change := note.change():
            keeper.note(change)


class LiveScorekeepers(Machine):
    outputs = {JUDGED: Any}  # noqa: RUF012

    def receive(self, step: Step, message: bytes) -> Iterator[Any]:
        front = step.read_front(latest=rules.NEVER, now=rules.NEVER, unread=0)
        latest = codec.unpack("note", message)["latest"]
        if latest != rules.NEVER:
            window = max(latest, front["now"])  # late rows count in the window that is open
            front["latest"] = max(front["latest"], window)
            step.wake_at(due := self.plan.due(window + 1))
            yield step.hold(due - 1, due)
        step.inbox.add(message)
        front["unread"] += 1
        if front["unread"] >= MOST_UNREAD:
            yield from self._work(step, front, front["now"])
        step.write_front(front)

    def wake(self, step: Step) -> Iterator[Any]:
        front = step.read_front()
        window = (step.time - self.settings.lag_us) // self.settings.window_us
        yield from self._work(step, front, min(window, front["latest"] + 1))
        step.write_front(front)

    def _work(self, step: Step, front: dict[str, int], window: int) -> Iterator[Any]:
        if core := step.core.read():
            keeper = MetricsState.from_bytes(core, self.settings)
        else:
            keeper = self.plan.first_keeper(*parts_of(step.key))
        _take_in(keeper, step.take_inbox())
        for row, tally in keeper.advance(window):
            yield TaggedOutput(JUDGED, (row, tally.totals))
        step.core.write(keeper.to_bytes())
        front.update(now=keeper.now, unread=0)


class BoundedScorekeeper(beam.DoFn):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        keeper = self._plan.first_keeper(*parts_of(group[0]))
        _take_in(keeper, group[1], census.extent)
        for row, tally in keeper.finish(census.extent.last(keeper.settings)):
            end = from_datetime(row["window_end"])
            yield TaggedOutput(JUDGED, stamped((row, tally.totals), end - 1))
        yield TaggedOutput(STATE, keeper.to_bytes())
