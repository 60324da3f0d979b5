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
from fdstream.beam.messages import encode_events
from fdstream.beam.plan import Plan
from fdstream.engine import rules
from fdstream.engine.join import MOST_IDS_FOR_LATE_FILES, Join
from fdstream.errors import InputError
from fdstream.events import Events

JOINED, STATE = "joined", "state"

# Past 80 MB in one value, a Dataflow job hangs with no error that names the cause.
_MOST_BYTES = 72 << 20


def _add_labels(join: Join, messages: Iterable[bytes]) -> Events | None:
    """Gives the scores, all at once, so that the earliest with an id is the one that counts."""
    scores = []
    for message in filter(None, messages):
        fields = codec.unpack("ids", message)
        events = Events.from_fields(fields["events"])
        if fields["is_labels"]:
            join.add_labels(events)
        elif fields.get("untaught"):
            scores.append(events)
        else:  # in format 1, a score's lessons had gone to the learner already
            join.add_events(events, Counter())
    return Events.joined(scores) if scores else None


def _matched(join: Join, scores: Events | None, until: int, counts: Counter[str]) -> list[Events]:
    """The scores that are new, and the labels that now have their events."""
    new = scores and join.add_events(scores, counts)
    return [events for events in (new, join.release(until, counts)) if events]


class LiveBuckets(Machine):
    """A message is only appended. The bucket is read once a window, to match all that is due.

    `for_metrics` is the second join, of rows as they were served: it counts nothing.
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
        else:
            join = self.plan.first_join(parts_of(step.key)[0], self._for_metrics)
        for events in _matched(join, _add_labels(join, step.take_inbox()), until, counts):
            yield TaggedOutput(JOINED, encode_events(events))
        join.expire(until, counts)
        if len(core := join.to_bytes()) > _MOST_BYTES:
            raise InputError(
                f"one bucket holds {join.pending_events:,} pending ids, more than a runner can "
                "keep in a value; start again with more id_buckets or a shorter horizon, or let "
                "labels carry their score and time, which needs no join"
            )
        step.core.write(core)
        step.write_front({"until": until})


class BoundedBucket(beam.DoFn):
    def __init__(self, plan: Plan, for_metrics: bool) -> None:
        self._plan, self._for_metrics = plan, for_metrics

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        plan, settings, extent = self._plan, self._plan.settings, census.extent
        join, counts = plan.first_join(parts_of(group[0])[0], self._for_metrics), Counter[str]()
        scores = _add_labels(join, group[1])
        scores, later = extent.split(scores and extent.mark_early(scores, settings), settings)
        joined = _matched(join, scores, rules.FOREVER, counts)
        if extent.as_of != rules.NEVER:
            until = rules.start(settings, extent.last(settings))
            join.expire(until, counts, MOST_IDS_FOR_LATE_FILES // plan.layout.id_buckets)
        counts["labels_waiting"] = join.pending_labels
        yield TaggedOutput(STATE, join.to_bytes())
        if not self._for_metrics:
            report(counts)
            joined += _matched(join, later, rules.FOREVER, Counter()) if later else []
        for events in joined:
            yield TaggedOutput(JOINED, events)
