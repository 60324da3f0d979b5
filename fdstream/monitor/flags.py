"""The flags. Each gathers evidence from window to window, so the size of a window hardly matters.

`Inversion` and `Miscalibration` are CUSUM tests: they add up the log-likelihood ratio of a stated
fault against no fault, never going below 0. On a healthy stream, a climb from 0 reaches a
height h with a chance of at most e^−h.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.outliers import MAX_RATIO
from fdstream.monitor.accumulator import sketch_of
from fdstream.monitor.auc import Auc, auc_of
from fdstream.monitor.totals import Quality, clipped

_ALARM = 10.0
# Evidence stops here, so that a flag clears soon after the fault does, however long it lasted.
_CEILING = 14.0


def _climb(evidence: float, step: float) -> float:
    return min(max(evidence + step, 0.0), _CEILING)


_INVERTED_BY = 0.1  # the fault is an AUC of 0.4, so evidence grows below 0.45
_MOST_WAITING_ROWS = 64


@dataclass
class Inversion:
    """Do positives score lower than negatives?"""

    evidence: float = 0.0
    waiting: Floats = field(default_factory=lambda: np.empty((3, 0)))
    """The latest labelled rows of windows that held one class only."""

    @property
    def raised(self) -> bool:
        return self.evidence >= _ALARM

    def see(self, auc: Auc) -> None:
        step = _INVERTED_BY * (0.5 - auc.value - _INVERTED_BY / 2) / auc.chance_variance
        self.evidence = _climb(self.evidence, step)
        self.waiting = np.empty((3, 0))

    def see_one_class(self, labelled: Floats) -> None:
        """Keep rows that have no AUC of their own until the other class turns up."""
        rows = np.concatenate([self.waiting, labelled], axis=1)
        auc = auc_of(sketch_of(rows)) if has_both_classes(rows[1]) else None
        if auc is None:
            self.waiting = rows[:, -_MOST_WAITING_ROWS:]
        else:
            self.see(auc)


def has_both_classes(labels: Floats) -> bool:
    return bool(0 < labels.sum() < len(labels))


# The faults, as true log-odds = shift + slope·(served − centre) + centre: the odds are doubled or
# halved, or the curve is half or one and a half times as steep about the usual prevalence.
_SHIFTS = np.array([[math.log(2)], [-math.log(2)], [0.0], [0.0]])
_SLOPES = np.array([[1.0], [1.0], [0.5], [1.5]])
_KEPT_PER_WINDOW = 0.99  # of the running sums that give the centre and the unit of weight


@dataclass
class Miscalibration:
    """Do the labels fit some distortion of the served probabilities better than they fit those?"""

    evidence: list[float] = field(default_factory=lambda: [0.0] * len(_SHIFTS))
    recent: list[float] = field(default_factory=lambda: [0.0] * 4)
    """Fading sums: weight, predicted weight, Σw·miss², Σw²·miss²."""

    @property
    def raised(self) -> bool:
        return max(self.evidence) >= _ALARM

    def see(self, served: Quality) -> None:
        weights = served.positive + served.negative
        used = weights.nonzero()[0]
        weights = weights[used]
        means = clipped(served.predicted[used] / weights)
        log_odds = np.log(means / (1 - means))

        latest = (float(weights.sum()), float(weights @ means), *served.squared_misses)
        # One absurd weight would otherwise drown the evidence of thousands of windows.
        is_swamped = self.recent[3] * latest[2] > MAX_RATIO * latest[3] * self.recent[2]
        kept = 0.0 if is_swamped else _KEPT_PER_WINDOW
        weight, expected, nominal, actual = self.recent = [
            kept * old + new for old, new in zip(self.recent, latest, strict=True)
        ]
        if not actual > 0:
            return
        centre = math.log(expected / (weight - expected))
        faulty = _SLOPES * (log_odds - centre) + (_SHIFTS + centre)
        ratios = (faulty - log_odds) @ served.positive[used] - (
            np.logaddexp(0, faulty) - np.logaddexp(0, log_odds)
        ) @ weights
        # A row of weight 100 is not 100 rows of evidence: divide by how weights widen the noise.
        self.evidence = [
            _climb(old, ratio * nominal / actual)
            for old, ratio in zip(self.evidence, ratios.tolist(), strict=True)
        ]


_SHORTEST_STALE_WAIT = 6
_STALE_AT_TIMES_USUAL = 3
_WINDOWS_TO_FORGET_ONE = 50  # so a weekend without labels is still remembered a week later
_COLD_WAIT_KEPT = 0.75
_SPANS_PER_DELAY = 32


@dataclass
class Staleness:
    """Has the model gone without labels for much longer than is usual for this key?

    A wait is counted in windows that had traffic and whose labels were due, so neither a quiet
    stretch nor its echo one label delay later is a wait.
    """

    model_window: int | None = None
    waited: int = 0
    usual: float = 1.0
    """The longest recent wait."""
    cold_wait: float = 0.0
    """The wait for the first model, fading: the only guide until a few waits have been seen."""
    undue: list[list[int]] = field(default_factory=list)
    """Spans of traffic whose labels are not due yet: first window, last window, windows used."""

    @property
    def raised(self) -> bool:
        limit = max(_SHORTEST_STALE_WAIT, _STALE_AT_TIMES_USUAL * self.usual, self.cold_wait)
        return self.model_window is not None and self.waited >= limit

    def see(self, window: int, traffic: bool, model_window: int | None, delay: int) -> None:
        """`model_window` is the first that the model could serve; `delay` is in windows too."""
        while self.undue and self.undue[0][1] + delay < window:
            first, _, used = self.undue.pop(0)
            if self.model_window is None or first + delay >= self.model_window:
                self.waited += used
        if model_window != self.model_window:
            self._end_wait()
            self.model_window = model_window
        if not traffic or (self.undue and self.undue[-1][1] >= window):
            return
        if self.undue and window - self.undue[-1][0] < delay / _SPANS_PER_DELAY:
            self.undue[-1][1:] = window, self.undue[-1][2] + 1
        else:
            self.undue.append([window, window, 1])

    def _end_wait(self) -> None:
        if self.model_window is None:
            self.cold_wait = self.waited
        else:
            self.cold_wait *= _COLD_WAIT_KEPT
            self.usual = max(self.waited, self.usual - self.waited / _WINDOWS_TO_FORGET_ONE)
        self.waited = 0
