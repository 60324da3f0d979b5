"""Two readings of calibrated rows, which leave bounded sums by key and by period."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream.monitor.reading import EventReader
from fdstream.monitor.totals import Totals, undo_sampling
from fdstream.parse.events import Events
from fdstream.sketch import ScoreSketch
from fdstream.streaming.groups import UNKEYED, groups

LISTED_KEYS = 500
DRAWN_KEYS = 4
_FEWEST_PERIODS, _MOST_PERIODS = 6, 40
_RARER_LABELS_A_PERIOD = 100  # keeps a period's observed rate within about 20%
_CHUNK_ROWS = 500_000  # so that even a small key or period is added many rows at a time
_FIELDS = ("scores", "probabilities", "labels", "label_time", "weights", "keys")


class _Rows(NamedTuple):
    scores: Floats
    """For an ensemble, the served probability."""
    served: Floats
    labels: Floats
    weights: Floats
    periods: Ints
    places: Ints
    """Each row's key, as its place in `Survey.keys`."""

    def take(self, rows: slice | Ints | Flags) -> "_Rows":
        return _Rows._make(column[rows] for column in self)


@dataclass
class Key:
    """The sums of one key, or of all the keys that are not listed."""

    name: str | None
    rows: int = 0
    served: int = 0
    totals: Totals = field(default_factory=Totals)
    labelled: ScoreSketch = field(default_factory=ScoreSketch)
    # The rest is kept only for keys that are drawn.
    observed: ScoreSketch = field(default_factory=ScoreSketch)
    """The labelled rows that were served a probability."""
    expected: ScoreSketch = field(default_factory=ScoreSketch)
    """The same rows, with that probability in place of the label."""
    periods: dict[int, ScoreSketch] = field(default_factory=lambda: defaultdict(ScoreSketch))


class Survey:
    """Everything that the page shows. A period is a run of windows; all have about equal labels."""

    def __init__(self, reader: EventReader) -> None:
        self.reader, self.settings = reader, reader.settings
        self.is_ensemble = len(self.settings.scores) > 1
        self.start, self.end = np.iinfo(np.int64).max, np.iinfo(np.int64).min
        rows_by_key, windows = self._look_over()
        self.key_count = len(rows_by_key)
        self.keys = [Key(name) for name, _ in rows_by_key.most_common(LISTED_KEYS)]
        """The largest first. If there are too many to list, the last holds the others."""
        self._places = {key.name: place for place, key in enumerate(self.keys)}
        if self.key_count > LISTED_KEYS:
            self.keys.append(Key(None))

        self._first_windows, self.period_times = _periods(windows, self.settings.window_us)
        self.periods = [Totals() for _ in self.period_times]
        for chunk in self._chunks():
            self._add(chunk)
        self.totals = Totals.merged(key.totals for key in self.keys)

    def _look_over(self) -> tuple[Counter[str], ScoreSketch]:
        """The rows of each key, and a sketch of labelled rows whose "score" is their window."""
        rows_by_key: Counter[str] = Counter()
        windows = ScoreSketch()
        for events in self.reader.events(("labels", "keys")):
            assert events.labels is not None
            self.start = min(self.start, int(events.time.min()))
            self.end = max(self.end, int(events.time.max()))
            labels = np.nan_to_num(events.labels) if self._silence_is_negative else events.labels
            windows.add(events.time // self.settings.window_us, labels)
            if events.keys is None:
                rows_by_key[UNKEYED] += len(events)
                continue
            counts = np.bincount(events.keys.codes)
            for code in np.flatnonzero(counts).tolist():
                rows_by_key[events.keys.names[code]] += counts.item(code)
        return rows_by_key, windows

    @property
    def _silence_is_negative(self) -> bool:
        return self.settings.silence == "negative"

    def _chunks(self) -> Iterator[_Rows]:
        waiting: list[_Rows] = []
        count = 0
        for events in self.reader.events(_FIELDS):
            waiting.append(self._rows_of(events))
            if (count := count + len(events)) >= _CHUNK_ROWS:
                yield _Rows(*map(np.concatenate, zip(*waiting, strict=True)))
                waiting, count = [], 0
        if waiting:
            yield _Rows(*map(np.concatenate, zip(*waiting, strict=True)))

    def _rows_of(self, events: Events) -> _Rows:
        assert events.scores is not None and events.probabilities is not None
        weights = np.ones(len(events)) if events.weights is None else events.weights
        places = np.zeros(len(events), np.int64)
        if events.keys is not None:
            listed = [self._places.get(name, LISTED_KEYS) for name in events.keys.names]
            places = np.array(listed)[events.keys.codes]
        return _Rows(
            events.probabilities if self.is_ensemble else events.scores,
            events.probabilities,
            *undo_sampling(self._labels_of(events), weights, self.settings.negative_sample_rate),
            self._first_windows.searchsorted(events.time // self.settings.window_us, "right"),
            places,
        )

    def _labels_of(self, events: Events) -> Floats:
        """Where silence is negative, an event's label is what was known at its horizon."""
        assert events.labels is not None
        if not self._silence_is_negative:
            return events.labels
        due = events.time + (self.settings.horizon_us or 0)
        in_time = True if events.label_time is None else events.label_time <= due
        return np.where(due <= self.end, np.nan_to_num(events.labels) * in_time, np.nan)

    def _add(self, chunk: _Rows) -> None:
        for place, found in groups(chunk.places):
            rows, key = chunk.take(found), self.keys[place]
            key.rows += len(rows.served)
            key.served += int(np.count_nonzero(~np.isnan(rows.served)))
            usable = ~np.isnan(rows.labels + rows.scores)
            rows = rows if usable.all() else rows.take(usable)
            self._add_totals(key.totals, rows)
            key.labelled.merge(self._sketch_of(rows))
            if place < DRAWN_KEYS:
                self._add_drawn(key, rows)
        for period, found in groups(chunk.periods):
            self._add_totals(self.periods[period], chunk.take(found))

    def _add_drawn(self, key: Key, rows: _Rows) -> None:
        for period, found in groups(rows.periods):
            key.periods[period].merge(self._sketch_of(rows.take(found)))
        cold = np.isnan(rows.served)
        rows = rows.take(~cold) if cold.any() else rows
        key.observed.merge(self._sketch_of(rows))
        key.expected.merge(self._sketch_of(rows._replace(labels=rows.served.clip(0, 1))))

    def _add_totals(self, totals: Totals, rows: _Rows) -> None:
        raw = None if self.is_ensemble else rows.scores
        totals.add_columns(raw, rows.served, rows.labels, self._weights_of(rows))

    def _sketch_of(self, rows: _Rows) -> ScoreSketch:
        return ScoreSketch.of(rows.scores, rows.labels, self._weights_of(rows))

    def _weights_of(self, rows: _Rows) -> Floats | None:
        weighted = self.settings.weight or self.settings.negative_sample_rate < 1
        return rows.weights if weighted else None


def _periods(windows: ScoreSketch, window_us: int) -> tuple[Floats, Ints]:
    """The first window of every period but the first, and a typical time for each period."""
    if not windows.rows:
        return np.empty(0), np.zeros(1, np.int64)
    rarer = min(windows.positive_rows, windows.negative_rows)
    count = min(max(rarer // _RARER_LABELS_A_PERIOD, _FEWEST_PERIODS), _MOST_PERIODS)
    levels = windows.levels
    _, firsts, sizes = np.unique(
        (1 - levels.rank) * count // 1, return_index=True, return_counts=True
    )
    middles = levels.score[firsts + sizes // 2].astype(np.int64) * window_us
    return levels.score[firsts[1:]], middles
