"""A bounded record of the rows that have been read, by hashes of their content.

It is exact up to `_MOST_HASHES` distinct rows. Beyond that each hour keeps its lowest hashes, a
bottom-k sample: a row with such a hash is still known exactly, and stands for the others.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Ints
from fdstream._base.durations import HOUR
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules, wrong_times
from fdstream.streaming.groups import groups
from fdstream.streaming.reader import digests_of

Hashes = NDArray[np.uint64]

SCORES, LABELS = STREAMS = ("scores", "labels")
EVERY_HASH = 2**64 - 1
_MOST_HASHES = 1 << 16
# Hashing costs far less in bulk, so small batches wait until there are this many rows or batches.
_BULK_ROWS, _BULK_BATCHES = 1 << 16, 256


class Hashed(NamedTuple):
    rows: Ints
    """Positions among the events."""
    times: Ints
    hashes: Hashes


def hashed(events: Events, stream: str, settings: Settings, since: int = rules.NEVER) -> Hashed:
    """The scores that these rows hold, or their labels, from a time on.

    A score and its label are known apart, so a row that comes again with its label filled in
    adds just the label.
    """
    times = times_of(events, stream)
    wanted = times >= since
    if stream == LABELS:
        wanted &= False if events.labels is None else ~np.isnan(events.labels)
    elif events.uncounted is not None:
        wanted &= ~events.uncounted
    rows = np.flatnonzero(wanted)
    events, times = (events, times) if len(rows) == len(events) else (events[rows], times[rows])
    assert events.scores is not None
    columns = [events.time, *np.atleast_2d(events.scores.T + 0.0)]  # so that -0.0 is 0.0
    for names in filter(None, (events.keys, events.segments)):
        columns.append(digests_of(names.names)[names.codes])
    if stream == LABELS and events.labels is not None:
        # Only where silence is negative can a second label for an event correct the first.
        columns += [times, events.labels + 0.0] if settings.silence == "negative" else [times]
    hashes = np.zeros(len(rows), np.uint64)
    for column in columns:
        hashes ^= column.view(np.uint64)
        for shift in (32, 29):
            hashes *= np.uint64(0x9E3779B97F4A7C15)  # 2⁶⁴ over the golden ratio
            hashes ^= hashes >> np.uint64(shift)
    return Hashed(rows, times, hashes)


def streams_in(events: Events, source: str) -> Sequence[str]:
    """What the rows of the input of scores, or of labels, hold."""
    return STREAMS if source == SCORES and events.labels is not None else (source,)


def times_of(events: Events, stream: str) -> Ints:
    return events.label_time if stream == LABELS and events.label_time is not None else events.time


class Hour(NamedTuple):
    """The rows of one hour."""

    first: int
    last: int
    limit: int
    """Every hash up to this one is kept."""
    hashes: Hashes
    """Distinct and ascending."""
    counts: Ints

    def merged(self, other: "Hour") -> "Hour":
        limit = min(self.limit, other.limit)
        hashes, places = np.unique(np.append(self.hashes, other.hashes), return_inverse=True)
        counts = np.bincount(places, np.append(self.counts, other.counts)).astype(np.int64)
        kept = hashes <= limit
        first, last = min(self.first, other.first), max(self.last, other.last)
        return Hour(first, last, limit, hashes[kept], counts[kept])

    def sampled(self, most: int) -> "Hour":
        if len(self.hashes) <= most:
            return self
        hashes, counts = self.hashes[:most].copy(), self.counts[:most].copy()
        return self._replace(limit=int(hashes[-1]), hashes=hashes, counts=counts)


class Fingerprints:
    """Of the scores and the labels from `since` on. Mergeable."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.since = rules.NEVER
        self._hours: dict[str, dict[int, Hour]] = {stream: {} for stream in STREAMS}
        self._waiting: list[tuple[Events, Sequence[str]]] = []
        self._waiting_rows = 0

    def add(self, events: Events, source: str) -> None:
        """Rows of one input. With ids there is no need: the join knows what it has had."""
        if self._settings.id:
            return
        self._waiting.append((events, streams_in(events, source)))
        self._waiting_rows += len(events)
        if self._waiting_rows >= _BULK_ROWS or len(self._waiting) >= _BULK_BATCHES:
            self._hash_waiting()

    def merge(self, other: "Fingerprints") -> None:
        self.since = max(self.since, other.since)
        for stream in STREAMS:
            self._put(stream, iter(other.hours(stream).items()))

    def hours(self, stream: str) -> dict[int, Hour]:
        self._hash_waiting()
        return self._hours[stream]

    def surely_lacks(self, events: Events, stream: str) -> Flags:
        """The rows that would be in the record if they had been read, and are not."""
        rows, times, hashes = hashed(events, stream, self._settings, self.since)
        lacking = np.zeros(len(events), np.bool_)
        for hour, chosen in groups(times // HOUR):
            known, found = self.hours(stream).get(hour), hashes[chosen]
            is_new = known is None or (found <= known.limit) & ~np.isin(found, known.hashes)
            lacking[rows[chosen]] = is_new
        return lacking

    def expire(self, kept_from: int) -> None:
        """Forget the rows that could not be learned from this time on."""
        settings = self._settings
        self.since = max(self.since, kept_from - (settings.horizon_us or settings.delay_us))

    def _hash_waiting(self) -> None:
        waiting, self._waiting, self._waiting_rows = self._waiting, [], 0
        for stream in STREAMS if waiting else ():
            if parts := [events for events, streams in waiting if stream in streams]:
                self._put(stream, self._by_hour(Events.joined(parts), stream))

    def _by_hour(self, events: Events, stream: str) -> Iterator[tuple[int, Hour]]:
        _, times, hashes = hashed(events, stream, self._settings, self.since)
        for hour, rows in groups(times // HOUR):
            known = self._hours[stream].get(hour)
            limit, found = known.limit if known else EVERY_HASH, hashes[rows]
            distinct, counts = np.unique(found[found <= limit], return_counts=True)
            first, last = int(times[rows].min()), int(times[rows].max())
            yield hour, Hour(first, last, limit, distinct, counts)

    def _put(self, stream: str, new: Iterator[tuple[int, Hour]]) -> None:
        hours = self._hours[stream]
        for hour, rows in new:
            hours[hour] = hours[hour].merged(rows) if hour in hours else rows
        hours = {hour: rows for hour, rows in hours.items() if rows.last >= self.since}
        most = _fair_share([len(rows.hashes) for rows in hours.values()])
        self._hours[stream] = {hour: rows.sampled(most) for hour, rows in hours.items()}

    def to_fields(self, clock: int) -> dict[str, Any]:
        fields: dict[str, Any] = {"since": self.since}
        end = wrong_times.last_plausible(clock)
        for stream in STREAMS:
            fields[stream] = [
                [*rows[:4], rows.counts.astype(np.min_scalar_type(rows.counts.max(initial=0)))]
                for _, rows in sorted(self.hours(stream).items())
                if rows.last >= self.since and rows.first <= end
            ]
        return fields

    @classmethod
    def from_fields(cls, fields: dict[str, Any] | None, settings: Settings) -> Self:
        fingerprints = cls(settings)
        if fields:
            fingerprints.since = fields["since"]
            for stream in STREAMS:
                fingerprints._hours[stream] = {
                    first // HOUR: Hour(first, last, limit, hashes, counts.astype(np.int64))
                    for first, last, limit, hashes, counts in fields[stream]
                }
        return fingerprints


def _fair_share(sizes: list[int]) -> int:
    """The largest cap on each size under which they add up to no more than `_MOST_HASHES`."""
    left = _MOST_HASHES
    for done, size in enumerate(sorted(sizes)):
        if size > (share := left // (len(sizes) - done)):
            return max(share, 8)
        left -= size
    return _MOST_HASHES
