"""Joining labels to events by id, in buckets of ids that workers share out."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream._base import codec
from fdstream._base.errors import InputError
from fdstream.beam.census import Census
from fdstream.beam.elements import parts_of, report
from fdstream.beam.machine import MILLISECOND, Machine, Step
from fdstream.beam.messages import encode_events
from fdstream.beam.plan import Plan
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.id_buckets import Bucket
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.join import Join
from fdstream.streaming.join_check import JoinCheck, JoinStats, live_warning

JOINED, STATE, STATS = "joined", "state", "stats"

# Past 80 MB in one value, a Dataflow job hangs with no error that names the cause.
_MOST_BYTES = 72 << 20


_LOG = logging.getLogger(__name__)


def _unpacked(join: Join, messages: Iterable[bytes]) -> tuple[Events | None, list[Events]]:
    """The scores, all at once, so that the earliest with an id counts; and the labels."""
    scores, labels = [], []
    for message in filter(None, messages):
        fields = codec.unpack("ids", message)
        events = Events.from_fields(fields["events"])
        if fields["is_labels"]:
            labels.append(events)
        elif fields.get("untaught"):
            scores.append(events)
        else:  # in format 1, a score's lessons had gone to the learner already
            join.add_events(events, Counter())
    return Events.joined(scores) if scores else None, labels


def _matched(
    join: Join, scores: Events | None, labels: list[Events], until: int, counts: Counter[str]
) -> list[Events]:
    """The scores that are new, and the labels that now have their events."""
    for part in labels:
        join.add_labels(part)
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
        times = times[times != rules.FOREVER]  # such a label is taken in when its score is
        for window in set((times // self.settings.window_us).tolist()):
            step.wake_at(due := rules.start(self.settings, window + 1) + self._offset)
            yield step.hold(due - 1, due)

    def wake(self, step: Step) -> Iterator[Any]:
        settings, counts = self.settings, Counter[str]() if self._for_metrics else self.counts
        window = (step.time - self._offset) // settings.window_us
        front, (bucket,) = step.read_front(until=rules.NEVER), parts_of(step.key)
        until = max(rules.start(settings, window), front["until"])
        if core := step.core.read():
            join = Join.from_bytes(core, settings)
        else:
            join = self.plan.first_join(bucket, self._for_metrics)
        for events in _matched(join, *_unpacked(join, step.take_inbox()), until, counts):
            yield TaggedOutput(JOINED, encode_events(events))
        # One bucket is a fair sample of them all.
        in_doubt = bucket == 0 and not self._for_metrics and join.matches_almost_nothing(until)
        if in_doubt and not front.get("in_doubt"):
            _LOG.warning("%s", live_warning(IdSample(), IdSample(), settings))
        join.expire(until, counts)
        if len(core := join.to_bytes()) > _MOST_BYTES:
            raise InputError(
                f"one bucket holds {join.pending_events:,} pending ids, more than a runner can "
                "keep in a value; start again with more id_buckets or a shorter horizon, or let "
                "labels carry their score and time, which needs no join"
            )
        step.core.write(core)
        step.write_front({"until": until, "in_doubt": bool(in_doubt)})


class BoundedBucket(beam.DoFn):
    def __init__(self, plan: Plan, for_metrics: bool) -> None:
        self._plan, self._for_metrics = plan, for_metrics

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        plan, settings, extent = self._plan, self._plan.settings, census.extent
        join, counts = plan.first_join(parts_of(group[0])[0], self._for_metrics), Counter[str]()
        scores, labels = _unpacked(join, group[1])
        buckets, saved = plan.layout.id_buckets, join.take_undated()
        bucket = Bucket([scores] if scores else [], labels, join.events, saved)
        if not self._for_metrics:
            yield TaggedOutput(STATS, (b"", bucket.stats(settings)))
        if settings.undated_labels:
            labels, saved = bucket.date_labels(settings, extent.as_of, buckets, counts)
        scores, later = extent.split(scores and extent.mark_early(scores, settings), settings)
        joined = _matched(join, scores, labels + saved, rules.FOREVER, counts)
        if extent.as_of != rules.NEVER:
            until = rules.start(settings, extent.last(settings))
            join.expire(until, counts, buckets)
        counts["labels_waiting"] = join.pending_labels
        yield TaggedOutput(STATE, join.to_bytes())
        if not self._for_metrics:
            report(counts)
            joined += _matched(join, later, [], rules.FOREVER, Counter()) if later else []
        for events in joined:
            yield TaggedOutput(JOINED, events)


def check_join(
    group: tuple[bytes, Iterable[JoinStats]], plan: Plan, scores: Census, labels: Census
) -> tuple[Census, list[str]]:
    """Fails the job if the join has failed. Otherwise gives the scores' census and any warning."""
    earlier = plan.save and plan.save.join
    warnings = JoinCheck(
        settings=plan.settings,
        stats=JoinStats.merged(group[1]),
        score_ids=scores.ids,
        label_ids=labels.ids,
        has_state=plan.save is not None or plan.saves,
        earlier_share=Join.from_bytes(earlier, plan.settings).matched_share if earlier else 0,
    ).warnings()
    for warning in warnings:
        _LOG.warning("%s", warning)
    return scores, warnings
