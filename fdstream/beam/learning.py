"""Driving each key's `KeyState`, and sending its models to the shards that hold rows for them."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.counters import report
from fdstream.beam.inbox import SAVE_PARTS, Header, InboxStep, header_format, save_outputs
from fdstream.beam.input_stats import InputStats
from fdstream.beam.messages import (
    KeyMessage,
    Message,
    address,
    decode_model,
    encode_model,
    parts_of,
)
from fdstream.beam.plan import Plan
from fdstream.beam.stateful import KeyContext
from fdstream.learn.summary import Summary
from fdstream.streaming import rules
from fdstream.streaming.history import ModelHistory, WindowModel
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.live_saves import SavePart
from fdstream.streaming.save import kept_at
from fdstream.streaming.updates import Update

REPLIES, CHANGES = "answers", "changes"

# Windows whose shards are remembered as having had a reply. An older one just gets another.
_REMEMBERED = 4

_HEADER = header_format(
    "clock",
    "latest",
    "folded",
    "past",
    "past_limit",
    "asked",
    "waiting",
    folded="learned_to",
    past="models",
    past_limit="most_models",
)


class BoundedLearnFn(beam.DoFn):
    """On bounded input a grouping does the work of state and timers."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(self, group: tuple[bytes, Iterable[bytes]], stats: InputStats) -> Outputs:
        builder, settings, counts = self._plan.builder, self._plan.settings, Counter[str]()
        (key,), extent = parts_of(group[0]), stats.extent
        state = builder.earlier_state(KeyState, key)
        requests: dict[int, set[int]] = defaultdict(set)
        past_the_end: list[Update[Summary]] = []
        for message in map(KeyMessage.from_bytes, group[1]):
            within, later = extent.split_updates(message.updates(Summary), settings)
            state.add(within, builder.clock, counts)
            past_the_end += later
            for window, shard in message.requests:
                requests[window].add(shard)

        last = extent.last(settings)
        closing = rules.last_model_window(settings, last)
        oldest = kept_at(builder.clock, builder.earlier, settings) // settings.window_us
        for window in sorted({*requests, last, closing}):
            clock = rules.start(settings, window)
            for change in state.advance(window, clock, counts if window <= closing else Counter()):
                if change.window <= closing:
                    news = (group[0], KeyMessage(change=change).to_bytes())
                    start = rules.start(settings, change.window)
                    yield TaggedOutput(CHANGES, _runners.stamped(news, start))
            reply = encode_model(state.models.choose(window, oldest))
            for shard in requests.get(window, ()):
                yield TaggedOutput(REPLIES, (address(key, window, shard), reply))
            if window == last:
                yield TaggedOutput(SAVE_PARTS, SavePart(state.snapshot(closing=last)).to_bytes())
                state.add(past_the_end, extent.as_of, Counter())
        report(counts)


@dataclass(kw_only=True)
class _Header(Header):
    clock: int
    latest: int = rules.NEVER
    """The latest window that a row was in."""
    learned_to: int | None = None
    """The state's `now`, once it exists."""
    models: int = 0
    """How many models are in the history."""
    most_models: int = 8
    asked: dict[str, list[int]] = field(default_factory=dict)
    """By window, the shards that have asked."""
    waiting: dict[str, int] = field(default_factory=dict)
    """By window, the event time for the reply that its shards have yet to get."""


class _Request(NamedTuple):
    window: int
    shard: int
    time: int
    """The event time of the reply."""


class LiveLearnStep(InboxStep[Summary]):
    """The models are stored apart from the rest of the state, as most replies need only one."""

    evidence, keeps_clock = Summary, True

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, {REPLIES: Message, CHANGES: Message, **save_outputs(plan)})
        settings, self._first_clock = plan.settings, plan.builder.clock
        self.emits_early = settings.wait and bool(settings.lag_us or settings.timestamp)

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        message = KeyMessage.from_bytes(data)
        header = context.read_header(_HEADER, _Header(clock=self._first_clock))
        now = header.clock // self.settings.window_us
        if message.encoded_updates:
            yield from self.store(context, header, data, message.arrival, header.clock)
        latest = max([message.latest, *(window for window, _ in message.requests)])
        if latest > header.latest or (message.encoded_updates and now > header.latest):
            header.latest = max(header.latest, latest)
            yield context.set_timer_and_hold(self.plan.due(max(header.latest, now) + 1))
        ready = []
        for window, shard in message.requests:
            if self._is_new(context, header, window, shard) and self._is_ready(window, now):
                ready.append(_Request(window, shard, context.time))
            if window > now:
                start = rules.start(self.settings, window)
                earliest = min(context.time, header.waiting.get(str(window), start))
                header.waiting[str(window)] = earliest
                yield _runners.hold(context.key, context.time, self.plan.due(window))
        if ready:
            oldest = rules.oldest_open(self.settings, header.clock)
            yield from self._learn_and_reply(context, header, ready, oldest)
        context.write_header(_HEADER, header)

    def on_timer(self, context: KeyContext) -> Outputs:
        header = context.read_header(_HEADER, _Header(clock=self._first_clock))
        header.clock = max(header.clock, context.time - self.settings.lag_us)
        now = header.clock // self.settings.window_us
        ready = [
            _Request(int(window), shard, time)
            for window, time in header.waiting.items()
            if self._is_ready(int(window), now)
            for shard in header.asked[window]
        ]
        if header.unread and self._target(header) < now:  # late rows alone must not fill the inbox
            yield from self._learn(context, header)
        yield from self._learn_and_reply(context, header, ready, rules.NEVER)  # they came on time
        header.waiting = {at: time for at, time in header.waiting.items() if int(at) > now}
        header.asked = {at: who for at, who in header.asked.items() if int(at) > now - _REMEMBERED}
        context.write_header(_HEADER, header)

    def _target(self, header: _Header) -> int:
        """The last window whose model can be fitted now."""
        now = header.clock // self.settings.window_us
        return min(now, rules.last_model_window(self.settings, header.latest))

    def _is_ready(self, window: int, now: int) -> bool:
        return window <= now or not self.settings.wait

    def _is_new(self, context: KeyContext, header: _Header, window: int, shard: int) -> bool:
        shards = header.asked.setdefault(str(window), [])
        if not shards:
            # The second timer only tells the time, so that rows expire when they should.
            context.set_timer(self.plan.due(window))
            context.set_timer(rules.expiry(self.settings, window) + self.settings.lag_us)
        if is_new := shard not in shards:
            shards.append(shard)
        return is_new

    def _learn_and_reply(
        self, context: KeyContext, header: _Header, requests: list[_Request], oldest: int
    ) -> Outputs:
        (key,), now = parts_of(context.key), header.clock // self.settings.window_us
        target = self._target(header)
        if (
            header.learned_to is None
            or target > header.learned_to
            or min([now, *header.arrivals]) < now
        ):
            yield from self._learn(context, header)
        models = _history(filter(None, [context.latest.read()]))
        needed = [window for window, _, _ in requests if window >= oldest]
        if needed and len(models) and models.at(min(needed)) is None:
            models = _history(context.history.read())
        for window, shard, time in requests:
            reply = (address(key, window, shard), encode_model(models.choose(window, oldest)))
            yield TaggedOutput(REPLIES, _runners.stamped(reply, time))
        if header.models >= header.most_models:  # a bag can only be cleared whole
            (models := _history(context.history.read())).expire(self.settings, header.clock)
            context.history.clear()
            header.models, header.most_models = 0, len(models) * 3 // 2 + 8
            _keep(context, header, (model for _, model in models))

    def _learn(self, context: KeyContext, header: _Header) -> Outputs:
        (key,), target = parts_of(context.key), self._target(header)
        if header.learned_to is None:
            state = self.plan.builder.earlier_state(KeyState, key)
            _keep(context, header, (model for _, model in state.models))
        else:
            state = KeyState.from_bytes(context.body.read(), self.settings)

        def advance(window: int) -> Outputs:
            for change in state.advance(min(window, target), header.clock, self.counts):
                _keep(context, header, filter(None, [change.model]))
                yield TaggedOutput(CHANGES, (context.key, KeyMessage(change=change).to_bytes()))

        for arrived in self.take(context, header, header.clock // self.settings.window_us):
            yield from advance(arrived.window)
            for clock, message in arrived.messages:
                state.add(message.updates(Summary), clock, self.counts)
            if arrived.needs_snapshot:
                # The input may end in its last window, and the next job go on in the same one.
                yield from advance(arrived.window + (not arrived.is_last))
                state.models = _history(context.history.read())
                snapshot = state.snapshot(closing=arrived.window if arrived.is_last else None)
                yield header.send(snapshot, arrived.window)
        yield from advance(target)
        if len(body := state.to_bytes()) > _runners.MOST_VALUE_BYTES and self.plan.on_dataflow:
            raise InputError(
                f"one key has {state.pending_rows:,} rows that are not yet due, more than Dataflow "
                "can keep in a value; start again with a longer window"
            )
        context.body.write(body)
        header.learned_to = state.now


def _history(encoded: Iterable[bytes]) -> ModelHistory:
    return ModelHistory((model.window, model) for model in map(decode_model, encoded))


def _keep(context: KeyContext, header: _Header, models: Iterable[WindowModel]) -> None:
    data = None
    for data in map(encode_model, models):
        context.history.add(data)
        header.models += 1
    if data is not None:
        context.latest.write(data)
