"""A watermark for sources that have none, such as pipes: it follows the rows' own times."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from fdstream._base.arrays import Flags, Ints
from fdstream._base.durations import DAY, SECOND
from fdstream.settings import Settings
from fdstream.streaming import rules, wrong_times
from fdstream.streaming.time_histogram import TimeHistogram

QUIET_SECONDS = 2.0
"""A source that has given nothing for this long has no more rows about to come."""

# The rows that confirm a leap of under an hour, one over a usual gap, and a stream's first time.
_CONFIRM_SHORT, _CONFIRM_USUAL, _CONFIRM_START = 3, 10, 100
# Any other leap needs more rows than could be outliers: within these limits, while rows flow.
_CONFIRM_FEWEST, _CONFIRM_MOST = 10_000, 100_000
# A leap was a mistake if a quarter as many rows in a row then stay behind it, within these limits.
_REFUTE_FEWEST, _REFUTE_MOST = 3, 100
# A simulation may begin a few years from now, but hardly later than this.
_FAR_FUTURE = 50 * 365 * DAY


class RowFlags(NamedTuple):
    """On the rows that were undecided, followed by the new ones."""

    wrong: Flags
    undecided: Flags


@dataclass
class RowWatermark:
    """It steps with each row, but leaps only once the rows that follow agree. See `wrong_times`."""

    step: int
    """How far one row can take it."""
    disorder: int
    """How far behind it a row can be, and yet be in its place."""
    lateness: int
    value: int = rules.NEVER
    rows: int = 0
    longest_gap: int = 0
    undecided: list[int] = field(default_factory=list)
    """The times of the rows that are ahead of it, and wait for more rows to agree or not."""
    returned: int = 0
    """How many of the last rows in a row, since those, went on from the old time."""
    behind: int = 0
    """How many of the last rows in a row were far behind it."""
    moved_at: int | None = None
    """The wall clock when it last moved."""

    @classmethod
    def of(cls, settings: Settings, **state: Any) -> "RowWatermark":
        lag, window = settings.lag_us, settings.window_us
        step = min(window, wrong_times.TOLERANCE) + lag
        slack = lag + window  # lateness counts from the end of a row's window
        return cls(step, settings.usual_lateness_us + slack, settings.lateness_us + slack, **state)

    def see(self, times: Ints, now: int, quiet: bool = False) -> RowFlags:
        """`now` is the wall clock. `quiet` says that no more rows are about to come."""
        if (order := self._order_if_unordered(times)) is None:
            return self._see_in_order(times, now, quiet)
        before = self.undecided
        flags = self._see_in_order(times[order], now, quiet)
        rows = np.append(np.arange(len(before)), len(before) + np.argsort(order))
        wrong, undecided = flags.wrong[rows], flags.undecided[rows]
        self.undecided = np.append(np.array(before, np.int64), times)[undecided].tolist()
        return RowFlags(wrong, undecided)

    def _order_if_unordered(self, times: Ints) -> Ints | None:
        """In a file that is shuffled, or newest first, a row's place says nothing of its time."""
        if (
            len(times) <= _CONFIRM_USUAL
            or (np.maximum.accumulate(times) - times).max() <= self.step
        ):
            return None
        order = np.argsort(times, stable=True)
        moved = np.abs(order - np.arange(len(times))) > len(times) / 10
        displaced = moved & (np.abs(times[order] - times) > self.step)
        return order if np.count_nonzero(displaced) > max(len(times) / 5, _REFUTE_FEWEST) else None

    def _see_in_order(self, times: Ints, now: int, quiet: bool) -> RowFlags:
        self.rows += len(times)
        new = len(times)
        stand_ins = np.arange(self.returned) + len(self.undecided)
        if self.undecided:
            times = np.append(self.undecided + [self.value] * self.returned, times)
        wrong, undecided = np.zeros((2, len(times)), np.bool_)
        leading = times.copy()  # NEVER for each row that may not move the watermark
        reached, at, before = np.full(len(times), rules.NEVER), 0, self.value
        if self.value == rules.NEVER and len(times) and not self._start(times, wrong, now, quiet):
            at, undecided[:] = len(times), True
        while at < len(times):
            if (at := at + self._walk(leading[at:], reached[at:])) < len(times):
                self._judge_leap(leading[at:], wrong[at:], undecided[at:], now, quiet)
        if new:
            wrong[-new:] |= self._far_behind(reached[-new:] - times[-new:])
        self.undecided = times[undecided].tolist()
        stays = ~undecided & (times >= self.value - self.disorder)
        self.returned = min(_first(~stays[::-1]), _REFUTE_MOST) if self.undecided else 0
        self.moved_at = now if self.value != before or self.moved_at is None else self.moved_at
        if len(stand_ins):
            wrong, undecided = np.delete(wrong, stand_ins), np.delete(undecided, stand_ins)
        return RowFlags(wrong, undecided)

    def end(self) -> Flags:
        """With no more rows to come, move to `final`. Gives which undecided rows that reaches."""
        times, self.value = np.array(self.undecided, np.int64), self.final()
        self.undecided, self.returned = times[times > self.value].tolist(), 0
        return times <= self.value

    def final(self) -> int:
        """Where it would be after each undecided leap that is usual, or that many rows make."""
        value, times, longest = self.value, sorted(self.undecided), self.longest_gap
        for time, rows in zip(times, range(len(times), 0, -1), strict=True):
            is_many = rows > wrong_times.most_outliers(self.rows) and not wrong_times.is_future(
                time
            )
            gap = 0 if value == rules.NEVER else time - value
            if is_many or not wrong_times.is_unusual(gap - self.step, longest):
                value = max(value, time)
                longest = max(longest, gap if gap < wrong_times.WRONG_YEAR else 0)
        return value

    def _walk(self, leading: Ints, reached: Ints) -> int:
        """Follow these rows up to the first leap that is in doubt, and give their number."""
        fronts = np.maximum.accumulate(np.append(self.value, leading))
        gaps = np.diff(fronts)
        doubtful = gaps > self.step
        if len(leading) > _CONFIRM_USUAL and doubtful.any():
            # In a sparse stream every row is a leap, and nearly all are plainly confirmed.
            lowest_after = np.minimum.accumulate(leading[::-1])[::-1]
            usual = min(max(wrong_times.TOLERANCE, self.longest_gap), wrong_times.WRONG_YEAR - 1)
            plain = (lowest_after >= leading - self.step) & (gaps <= usual)
            doubtful[:-_CONFIRM_USUAL] &= ~plain[:-_CONFIRM_USUAL]
        steps = _first(doubtful)
        reached[:steps], self.value = fronts[:steps], int(fronts[steps])
        return steps

    def _start(self, times: Ints, wrong: Flags, now: int, quiet: bool) -> bool:
        """Begin at the bulk of these first rows, if there are enough to tell where that is."""
        ordered = np.sort(times)
        eras = np.split(ordered, np.flatnonzero(np.diff(ordered) >= wrong_times.WRONG_YEAR) + 1)
        bulk = max(eras, key=len)
        first = int(bulk[0])
        if abs(first - now) <= wrong_times.TOLERANCE:
            needed = 1
        elif quiet:
            needed = self._confirming(quiet)
        else:
            needed = _CONFIRM_FEWEST if first > now + _FAR_FUTURE else _CONFIRM_START
        if len(bulk) < needed:
            return False
        # While rows flow, these may be only a small part of the stream.
        is_slight = ordered.searchsorted(first) < max(
            _CONFIRM_START, 0 if quiet else len(times) / 4
        )
        start = TimeHistogram.of(ordered[ordered >= first] if is_slight else ordered).start()
        self.value, wrong[:] = int(times[times >= start].min()), times < start
        # A gap that has come three times is usual, as between bare dates.
        self.longest_gap = int(np.sort(np.append([0] * 3, np.diff(bulk)))[-3])
        return True

    def _judge_leap(
        self, leading: Ints, wrong: Flags, undecided: Flags, now: int, quiet: bool
    ) -> None:
        """The first of these rows is too far ahead. Follow it, or keep it from leading."""
        agrees = leading > max(self.value + self.step, leading[0] - self.step)
        stays = ~agrees & (leading >= self.value - self.disorder)
        refuting = (agrees.cumsum() // 4).clip(_REFUTE_FEWEST, _REFUTE_MOST)
        end = _first(_run_lengths(stays) >= refuting)
        agrees[end:] = False
        time = int(leading[agrees].min())
        if end < len(leading):
            wrong |= agrees & (leading > leading[end] + self.step + wrong_times.TOLERANCE)
        elif np.count_nonzero(agrees) < self._needed(time, now, quiet):
            undecided |= agrees
        else:
            if time - self.value < wrong_times.WRONG_YEAR:
                self.longest_gap = max(self.longest_gap, time - self.value)
            self.value = time
            return
        leading[agrees] = rules.NEVER

    def _needed(self, time: int, now: int, quiet: bool) -> int:
        """How many rows it takes to leap to this time."""
        gap = time - self.value
        if self.moved_at is not None and gap <= now - self.moved_at + self.step:
            return 1  # that long has really passed
        if gap <= self.step + wrong_times.TOLERANCE:
            return _CONFIRM_SHORT
        if not self._is_unusual(gap) or abs(time - now) <= wrong_times.TOLERANCE:
            return min(_CONFIRM_USUAL, self._confirming(quiet))
        if wrong_times.is_implausible(time, self.value):
            return self._confirming(quiet=False)
        if not quiet and self.moved_at is not None and now - self.moved_at > QUIET_SECONDS * SECOND:
            return max(self._confirming(quiet=True), _CONFIRM_START)  # rows come too slowly to wait
        return self._confirming(quiet)

    def _confirming(self, quiet: bool) -> int:
        rows = min(wrong_times.most_outliers(self.rows) + 1, _CONFIRM_MOST)
        return rows if quiet else max(rows, _CONFIRM_FEWEST)

    def _is_unusual(self, gap: int) -> bool:
        return wrong_times.is_unusual(gap - self.step, self.longest_gap)

    def _far_behind(self, lags: Ints) -> Flags:
        """A few rows far behind their neighbours have wrong times. Many are a late delivery."""
        behind = lags > self.disorder
        if not behind.any():
            self.behind = 0
            return behind
        runs = np.cumsum(~behind)
        lengths = np.bincount(runs, behind).astype(np.int64)
        lengths[0] += self.behind
        self.behind = int(lengths[-1])
        few = np.count_nonzero(behind) <= wrong_times.most_outliers(len(lags))
        is_lone = few & ((lengths[runs] <= _REFUTE_FEWEST) | (lags > self.lateness))
        wrong: Flags = behind & (is_lone | (lags > max(self.lateness, wrong_times.WRONG_YEAR)))
        return wrong


def _run_lengths(flags: Flags) -> Ints:
    """At each position, how many in a row are set up to there."""
    counts = flags.cumsum()
    lengths: Ints = counts - np.maximum.accumulate(np.where(flags, 0, counts))
    return lengths


def _first(flags: Flags) -> int:
    """The position of the first that is set, or else their number."""
    return int(flags.argmax()) if flags.any() else len(flags)
