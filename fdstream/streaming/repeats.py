"""Finding the rows of an input that a save has read before, so that none is learned twice."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fdstream._base.arrays import Flags, Ints
from fdstream._base.durations import HOUR
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.fingerprints import (
    LABELS,
    SCORES,
    STREAMS,
    Fingerprints,
    Hashes,
    Hour,
    hashed,
    streams_in,
    times_of,
)
from fdstream.streaming.groups import groups
from fdstream.streaming.reader import Reader
from fdstream.streaming.save import Save, fingerprints_of
from fdstream.streaming.source_state import SourceState

_COUNTERS = {SCORES: "rows_already_read", LABELS: "labels_already_read"}
_TOO_OLD = {SCORES: "rows_too_old", LABELS: "labels_too_old"}


class Repeats:
    """Call `observe` with rows and then `mark`: best with all of an input first, if it has an end.

    Args:
        position: where a live source begins.
    """

    def __init__(
        self, save: Save | None, reader: Reader, position: SourceState | None = None
    ) -> None:
        resumed = position is not None and position.follows_rows_read
        self._rereading = position.rereading if position and not reader.settings.id else None
        self._reader, source = reader, reader.input
        self._saved = read = fingerprints_of(save, reader.settings)
        has_join = save is not None and save.join is not None and bool(reader.settings.id)
        self._since = rules.NEVER if resumed or has_join else read.since
        self._read_to = rules.NEVER
        is_undated = reader.is_labels and reader.settings.undated_labels
        if save is not None and not (resumed or has_join or is_undated):
            self._read_to = save.read_to.get(source, rules.NEVER)
        self._earliest = rules.FOREVER
        self._first_share = 0.0 if resumed else 1.0
        self.compare_with(read)

    def compare_with(self, read: Fingerprints) -> None:
        """From now on, the rows that count as read before are these."""
        self._streams = {
            stream: _Overlap(hours, self._first_share)
            for stream in STREAMS
            if (hours := read.hours(stream)) and "scores" in self._reader.wanted
        }

    def suspects(self, events: Events) -> Flags:
        """The rows on which the decision depends. Any other can be marked without the rest."""
        flags: Flags = self._reader.arrival(events) <= self._read_to
        for stream, overlap in self._overlaps(events):
            flags |= overlap.covers(times_of(events, stream))
        return flags

    def observe(self, events: Events) -> None:
        if self._read_to != rules.NEVER:
            self._earliest = int(self._reader.arrival(events).min(initial=self._earliest))
        for _, overlap, rows in self._hashed(events):
            overlap.observe(rows)

    def mark(self, events: Events, counts: Counter[str]) -> Events:
        """The rows, with each repeated score uncounted and each repeated label blank."""
        if self._read_to != rules.NEVER:
            # Rows of the save's very last instant are new if the input only takes over there.
            end = self._read_to + (self._earliest < self._read_to)
            earlier = self._reader.arrival(events) < end
            counts[_TOO_OLD[self._reader.input]] += int(np.count_nonzero(earlier))
            events = events.uncount(earlier)
        skipped = {
            stream: times_of(events, stream) < self._since
            for stream in streams_in(events, self._reader.input)
        }
        if LABELS in skipped and skipped[LABELS].any():
            counts[_TOO_OLD[LABELS]] += events[skipped[LABELS]].labelled
        for stream, overlap, rows in self._hashed(events):
            repeated = rows.rows[overlap.repeated(rows)]
            skipped[stream][repeated] = True
            counts[_COUNTERS[stream]] += len(repeated) * (stream == self._reader.input)
        return events.uncount(skipped.get(SCORES), skipped.get(LABELS))

    def take(self, events: Events, source_times: Ints | None, counts: Counter[str]) -> Events:
        """`observe` and `mark`, for live rows."""
        if self._rereading is not None and source_times is not None:
            saved = self._rereading.is_saved(self._reader.arrival(events), source_times)
            # A producer can stamp a new message with an old time.
            saved[saved] = ~self._saved.surely_lacks(events[saved], self._reader.input)
            counts[_COUNTERS[self._reader.input]] += int(np.count_nonzero(saved))
            events = (
                events.uncount(None, saved) if self._reader.is_labels else events.uncount(saved)
            )
        if not self._streams and self._since == self._read_to == rules.NEVER:
            return events
        self.observe(events)
        return self.mark(events, counts)

    def _overlaps(self, events: Events) -> Iterator[tuple[str, "_Overlap"]]:
        for stream in streams_in(events, self._reader.input):
            if stream in self._streams:
                yield stream, self._streams[stream]

    def _hashed(self, events: Events) -> Iterator[tuple[str, "_Overlap", "_Rows"]]:
        for stream, overlap in self._overlaps(events):
            if len(covered := np.flatnonzero(overlap.covers(times_of(events, stream)))):
                found = hashed(events[covered], stream, self._reader.settings, self._since)
                yield stream, overlap, _Rows(covered[found.rows], found.times // HOUR, found.hashes)


class _Rows(NamedTuple):
    rows: Ints
    hours: Ints
    hashes: Hashes


@dataclass
class _Matches:
    """How one hour of the input compares with the same hour of the save."""

    read: Hour
    hits: Ints
    """For each hash that was read, the rows of the input that have it."""
    used: Ints
    """How many of those have been marked."""
    sampled: int = 0
    """The rows of the input whose hashes would be known if they had been read."""

    def places(self, hashes: Hashes) -> Ints:
        """Where each is among the hashes that were read, or -1."""
        known = self.read.hashes
        places = np.searchsorted(known, hashes).clip(max=len(known) - 1)
        return np.where(known[places] == hashes, places, -1)

    def share(self, chance: float) -> float:
        """The share of the input that was read before, given the chance that two rows are alike.

        With bare dates and rounded scores, different events often look the same. There the rows
        count as repeats only if they are exactly those that were read, or match beyond chance.
        """
        matched = int(np.minimum(self.hits, self.read.counts).sum())
        read = int(self.read.counts.sum())
        expected = chance * min(read, self.sampled)
        is_beyond_chance = matched > expected + 3 * (expected * (1 - chance)) ** 0.5
        return matched / self.sampled if is_beyond_chance or matched == read == self.sampled else 0


class _Overlap:
    """The scores, or the labels, that an input shares with a save."""

    def __init__(self, hours: dict[int, Hour], share: float) -> None:
        self._hours = {hour: rows for hour, rows in sorted(hours.items()) if len(rows.hashes)}
        self._matches: dict[int, _Matches] = {}
        self._share = share
        """As of the last hour that had a sampled row."""
        self._firsts = np.array([rows.first for rows in self._hours.values()], np.int64)
        self._lasts = np.array([*(rows.last for rows in self._hours.values()), rules.NEVER])
        counts = np.concatenate([[0], *(rows.counts for rows in self._hours.values())])
        # The Good-Turing estimate of the chance that a new row looks like one that was read.
        self._chance = float(counts[counts > 1].sum() / max(counts.sum(), 1))

    def covers(self, times: Ints) -> Flags:
        """Whether each is within the times that were read in its hour."""
        if not len(times) or times.min() > self._lasts.max():
            return np.zeros(len(times), np.bool_)
        covered: Flags = times <= self._lasts[np.searchsorted(self._firsts, times, "right") - 1]
        return covered

    def observe(self, rows: _Rows) -> None:
        for hour, chosen in groups(rows.hours):
            matches, hashes = self._of(hour), rows.hashes[chosen]
            places = matches.places(hashes := hashes[hashes <= matches.read.limit])
            matches.hits += np.bincount(places[places >= 0], minlength=len(matches.hits))
            matches.sampled += len(hashes)

    def repeated(self, rows: _Rows) -> Flags:
        repeated = np.zeros(len(rows.hashes), np.bool_)
        for hour, chosen in groups(rows.hours):
            matches = self._of(hour)
            self._share = matches.share(self._chance) if matches.sampled else self._share
            if self._share:
                repeated[chosen] = self._repeated_in(matches, rows.hashes[chosen])
        return repeated

    def _repeated_in(self, matches: _Matches, hashes: Hashes) -> Flags:
        # Which of the rows outside the sample were read is unknown, so as many are left out at
        # random: the hour then has its right weight, and its right rate.
        at_random = (hashes & np.uint64(0xFFFF)) < self._share * 0x10000
        repeated: Flags = at_random & (hashes > matches.read.limit)
        places = matches.places(hashes)
        found = np.flatnonzero(places >= 0)
        found = found[np.argsort(places[found], kind="stable")]
        places = places[found]
        copy = np.arange(len(places)) - np.searchsorted(places, places) + matches.used[places]
        repeated[found] = copy < matches.read.counts[places]
        matches.used += np.bincount(places, minlength=len(matches.used))
        return repeated

    def _of(self, hour: int) -> _Matches:
        if hour not in self._matches:
            read = self._hours[hour]
            self._matches[hour] = _Matches(read, *np.zeros((2, len(read.hashes)), np.int64))
        return self._matches[hour]
