"""One key's metrics: updates go in in any order, and a row comes out as each window closes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from fdstream._base.codec import Format
from fdstream.monitor import MetricsAccumulator, Monitor, Totals
from fdstream.monitor.totals import undo_sampling
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming.groups import by_window
from fdstream.streaming.history import COLD, History, ModelHistory
from fdstream.streaming.key_state import Change
from fdstream.streaming.maturity import MATURING, maturity_of
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Kind, Update, label_updates, score_updates, with_confirmed
from fdstream.streaming.windowed_state import METRICS, Snapshot, WindowedState

_FORMAT = Format(
    "scorekeeper",
    *("key", "now", "agenda", "models", "feed_dead", "monitor", "maturity"),
    "labels_say_what_was_served",
    migrations=[lambda fields: fields | {"maturity": None}],
)

_Update = Update[MetricsAccumulator]


class WindowMetrics(NamedTuple):
    row: dict[str, Any]
    totals: Totals


def before_sampling(events: Events, settings: Settings) -> Events:
    """The rows weighted as the real traffic, of which only some negatives were kept."""
    if settings.negative_sample_rate == 1 or events.labels is None:
        return events
    weights = np.ones(len(events)) if events.weights is None else events.weights
    labels, grown = undo_sampling(events.labels, weights, settings.negative_sample_rate)
    return events.replace(labels=labels, weights=np.where(np.isnan(labels), weights, grown))


def _accumulate(settings: Settings, events: Events) -> MetricsAccumulator:
    # A silent cohort's weights are corrected later, once it is known which rows are negative.
    corrected = events if settings.silence == "negative" else before_sampling(events, settings)
    return MetricsAccumulator.of(corrected, scored=False)


class MetricsState(WindowedState[MetricsAccumulator]):
    """It takes rows with the probabilities that they were served, and the key's changes."""

    KIND, JOIN_KIND = METRICS, "metrics join"

    def __init__(self, settings: Settings, key: str) -> None:
        super().__init__(settings, key)
        self._models = ModelHistory()
        self._feed_dead: History[bool] = History()
        self._monitor = Monitor(settings)
        # A cohort has surely matured only once the next window has begun.
        self._maturity = maturity_of(settings, extra_windows=1)
        self._labels_say_what_was_served = False

    @staticmethod
    def evidence() -> type[MetricsAccumulator]:
        return MetricsAccumulator

    @staticmethod
    def score_updates(scores: Events, settings: Settings, _: Counter[str]) -> Iterator[_Update]:
        """A label counts in its score's window; or with a horizon, in the one that learns it."""
        scores, has_horizon = scores.learnable(), bool(settings.horizon_us)
        own = scores.replace(labels=None) if has_horizon else before_sampling(scores, settings)
        for window, _rows, part in by_window(own, settings.window_us):
            yield Update(window, Kind.SCORED, window, len(part), MetricsAccumulator.of(part))
        if has_horizon:
            yield from score_updates(scores, settings, partial(_accumulate, settings), Counter())

    @staticmethod
    def label_updates(labelled: Events, settings: Settings, _: Counter[str]) -> Iterator[_Update]:
        return label_updates(labelled, settings, partial(_accumulate, settings), Counter())

    @staticmethod
    def to_join(scores: Events) -> Events:
        return scores.replace(segments=None)

    def add(self, updates: Iterable[_Update], clock: int, counts: Counter[str]) -> None:
        """Rows that come after their window was reported count in the next, however late."""
        for update in updates:
            matures = update.kind in MATURING
            if update.evidence is None or (matures and not self._maturity.admits(update, self.now)):
                continue
            self.pending.add(update._replace(window=max(update.window + matures, self.now)))

    def add_change(self, change: Change) -> None:
        if change.model is not None:
            self._models.add(change.window, change.model)
        self._feed_dead.add(change.window, change.feed_dead)

    def advance(self, window: int, finish: bool = False) -> Iterator[WindowMetrics]:
        """Report the windows before this one. To `finish` a run, report this one too.

        A later run may add a second row for that window.
        """
        key = self.key if self.settings.key else None
        for closed, updates in self.pending.pop_before(window + finish):
            if self.settings.silence == "negative":
                updates = self._maturity.due(closed, updates, self.pending, Counter())
            if parts := list(self._accumulators(updates)):
                whole, model = MetricsAccumulator.merged(parts), self._models.at(closed) or COLD
                is_dead = bool(self._feed_dead.at(closed))
                row = self._monitor.row(key, closed, whole, model.decoded, is_dead)
                yield WindowMetrics(row, whole.totals)
        self.now = max(self.now, window)
        self._models.forget_before(self.now)
        self._feed_dead.forget_before(self.now)

    def _accumulators(self, updates: list[_Update]) -> Iterator[MetricsAccumulator]:
        for update, part, labelled in with_confirmed(updates):
            if update.kind != Kind.SILENCE:
                yield part
                continue
            if labelled is not None:
                self._labels_say_what_was_served = labelled.totals.rows > 0
            # Otherwise the positives would be missing from the losses, and they would look fine.
            if self._labels_say_what_was_served or not part.totals.rows:
                rate = self.settings.negative_sample_rate
                yield part.relabel(labelled or MetricsAccumulator(), rate)

    def snapshot(self) -> Snapshot:
        data = _FORMAT.pack(
            key=self.key,
            now=self.now,
            agenda=self.pending.to_fields(),
            models=self._models.to_fields(),
            feed_dead=list(self._feed_dead),
            monitor=self._monitor.to_bytes(),
            maturity=self._maturity.to_fields(),
            labels_say_what_was_served=self._labels_say_what_was_served,
        )
        return Snapshot(self.KIND, self.key, data)

    @classmethod
    def restore(cls, snapshot: Snapshot, settings: Settings) -> Self:
        fields, state = _FORMAT.unpack(snapshot.data), cls(settings, snapshot.name)
        state.now = fields["now"]
        state.pending = PendingUpdates.from_fields(fields["agenda"], MetricsAccumulator)
        state._models = ModelHistory.from_fields(fields["models"])
        state._feed_dead = History(fields["feed_dead"])
        state._monitor = Monitor.from_bytes(fields["monitor"], settings)
        state._maturity.restore(fields["maturity"])
        state._labels_say_what_was_served = fields["labels_say_what_was_served"]
        return state

    @classmethod
    def snapshot_of(cls, data: bytes) -> Snapshot:
        """From a snapshot's data alone, as a save holds it."""
        return Snapshot(cls.KIND, _FORMAT.unpack(data)["key"], data)
