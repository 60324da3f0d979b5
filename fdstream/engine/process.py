"""Every key's timeline in one process: what a backfill and a live job without a runner drive."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fdstream.engine import rules
from fdstream.engine.alarms import Alarms
from fdstream.engine.compatibility import shape_of
from fdstream.engine.groups import by_key, by_window, within
from fdstream.engine.history import History
from fdstream.engine.join import Join
from fdstream.engine.lessons import Lesson, label_lessons, score_lessons
from fdstream.engine.metrics import Metrics
from fdstream.engine.save import Save
from fdstream.engine.scorekeeper import before_sampling
from fdstream.engine.serving import Served
from fdstream.engine.timeline import Timeline, summarise
from fdstream.events import Events
from fdstream.model import Model
from fdstream.monitor import Totals
from fdstream.settings import Settings
from fdstream.summary import Summary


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
        self.totals = Totals()
        self.join = Join(settings) if settings.id else None
        self._on_model, self._judge = on_model, judge
        self._window = rules.NEVER
        self._timelines: dict[str, Timeline] = {}
        self._models: dict[str, History[Model]] = {}
        self._alarms = Alarms()
        self._metrics = None
        if on_metrics or (judge and settings.horizon_us):
            self._metrics = Metrics(settings, on_metrics, self.totals)
        if save is not None:
            self._restore(save)

    def add_scores(self, events: Events) -> None:
        """Learn from scored rows, and from the labels that they hold."""
        self._add(events, score_lessons)
        if self.join is not None:
            self.join.add_events(events)

    def add_labels(self, labels: Events) -> None:
        """Take rows of the separate label stream."""
        if self.join is None:
            self._add(labels, label_lessons)
        else:
            self.join.add_labels(labels)
        if self._metrics is not None:
            self._metrics.add_labels(labels)

    def advance(self, clock: int) -> None:
        """Declare that nothing earlier than `clock` is still expected."""
        self.clock = max(self.clock, clock)
        self._close_before(self.clock // self.settings.window_us)

    def finish(self) -> None:
        """Close the last window, at the end of input. Take any save before this."""
        latest = self.clock // self.settings.window_us
        is_wanted = self._on_model is not None or self._metrics is not None  # no row is left
        self._close_before(rules.last_model_window(self.settings, latest), fit=is_wanted)
        if self._metrics is not None:
            self._metrics.advance(latest + 1)

    def serve(self, events: Events, look_ahead: bool = False) -> Served:
        """Each row's result. A window that the clock has not reached gets the newest model.

        With `look_ahead` it gets the model that it would if the clock were there, and yet the
        clock does not move.
        """
        served = Served.expired(len(events))
        oldest = rules.oldest_open(self.settings, self.clock)
        for key, rows, of_key in by_key(events):
            for window, inner, part in by_window(of_key, self.settings.window_us):
                if window >= oldest:
                    model = self._model_at(key, window, look_ahead)
                    served.fill(within(rows, inner), model, part, self.settings)
        if self._metrics is not None:
            self._metrics.add_served(events.but(probabilities=served.probabilities))
        return served

    def count(self, events: Events, served: Served) -> None:
        """Add served rows to `counts` and `totals`: apart from `serve`, to take many at once."""
        served.count(self.counts)
        if self._judge and not self.settings.horizon_us:
            events = events.but(probabilities=served.probabilities)
            self.totals.add(before_sampling(events, self.settings))

    def save(self, read_to: dict[str, int], **more: Any) -> Save:
        keys = [
            (key, timeline.to_bytes(), [(at, model.to_bytes()) for at, model in self._models[key]])
            for key, timeline in self._timelines.items()
        ]
        return Save(
            shape=shape_of(self.settings),
            as_of=self.clock,
            read_to=read_to,
            ignored=self.settings.ignored_us,
            keys=keys,
            join=self.join.to_bytes() if self.join else None,
            metrics=self._metrics.to_fields() if self._metrics else None,
            **more,
        )

    def _restore(self, save: Save) -> None:
        save.check(self.settings)
        for key, timeline, models in save.keys:
            self._timelines[key] = Timeline.from_bytes(timeline, self.settings)
            self._models[key] = History((at, Model.from_bytes(data)) for at, data in models)
            self._alarms.add(key, self._timelines[key].agenda.first)
        if save.join:
            self.join = Join.from_bytes(save.join, self.settings)
        if self._metrics is not None and save.metrics:
            self._metrics.restore(save.metrics)
        self.advance(save.as_of)  # a runner leaves the keys that had no rows as it found them

    def _add(self, events: Events, lessons: Callable[..., Iterable[Lesson[Summary]]]) -> None:
        for key, _, rows in by_key(events):
            if key not in self._timelines:
                self._timelines[key], self._models[key] = Timeline(self.settings, key), History()
            timeline = self._timelines[key]
            timeline.now = max(timeline.now, self._window)
            taught = lessons(rows, self.settings, summarise, self.counts)
            timeline.add(taught, self.clock, self.counts)
            self._alarms.add(key, timeline.agenda.first)

    def _close_before(self, window: int, fit: bool = True) -> None:
        if window <= self._window:
            return
        if self.join is not None:
            until = rules.start(self.settings, window)
            if (joined := self.join.release(until, self.counts)) is not None:
                self._add(joined, label_lessons)
            self.join.expire(until, self.counts)
        self._window = window
        oldest = rules.oldest_open(self.settings, self.clock)
        for key in self._alarms.pop_before(window):
            timeline, models = self._timelines[key], self._models[key]
            for change in timeline.advance(window, self.counts, fit):
                if self._metrics is not None:
                    self._metrics.keeper(key).note(change)
                if change.model is not None:
                    models.add(change.window, change.model)
                    models.forget_before(oldest)
                    if self._on_model:
                        self._on_model(change.model)
            self._alarms.add(key, timeline.agenda.first)
        if self._metrics is not None:
            self._metrics.advance(window)

    def _model_at(self, key: str, window: int, look_ahead: bool) -> Model | None:
        if key not in self._models:
            return None
        model = self._models[key].at(window)
        first = self._timelines[key].agenda.first
        if look_ahead and first is not None and first < window:
            ahead = Timeline.from_bytes(self._timelines[key].to_bytes(), self.settings)
            for change in ahead.advance(window, Counter()):
                model = change.model or model
        return model
