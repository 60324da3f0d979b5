"""Joining labels to their events by id, in the order of event time."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Ints
from fdstream._base.codec import Fields, Format
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules, undated, wrong_times
from fdstream.streaming.join_check import FEW, MANY

# Runs stop growing here, so that no merge stalls a live job and old ones expire whole.
_LONGEST_RUN = 1 << 19
# Past this many ids, none is kept only for the sake of late files.
_MOST_IDS_FOR_LATE_FILES = 4_000_000

# What an event has had: no label; a 0 that says no more than silence does; or its label.
_NONE, _PROVISIONAL, _FINAL = range(3)
_States = NDArray[np.uint8]


def _from_version_1(fields: Fields) -> Fields:
    """It flagged the events that had their label."""
    runs = [[events, flags * np.uint8(_FINAL), latest] for events, flags, latest in fields["runs"]]
    return fields | {"runs": runs, "since": rules.NEVER}


_FORMAT = Format(
    "join", "runs", "labels", "since", defaults={"undated": ()}, migrations=[_from_version_1]
)


@dataclass(frozen=True)
class _Run:
    """Pending events, sorted by digest and then by time."""

    events: Events
    taken: _States
    latest: int

    @classmethod
    def of(cls, events: Events, taken: _States, in_runs: bool = False) -> Self:
        assert events.digests is not None
        # The stable sort merges sorted runs in one pass, but is the slower on rows in no order.
        order = np.argsort(events.digests, stable=in_runs)
        digests = events.digests[order]
        if (digests[1:] == digests[:-1]).any():
            order = np.lexsort((_FINAL - taken, events.time, events.digests))
        return cls(events[order], taken[order], int(events.time.max()))

    def __len__(self) -> int:
        return len(self.taken)

    def find(self, labels: Events, earliest: Ints) -> tuple[Ints, Ints]:
        """The labels whose id is here at or after `earliest`, and the first such event of each."""
        digests, times = self.events.digests, self.events.time
        assert digests is not None and labels.digests is not None
        low = np.searchsorted(digests, labels.digests)
        hits = np.flatnonzero(digests[np.minimum(low, len(self) - 1)] == labels.digests)
        if not len(hits):
            return hits, hits
        low, earliest = low[hits], earliest[hits]
        end = high = np.searchsorted(digests, labels.digests[hits], side="right")
        while (searching := low < high).any():  # bisect among the events that share an id
            middle = np.minimum((low + high) // 2, len(self) - 1)
            too_old = times[middle] < earliest
            low = np.where(searching & too_old, middle + 1, low)
            high = np.where(searching & ~too_old, middle, high)
        return hits[low < end], low[low < end]


class Join:
    """A label goes to the earliest event with its id within the horizon, before or after it.

    Nothing is matched until `release`, so the result does not depend on the order of arrival.
    """

    def __init__(self, settings: Settings) -> None:
        self._horizon = settings.horizon_us or 0
        self._delay = settings.delay_us
        self._lateness = settings.lateness_us
        self._usual_lateness = settings.usual_lateness_us
        self._zero = _PROVISIONAL if settings.silence == "negative" else _FINAL
        self.since = rules.NEVER
        """Earlier events are forgotten, so there is no telling whether one is new."""
        self._runs: list[_Run] = []
        self._labels: list[Events] = []
        self._undated: list[Events] = []
        self._are_distinct = False

    def add_events(self, events: Events, counts: Counter[str]) -> Events:
        """Gives the events that are new: no other with the same id is within the horizon."""
        events = events.counted()
        if len(events) and events.time.min() < self.since:
            events = events[events.time >= self.since]
        if not len(events):
            return events
        run = _Run.of(events, np.zeros(len(events), np.uint8))
        is_new = self._match(run.events, rules.FOREVER)[0] < 0
        assert run.events.digests is not None
        if not is_new.all() or (run.events.digests[1:] == run.events.digests[:-1]).any():
            new = _first_of_each_id(run.events[is_new], self._horizon)
            counts["rows_repeated"] += len(events) - len(new)
            if not len(events := new):
                return events
            run = _Run.of(events, np.zeros(len(events), np.uint8))
        _push(self._runs, run, _merge_runs)
        return events

    def add_labels(self, labels: Events) -> None:
        assert labels.labels is not None
        labels = labels[~np.isnan(labels.labels)]
        if len(labels):
            stack = self._undated if undated.are_undated(labels) else self._labels
            _push(stack, labels, lambda *parts: Events.joined(parts))
            self._are_distinct &= stack is not self._undated

    def take_undated(self) -> list[Events]:
        """Remove the labels that wait for a score to give them a time."""
        labels, self._undated = self._undated, []
        return labels

    @property
    def events(self) -> list[Events]:
        return [run.events for run in self._runs]

    @property
    def waiting_labels(self) -> list[Events]:
        """Those with a time, which are released once the clock passes it."""
        return self._labels

    @property
    def pending_events(self) -> int:
        return sum(map(len, self._runs))

    @property
    def pending_labels(self) -> int:
        return sum(map(len, self._labels + self._undated))

    @property
    def _labelled_events(self) -> int:
        return sum(int(np.count_nonzero(run.taken)) for run in self._runs)

    @property
    def matched_share(self) -> float:
        """Of the recent labels, released or not. It errs low while they are few."""
        released = self._labelled_events
        found = sum(int((self._match(part, rules.FOREVER)[0] >= 0).sum()) for part in self._labels)
        return (released + found) / (released + self.pending_labels + FEW)

    def matches_almost_nothing(self, until: int) -> bool:
        """Whether many labels from before `until` wait, and almost no event has had one."""
        waiting = sum(map(len, self._undated))
        waiting += sum(int(np.count_nonzero(labels.time < until)) for labels in self._labels)
        most = min(waiting, self.pending_events)
        return most >= FEW and MANY * self._labelled_events < most

    def advance(
        self, clock: int, counts: Counter[str], until: int | None = None, buckets: int = 1
    ) -> Events | None:
        """`release` up to the clock, or else `until` a later time, and then expire.

        It may be one of several `buckets`, which share the limits.
        """
        joined = self.release(clock if until is None else until, counts)
        if clock != rules.NEVER:
            self._expire(clock, counts, buckets)
        return joined

    def release(self, until: int, counts: Counter[str]) -> Events | None:
        """The events, with their labels, for which both are earlier than `until`."""
        if self._undated:
            self._date_labels(counts)
        if not self._labels:
            return None
        labels = Events.joined(self._labels)
        assert labels.labels is not None and labels.digests is not None
        due = np.flatnonzero(labels.time < until)
        # Of two labels for one event the earlier counts, and at the same time the more positive.
        due = due[np.lexsort((-labels.labels[due], labels.time[due]))]
        due = due[np.argsort(labels.digests[due], kind="stable")]  # searches then stay in cache
        run_of, position = self._match(labels[due], until)
        joined = [
            self._take(self._runs[run], position[run_of == run], labels[due[run_of == run]], counts)
            for run in np.unique(run_of[run_of >= 0]).tolist()
        ]
        waiting = np.ones(len(labels), np.bool_)
        waiting[due[run_of >= 0]] = False
        self._labels = [labels[waiting]] if waiting.any() else []
        return Events.joined(joined) if joined else None

    def _expire(self, clock: int, counts: Counter[str], buckets: int) -> None:
        """Forget what even a late row could no longer match."""
        most_ids, most = _MOST_IDS_FOR_LATE_FILES // buckets, undated.MOST_WAITING // buckets
        lateness = self._lateness if self.pending_events <= most_ids else self._usual_lateness
        oldest = self.since = max(self.since, clock - self._horizon - lateness)
        self._runs = [run for run in self._runs if run.latest >= oldest]
        if self._runs and (old := self._runs[0].events.time < oldest).mean() > 0.25:
            run = self._runs[0]
            self._runs[0] = _Run(run.events[~old], run.taken[~old], run.latest)
        before, end = self.pending_labels, wrong_times.last_plausible(clock)
        kept = (labels[(labels.time >= oldest) & (labels.time <= end)] for labels in self._labels)
        self._labels = [labels for labels in kept if len(labels)]
        counts["labels_unmatched"] += before - self.pending_labels
        for labels in self.take_undated():
            self._undated += filter(None, [undated.still_waiting(labels, oldest, most, counts)])

    def _date_labels(self, counts: Counter[str]) -> None:
        labels = Events.joined(self.take_undated())
        for run in reversed(self._runs):  # a reused id means the newer event
            dated, labels = undated.date_labels(labels, run.events, self._horizon)
            self._labels += dated
        if len(labels):
            self._undated = [labels if self._are_distinct else undated.distinct(labels, counts)]
        self._are_distinct = True

    def _match(self, labels: Events, until: int) -> tuple[Ints, Ints]:
        """For each label the run (-1 for none) and position of its event."""
        run_of, position = np.full(len(labels), -1), np.zeros(len(labels), np.int64)
        earliest = labels.time - self._horizon
        best = np.minimum(labels.time + self._horizon + 1, until)
        for index, run in enumerate(self._runs if len(labels) else ()):
            hits, found = run.find(labels, earliest)
            if len(hits):
                better = run.events.time[found] < best[hits]
                hits, found = hits[better], found[better]
                run_of[hits], position[hits], best[hits] = index, found, run.events.time[found]
        return run_of, position

    def _take(self, run: _Run, positions: Ints, labels: Events, counts: Counter[str]) -> Events:
        """An event takes its first label; or a provisional 0, and then the first that is not 0."""
        assert labels.labels is not None
        states, taken = np.where(labels.labels > 0, _FINAL, self._zero), []
        _, first = np.unique(positions, return_index=True)
        final = np.flatnonzero(states == _FINAL)
        for rows in (first, final[np.unique(positions[final], return_index=True)[1]]):
            taken.append(rows := rows[states[rows] > run.taken[positions[rows]]])
            run.taken[positions[rows]] = states[rows]
        rows = np.concatenate(taken)
        events, chosen = run.events[positions[rows]], labels[rows]
        counts["labels_matched"] += len(chosen)
        counts["labels_repeated"] += len(labels) - len(chosen)
        counts["labels_before_score"] += int((chosen.time < events.time).sum())
        known = np.maximum(chosen.time, events.time + self._delay)
        return events.replace(labels=chosen.labels, label_time=known, digests=None)

    def keep_bucket(self, bucket: int, buckets: int) -> None:
        """Drop every id but those of one bucket."""
        runs, labels, self._runs = self._runs, self._labels, []
        for run in runs:
            if (mine := bucket_of(run.events, buckets) == bucket).any():
                _push(self._runs, _Run(run.events[mine], run.taken[mine], run.latest), _merge_runs)
        self._labels = [part[bucket_of(part, buckets) == bucket] for part in labels]
        self._undated = [part[bucket_of(part, buckets) == bucket] for part in self._undated]

    def absorb(self, other: "Join") -> None:
        """Take over the ids of another bucket."""
        for run in other._runs:
            _push(self._runs, run, _merge_runs)
        self._labels += other._labels
        self._undated += other._undated
        self.since = max(self.since, other.since)

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(
            runs=[[run.events.to_fields(), run.taken, run.latest] for run in self._runs],
            labels=[part.to_fields() for part in self._labels],
            since=self.since,
            undated=[part.to_fields() for part in self._undated],
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields, join = _FORMAT.unpack(data), cls(settings)
        join.since = fields["since"]
        join._runs = [_Run(Events.from_fields(events), *rest) for events, *rest in fields["runs"]]
        join._labels = [Events.from_fields(part) for part in fields["labels"]]
        join._undated = [Events.from_fields(part) for part in fields["undated"]]
        return join


def _first_of_each_id(events: Events, horizon: int) -> Events:
    """An id stands for a new event only once the horizon of its last one has passed."""
    assert events.digests is not None and events.scores is not None
    # The scores only break ties, so that the choice does not depend on the order of arrival.
    events = events[np.lexsort((*np.atleast_2d(events.scores.T), events.time, events.digests))]
    assert events.digests is not None
    kept: Flags = np.zeros(len(events), np.bool_)
    rows = np.arange(len(events))
    while len(rows):
        digests = events.digests[rows]
        firsts = rows[np.searchsorted(digests, digests)]
        kept[firsts] = True
        rows = rows[events.time[rows] > events.time[firsts] + horizon]
    return events[kept]


def bucket_of(events: Events, buckets: int) -> Ints:
    assert events.digests is not None
    return (events.digests % np.uint64(buckets)).astype(np.int64)


_Part = TypeVar("_Part", _Run, Events)


def _push(stack: list[_Part], part: _Part, merge: Callable[[_Part, _Part], _Part]) -> None:
    """Merge parts of like size, so that there are few and each row is copied only log n times."""
    while stack and len(stack[-1]) <= 2 * len(part) and len(stack[-1]) + len(part) <= _LONGEST_RUN:
        part = merge(stack.pop(), part)
    stack.append(part)


def _merge_runs(older: _Run, newer: _Run) -> _Run:
    events = Events.joined([older.events, newer.events])
    return _Run.of(events, np.concatenate([older.taken, newer.taken]), in_runs=True)
