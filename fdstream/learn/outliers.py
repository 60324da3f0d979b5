"""Tells a few rows of absurd weight from a lasting change in the weights."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from fdstream.learn.label_counts import LabelCounts
from fdstream.learn.weight_bands import in_bands
from fdstream.sketch import ScoreSketch

MAX_RATIO = 2.0**16
"""A weight within this factor of the usual one is never an outlier."""

# A change has lasted once so many rows show it. A window counts for only a few of them, so that
# it also takes three windows.
_LASTING_ROWS, _ROWS_PER_WINDOW = 20, 7
# Heavy rows show a change only where they are more than this share of a class.
_COMMON_SHARE = 0.1
# A lesser fall than MAX_RATIO may be a new unit too, but it must last for ten windows.
_UNIT_RATIO, _UNIT_ROWS_PER_WINDOW = 16.0, 2


class Streaks(NamedTuple):
    """How many rows of the latest windows have been far heavier, or far lighter, than usual."""

    heavy: float = 0.0
    light: float = 0.0


class WeightCheck(NamedTuple):
    """What to do about one window's weights."""

    limit: float
    """A sketch whose `typical_weight` is this or more is not learned."""
    outliers: int
    """The rows in those sketches."""
    restart: bool
    """Whether the past is so much heavier that little more could be learned beside it."""
    streaks: Streaks


def check_weights(
    sketches: Sequence[ScoreSketch],
    counts: LabelCounts,
    negative_sample_rate: float,
    streaks: Streaks,
    adaptive: bool,
) -> WeightCheck:
    """Compare a window's sketches, each of one band, with the past.

    Unless the memory is `adaptive`, the user has said how fast the past fades, so only an absurd
    fall in the weights ends it.
    """
    past = _history(counts, negative_sample_rate)
    light = _light_streak(_classes(sketches), past, streaks.light, adaptive)
    if light >= _LASTING_ROWS:
        afresh = check_weights(sketches, LabelCounts(), negative_sample_rate, Streaks(), adaptive)
        return afresh._replace(restart=True)

    bands = in_bands(sketches, lambda sketch: sketch.typical_weight)
    usual, past_rows = max(past[0].usual, past[1].usual), round(past[0].rows + past[1].rows)
    lighter_rows = past_rows
    for place, band in enumerate(bands):
        rows = sum(sketch.rows for sketch in band)
        weight = math.sqrt(sum(one.negative_square + one.positive_square for one in band) / rows)
        if weight > MAX_RATIO * usual:
            # With no past there may be no later window to wait for, as in `fit`.
            shown = min(rows, _ROWS_PER_WINDOW) if past_rows else rows
            heavy = streaks.heavy + shown if _is_common(band, sketches) else 0.0
            if heavy < _LASTING_ROWS and rows < lighter_rows:
                outliers = sum(sketch.rows for each in bands[place:] for sketch in each)
                limit = min(sketch.typical_weight for sketch in band)
                return WeightCheck(limit, outliers, False, Streaks(heavy, light))
            usual, streaks = weight, Streaks()
        lighter_rows += rows
    return WeightCheck(math.inf, 0, False, Streaks(0.0, light))


def weight_notes(outliers: int, restarts: int) -> list[str]:
    """What to tell the user, given the totals of some checks."""
    notes = []
    if outliers:
        notes.append(
            f"labelled rows not learned, as their weight is over {MAX_RATIO:,.0f} times the usual: "
            f"{outliers:,}"
        )
    if restarts:
        notes.append("learning started afresh, as the weights have become far smaller than before")
    return notes


class _ClassHistory(NamedTuple):
    """One class's rows so far, and their recent Σw and Σw² as the user gave the weights."""

    rows: float
    weight: float
    square: float

    @property
    def usual(self) -> float:
        return self.square / (self.weight or 1.0)


def _history(counts: LabelCounts, rate: float) -> tuple[_ClassHistory, _ClassHistory]:
    """Of the negatives, of which the share `rate` was sampled, and of the positives."""
    (negative, positive), (negative_square, positive_square) = counts.totals.tolist()
    negative_rows = counts.rows - counts.positive_rows
    return (
        _ClassHistory(negative_rows, rate * negative, rate * rate * negative_square),
        _ClassHistory(counts.positive_rows, positive, positive_square),
    )


class _ClassWeight(NamedTuple):
    """One class of a window: its rows, and the root mean square of their weights."""

    rows: float
    weight: float


def _classes(sketches: Sequence[ScoreSketch]) -> tuple[_ClassWeight, _ClassWeight]:
    def total(rows: float, square: float) -> _ClassWeight:
        return _ClassWeight(rows, math.sqrt(square / rows)) if rows > 0 else _ClassWeight(0.0, 0.0)

    return (
        total(sum(s.negative_rows for s in sketches), sum(s.negative_square for s in sketches)),
        total(sum(s.positive_rows for s in sketches), sum(s.positive_square for s in sketches)),
    )


def _is_common(band: Sequence[ScoreSketch], window: Sequence[ScoreSketch]) -> bool:
    pairs = zip(_classes(band), _classes(window), strict=True)
    return any(some.rows > _COMMON_SHARE * every.rows for some, every in pairs)


def _light_streak(
    window: Sequence[_ClassWeight], past: Sequence[_ClassHistory], streak: float, adaptive: bool
) -> float:
    """Each class is compared with its own past, since the two may differ by design."""
    heavier = int(past[1].usual > past[0].usual)
    rows, weight = window[heavier]
    if rows >= 1 and MAX_RATIO * weight < past[heavier].usual:
        return streak + min(rows, _ROWS_PER_WINDOW)
    pairs = list(zip(window, past, strict=True))
    # Recent weight over all rows understates the past's mean, which errs toward no change.
    if adaptive and all(_UNIT_RATIO * now.weight * was.rows < was.weight for now, was in pairs):
        # So many rows of the usual weight were due, and none came. If those are a rare sample,
        # that takes many rows.
        due = min(now.rows * was.weight / (was.usual * was.rows or math.inf) for now, was in pairs)
        return streak + min(due, _UNIT_ROWS_PER_WINDOW)
    return 0.0 if rows >= 1 else streak
