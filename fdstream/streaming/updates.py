"""From one key's rows to updates: what there is to learn, and in which window it is known."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Generic, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.groups import by_window
from fdstream.streaming.reader import known_at


class Evidence(Protocol):
    """Rows in bounded, mergeable form: a `Summary` or a `MetricsAccumulator`."""

    @classmethod
    def merged(cls, parts: Sequence[Self], /) -> Self: ...
    @classmethod
    def from_bytes(cls, data: bytes, /) -> Self: ...
    def to_bytes(self) -> bytes: ...
    @property
    def size(self) -> int:
        """About how many numbers it holds."""


E = TypeVar("E", bound=Evidence)


class Kind(IntEnum):
    """The numbers are stored."""

    LABELS = 0
    """Labelled rows."""
    SILENCE = 1
    """A whole cohort taken as negative, due when its horizon has passed."""
    CONFIRMED = 2
    """The rows of that cohort that did get a label, due at the same time."""
    SCORED = 3
    """Rows that were scored in the window."""
    ARRIVED = 4
    """A count of the labels that arrived in the window, to watch the feed by."""


class Update(NamedTuple, Generic[E]):
    window: int
    kind: Kind
    cohort: int
    """The window in which the rows were scored."""
    rows: int
    evidence: E | None = None

    def to_fields(self) -> list[Any]:
        return [*self[:4], None if self.evidence is None else self.evidence.to_bytes()]


def update_from_fields(fields: list[Any], evidence: type[E]) -> Update[E]:
    window, kind, cohort, rows, data = fields
    return Update(window, Kind(kind), cohort, rows, data and evidence.from_bytes(data))


def with_confirmed(updates: Sequence[Update[E]]) -> Iterator[tuple[Update[E], E, E | None]]:
    """One window's updates, each with its evidence; a silent cohort also with its labelled rows."""
    confirmed = {each.cohort: each.evidence for each in updates if each.kind == Kind.CONFIRMED}
    for update in updates:
        if update.evidence is not None and update.kind != Kind.CONFIRMED:
            labelled = confirmed.get(update.cohort) if update.kind == Kind.SILENCE else None
            yield update, update.evidence, labelled


def score_updates(
    events: Events, settings: Settings, reduce: Callable[[Events], E], counts: Counter[str]
) -> Iterator[Update[E]]:
    """The updates in scored rows, with the labels that they hold."""
    if settings.horizon_us:
        for cohort, _, part in by_window(_weighted(events.counted()), settings.window_us):
            yield Update(cohort, Kind.SCORED, cohort, len(part))
            if settings.silence == "negative":
                silent = reduce(part.replace(labels=np.zeros(len(part))))
                due = cohort + rules.horizon_windows(settings)
                yield Update(due, Kind.SILENCE, cohort, len(part), silent)
    if events.labels is not None:
        yield from label_updates(events, settings, reduce, counts)


def label_updates(
    events: Events, settings: Settings, reduce: Callable[[Events], E], counts: Counter[str]
) -> Iterator[Update[E]]:
    """The updates in labels that have their event's score and time."""
    assert events.labels is not None
    unlabelled = np.isnan(events.labels)
    events = _weighted(events[~unlabelled] if unlabelled.any() else events)
    if settings.horizon_us:
        overdue = known_at(events, settings) - events.time > settings.horizon_us
        if overdue.any():
            counts["labels_past_horizon"] += int(overdue.sum())
            events = events[~overdue]
    for cohort, _, rows in by_window(events, settings.window_us):
        if settings.silence == "negative":
            due = cohort + rules.horizon_windows(settings)
            yield Update(due, Kind.CONFIRMED, cohort, len(rows), reduce(rows))
        for window, _, part in by_window(rows, settings.window_us, known_at(rows, settings)):
            if settings.horizon_us:
                yield Update(window, Kind.ARRIVED, cohort, len(part))
            if settings.silence != "negative":
                yield Update(window, Kind.LABELS, cohort, len(part), reduce(part))


def _weighted(events: Events) -> Events:
    """Without the rows of weight 0, which are scored and never learned."""
    return events if events.weights is None or events.weights.all() else events[events.weights > 0]
