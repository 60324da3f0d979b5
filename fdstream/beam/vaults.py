"""On live input, a vault keeps the lessons of one key that are due in one far-off window."""

from collections.abc import Iterator
from typing import Any, Generic

from apache_beam.pvalue import TaggedOutput

from fdstream.beam.elements import Message, address, parts_of
from fdstream.beam.learner import MOST_UNREAD
from fdstream.beam.machine import Machine, Step
from fdstream.beam.messages import Note
from fdstream.beam.plan import Plan
from fdstream.beam.route import NOTES
from fdstream.streaming import rules
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import E

# Lessons are passed on this many windows early, so the extra hop never makes them late.
_EARLY_WINDOWS = 4


class Vaults(Machine, Generic[E]):
    def __init__(self, plan: Plan, evidence: type[E]) -> None:
        super().__init__(plan)
        self.outputs, self._evidence = {NOTES: Message}, evidence

    def receive(self, step: Step, message: bytes) -> Iterator[Any]:
        unread = step.read_front(unread=0)["unread"] + 1
        step.inbox.add(message)
        if unread == 1:
            due = rules.start(self.settings, parts_of(step.key)[1] - _EARLY_WINDOWS)
            step.wake_at(due)
            yield step.hold(due - 1, due)
        elif unread >= MOST_UNREAD:
            step.inbox.add(self._merged_inbox(step))
            unread = 1
        step.write_front({"unread": unread})

    def wake(self, step: Step) -> Iterator[Any]:
        step.front.clear()
        yield TaggedOutput(NOTES, (address(parts_of(step.key)[0]), self._merged_inbox(step)))

    def _merged_inbox(self, step: Step) -> bytes:
        notes = map(Note[E].from_bytes, step.take_inbox())
        lessons = (lesson for note in notes for lesson in note.encoded_lessons)
        merged = PendingUpdates.from_fields(lessons, self._evidence)
        return Note[E](encoded_lessons=merged.to_fields()).to_bytes()
