"""Learning, serving and metrics in one process, for backfills and live jobs without a runner."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from fdstream.model import Model
from fdstream.monitor import Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.groups import by_key, by_window, within
from fdstream.streaming.history import ModelHistory
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.keyed_states import KeyedStates
from fdstream.streaming.metrics_state import MetricsState, before_sampling
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.save import Save, kept_at
from fdstream.streaming.save_builder import SaveBuilder


class Engine:
    """Takes rows as they come, learns as the clock advances, and serves each window's model.

    Args:
        on_model: called with each new model.
        on_metrics: called with the metrics of each key and window as it closes.
        keeps_totals: whether to keep `totals`, the quality of all that was served.
    """

    def __init__(
        self,
        settings: Settings,
        save: Save | None = None,
        on_model: Callable[[Model], None] | None = None,
        on_metrics: Callable[[dict[str, Any]], None] | None = None,
        keeps_totals: bool = False,
    ) -> None:
        self.settings, self.clock = settings, rules.NEVER
        self.counts: Counter[str] = Counter()
        self.totals = Totals()
        self._on_model, self._on_metrics, self._keeps_totals = on_model, on_metrics, keeps_totals
        self._saves = SaveBuilder(save, settings)
        self._learning = KeyedStates(KeyState, settings, self._saves, self.counts)
        self.join = self._learning.join
        self._metrics = None
        if on_metrics or (keeps_totals and settings.horizon_us):
            # Labels are joined a second time here, to the rows as they were served.
            self._metrics = KeyedStates(MetricsState, settings, self._saves, Counter())
        if save is not None:
            self.advance(save.as_of)  # a runner's save leaves idle keys behind

    @property
    def kept_from(self) -> int:
        """Rows before this time have expired."""
        return kept_at(self.clock, self._saves.earlier, self.settings)

    def add_scores(self, events: Events) -> None:
        """Learn from scored rows, and from the labels that they hold."""
        self._learning.add_scores(events, self.clock)

    def add_held(self, events: Events) -> None:
        """Learn from rows that an earlier run served. If they have probabilities, report them."""
        self.add_scores(events.replace(probabilities=None))
        if events.probabilities is not None:
            self.add_served(events)

    def add_labels(self, labels: Events) -> None:
        """Take rows of the separate label stream."""
        self._learning.add_labels(labels, self.clock)
        if self._metrics is not None:
            self._metrics.add_labels(labels, self.clock)

    def take_undated(self) -> list[Events]:
        """Remove the labels that wait for a score to give them a time."""
        if self._metrics is not None and self._metrics.join is not None:
            self._metrics.join.take_undated()
        return self.join.take_undated() if self.join else []

    def advance(self, clock: int) -> None:
        """Declare that nothing earlier than `clock` is still expected."""
        self.clock = max(self.clock, clock)
        self._close_before(self._window)

    def finish_metrics(self) -> None:
        """Report the open window, and nothing after it. A save taken next will not repeat it."""
        self._report(self._window, finish=True)

    def finish(self, goes_on: bool = False) -> None:
        """Close the last window, at the end of input. Take any save before this.

        If it `goes_on` to serve rows past the end, what it learns for them is not given out.
        """
        last, self._metrics = rules.last_model_window(self.settings, self._window), None
        self._close_before(last, fit=goes_on or self._on_model is not None)
        if self.join is not None:
            self.counts["labels_waiting"] += self.join.pending_labels
        self._on_model, self._learning.counts = None, Counter()

    def serve(
        self, events: Events, look_ahead: bool = False, more: Events | None = None
    ) -> Predictions:
        """Each row's result. A window that the clock has not reached gets the newest model.

        With `look_ahead` it gets the model that it would if the clock were there and `more` rows
        had been added; and yet nothing changes.
        """
        served, size = Predictions.expired(len(events)), self.settings.window_us
        oldest = self.kept_from // size
        extra = {key: rows for key, _, rows in by_key(more)} if look_ahead and more else {}
        for key, rows, of_key in by_key(events):
            state = self._learning.states.get(key) or KeyState(self.settings, key)
            if look_ahead:
                state = self._look_ahead(state, of_key.counted(), extra.get(key))
            for window, inner, part in by_window(of_key, size):
                model = state.models.choose(window, oldest)
                model.serve(served, within(rows, inner), part, self.settings)
        self.add_served(events.replace(probabilities=served.probabilities))
        return served

    def add_served(self, served: Events) -> None:
        """Add rows to the metrics, with the probabilities that they were given."""
        if self._metrics is not None:
            self._metrics.add_scores(served, self.clock)

    def count(self, events: Events, served: Predictions) -> None:
        """Add served rows to `counts` and `totals`: apart from `serve`, to take many at once."""
        served.count(self.counts)
        if self._keeps_totals and not self.settings.horizon_us:
            events = events.replace(probabilities=served.probabilities)
            self.totals.add(before_sampling(events, self.settings))

    def save(self, final: bool = False, **fields: Any) -> Save:
        """A `final` save is followed by `finish`. `fields` are those of `Save`."""
        learning, closing = self._learning, self._window if final else None
        if final and self.join:  # or both `finish` and the next run would count these labels
            until = rules.start(self.settings, rules.last_model_window(self.settings, self._window))
            learning.add_labelled(self.join.release(until, learning.counts), self.clock)
        snapshots = [state.snapshot(closing) for state in learning.states.values()]
        snapshots += learning.join_snapshots()
        if self._metrics is not None:
            snapshots += [state.snapshot() for state in self._metrics.states.values()]
            snapshots += self._metrics.join_snapshots()
        return self._saves.build(self.clock, snapshots, self._metrics is not None, **fields)

    @property
    def _window(self) -> int:
        return self.clock // self.settings.window_us

    def _close_before(self, window: int, fit: bool = True) -> None:
        if window <= self._learning.window:
            return
        for state in self._learning.close_before(window, self.clock):
            for change in state.advance(window, self.clock, self._learning.counts, fit):
                if self._metrics is not None:
                    self._metrics[state.key].add_change(change)
                if self._on_model and change.model and (model := change.model.decoded):
                    self._on_model(model)
        self._report(window)

    def _report(self, window: int, finish: bool = False) -> None:
        if self._metrics is None:
            return
        for state in self._metrics.close_before(window, self.clock, finish):
            for row, totals in state.advance(window, finish):
                if self.settings.horizon_us:
                    self.totals.merge(totals)
                if self._on_metrics:
                    self._on_metrics(row)

    def _look_ahead(self, state: KeyState, events: Events, more: Events | None) -> KeyState:
        """A copy of the state at the last of these events, if it would have new models."""
        settings, first = self.settings, state.pending.first
        window = int(events.time.max(initial=self.clock)) // settings.window_us
        if window <= self._learning.window or (more is None and (first is None or first >= window)):
            return state
        ahead, counts = KeyState.from_bytes(state.to_bytes(), settings), Counter[str]()
        ahead.models = ModelHistory(state.models)
        if more is not None:
            ahead.add(ahead.score_updates(more, settings, counts), self.clock, counts)
        list(ahead.advance(window, self.clock, counts))
        return ahead
