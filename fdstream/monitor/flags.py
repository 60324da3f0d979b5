"""The flags. Each gathers evidence from window to window, so the size of a window hardly matters.

`Inversion` and `Miscalibration` are CUSUM tests: they add up the log-likelihood ratio of a stated
fault against no fault, never going below 0. On a healthy stream, the sum rises from 0 to h with
a chance of at most e^−h.
"""

import math
from dataclasses import dataclass, field

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.outliers import MAX_RATIO
from fdstream.monitor.auc import Auc, auc_of_rows
from fdstream.monitor.totals import Quality, clipped

_THRESHOLD = 10.0
# The sum is capped here, so that a flag clears soon after the fault does, however long it lasted.
_MAX_EVIDENCE = 14.0


def _cusum(evidence: float, step: float) -> float:
    return min(max(evidence + step, 0.0), _MAX_EVIDENCE)


_INVERTED_BY = 0.1  # the fault is an AUC of 0.4, so evidence grows below 0.45
_MAX_WAITING_ROWS = 64


@dataclass
class Inversion:
    """Do positives score lower than negatives?"""

    evidence: float = 0.0
    waiting: Floats = field(default_factory=lambda: np.empty((3, 0)))
    """The latest labelled rows of windows that held one class only."""

    @property
    def raised(self) -> bool:
        return self.evidence >= _THRESHOLD

    def update(self, auc: Auc) -> None:
        step = _INVERTED_BY * (0.5 - auc.value - _INVERTED_BY / 2) / auc.chance_variance
        self.evidence = _cusum(self.evidence, step)
        self.waiting = np.empty((3, 0))

    def update_one_class(self, labelled: Floats) -> None:
        """Keep rows that have no AUC of their own until the other class turns up."""
        rows = np.concatenate([self.waiting, labelled], axis=1)
        auc = auc_of_rows(rows)
        if auc is None:
            self.waiting = rows[:, -_MAX_WAITING_ROWS:]
        else:
            self.update(auc)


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
    """Decaying sums: weight, predicted weight, Σw·error², Σw²·error²."""

    @property
    def raised(self) -> bool:
        return max(self.evidence) >= _THRESHOLD

    def update(self, served: Quality) -> None:
        weights = served.positive + served.negative
        used = weights.nonzero()[0]
        weights = weights[used]
        means = clipped(served.predicted[used] / weights)
        log_odds = np.log(means / (1 - means))

        latest = (float(weights.sum()), float(weights @ means), *served.squared_errors)
        # One absurd weight would otherwise outweigh the evidence of thousands of windows.
        has_outlier = self.recent[3] * latest[2] > MAX_RATIO * latest[3] * self.recent[2]
        kept = 0.0 if has_outlier else _KEPT_PER_WINDOW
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
            _cusum(old, ratio * nominal / actual)
            for old, ratio in zip(self.evidence, ratios.tolist(), strict=True)
        ]


_MIN_STALE_WAIT = 6
_STALE_AT_TIMES_USUAL = 3
_WINDOWS_TO_FORGET_ONE = 50  # so a weekend without labels is still remembered a week later
_COLD_WAIT_KEPT = 0.75
_SPANS_PER_DELAY = 32


@dataclass
class Staleness:
    """Has the model gone without labels for much longer than is usual for this key?

    A wait is counted in windows that had traffic and whose labels were due, so a quiet stretch is
    not a wait, and nor is the gap that it leaves in the labels one delay later.
    """

    model_window: int | None = None
    waited: int = 0
    usual_wait: float = 1.0
    """The longest recent wait."""
    cold_wait: float = 0.0
    """The wait for the first model, decaying: the only guide until a few waits have been seen."""
    not_due: list[list[int]] = field(default_factory=list)
    """Spans of traffic whose labels are not due yet: first window, last window, windows used."""

    @property
    def raised(self) -> bool:
        limit = max(_MIN_STALE_WAIT, _STALE_AT_TIMES_USUAL * self.usual_wait, self.cold_wait)
        return self.model_window is not None and self.waited >= limit

    def update(self, window: int, traffic: bool, model_window: int | None, delay: int) -> None:
        """`model_window` is the first that the model could serve; `delay` is in windows too."""
        while self.not_due and self.not_due[0][1] + delay < window:
            first, _, used = self.not_due.pop(0)
            if self.model_window is None or first + delay >= self.model_window:
                self.waited += used
        if model_window != self.model_window:
            self._end_wait()
            self.model_window = model_window
        if not traffic or (self.not_due and self.not_due[-1][1] >= window):
            return
        if self.not_due and window - self.not_due[-1][0] < delay / _SPANS_PER_DELAY:
            self.not_due[-1][1:] = window, self.not_due[-1][2] + 1
        else:
            self.not_due.append([window, window, 1])

    def _end_wait(self) -> None:
        if self.model_window is None:
            self.cold_wait = self.waited
        else:
            self.cold_wait *= _COLD_WAIT_KEPT
            self.usual_wait = max(
                self.waited, self.usual_wait - self.waited / _WINDOWS_TO_FORGET_ONE
            )
        self.waited = 0
