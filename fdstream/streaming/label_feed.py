"""Noticing that labels have stopped, so that a dead feed is never learned as "no positives"."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fdstream._base.arrays import Floats
from fdstream._base.codec import Fields, Record

# A working feed stays silent through this many expected labels once in three million times.
_EXPECTED_LABELS = 15
# Labels per event, until the first label shows the real rate.
_ASSUMED_RATE = 0.001
# Under this share of the expected labels, a window still counts as silent.
_TRICKLE = 0.02
# A cohort is not learned if more than this share of its labels would have come during an outage.
_HARMLESS_SHARE = 0.01
# Silences are routine (nights, weekends, daily files) once others like them fill this much time.
_ROUTINE_SHARE = 0.1
_REMEMBERED_SILENCES = 32
# Lags, in windows, are counted in bins that widen by a fifth each.
_LAG_EDGES = np.unique(np.floor(1.2 ** np.arange(120))) - 1

_RECORD = Record(
    *("horizon", "events", "labels", "lags", "quiet", "quiet_events", "silences", "outages"),
    *("delivered", "delivered_labels"),
)


class Span(NamedTuple):
    """The windows from `start` up to `end`."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


@dataclass
class LabelFeed:
    """Watches one key's labels arrive, a window at a time."""

    horizon: int
    """In windows."""
    events: int = 0
    labels: int = 0
    lags: Floats = field(default_factory=lambda: np.zeros(len(_LAG_EDGES) - 1))
    quiet: Span | None = None
    """The windows since labels last came."""
    quiet_events: int = 0
    silences: list[Span] = field(default_factory=list)
    """The latest that ended, of those in which many labels were expected."""
    outages: list[Span] = field(default_factory=list)
    """Those that were not routine, for as long as a cohort that they touched may be pending."""
    delivered: Span | None = None
    """The windows for which labels have come late since the last was observed."""
    delivered_labels: int = 0

    def note_late(self, window: int, labels: int) -> None:
        known = self.delivered or Span(window, window + 1)
        self.delivered = Span(min(known.start, window), max(known.end, window + 1))
        self.delivered_labels += labels

    def observe(self, window: int, events: int, arrivals: Sequence[tuple[int, int]]) -> None:
        """Note a window's count of scored events, and its labels as (cohort, count)."""
        labels = sum(count for _, count in arrivals)
        if labels <= _TRICKLE * self._rate * events:
            self.quiet = Span(self.quiet.start if self.quiet else window, window + 1)
            self.quiet_events += events
            return
        missed = self.quiet_events
        self.events += events + (0 if self.dead and self.labels else missed)
        self.labels += labels
        if self.quiet and missed * self._rate >= _EXPECTED_LABELS:
            self._remember(Span(self.quiet.start, window))
        self.quiet, self.quiet_events = None, 0
        self.outages = [
            outage
            for outage in self.outages
            if outage.end >= window - self.horizon and not self._is_made_good(outage)
        ]
        self.delivered, self.delivered_labels = None, 0
        cohorts, counts = np.array(arrivals).T
        bins = np.searchsorted(_LAG_EDGES[1:-1], window - cohorts, side="right")
        self.lags += np.bincount(bins, counts, len(self.lags))

    @property
    def dead(self) -> bool:
        if self.quiet is None or self.quiet_events * self._rate < _EXPECTED_LABELS:
            return False
        return not self._is_routine(self.quiet)

    def missed_labels_of(self, cohort: int) -> bool:
        """Whether the silence of this matured cohort says more about the feed than the events."""
        if self.dead or not self.labels:
            return True
        if not self.outages:
            return False
        # The feed was also down for part of the window on either side.
        lags = np.array([(start - 1, end + 1) for start, end in self.outages]) - cohort
        share = np.interp(lags, _LAG_EDGES, np.r_[0, self.lags.cumsum()]) / self.lags.sum()
        return bool((share[:, 1] - share[:, 0]).sum() > _HARMLESS_SHARE)

    @property
    def _rate(self) -> float:
        return self.labels / max(self.events, self.labels) if self.labels else _ASSUMED_RATE

    def _is_made_good(self, outage: Span) -> bool:
        """Whether its labels were only delayed, as in a file that came a night late."""
        if self.delivered is None or self.delivered_labels < _EXPECTED_LABELS / 2:
            return False
        shared = min(outage.end, self.delivered.end) - max(outage.start, self.delivered.start)
        return 2 * shared > outage.length

    def _remember(self, silence: Span) -> None:
        if self._is_routine(silence):
            self.outages = [past for past in self.outages if past.length > 2 * silence.length]
        else:
            self.outages.append(silence)
        self.silences = [*self.silences, silence][-_REMEMBERED_SILENCES:]

    def _is_routine(self, silence: Span) -> bool:
        like = [past for past in self.silences if 1.5 * past.length >= silence.length]
        if len(like) < 2:
            return False
        return sum(past.length for past in like) >= _ROUTINE_SHARE * (silence.end - like[0].start)

    def to_fields(self) -> Fields:
        return _RECORD.of(self)

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        spans = {name: [Span(*span) for span in fields[name]] for name in ("silences", "outages")}
        single = {name: Span(*fields[name]) for name in ("quiet", "delivered") if fields[name]}
        return cls(**_RECORD.arguments(fields | spans | single))
