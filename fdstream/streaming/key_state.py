"""One key's learning: updates go in in any order, and are learned in the order of time."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from fdstream._base.codec import Fields, Format
from fdstream.learn.calibrator import Calibrator
from fdstream.learn.summary import Summary
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.history import ModelHistory, WindowModel
from fdstream.streaming.label_feed import LabelFeed
from fdstream.streaming.maturity import EXPIRED, MATURING, maturity_of
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Kind, Update, label_updates, score_updates, with_confirmed
from fdstream.streaming.windowed_state import LEARNING, Snapshot, WindowedState


def _from_version_1(fields: Fields) -> Fields:
    feed = fields["feed"] and fields["feed"] | {"delivered": None, "delivered_labels": 0}
    return {"counted": {}, "maturity": None, **fields, "feed": feed}


_FORMAT = Format(
    "timeline",
    *("key", "now", "agenda", "calibrator", "feed", "counted", "maturity"),
    migrations=[_from_version_1],
)


class Change(NamedTuple):
    """What is different for a key from `window` on."""

    window: int
    model: WindowModel | None
    """None if the last one stays."""
    feed_dead: bool


def _summarise(events: Events) -> Summary:
    assert events.scores is not None and events.labels is not None
    return Summary.of(events.scores, events.labels, events.weights, events.segments)


def _counts_of(rows: int, summary: Summary) -> Counter[str]:
    return Counter(labels_learned=rows, positives_learned=math.ceil(summary.positive_rows))


class KeyState(WindowedState[Summary]):
    """`add` updates, `advance` as windows close, and ask `models` what serves a window."""

    KIND, JOIN_KIND = LEARNING, "join"

    def __init__(self, settings: Settings, key: str) -> None:
        super().__init__(settings, key)
        self.models = ModelHistory()
        self._calibrator = Calibrator.from_settings(settings)
        self._feed = LabelFeed(rules.horizon_windows(settings)) if settings.horizon_us else None
        self._maturity = maturity_of(settings)
        self._counted: Counter[str] = Counter()
        """What the run that made the save has already counted of the first open window."""

    @staticmethod
    def evidence() -> type[Summary]:
        return Summary

    @staticmethod
    def score_updates(
        scores: Events, settings: Settings, counts: Counter[str]
    ) -> Iterator[Update[Summary]]:
        return score_updates(scores, settings, _summarise, counts)

    @staticmethod
    def label_updates(
        labelled: Events, settings: Settings, counts: Counter[str]
    ) -> Iterator[Update[Summary]]:
        return label_updates(labelled, settings, _summarise, counts)

    def add(self, updates: Iterable[Update[Summary]], clock: int, counts: Counter[str]) -> None:
        """A late update goes to the next model instead. One that has expired is only counted."""
        # A label is wanted for as long as its event may be pending.
        oldest = rules.oldest_open(self.settings, clock) - self._maturity.horizon
        for update in updates:
            if update.window >= self.now:
                self.pending.add(update)
            elif self._admits(update, oldest):
                if update.kind in (Kind.LABELS, Kind.CONFIRMED):
                    counts["labels_late"] += update.rows
                elif self._feed is not None and update.kind == Kind.ARRIVED:
                    self._feed.note_late(update.window, update.rows)
                self.pending.add(update._replace(window=self.now))
            elif update.kind in EXPIRED:
                counts[EXPIRED[update.kind]] += update.rows

    def _admits(self, late: Update[Summary], oldest: int) -> bool:
        if late.kind in MATURING:
            return self._maturity.admits(late, self.now)
        return late.window >= oldest

    def advance(
        self, window: int, clock: int, counts: Counter[str], fit: bool = True
    ) -> Iterator[Change]:
        """Learn what is known before `window`, and keep the models that rows need at `clock`.

        Without `fit` the labels are only counted, which is for a state that has no more use.
        """
        for closed, updates in self.pending.pop_before(window):
            was_dead = self._feed_dead
            self._watch_feed(closed, updates)
            if self.settings.silence == "negative":
                updates = self._maturity.due(closed, updates, self.pending, counts)
            cohorts = list(self._cohorts(updates, counts))
            counts.subtract(self._counted)
            self._counted = Counter()
            model = self._learn(closed, cohorts, counts, fit) if cohorts else None
            if model is not None:
                self.models.add(model.window, model)
                self.models.expire(self.settings, clock)
            if model is not None or self._feed_dead != was_dead:
                counts["feed_outages"] += self._feed_dead and not was_dead
                yield Change(closed + 1, model, self._feed_dead)
        self.now = max(self.now, window)

    def rewind(self, window: int) -> None:
        """Go back to a window that only a few rows with wrong times had passed."""
        self.now = min(self.now, window)
        self._calibrator.rewind(window)
        self._feed = self._feed and LabelFeed(self._feed.horizon)
        model = self._model_for(window)
        self.models = ModelHistory([(window, model)] if model else ())

    @property
    def pending_rows(self) -> int:
        """The labels, and the silent events, that are not yet due."""
        return sum(each.rows for each in self.pending if each.kind in (Kind.LABELS, Kind.SILENCE))

    @property
    def usual_rows(self) -> float | None:
        return self._calibrator.usual_rows

    @property
    def _feed_dead(self) -> bool:
        return self._feed is not None and self._feed.dead

    def _watch_feed(self, window: int, updates: list[Update[Summary]]) -> None:
        if self._feed is not None:
            scored = sum(update.rows for update in updates if update.kind == Kind.SCORED)
            arrived = [(each.cohort, each.rows) for each in updates if each.kind == Kind.ARRIVED]
            self._feed.observe(window, scored, arrived)

    def _cohorts(
        self, updates: list[Update[Summary]], counts: Counter[str]
    ) -> Iterator[tuple[int, Summary]]:
        for (window, kind, cohort, rows, _), summary, labelled in with_confirmed(updates):
            is_silence = kind == Kind.SILENCE
            if self._is_ignored(cohort if is_silence else window, window):
                counts["labels_ignored"] += rows
            elif is_silence and self._feed is not None and self._feed.missed_labels_of(cohort):
                counts["silences_distrusted"] += rows
            else:
                if labelled is not None:
                    summary = summary.relabel(labelled)
                counts.update(_counts_of(rows, summary))
                yield cohort, summary

    def _is_ignored(self, first: int, last: int) -> bool:
        """Whether any of these windows touches the range of `ignore_labels`."""
        if self.settings.ignored_us is None:
            return False
        start, end = self.settings.ignored_us
        settings = self.settings
        return rules.start(settings, first) < end and start < rules.start(settings, last + 1)

    def _learn(
        self, window: int, cohorts: list[tuple[int, Summary]], counts: Counter[str], fit: bool
    ) -> WindowModel | None:
        found = (
            self._calibrator.learn_window(window, cohorts)
            if fit
            else self._calibrator.check_weights(cohorts)
        )
        if self.settings.weight:
            counts["labels_learned"] -= found.outliers
            counts["weight_outliers"] += found.outliers
            counts["weight_restarts"] += found.restart
        return self._model_for(window + 1) if fit else None

    def _model_for(self, window: int) -> WindowModel | None:
        model = self._calibrator.model
        if model is None:
            return None
        key = self.key if self.settings.key else None
        return WindowModel(window, replace(model, time=rules.start(self.settings, window), key=key))

    def snapshot(self, closing: int | None = None) -> Snapshot:
        """`closing` is the open window, if the run goes on to close it and count its labels."""
        return Snapshot(self.KIND, self.key, self.to_bytes(closing), self.models.to_fields())

    @classmethod
    def restore(cls, snapshot: Snapshot, settings: Settings) -> Self:
        state = cls.from_bytes(snapshot.data, settings)
        state.models = ModelHistory.from_fields(snapshot.models)
        return state

    def to_bytes(self, closing: int | None = None) -> bytes:
        """All but the `models`, which drivers can keep apart."""
        counted = self._counted
        if closing is not None and not self._is_ignored(closing, closing):
            due = [each for each in self.pending if each[:2] == (closing, Kind.LABELS)]
            counted = sum(
                (_counts_of(each.rows, each.evidence) for each in due if each.evidence), Counter()
            )
        return _FORMAT.pack(
            key=self.key,
            now=self.now,
            agenda=self.pending.to_fields(),
            calibrator=self._calibrator.to_bytes(),
            feed=self._feed and self._feed.to_fields(),
            counted=counted,
            maturity=self._maturity.to_fields(),
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = _FORMAT.unpack(data)
        state = cls(settings, fields["key"])
        state.now = fields["now"]
        state.pending = PendingUpdates.from_fields(fields["agenda"], Summary)
        state._calibrator = Calibrator.from_bytes(fields["calibrator"])
        state._maturity.restore(fields["maturity"])
        state._counted = Counter(fields["counted"])
        if fields["feed"]:
            state._feed = LabelFeed.from_fields(fields["feed"])
        return state
