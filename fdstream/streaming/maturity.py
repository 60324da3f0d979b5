"""When a cohort's silence is taken as negative: at its horizon, or later if labels come late."""

from collections import Counter
from dataclasses import dataclass, field

from fdstream._base.codec import Fields, Record
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import E, Kind, Update

MATURING = (Kind.SILENCE, Kind.CONFIRMED)
EXPIRED = {
    Kind.LABELS: "labels_expired",
    Kind.CONFIRMED: "labels_expired",
    Kind.SILENCE: "silences_expired",
}
"""The counter for each kind of update that comes too late to be learned."""

# Cohorts wait longer once this share of their labels, and this many, would otherwise miss them.
_MISSED_SHARE, _MISSED_LABELS = 0.05, 10

_RECORD = Record("grace", "matured", "window", "labels", "overdue")


@dataclass
class Maturity:
    """A label dated within the horizon can be delivered after it, as in a file that is a day late.

    Those that miss their cohort would make the rate too low. So cohorts wait past their horizon
    for as long as such labels have lately needed. All times are in windows.
    """

    horizon: int
    lateness: int
    """The longest that a cohort can wait past its horizon, and the half-life of the evidence."""
    labels_wait: bool
    """Whether a cohort's labels are kept until its scores come, so that a late one is whole."""
    grace: int = 0
    matured: int = rules.NEVER
    """The last cohort that was learned before `window`."""
    window: int = rules.NEVER
    labels: float = 0.0
    """A faded count of them all."""
    overdue: dict[int, float] = field(default_factory=dict)
    """The same of those that came past their horizon, by how far."""

    def admits(self, update: Update[E], now: int) -> bool:
        """Whether an update that comes in this window can still matter."""
        overdue = now - self.horizon - update.cohort
        is_pending = update.cohort > self._matured_before(now)
        if is_pending and overdue > 0 and update.kind == Kind.CONFIRMED:
            self._note_overdue(overdue, update.rows)
        return is_pending or overdue <= self.lateness

    def due(
        self,
        window: int,
        updates: list[Update[E]],
        pending: PendingUpdates[E],
        counts: Counter[str],
    ) -> list[Update[E]]:
        """The updates of this window that can be learned. Cohorts that must wait go in the next."""
        self._move_to(window)
        silent = {update.cohort for update in updates if update.kind == Kind.SILENCE}
        kept = []
        for update in updates:
            is_late = update.kind in MATURING and update.cohort <= self.matured
            # Scores without their labels, or labels without their scores, give a wrong rate.
            if not is_late or (update.cohort in silent and self.labels_wait):
                kept.append(update)
                continue
            counts[EXPIRED[update.kind]] += update.rows
            if update.cohort not in silent:
                self.labels += update.rows
                self._note_overdue(window - self.horizon - update.cohort, update.rows)
        self.grace, due = self._wait_needed(), []
        for update in kept:
            if update.kind in MATURING and update.cohort > self._matured_before(window + 1):
                pending.add(update._replace(window=window + 1))
            else:
                self.labels += update.rows * (update.kind == Kind.CONFIRMED)
                due.append(update)
        return due

    def _note_overdue(self, windows: int, labels: int) -> None:
        self.overdue[windows] = self.overdue.get(windows, 0) + labels

    def _matured_before(self, window: int) -> int:
        return max(self.matured, window - 1 - self.horizon - self.grace)

    def _move_to(self, window: int) -> None:
        kept = 0.5 ** ((window - self.window) / self.lateness) if window > self.window else 1
        self.matured, self.window = self._matured_before(window), window
        self.labels *= kept
        self.overdue = {by: kept * rows for by, rows in self.overdue.items() if kept * rows > 0.01}

    def _wait_needed(self) -> int:
        if sum(self.overdue.values()) < max(_MISSED_LABELS, _MISSED_SHARE * self.labels):
            return 0
        missed = 0.0
        for overdue in sorted(self.overdue, reverse=True):
            if (missed := missed + self.overdue[overdue]) > _MISSED_SHARE / 5 * self.labels:
                return overdue
        return 0

    def to_fields(self) -> Fields:
        return _RECORD.of(self) | {"overdue": sorted(self.overdue.items())}

    def restore(self, fields: Fields | None) -> None:
        if fields:
            _RECORD.restore(self, fields | {"overdue": dict(fields["overdue"])})


def maturity_of(settings: Settings, extra_windows: int = 0) -> Maturity:
    lateness = max(-(-settings.lateness_us // settings.window_us), 1)
    labels_wait = bool(settings.id) or not settings.separate_labels
    return Maturity(rules.horizon_windows(settings) + extra_windows, lateness, labels_wait)
