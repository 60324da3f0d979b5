"""Joining labels to events by id, in buckets of ids that workers share out."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream import codec
from fdstream.beam.census import Census
from fdstream.beam.elements import parts_of, report
from fdstream.beam.machine import MILLISECOND, Machine, Step
from fdstream.beam.plan import Plan
from fdstream.engine import rules
from fdstream.engine.join import Join
from fdstream.errors import InputError
from fdstream.events import Events

JOINED, STATE = "joined", "state"

# Past 80 MB in one value, a Dataflow job hangs with no error that names the cause.
_MOST_BYTES = 72 << 20


def _add(join: Join, messages: Iterable[bytes]) -> None:
    for message in filter(None, messages):
        fields = codec.unpack("ids", message)
        add = join.add_labels if fields["is_labels"] else join.add_events
        add(Events.from_fields(fields["events"]))


class LiveBuckets(Machine):
    """A message is only appended. The bucket is read once a window, to match all that is due.

    `for_metrics` is the second join, of rows as they were served: it starts empty and counts
    nothing.
    """

    def __init__(self, plan: Plan, for_metrics: bool) -> None:
        super().__init__(plan)
        self.outputs, self._for_metrics = {JOINED: bytes}, for_metrics
        # Half the lag is for stragglers, and half for what is matched to reach the learner.
        self._offset = plan.settings.lag_us // (2 * MILLISECOND) * MILLISECOND - MILLISECOND

    def receive(self, step: Step, message: bytes) -> Iterator[Any]:
        step.inbox.add(message)
        times = codec.unpack("ids", message)["events"]["time"]
        for window in set((times // self.settings.window_us).tolist()):
            step.wake_at(due := rules.start(self.settings, window + 1) + self._offset)
            yield step.hold(due - 1, due)

    def wake(self, step: Step) -> Iterator[Any]:
        settings, counts = self.settings, Counter[str]() if self._for_metrics else self.counts
        window = (step.time - self._offset) // settings.window_us
        until = max(rules.start(settings, window), step.read_front(until=rules.NEVER)["until"])
        if core := step.core.read():
            join = Join.from_bytes(core, settings)
        elif self._for_metrics:
            join = Join(settings)
        else:
            join = self.plan.first_join(*parts_of(step.key))
        _add(join, step.take_inbox())
        if (joined := join.release(until, counts)) is not None:
            yield TaggedOutput(JOINED, codec.pack("events", **joined.to_fields()))
        join.expire(until, counts)
        if len(core := join.to_bytes()) > _MOST_BYTES:
            raise InputError(
                f"one bucket holds {join.pending_events:,} pending ids, more than a runner can "
                "keep in a value; start again with more id_buckets or a shorter horizon, or let "
                "labels carry their score and time, which needs no join"
            )
        step.core.write(core)
        step.write_front({"until": until})


def decode_joined(data: bytes) -> Events:
    return Events.from_fields(codec.unpack("events", data))


class BoundedBucket(beam.DoFn):
    def __init__(self, plan: Plan, for_metrics: bool) -> None:
        self._plan, self._for_metrics = plan, for_metrics

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        plan, counts = self._plan, Counter[str]()
        join = Join(plan.settings) if self._for_metrics else plan.first_join(*parts_of(group[0]))
        _add(join, group[1])
        if (joined := join.release(rules.FOREVER, counts)) is not None:
            yield TaggedOutput(JOINED, joined)
        if not self._for_metrics:
            join.expire(census.as_of, counts)
            counts["labels_waiting"] = join.pending_labels
            report(counts)
            yield TaggedOutput(STATE, join.to_bytes())
