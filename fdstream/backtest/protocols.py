"""The two ways to keep a method from seeing the labels that it is tested on."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from fdstream._base.arrays import Floats, Ints
from fdstream._base.durations import format_duration
from fdstream.backtest.baselines import Baseline, Bins
from fdstream.backtest.interval import blocks_of_time
from fdstream.backtest.labelled import LabelledEvents, groups_of
from fdstream.learn.calibrator import Calibrator
from fdstream.local.tables import run_table
from fdstream.parse.output_columns import PROBABILITY
from fdstream.settings import Settings

_FOLDS = 5
_MEMORIES = (1000, 100, 10, 1)
_MIN_REMEMBERED_ROWS = 50  # a shorter memory could not win, so it is not worth the time


class Backtest:
    """Each window is predicted from the labels that were known before it started."""

    def __init__(self, labelled: LabelledEvents, settings: Settings) -> None:
        self._labelled = labelled
        self._windows = labelled.time // settings.window_us
        self._label_windows = labelled.label_time // settings.window_us
        start, end = settings.ignored_us or (0, 0)
        self._is_learned = (labelled.label_time < start) | (labelled.label_time >= end)
        counts = [len(np.unique(self._label_windows[rows])) for rows in labelled.rows_by_key()]
        shortest = _MIN_REMEMBERED_ROWS * sum(counts) / len(labelled)
        self.memories = (None, *(n for n in _MEMORIES if shortest <= n < max(counts)))
        """How many of the latest windows with labels a baseline is tried on; None is all."""
        delay = f"{format_duration(settings.delay_us)} after their scores"
        self.description = (
            f"Backtest in windows of {format_duration(settings.window_us)}, with labels known "
            f"{f'at {settings.label_time}' if settings.label_time else delay}."
        )

    def blocks(self, rows: Ints) -> Ints:
        return blocks_of_time(self._windows[rows])

    def fdstream(self, settings: Settings) -> Floats:
        """The probabilities from `fdstream.calibrate`; NaN while it is cold."""
        table, settings = self._labelled.as_input(settings)
        run, _ = run_table(table, replace(settings, cold="null"))
        probabilities: Floats = run.table[PROBABILITY].to_numpy()
        return probabilities

    def baseline(self, rows: Ints, bins: Bins, kind: type[Baseline], memory: int | None) -> Floats:
        """The probabilities for these rows of one key, which `bins` holds in this order."""
        learned = np.flatnonzero(self._is_learned[rows])
        pending = deque(groups_of(self._label_windows[rows][learned]))
        remembered: deque[Floats] = deque()
        counts, baseline, predict = bins.count(learned[:0]), kind(), None
        probabilities = np.full(len(rows), np.nan)
        for window, scored in groups_of(self._windows[rows]):
            if pending and pending[0][0] < window:
                while pending and pending[0][0] < window:
                    counts = counts + (latest := bins.count(learned[pending.popleft()[1]]))
                    if memory is not None:
                        remembered.append(latest)
                        if len(remembered) > memory:
                            counts -= remembered.popleft()
                predict = bins.fit(baseline, counts)
            if predict is not None:
                probabilities[scored] = predict(bins.scores[scored])
        return probabilities

    @staticmethod
    def describe(memory: int | None) -> str:
        latest = "the last window" if memory == 1 else f"the last {memory} windows"
        return f"refitted every window on {latest if memory else 'all windows'} of labels"


class CrossValidation:
    """Each fifth of the rows is predicted from the rest."""

    memories: tuple[int | None, ...] = (None,)
    description = f"No time column, so {_FOLDS}-fold cross-validation."

    def __init__(self, labelled: LabelledEvents) -> None:
        self._labelled = labelled
        # The folds are stratified by key and label.
        shuffled = np.random.default_rng(0).random(len(labelled))
        order = np.lexsort((shuffled, labelled.labels, labelled.keys.codes))
        self._folds = np.empty(len(labelled), np.int64)
        self._folds[order] = np.arange(len(labelled)) % _FOLDS

    def blocks(self, rows: Ints) -> Ints:
        return np.arange(len(rows))

    def fdstream(self, settings: Settings) -> Floats:
        labelled = self._labelled
        probabilities = np.full(len(labelled), np.nan)
        segments = labelled.segments if settings.segment else None
        for rows in labelled.rows_by_key():
            for train, test in self._splits(rows):
                train, test = rows[train], rows[test]
                calibrator = Calibrator.from_settings(settings)
                calibrator.update(
                    labelled.scores[train],
                    labelled.labels[train],
                    labelled.weights[train],
                    segments and segments[train],
                )
                scores = labelled.scores[test]
                probabilities[test] = calibrator.predict(scores, segments and segments[test])
        return probabilities

    def baseline(self, rows: Ints, bins: Bins, kind: type[Baseline], memory: int | None) -> Floats:
        probabilities = np.full(len(rows), np.nan)
        for train, test in self._splits(rows):
            probabilities[test] = bins.fit(kind(), bins.count(train))(bins.scores[test])
        return probabilities

    def _splits(self, rows: Ints) -> Iterator[tuple[Ints, Ints]]:
        for _, test in groups_of(self._folds[rows]):
            if len(test) < len(rows):
                yield np.delete(np.arange(len(rows)), test), test

    @staticmethod
    def describe(memory: int | None) -> str:
        return "fitted on the other folds"
