"""Every key's metrics in one process."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

from fdstream.monitor import MetricsAccumulator, Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.alarms import Alarms
from fdstream.streaming.groups import by_key
from fdstream.streaming.join import Join
from fdstream.streaming.metrics_state import MetricsState, label_tallies, score_tallies
from fdstream.streaming.updates import Update


class Metrics:
    """Labels are joined a second time here, to the rows as they were served."""

    def __init__(
        self, settings: Settings, emit: Callable[[dict[str, Any]], None] | None, totals: Totals
    ) -> None:
        self._settings, self._emit, self._totals = settings, emit, totals
        self._keepers: dict[str, MetricsState] = {}
        self._alarms = Alarms()
        self._join = Join(settings) if settings.id else None
        self._window = rules.NEVER

    def keeper(self, key: str) -> MetricsState:
        if key not in self._keepers:
            self._keepers[key] = MetricsState(self._settings, key)
        return self._keepers[key]

    def add_served(self, served: Events) -> None:
        if self._join is not None and served.digests is not None:
            served = self._join.add_events(served.replace(segments=None), Counter())
        self._add(served, score_tallies)

    def add_labels(self, labels: Events) -> None:
        if self._join is None:
            self._add(labels, label_tallies)
        else:
            self._join.add_labels(labels)

    def take_undated(self) -> list[Events]:
        return self._join.take_undated() if self._join else []

    def advance(self, window: int, finish: bool = False) -> None:
        """Report the windows before this one; and to `finish` a run, this one too."""
        end = window + finish
        if self._join is not None:
            joined = self._join.release(rules.start(self._settings, end), Counter())
            if joined is not None:
                self._add(joined, label_tallies)
            self._join.expire(rules.start(self._settings, window), Counter())
        self._window = window
        for key in self._alarms.pop_before(end):
            keeper = self._keepers[key]
            for row, tally in keeper.finish(window) if finish else keeper.advance(window):
                if self._settings.horizon_us:
                    self._totals.merge(tally.totals)
                if self._emit:
                    self._emit(row)
            self._alarms.add(key, keeper.agenda.first)

    def _add(
        self,
        events: Events,
        tallies: Callable[[Events, Settings], Iterable[Update[MetricsAccumulator]]],
    ) -> None:
        for key, _, rows in by_key(events):
            keeper = self.keeper(key)
            keeper.now = max(keeper.now, self._window)
            keeper.add(tallies(rows, self._settings))
            self._alarms.add(key, keeper.agenda.first)

    def to_fields(self) -> dict[str, Any]:
        keepers = [keeper.to_bytes() for keeper in self._keepers.values()]
        return {"keepers": keepers, "join": self._join and self._join.to_bytes()}

    def restore(self, fields: dict[str, Any]) -> None:
        for data in fields["keepers"]:
            keeper = MetricsState.from_bytes(data, self._settings)
            self._keepers[keeper.key] = keeper
            self._alarms.add(keeper.key, keeper.agenda.first)
        if fields["join"]:
            self._join = Join.from_bytes(fields["join"], self._settings)
