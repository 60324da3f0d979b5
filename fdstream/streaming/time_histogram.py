"""When the rows of a bounded input are, and which of them stand apart from the bulk."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fdstream._base.arrays import Ints
from fdstream._base.durations import HOUR
from fdstream.learn.label_counts import WARM_ROWS
from fdstream.streaming import rules, wrong_times

MOST_HELD = 1_000_000
"""Rows in a save whose times are yet to be confirmed."""
# A last stretch with under this share of the usual traffic may be all mistakes.
_THIN = 0.1


def _no_rows() -> Ints:
    return np.zeros(0, np.int64)


@dataclass(frozen=True)
class TimeHistogram:
    """Row counts in bins of time, of which only those with rows are kept. Mergeable."""

    width: int = HOUR
    latest: Ints = field(default_factory=_no_rows)
    """The latest time in each bin, ascending."""
    rows: Ints = field(default_factory=_no_rows)

    @classmethod
    def of(cls, times: Ints, window_us: int = HOUR) -> Self:
        if (times[1:] < times[:-1]).any():
            times = np.sort(times)
        return cls._binned(min(window_us, HOUR), times, None)

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        if not (parts := [part for part in parts if len(part.rows)]):
            return cls()
        latest = np.concatenate([part.latest for part in parts])
        order = np.argsort(latest, kind="stable")
        rows = np.concatenate([part.rows for part in parts])
        return cls._binned(parts[0].width, latest[order], rows[order])

    @classmethod
    def _binned(cls, width: int, times: Ints, rows: Ints | None) -> Self:
        if not len(times):
            return cls(width)
        bins = times // width
        ends = np.append(np.flatnonzero(bins[1:] != bins[:-1]), len(bins) - 1)
        totals = ends + 1 if rows is None else rows.cumsum()[ends]
        return cls(width, times[ends], np.diff(totals, prepend=0))

    @property
    def total(self) -> int:
        return int(self.rows.sum())

    @property
    def few(self) -> int:
        """How many of the rows may be outliers: never half."""
        return max(min(wrong_times.most_outliers(self.total), (self.total - 1) // 2), 0)

    def rows_to(self, times: Ints | int) -> Ints:
        """The rows in the bins that end by each of these times."""
        totals: Ints = np.append(0, self.rows.cumsum())
        return totals[np.searchsorted(self.latest, times, side="right")]

    def after(self, time: int) -> Self:
        later = self.latest > time
        return type(self)(self.width, self.latest[later], self.rows[later])

    def bulk_start(self) -> int:
        """A time in the first bin that is not part of a thin run of stragglers."""
        is_thin = (self.rows.cumsum() <= self.few) & (self.rows < _THIN * self._usual_rows())
        return int(self.latest[(~is_thin & (self.latest >= self.start())).argmax()])

    def start(self) -> int:
        """The start of the first bin after the outliers that precede all the other rows."""
        before, after = self.rows.cumsum()[:-1], self.total - self.rows.cumsum()[:-1]
        gaps = self._gaps(self.latest)
        longest = int(gaps[(before > self.few) & (after > self.few)].max(initial=0))
        first = 0
        for at in np.flatnonzero(before <= self.few).tolist():
            # Enough rows to make a model may be a pilot's, unless their very year is off.
            is_slight = before[at] < WARM_ROWS or gaps[at] >= wrong_times.WRONG_YEAR
            if is_slight and wrong_times.is_unusual(gaps[at], longest):
                first = at + 1
        return int(self.latest[first]) // self.width * self.width

    def end(self, clock: int, cautious: bool) -> int:
        """The time to which these rows take a clock.

        The last few are left out if they follow an unusual gap. If `cautious`, so they are if they
        follow the longest gap yet, or are thin.
        """
        ahead = self.latest > clock
        if not ahead.any():
            return clock
        has_clock = clock != rules.NEVER
        latest, rows = self.latest[ahead], self.rows[ahead]
        if has_clock:
            latest, rows = np.append(clock, latest), np.append(0, rows)
        remaining = rows[::-1].cumsum()[::-1]
        is_tail, gaps = remaining <= self.few, self._gaps(latest)
        in_bulk = (self.total - remaining[1:] > self.few) | has_clock
        # The gap since the last run may be a whole weekend, which says nothing of this input.
        within = np.where(in_bulk & (rows[:-1] > 0), gaps, 0)
        longest = np.maximum.accumulate(np.append(0, within))
        end = len(latest)
        for at in np.flatnonzero(in_bulk & (gaps > wrong_times.TOLERANCE)).tolist():
            time, fits = int(latest[at + 1]), remaining[at + 1] <= MOST_HELD
            is_misdated = wrong_times.is_implausible(time, int(latest[at])) and (
                wrong_times.is_future(time) or (has_clock and fits)
            )
            is_unusual = wrong_times.is_unusual(gaps[at], longest[at])
            is_doubtful = is_unusual or (cautious and fits and gaps[at] > longest[at])
            if (is_tail[at + 1] and is_doubtful) or (is_misdated and is_unusual):
                end = at + 1
                break
        if cautious:
            is_thin = is_tail & (remaining <= MOST_HELD) & (rows < _THIN * self._usual_rows())
            end = int(np.flatnonzero(~is_thin[:end]).max(initial=0)) + 1
        return int(latest[end - 1])

    def _usual_rows(self) -> float:
        """The median of the bins that have more than the first few rows and the last few."""
        to_end = self.rows.cumsum()
        in_bulk = (to_end > self.few) & (to_end - self.rows < self.total - self.few)
        return float(np.median(self.rows[in_bulk]))

    def _gaps(self, latest: Ints) -> Ints:
        """The time with no rows after each bin."""
        gaps: Ints = (np.diff(latest // self.width) - 1).clip(min=0) * self.width
        return gaps
