"""Running statistics of a stream: its windows, and how far its rows are from independent."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fdstream._base.arrays import Floats
from fdstream.learn.single.scaled_energies import Bins

# The share of its past that each statistic keeps at an update.
_WINDOW_DECAY = 0.966
_CLUSTERING_DECAY = 0.98
_DRIFT_DECAY = 0.9
# Half-lives are in ticks. A window with labels takes one tick, or a part of one if windows have
# fewer rows than this, since trackers would otherwise span too few rows.
_TICK_ROWS = 25
# No more rows than this ever count as one, so that large windows still show the shape.
MAX_DISPERSION = 100.0
# The drift of a steady stream is 1, give or take about this much.
_DRIFT_NOISE = 0.5


@dataclass
class WindowStats:
    """Faded sums over label-bearing windows: of rows, of their square, and of their delays."""

    rows: float = 0.0
    square: float = 0.0
    delays: float = 0.0

    def add(self, rows: int, delays: int) -> None:
        """Count a window's rows, and the sum of their label delays in windows."""
        self.rows = _WINDOW_DECAY * self.rows + rows
        self.square = _WINDOW_DECAY * self.square + rows * rows
        self.delays = _WINDOW_DECAY * self.delays + delays

    @property
    def usual_rows(self) -> float:
        """The size of the window that a typical row is in."""
        return self.square / self.rows

    @property
    def ticks(self) -> float:
        """How many ticks a window takes."""
        return min(self.usual_rows / _TICK_ROWS, 1.0)

    @property
    def delay(self) -> float:
        """The mean label delay, in ticks."""
        return self.delays / self.rows * self.ticks


@dataclass
class Dispersion:
    """Observed variance over the variance of independent rows; at least 1."""

    observed: float = 1.0
    expected: float = 1.0

    def add(self, observed: float, expected: float, kept: float) -> None:
        self.observed = kept * self.observed + observed
        self.expected = kept * self.expected + expected

    @property
    def ratio(self) -> float:
        return min(max(self.observed / self.expected - _DRIFT_NOISE, 1.0), MAX_DISPERSION)


def update_clustering(dispersion: Dispersion, bins: Bins, square: float) -> None:
    """Rows of one window resemble each other if its mean rank strays further than chance allows.

    `square` is the window's Σw², in rows. A rank has a variance of 1/12.
    """
    dispersion.add(bins.excess_rank**2, square / 12, _CLUSTERING_DECAY)


def update_drift(dispersion: Dispersion, line: Floats, bins: Bins, growth: float) -> None:
    """Score-test the long-memory line on newer labels, which weigh `growth` times its own."""
    design = bins.design[0]
    p = expit(line @ design)
    gradient = design @ (bins.positives - bins.rows * p)
    # The ridge keeps one surprising row among sure ones from looking like drift.
    information = (design * (bins.rows * p * (1 - p))) @ design.T + np.eye(2) / 2
    information += 1e-12 * np.diag(information.diagonal())  # a huge weight can swamp the ridge
    statistic = gradient @ np.linalg.solve(information, gradient) / 2 / (1 + growth)
    dispersion.add(min(float(statistic), MAX_DISPERSION / (1 - _DRIFT_DECAY)), 1.0, _DRIFT_DECAY)
