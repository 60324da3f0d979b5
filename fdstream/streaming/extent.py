"""Where the time of a bounded input begins and ends, once its outliers are set apart."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules, wrong_times
from fdstream.streaming.save import Save
from fdstream.streaming.time_histogram import TimeHistogram
from fdstream.streaming.updates import E, Kind, Update


@dataclass(frozen=True)
class Extent:
    first: int = rules.NEVER
    """Rows of earlier windows are outliers: they are scored and never learned."""
    as_of: int = rules.NEVER
    """The clock at the end of the run. Rows of later windows are held in the save."""
    held: Events | None = None
    """The rows that the earlier save held, without those that this input shows to be wrong."""
    counts: Counter[str] = field(default_factory=Counter)
    """How many rows are set apart, by why."""
    began: int | None = None
    """As in `Save`."""

    @classmethod
    def after(
        cls, earlier: Save | None, times: TimeHistogram, settings: Settings, saves: bool
    ) -> Self:
        """Of a run that begins from the `earlier` save. `saves` is whether it makes one."""
        clock, held = rules.NEVER, None
        if earlier is not None:
            earlier.check_can_serve(times, settings)
            clock, held = earlier.as_of, earlier.held_events
        if not times.total:
            return cls(as_of=clock, held=held)
        first = rules.NEVER
        if clock == rules.NEVER:
            first = times.start() // settings.window_us
        began = new.bulk_start() if (new := times.after(clock)).total else None
        before = len(held or ())
        if held is not None:
            preceding = times.rows_to(held.time - wrong_times.TOLERANCE) - times.rows_to(clock)
            held = held[preceding <= times.few]
            latest = int(held.time.max(initial=rules.NEVER))
            if len(held) and times.total - times.rows_to(latest) > times.few:
                clock = max(clock, latest)
        end, as_of = times.end(clock, cautious=False), times.end(clock, cautious=saves)
        early = 0 if first == rules.NEVER else times.rows_to(rules.start(settings, first) - 1)
        believed, closed = (
            int(times.rows_to(rules.start(settings, time // settings.window_us + 1) - 1))
            for time in (end, as_of)
        )
        counts = Counter(
            rows_mistimed=int(early) + before - len(held or ()),
            rows_unconfirmed=times.total - believed,
            rows_deferred=believed - closed,
        )
        return cls(first, as_of, held or None, counts, began)

    def last(self, settings: Settings) -> int:
        """The last window whose rows are believed."""
        return self.as_of // settings.window_us

    def split(
        self, events: Events | None, settings: Settings
    ) -> tuple[Events | None, Events | None]:
        """The rows up to the last window, and those past it."""
        if events is None:
            return None, None
        later = events.time >= rules.start(settings, self.last(settings) + 1)
        return (events[~later] or None, events[later]) if later.any() else (events, None)

    def split_updates(
        self, updates: Iterable[Update[E]], settings: Settings
    ) -> tuple[list[Update[E]], list[Update[E]]]:
        """`mark_early` and `split`, for scores that are already reduced to updates."""
        within, later = [], []
        labels_are_apart = settings.separate_labels and not settings.id
        for update in updates:
            is_apart = labels_are_apart and update.kind not in (Kind.SCORED, Kind.SILENCE)
            if is_apart or self.first <= update.cohort <= self.last(settings):
                within.append(update)
            elif update.cohort >= self.first:
                later.append(update)
        return within, later

    def mark_early(self, events: Events, settings: Settings) -> Events:
        if self.first == rules.NEVER:
            return events
        return events.uncount(events.time < rules.start(settings, self.first))
