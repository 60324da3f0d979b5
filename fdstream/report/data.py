"""The report's data: bounded sums by key and by period, from two passes over the rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from fdstream._base.arrays import Floats, Ints
from fdstream.monitor.totals import Totals
from fdstream.parse.event_reader import EventReader
from fdstream.parse.events import Events, Names
from fdstream.sketch import ScoreSketch
from fdstream.streaming.groups import UNKEYED, groups
from fdstream.streaming.metrics_state import before_sampling

LISTED_KEYS = 500
DRAWN_KEYS = 4
_MIN_PERIODS, _MAX_PERIODS = 6, 40
_RARER_LABELS_PER_PERIOD = 100  # keeps a period's observed rate within about 20%
_CHUNK_ROWS = 500_000  # so that even a small key or period is added many rows at a time
_FIELDS = ("scores", "probabilities", "labels", "label_time", "weights", "keys")


@dataclass
class KeyData:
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


class ReportData:
    """Everything that the page shows. A period is a run of windows; all have about equal labels."""

    def __init__(self, reader: EventReader) -> None:
        self.reader, self.settings = reader, reader.settings
        self.is_ensemble = len(self.settings.scores) > 1
        self._silence_is_negative = self.settings.silence == "negative"
        self.start, self.end = np.iinfo(np.int64).max, np.iinfo(np.int64).min
        rows_by_key, windows = self._first_pass()
        self.key_count = len(rows_by_key)
        self.keys = [KeyData(name) for name, _ in rows_by_key.most_common(LISTED_KEYS)]
        """The largest first. If there are too many to list, the last holds the others."""
        self._key_index = {key.name: index for index, key in enumerate(self.keys)}
        if self.key_count > LISTED_KEYS:
            self.keys.append(KeyData(None))

        self._first_windows, self.period_times = _periods(windows, self.settings.window_us)
        self.periods = [Totals() for _ in self.period_times]
        for chunk in self._chunks():
            self._add(chunk)
        self.totals = Totals.merged(key.totals for key in self.keys)

    def _first_pass(self) -> tuple[Counter[str], ScoreSketch]:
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

    def _chunks(self) -> Iterator[Events]:
        """The rows with their final labels, weighted as the real traffic."""
        waiting: list[Events] = []
        count = 0
        for events in self.reader.events(_FIELDS):
            events = events.replace(labels=self._labels_of(events), label_time=None)
            waiting.append(before_sampling(events, self.settings))
            if (count := count + len(events)) >= _CHUNK_ROWS:
                yield Events.joined(waiting)
                waiting, count = [], 0
        if waiting:
            yield Events.joined(waiting)

    def _labels_of(self, events: Events) -> Floats:
        """Where silence is negative, an event's label is what was known at its horizon."""
        assert events.labels is not None
        if not self._silence_is_negative:
            return events.labels
        due = events.time + (self.settings.horizon_us or 0)
        in_time = True if events.label_time is None else events.label_time <= due
        return np.where(due <= self.end, np.nan_to_num(events.labels) * in_time, np.nan)

    def _add(self, chunk: Events) -> None:
        keys, chunk = chunk.keys or Names.repeated(UNKEYED, len(chunk)), chunk.replace(keys=None)
        indices = np.array([self._key_index.get(name, LISTED_KEYS) for name in keys.names])
        for index, found in groups(indices[keys.codes]):
            rows, key = chunk[found], self.keys[index]
            assert rows.probabilities is not None
            is_served = ~np.isnan(rows.probabilities)
            key.rows += len(rows)
            key.served += int(np.count_nonzero(is_served))
            key.totals.add(rows)
            if self.is_ensemble:  # which has no one score, and is ranked by what it served
                rows = rows.replace(scores=rows.probabilities)[is_served]
            key.labelled.merge(_sketch_of(rows))
            if index < DRAWN_KEYS:
                self._add_drawn(key, rows)
        for period, rows in self._by_period(chunk):
            self.periods[period].add(rows)

    def _add_drawn(self, key: KeyData, rows: Events) -> None:
        assert rows.probabilities is not None and rows.labels is not None
        for period, part in self._by_period(rows):
            key.periods[period].merge(_sketch_of(part))
        usable = ~np.isnan(rows.probabilities + rows.labels)
        kept = slice(None) if usable.all() else usable
        key.observed.merge(_sketch_of(rows[kept]))
        key.expected.merge(_sketch_of(rows.replace(labels=rows.probabilities.clip(0, 1))[kept]))

    def _by_period(self, rows: Events) -> Iterator[tuple[int, Events]]:
        periods = self._first_windows.searchsorted(rows.time // self.settings.window_us, "right")
        return ((period, rows[found]) for period, found in groups(periods))


def _sketch_of(rows: Events) -> ScoreSketch:
    assert rows.scores is not None and rows.labels is not None
    return ScoreSketch.of(rows.scores, rows.labels, rows.weights)


def _periods(windows: ScoreSketch, window_us: int) -> tuple[Floats, Ints]:
    """The first window of every period but the first, and a typical time for each period."""
    if not windows.rows:
        return np.empty(0), np.zeros(1, np.int64)
    rarer = min(windows.positive_rows, windows.negative_rows)
    count = min(max(rarer // _RARER_LABELS_PER_PERIOD, _MIN_PERIODS), _MAX_PERIODS)
    levels = windows.levels
    _, firsts, sizes = np.unique(
        (1 - levels.rank) * count // 1, return_index=True, return_counts=True
    )
    middles = levels.score[firsts + sizes // 2].astype(np.int64) * window_us
    return levels.score[firsts[1:]], middles
