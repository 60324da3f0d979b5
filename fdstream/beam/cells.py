"""On live input, a cell holds the rows of one key, window and shard until their model comes.

A cell waits for the learner's answer and not for the watermark, so no race between the two can
give a row the wrong model. Its only timer is the one that ends it.
"""

from collections.abc import Iterator
from typing import Any

from apache_beam.pvalue import TaggedOutput

from fdstream.beam.elements import parts_of
from fdstream.beam.machine import Machine, Step
from fdstream.beam.messages import EXPIRED, PARCEL, Answer
from fdstream.beam.parcels import Scored
from fdstream.streaming import rules

SCORED = "scored"


class LiveCells(Machine):
    outputs = {SCORED: Scored}  # noqa: RUF012
    uses_holds = False

    def receive(self, step: Step, message: bytes) -> Iterator[Any]:
        stored = step.front.read()
        answer = Answer.from_bytes(stored) if stored else None
        if answer is None:
            expiry = rules.expiry(self.settings, parts_of(step.key)[1])
            step.wake_at(expiry + self.settings.lag_us)
        if message.startswith(PARCEL) and answer is None:
            step.inbox.add(message)
        elif message.startswith(PARCEL) and answer is not None:
            yield from self._serve(step, answer, [message])
        elif answer is None:
            step.front.write(message)
            yield from self._serve(step, Answer.from_bytes(message), step.take_inbox())
        elif Answer.from_bytes(message).window > answer.window:
            step.front.write(message)

    def wake(self, step: Step) -> Iterator[Any]:
        step.front.clear()
        return self._serve(step, EXPIRED, step.take_inbox())

    def _serve(self, step: Step, answer: Answer, parcels: list[bytes]) -> Iterator[Any]:
        key = parts_of(step.key)[0]
        for parcel in parcels:
            yield TaggedOutput(SCORED, answer.serve(key, parcel, self.plan.shelf, self.settings))
