"""One key's metrics: tallies go in in any order, and a row comes out as each window closes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from fdstream._base import codec
from fdstream.model import Model
from fdstream.monitor import MetricsAccumulator, Monitor, Totals
from fdstream.monitor.totals import undo_sampling
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.groups import by_window
from fdstream.streaming.history import History
from fdstream.streaming.key_state import Change
from fdstream.streaming.maturity import MATURING, maturity_of
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Kind, Update, label_lessons, score_lessons, with_confirmed


def before_sampling(events: Events, settings: Settings) -> Events:
    """The rows weighted as the real traffic, of which only some negatives were kept."""
    if settings.negative_sample_rate == 1 or events.labels is None:
        return events
    weights = np.ones(len(events)) if events.weights is None else events.weights
    labels, grown = undo_sampling(events.labels, weights, settings.negative_sample_rate)
    return events.replace(labels=labels, weights=np.where(np.isnan(labels), weights, grown))


def score_tallies(served: Events, settings: Settings) -> Iterator[Update[MetricsAccumulator]]:
    """Without a horizon a label counts in its score's window; with one, where it is learned."""
    served = served.teaching()
    own = served.replace(labels=None) if settings.horizon_us else before_sampling(served, settings)
    for window, _, part in by_window(own, settings.window_us):
        yield Update(window, Kind.SCORED, window, len(part), MetricsAccumulator.of(part))
    if settings.horizon_us:
        yield from score_lessons(served, settings, partial(_tally, settings), Counter())


def label_tallies(labelled: Events, settings: Settings) -> Iterator[Update[MetricsAccumulator]]:
    return label_lessons(labelled, settings, partial(_tally, settings), Counter())


def _tally(settings: Settings, events: Events) -> MetricsAccumulator:
    # A silent cohort's weights are corrected later, once it is known which rows are negative.
    corrected = events if settings.silence == "negative" else before_sampling(events, settings)
    return MetricsAccumulator.of(corrected, scored=False)


class MetricsState:
    def __init__(self, settings: Settings, key: str) -> None:
        self.settings, self.key = settings, key
        self.now = rules.NEVER
        """The windows before this one are reported."""
        self.agenda: PendingUpdates[MetricsAccumulator] = PendingUpdates()
        self._models: History[Model] = History()
        self._feed_dead: History[bool] = History()
        self._monitor = Monitor(settings)
        # A cohort has surely matured only once the next window has begun.
        self._maturity = maturity_of(settings, extra_windows=1)
        self._labels_say_what_was_served = False

    def add(self, lessons: Iterable[Update[MetricsAccumulator]]) -> None:
        """Rows that come after their window was reported count in the next."""
        for lesson in lessons:
            matures = lesson.kind in MATURING
            if lesson.evidence is None or (matures and not self._maturity.admits(lesson, self.now)):
                continue
            self.agenda.add(lesson._replace(window=max(lesson.window + matures, self.now)))

    def note(self, change: Change) -> None:
        if change.model is not None:
            self._models.add(change.window, change.model)
        self._feed_dead.add(change.window, change.feed_dead)

    def advance(self, window: int) -> Iterator[tuple[dict[str, Any], MetricsAccumulator]]:
        """The row of metrics for each window before this one, with the tally behind it."""
        yield from self._report_before(window)
        self._move_to(window)

    def finish(self, last: int) -> Iterator[tuple[dict[str, Any], MetricsAccumulator]]:
        """At the end of a run, report its last window too. A later run may add a row for it."""
        yield from self._report_before(last + 1)
        self._move_to(last)

    def _report_before(self, window: int) -> Iterator[tuple[dict[str, Any], MetricsAccumulator]]:
        key = self.key if self.settings.key else None
        for closed, lessons in self.agenda.pop_before(window):
            if self.settings.silence == "negative":
                lessons = self._maturity.due(closed, lessons, self.agenda, Counter())
            if tallies := list(self._tallies(lessons)):
                tally, dead = MetricsAccumulator.merged(tallies), bool(self._feed_dead.at(closed))
                yield self._monitor.row(key, closed, tally, self._models.at(closed), dead), tally

    def _move_to(self, window: int) -> None:
        self.now = max(self.now, window)
        self._models.forget_before(self.now)
        self._feed_dead.forget_before(self.now)

    def _tallies(self, lessons: list[Update[MetricsAccumulator]]) -> Iterator[MetricsAccumulator]:
        for lesson, tally, labelled in with_confirmed(lessons):
            if lesson.kind != Kind.SILENCE:
                yield tally
                continue
            if labelled is not None:
                self._labels_say_what_was_served = _judges(labelled.totals)
            # Otherwise the positives would be missing from the losses, and they would look fine.
            if self._labels_say_what_was_served or not _judges(tally.totals):
                yield tally.relabel(
                    labelled or MetricsAccumulator(), self.settings.negative_sample_rate
                )

    def to_bytes(self) -> bytes:
        return codec.pack(
            "scorekeeper",
            key=self.key,
            now=self.now,
            agenda=self.agenda.to_fields(),
            models=[(window, model.to_bytes()) for window, model in self._models],
            feed_dead=list(self._feed_dead),
            monitor=self._monitor.to_bytes(),
            maturity=self._maturity.to_fields(),
            labels_say_what_was_served=self._labels_say_what_was_served,
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = codec.unpack("scorekeeper", data)
        keeper = cls(settings, fields["key"])
        keeper.now = fields["now"]
        keeper.agenda = PendingUpdates.from_fields(fields["agenda"], MetricsAccumulator)
        keeper._models = History((first, Model.from_bytes(raw)) for first, raw in fields["models"])
        keeper._feed_dead = History(fields["feed_dead"])
        keeper._monitor = Monitor.from_bytes(fields["monitor"], settings)
        keeper._maturity = keeper._maturity.restored(fields.get("maturity"))
        keeper._labels_say_what_was_served = fields["labels_say_what_was_served"]
        return keeper


def _judges(totals: Totals) -> bool:
    return totals.rows > 0
