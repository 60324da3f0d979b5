"""Every key's timeline in one process: what a backfill and a live job without a runner drive."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fdstream.learn.summary import Summary
from fdstream.model import Model
from fdstream.monitor import Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.alarms import Alarms
from fdstream.streaming.groups import by_key, by_window, within
from fdstream.streaming.history import History
from fdstream.streaming.join import Join
from fdstream.streaming.key_state import KeyState, summarise
from fdstream.streaming.metrics import Metrics
from fdstream.streaming.metrics_state import before_sampling
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.save import Save, kept_at
from fdstream.streaming.updates import Update, label_lessons, score_lessons


class Engine:
    """Learns from rows as they come, folds as the clock advances, and serves each window's model.

    Args:
        on_model: called with each new model.
        on_metrics: called with the metrics of each key and window as it closes.
        judge: whether to keep `totals`, the quality of all that was served.
    """

    def __init__(
        self,
        settings: Settings,
        save: Save | None = None,
        on_model: Callable[[Model], None] | None = None,
        on_metrics: Callable[[dict[str, Any]], None] | None = None,
        judge: bool = False,
    ) -> None:
        self.settings = settings
        self.clock = rules.NEVER
        self.counts: Counter[str] = Counter()
        self._learned = self.counts
        self.totals = Totals()
        self.join = Join(settings) if settings.id else None
        self._on_model, self._judge = on_model, judge
        self._earlier, self._window = save, rules.NEVER
        self._timelines: dict[str, KeyState] = {}
        self._models: dict[str, History[Model]] = {}
        self._alarms = Alarms()
        self._metrics = None
        if on_metrics or (judge and settings.horizon_us):
            self._metrics = Metrics(settings, on_metrics, self.totals)
        if save is not None:
            self._restore(save)

    @property
    def kept_from(self) -> int:
        """Rows before this time have expired."""
        return kept_at(self.clock, self._earlier, self.settings)

    def add_scores(self, events: Events) -> None:
        """Learn from scored rows, and from the labels that they hold."""
        if self.join is not None and events.digests is not None:
            events = self.join.add_events(events, self._learned)
        self._add(events, score_lessons)

    def add_held(self, events: Events) -> None:
        """Learn from rows that an earlier run served. If they have probabilities, tally them."""
        self.add_scores(events.replace(probabilities=None))
        if events.probabilities is not None:
            self.tally(events)

    def add_labels(self, labels: Events) -> None:
        """Take rows of the separate label stream."""
        if self.join is None:
            self._add(labels, label_lessons)
        else:
            self.join.add_labels(labels)
        if self._metrics is not None:
            self._metrics.add_labels(labels)

    def take_undated(self) -> list[Events]:
        """Remove the labels that wait for a score to give them a time."""
        if self._metrics is not None:
            self._metrics.take_undated()
        return self.join.take_undated() if self.join else []

    def advance(self, clock: int) -> None:
        """Declare that nothing earlier than `clock` is still expected."""
        self.clock = max(self.clock, clock)
        self._close_before(self.clock // self.settings.window_us)

    def finish_metrics(self) -> None:
        """Report the open window, and nothing after it. A save taken next will not repeat it."""
        if self._metrics is not None:
            self._metrics.advance(self.clock // self.settings.window_us, finish=True)

    def finish(self, goes_on: bool = False) -> None:
        """Close the last window, at the end of input. Take any save before this.

        If it `goes_on` to serve rows past the end, what it learns for them is not given out.
        """
        last = rules.last_model_window(self.settings, self.clock // self.settings.window_us)
        self._metrics = None
        self._close_before(last, fit=goes_on or self._on_model is not None)
        if self.join is not None:
            self.counts["labels_waiting"] += self.join.pending_labels
        self._on_model, self._learned = None, Counter()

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
            models = self._models.get(key)
            if look_ahead:
                models = self._look_ahead(key, of_key.counted(), extra.get(key)) or models
            for window, inner, part in by_window(of_key, size):
                if window >= oldest:
                    model = models.at(window) if models else None
                    served.fill(within(rows, inner), model, part, self.settings)
        self.tally(events.replace(probabilities=served.probabilities))
        return served

    def tally(self, served: Events) -> None:
        """Add rows to the metrics, with the probabilities that they were given."""
        if self._metrics is not None:
            self._metrics.add_served(served)

    def count(self, events: Events, served: Predictions) -> None:
        """Add served rows to `counts` and `totals`: apart from `serve`, to take many at once."""
        served.count(self.counts)
        if self._judge and not self.settings.horizon_us:
            events = events.replace(probabilities=served.probabilities)
            self.totals.add(before_sampling(events, self.settings))

    def save(self, final: bool = False, **more: Any) -> Save:
        """A `final` save is followed by `finish`. `more` are fields of `Save`."""
        closing = self.clock // self.settings.window_us if final else None
        if closing is not None:  # or both `finish` and the next run would count these
            self._release_labels(rules.last_model_window(self.settings, closing))
        keys = [
            (
                key,
                timeline.to_bytes(closing),
                [(at, model.to_bytes()) for at, model in self._models[key]],
            )
            for key, timeline in self._timelines.items()
        ]
        return Save.after(
            self._earlier,
            self.settings,
            self.clock,
            keys=keys,
            join=self.join.to_bytes() if self.join else None,
            metrics=self._metrics.to_fields() if self._metrics else None,
            **more,
        )

    def _restore(self, save: Save) -> None:
        for key, timeline, models in save.keys:
            self._timelines[key] = KeyState.from_bytes(timeline, self.settings)
            self._models[key] = History((at, Model.from_bytes(data)) for at, data in models)
            self._alarms.add(key, self._timelines[key].agenda.first)
        if save.join:
            self.join = Join.from_bytes(save.join, self.settings)
        if self._metrics is not None and save.metrics:
            self._metrics.restore(save.metrics)
        self.advance(save.as_of)  # in format 1, a runner left the keys that had no rows behind

    def _add(self, events: Events, lessons: Callable[..., Iterable[Update[Summary]]]) -> None:
        for key, _, rows in by_key(events):
            if key not in self._timelines:
                rules.check_keys(len(self._timelines) + 1, self.settings)
                self._timelines[key], self._models[key] = KeyState(self.settings, key), History()
            timeline = self._timelines[key]
            timeline.now = max(timeline.now, self._window)
            taught = lessons(rows, self.settings, summarise, self._learned)
            timeline.add(taught, self.clock, self._learned)
            self._alarms.add(key, timeline.agenda.first)

    def _close_before(self, window: int, fit: bool = True) -> None:
        if window <= self._window:
            return
        self._release_labels(window)
        if self.join is not None:
            self.join.expire(rules.start(self.settings, window), self._learned)
        self._window = window
        for key in self._alarms.pop_before(window):
            timeline, models = self._timelines[key], self._models[key]
            for change in timeline.advance(window, self._learned, fit):
                if self._metrics is not None:
                    self._metrics.keeper(key).note(change)
                if change.model is not None:
                    models.add(change.window, change.model)
                    models.expire(self.settings, self.clock)
                    if self._on_model:
                        self._on_model(change.model)
            self._alarms.add(key, timeline.agenda.first)
        if self._metrics is not None:
            self._metrics.advance(window)

    def _release_labels(self, window: int) -> None:
        """Pass on the joined labels that are known before this window."""
        until = rules.start(self.settings, window)
        if self.join and (joined := self.join.release(until, self._learned)) is not None:
            self._add(joined, label_lessons)

    def _look_ahead(self, key: str, events: Events, more: Events | None) -> History[Model] | None:
        """The key's models up to the last of these events, if there would be new ones."""
        window = int(events.time.max(initial=self.clock)) // self.settings.window_us
        timeline = self._timelines.get(key) or KeyState(self.settings, key)
        first = timeline.agenda.first
        if window <= self._window or (more is None and (first is None or first >= window)):
            return None
        ahead, counts = KeyState.from_bytes(timeline.to_bytes(), self.settings), Counter[str]()
        if more is not None:
            ahead.add(score_lessons(more, self.settings, summarise, counts), self.clock, counts)
        models = History(self._models.get(key, ()))
        for change in ahead.advance(window, counts):
            if change.model is not None:
                models.add(change.window, change.model)
        return models
