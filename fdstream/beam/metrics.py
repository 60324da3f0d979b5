"""Driving each key's `MetricsState`, with what was served and the learner's changes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream._base.durations import from_datetime
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.inbox import SAVE_PARTS, Header, InboxStep, header_format, save_outputs
from fdstream.beam.input_stats import InputStats
from fdstream.beam.messages import KeyMessage, parts_of
from fdstream.beam.plan import Plan
from fdstream.beam.stateful import KeyContext
from fdstream.monitor import MetricsAccumulator
from fdstream.streaming import rules
from fdstream.streaming.extent import Extent
from fdstream.streaming.live_saves import SavePart
from fdstream.streaming.metrics_state import MetricsState
from fdstream.streaming.windowed_state import Snapshot

WINDOWS = "judged"
"""The row of metrics and the `Totals` of each key and window."""

_HEADER = header_format("latest", "now")


def _add(state: MetricsState, message: KeyMessage, extent: Extent | None = None) -> None:
    updates = message.updates(MetricsAccumulator)
    updates = extent.split_updates(updates, state.settings)[0] if extent else updates
    state.add(updates, rules.NEVER, Counter())
    if message.change:
        state.add_change(message.change)


class BoundedMetricsFn(beam.DoFn):
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(self, group: tuple[bytes, Iterable[bytes]], stats: InputStats) -> Outputs:
        state = self._plan.builder.earlier_state(MetricsState, *parts_of(group[0]))
        for data in group[1]:
            _add(state, KeyMessage.from_bytes(data), stats.extent)
        for row, totals in state.advance(stats.extent.last(state.settings), finish=True):
            end = from_datetime(row["window_end"])
            yield TaggedOutput(WINDOWS, _runners.stamped((row, totals), end - 1))
        yield TaggedOutput(SAVE_PARTS, SavePart(state.snapshot()).to_bytes())


@dataclass(kw_only=True)
class _Header(Header):
    latest: int = rules.NEVER
    """The latest window that has something to report."""
    now: int = rules.NEVER


class LiveMetricsStep(InboxStep[MetricsAccumulator]):
    evidence = MetricsAccumulator

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan, {WINDOWS: Any, **save_outputs(plan)})

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        header, message = context.read_header(_HEADER, _Header()), KeyMessage.from_bytes(data)
        if message.latest != rules.NEVER:
            window = max(message.latest, header.now)  # late rows count in the window that is open
            header.latest = max(header.latest, window)
            yield context.set_timer_and_hold(self.plan.due(window + 1))
        yield from self.store(context, header, data, message.arrival)
        context.write_header(_HEADER, header)

    def on_timer(self, context: KeyContext) -> Outputs:
        header, (key,) = context.read_header(_HEADER, _Header()), parts_of(context.key)
        now = (context.time - self.settings.lag_us) // self.settings.window_us
        if body := context.body.read():
            state = MetricsState.restore(Snapshot(MetricsState.KIND, key, body), self.settings)
        else:
            state = self.plan.builder.earlier_state(MetricsState, key)

        def advance(window: int) -> Outputs:
            for row, totals in state.advance(min(window, header.latest + 1)):
                yield TaggedOutput(WINDOWS, (row, totals))

        for arrived in self.take(context, header, now):
            yield from advance(arrived.window)
            for _, message in arrived.messages:
                _add(state, message)
            if arrived.needs_snapshot:
                yield from advance(arrived.window + 1)
                yield header.send(state.snapshot(), arrived.window)
        yield from advance(now)
        context.body.write(state.snapshot().data)
        header.now = state.now
        context.write_header(_HEADER, header)
