"""One key's learning: lessons go in in any order, and are folded in the order of time."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

from fdstream._base import codec
from fdstream.learn.calibrator import Calibrator
from fdstream.learn.summary import Summary
from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.label_feed import LabelFeed
from fdstream.streaming.maturity import EXPIRED, MATURING, maturity_of
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Kind, Update, with_confirmed


class Change(NamedTuple):
    """What is different for a key from `window` on."""

    window: int
    model: Model | None
    """None if the last one stays."""
    feed_dead: bool


def summarise(events: Events) -> Summary:
    assert events.scores is not None and events.labels is not None
    return Summary.of(events.scores, events.labels, events.weights, events.segments)


def _counts_of(rows: int, summary: Summary) -> Counter[str]:
    return Counter(labels_learned=rows, positives_learned=math.ceil(summary.positive_rows))


class KeyState:
    def __init__(self, settings: Settings, key: str) -> None:
        self.settings, self.key = settings, key
        self.now = rules.NEVER
        """The labels known before this window are folded, and no others."""
        self.agenda: PendingUpdates[Summary] = PendingUpdates()
        self._calibrator = Calibrator.from_settings(settings)
        self._feed = LabelFeed(rules.horizon_windows(settings)) if settings.horizon_us else None
        self._maturity = maturity_of(settings)
        self._counted: Counter[str] = Counter()
        """What the run that made the save has already counted of the first open window."""

    def add(self, lessons: Iterable[Update[Summary]], clock: int, counts: Counter[str]) -> None:
        """A late lesson teaches the next model instead. One that has expired is only counted."""
        # A label is wanted for as long as its event may be pending.
        oldest = rules.oldest_open(self.settings, clock) - self._maturity.horizon
        for lesson in lessons:
            if lesson.window >= self.now:
                self.agenda.add(lesson)
            elif self._admits(lesson, oldest):
                if lesson.kind in (Kind.LABELS, Kind.CONFIRMED):
                    counts["labels_late"] += lesson.rows
                elif self._feed is not None and lesson.kind == Kind.ARRIVED:
                    self._feed.note_late(lesson.window, lesson.rows)
                self.agenda.add(lesson._replace(window=self.now))
            elif lesson.kind in EXPIRED:
                counts[EXPIRED[lesson.kind]] += lesson.rows

    def _admits(self, late: Update[Summary], oldest: int) -> bool:
        if late.kind in MATURING:
            return self._maturity.admits(late, self.now)
        return late.window >= oldest

    def advance(self, window: int, counts: Counter[str], fit: bool = True) -> Iterator[Change]:
        """Fold what is known before `window` starts. Time never runs backward.

        Without `fit` the labels are only counted, which is for a timeline that has no more use.
        """
        for closed, lessons in self.agenda.pop_before(window):
            was_dead = self._feed_dead
            self._watch_feed(closed, lessons)
            if self.settings.silence == "negative":
                lessons = self._maturity.due(closed, lessons, self.agenda, counts)
            cohorts = list(self._cohorts(lessons, counts))
            counts.subtract(self._counted)
            self._counted = Counter()
            model = self._fold(closed, cohorts, counts, fit) if cohorts else None
            if model is not None or self._feed_dead != was_dead:
                counts["feed_outages"] += self._feed_dead and not was_dead
                yield Change(closed + 1, model, self._feed_dead)
        self.now = max(self.now, window)

    def rewind(self, window: int) -> Model | None:
        """Go back to a window that only a few rows with wrong times had passed. Gives its model."""
        self.now = min(self.now, window)
        self._calibrator.rewind(window)
        self._feed = self._feed and LabelFeed(self._feed.horizon)
        return self._model_for(window)

    @property
    def pending_rows(self) -> int:
        """The labels, and the silent events, that are not yet due."""
        return sum(each.rows for each in self.agenda if each.kind in (Kind.LABELS, Kind.SILENCE))

    @property
    def usual_rows(self) -> float | None:
        return self._calibrator.usual_rows

    @property
    def _feed_dead(self) -> bool:
        return self._feed is not None and self._feed.dead

    def _watch_feed(self, window: int, lessons: list[Update[Summary]]) -> None:
        if self._feed is not None:
            scored = sum(lesson.rows for lesson in lessons if lesson.kind == Kind.SCORED)
            arrived = [(each.cohort, each.rows) for each in lessons if each.kind == Kind.ARRIVED]
            self._feed.observe(window, scored, arrived)

    def _cohorts(
        self, lessons: list[Update[Summary]], counts: Counter[str]
    ) -> Iterator[tuple[int, Summary]]:
        for (window, kind, cohort, rows, _), summary, labelled in with_confirmed(lessons):
            is_silence = kind == Kind.SILENCE
            if self._is_ignored(cohort if is_silence else window, window):
                counts["labels_ignored"] += rows
            elif is_silence and self._feed is not None and self._feed.spoils(cohort):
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

    def _fold(
        self, window: int, cohorts: list[tuple[int, Summary]], counts: Counter[str], fit: bool
    ) -> Model | None:
        found = (
            self._calibrator.learn_window(window, cohorts)
            if fit
            else self._calibrator.review(cohorts)
        )
        if self.settings.weight:
            counts["labels_learned"] -= found.outliers
            counts["weight_outliers"] += found.outliers
            counts["weight_restarts"] += found.restart
        return self._model_for(window + 1) if fit else None

    def _model_for(self, window: int) -> Model | None:
        model = self._calibrator.model
        if model is None:
            return None
        key = self.key if self.settings.key else None
        return replace(model, time=rules.start(self.settings, window), key=key)

    def to_bytes(self, closing: int | None = None) -> bytes:
        """`closing` is the open window, if the run is about to close it for one last model."""
        counted = self._counted
        if closing is not None and not self._is_ignored(closing, closing):
            due = [each for each in self.agenda if each[:2] == (closing, Kind.LABELS)]
            counted = sum(
                (_counts_of(each.rows, each.evidence) for each in due if each.evidence), Counter()
            )
        return codec.pack(
            "timeline",
            key=self.key,
            now=self.now,
            agenda=self.agenda.to_fields(),
            calibrator=self._calibrator.to_bytes(),
            feed=self._feed and self._feed.to_fields(),
            counted=counted,
            maturity=self._maturity.to_fields(),
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = codec.unpack("timeline", data)
        timeline = cls(settings, fields["key"])
        timeline.now = fields["now"]
        timeline.agenda = PendingUpdates.from_fields(fields["agenda"], Summary)
        timeline._calibrator = Calibrator.from_bytes(fields["calibrator"])
        timeline._maturity = timeline._maturity.restored(fields.get("maturity"))
        timeline._counted = Counter(fields.get("counted"))
        if fields["feed"]:
            timeline._feed = LabelFeed.from_fields(fields["feed"])
        return timeline
