"""Driving the join of labels to events, in buckets of ids that workers share out."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream._base.codec import Fields
from fdstream._base.errors import InputError
from fdstream.beam._runners import MILLISECOND, MOST_VALUE_BYTES, Outputs
from fdstream.beam.counters import report
from fdstream.beam.inbox import SAVE_PARTS, Header, header_format, save_outputs
from fdstream.beam.input_stats import InputStats
from fdstream.beam.messages import IDS, Message, address, encode_events, parts_of
from fdstream.beam.plan import Plan
from fdstream.beam.stateful import KeyContext, StatefulStep, take_all
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.groups import groups
from fdstream.streaming.id_buckets import Bucket
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.join import Join, bucket_of
from fdstream.streaming.join_check import JoinCheck, JoinStats, live_warning
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.live_saves import SavePart
from fdstream.streaming.metrics_state import MetricsState
from fdstream.streaming.save_builder import SaveBuilder, StateType
from fdstream.streaming.windowed_state import Snapshot

JOINED, STATS = "joined", "stats"

_HEADER = header_format("until", optional={"in_doubt": False})
_LOG = logging.getLogger(__name__)


def _inputs(join: Join, messages: Iterable[Fields]) -> tuple[Events | None, list[Events]]:
    """The scores, all at once, so that the earliest with an id counts; and the labels."""
    scores, labels = [], []
    for message in messages:
        events = Events.from_fields(message["events"])
        if events.digests is None:  # from `timer_messages`
            continue
        if message["is_labels"]:
            labels.append(events)
        elif message["untaught"]:
            scores.append(events)
        else:
            join.add_events(events, Counter())
    return Events.joined(scores) if scores else None, labels


def _add(
    join: Join, scores: Events | None, labels: list[Events], counts: Counter[str]
) -> Events | None:
    """Gives the scores that are new."""
    for part in labels:
        join.add_labels(part)
    return scores and join.add_events(scores, counts)


class BoundedJoinFn(beam.DoFn):
    """Only the join for learning counts its labels, as that for the metrics has the same ones."""

    def __init__(self, plan: Plan, kind: StateType) -> None:
        self._plan, self._kind = plan, kind

    def process(self, group: tuple[bytes, Iterable[bytes]], stats: InputStats) -> Outputs:
        settings, extent, buckets = self._plan.settings, stats.extent, self._plan.layout.id_buckets
        (number,), counts = parts_of(group[0]), Counter[str]()
        join = self._plan.builder.earlier_join(self._kind, number)
        scores, labels = _inputs(join, map(IDS.unpack, filter(None, group[1])))
        saved = join.take_undated()
        bucket = Bucket([scores] if scores else [], labels, join.events, saved)
        if self._kind is KeyState:
            yield TaggedOutput(STATS, (b"", bucket.stats(settings)))
        if settings.undated_labels:
            labels, saved = bucket.date_labels(settings, extent.as_of, buckets, counts)
        scores, later = extent.split(scores and extent.mark_early(scores, settings), settings)
        clock = max(rules.start(settings, extent.last(settings)), rules.NEVER)
        joined = [_add(join, scores, labels + saved, counts)]
        joined.append(join.advance(clock, counts, rules.FOREVER, buckets))
        counts["labels_waiting"] = join.pending_labels
        snapshot = Snapshot(self._kind.JOIN_KIND, str(number), join.to_bytes())
        yield TaggedOutput(SAVE_PARTS, SavePart(snapshot).to_bytes())
        if self._kind is KeyState:
            report(counts)
            joined += [_add(join, later, [], Counter()), join.release(rules.FOREVER, Counter())]
        for events in filter(None, joined):
            yield TaggedOutput(JOINED, events)


def check_join(
    group: tuple[bytes, Iterable[JoinStats]], plan: Plan, scores: InputStats, labels: InputStats
) -> tuple[InputStats, list[str]]:
    """Fails the job if the join has failed. Otherwise gives the scores' stats and any warning."""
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


def timer_messages(_: bytes, plan: Plan, kind: str) -> Iterator[Message]:
    """Only times, so that a bucket releases its saved labels when due even if it gets no input."""
    state: StateType = KeyState if kind == KeyState.KIND else MetricsState
    whole = SaveBuilder(plan.save, plan.settings)
    for labels in whole.earlier_join(state).waiting_labels:
        for bucket, rows in groups(bucket_of(labels, plan.layout.id_buckets)):
            times = Events(time=labels.time[rows].clip(min=whole.clock)).to_fields()
            yield address(bucket), IDS.pack(is_labels=True, events=times, untaught=True)


@dataclass(kw_only=True)
class _Header(Header):
    until: int = rules.NEVER
    in_doubt: bool = False


class LiveJoinStep(StatefulStep):
    """A message is only appended. The bucket is read once a window, to match all that is due."""

    def __init__(self, plan: Plan, kind: StateType) -> None:
        super().__init__(plan, {JOINED: bytes, **save_outputs(plan)})
        self._kind, lag = kind, plan.settings.lag_us
        # Half the lag is for stragglers, and half for what is matched to reach the learner.
        self._offset = lag // (2 * MILLISECOND) * MILLISECOND - MILLISECOND
        if plan.live_saves:  # a snapshot of the join must not be a window ahead of the learner's
            whole_lag = -(-lag // MILLISECOND) * MILLISECOND
            self._offset = max(self._offset, whole_lag - plan.settings.window_us)

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        context.inbox.add(data)
        for window in self._windows_of(IDS.unpack(data)):
            due = rules.start(self.settings, window + 1) + self._offset
            yield context.set_timer_and_hold(due)

    def on_timer(self, context: KeyContext) -> Outputs:
        settings, counts = self.settings, self.counts if self._kind is KeyState else Counter[str]()
        header, (bucket,) = context.read_header(_HEADER, _Header()), parts_of(context.key)
        window = max(context.time - self._offset, header.until) // settings.window_us
        header.until = rules.start(settings, window)
        if body := context.body.read():
            join = Join.from_bytes(body, settings)
        else:
            join = self.plan.builder.earlier_join(self._kind, bucket)
        messages = list(map(IDS.unpack, take_all(context.inbox)))
        new = _add(join, *_inputs(join, messages), counts)
        for events in filter(None, [new, join.advance(header.until, counts)]):
            yield TaggedOutput(JOINED, encode_events(events))
        if bucket == 0 and self._kind is KeyState:  # one bucket is a fair sample of them all
            in_doubt = join.matches_almost_nothing(header.until)
            if in_doubt and not header.in_doubt:
                _LOG.warning("%s", live_warning(IdSample(), IdSample(), settings))
            header.in_doubt = in_doubt
        if len(body := join.to_bytes()) > MOST_VALUE_BYTES:
            raise InputError(
                f"one bucket holds {join.pending_events:,} pending ids, more than a runner can "
                "keep in a value; start again with more id_buckets or a shorter horizon, or let "
                "labels carry their score and time, which needs no join"
            )
        context.body.write(body)
        if saves := self.plan.live_saves:
            arrivals = {at for message in messages for at in self._windows_of(message)}
            header.arrivals = sorted(at for at in {*arrivals, *header.arrivals} if at >= window)
            if saves.is_last_before_boundary(window - 1, min(header.arrivals, default=None)):
                yield header.send(Snapshot(self._kind.JOIN_KIND, str(bucket), body), window - 1)
        context.write_header(_HEADER, header)

    def _windows_of(self, message: Fields) -> set[int]:
        """Those at whose end a message is due. A label with no time is taken in with its score."""
        times = message["events"]["time"]
        windows = set((times[times != rules.FOREVER] // self.settings.window_us).tolist())
        return {max(window, message["arrival"]) for window in windows}
