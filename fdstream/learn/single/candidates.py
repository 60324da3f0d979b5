"""Candidate lines, pooled by their log loss on labels that they had not yet seen."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from fdstream._base.arrays import Floats
from fdstream.learn.single.basis import Bins
from fdstream.learn.single.trackers import HALF_LIVES

_LINES = np.eye(1 + len(HALF_LIVES))
_SLOW = 5  # the line with a half-life of 128
# A candidate takes the slow line's intercept and slope these shares of the way to another line's.
# Each line is one. The three fastest trackers also stand for changes that do not last, or that
# move only the intercept.
_RECIPES = [(line, 1.0, 1.0) for line in range(len(_LINES))] + [
    (line, *shares) for line in (1, 2, 3) for shares in ((0.5, 0.5), (1.0, 0.0), (0.5, 0.0))
]
_SOURCES = np.array([recipe[0] for recipe in _RECIPES])
_SHARES = np.array([recipe[1:] for recipe in _RECIPES]).T
# (2, candidates, lines): what makes the candidates' intercepts, then slopes, from the lines'.
_BLEND = _LINES[_SLOW] + _SHARES[..., None] * (_LINES[_SOURCES] - _LINES[_SLOW])
_HALF_LIVES = np.append(np.inf, HALF_LIVES)[_SOURCES]
_LOG_PRIOR = np.log(np.where(_SOURCES == 0, 3, 1))  # most streams do not drift
# A lead of one standard error multiplies a weight by e to this power.
_EAGERNESS = 2.0
# The half-life of the evidence, in ticks; the label delay is added to it.
_PATIENCE = 35.0
# Late labels make neighbouring windows err together, in runs of up to this many.
_MAX_RUN = 8.0
_MAX_SNAPSHOTS = 48


@dataclass
class Candidates:
    """The evidence for each candidate, and snapshots of what they all said in the past.

    Attributes:
        lead: (energies, candidates): by how much each has beaten the pool, in faded nats.
        variance: the variance of those leads, from their spread over windows.
        weights: (energies, candidates), summing to 1.
        windows: ascending; the lines in `snapshots` were made at the end of these.
        longest_delay: in windows; snapshots older than this are dropped.
    """

    lead: Floats
    variance: float
    weights: Floats
    windows: list[int]
    snapshots: Floats
    longest_delay: int

    @classmethod
    def blank(cls, energies: int) -> "Candidates":
        lead = np.zeros((energies, len(_RECIPES)))
        return cls(lead, 0.0, lead, [], np.zeros((0, energies, len(_LINES), 2)), 0)

    def snapshot_for(self, score_window: int) -> int:
        """The position of the snapshot that served this window, or of the oldest that is left."""
        return max(bisect_left(self.windows, score_window) - 1, 0)

    def judge(self, bins: Bins, served: list[int], ticks: float, size: float, delay: float) -> None:
        """Charge each candidate for what it said when the events were scored.

        `served` has a snapshot's position for each source of `bins`. `size` is the number of rows
        over the usual number: a run of small windows must not decide what a large one is served.
        """
        said = _BLEND @ self.snapshots.take(served, axis=0).transpose(1, 3, 2, 0)
        if len(served) > 1:
            said = said.take(bins.source, axis=-1)
        log_odds = said[:, 0] + said[:, 1] * bins.design[:, 1:]
        loss = np.logaddexp(0, log_odds) @ bins.rows - log_odds @ bins.positives
        lead = np.vdot(self.weights, loss) - loss
        kept = 0.5 ** (ticks / (_PATIENCE + delay))
        self.lead = kept * self.lead + lead
        spread = float(np.vdot(self.weights, lead * lead))
        self.variance = kept * self.variance + spread / min(size, 1)

    def weigh(self, delay: float, favour: Floats) -> None:
        """Set the weights, given the label delay in ticks and a prior weight for each energy."""
        error = (self.variance * min(1 + delay, _MAX_RUN)) ** 0.5
        # A rate of 1 is Bayes' rule, which is right only for independent rows.
        rate = _EAGERNESS / max(error, _EAGERNESS)
        # What a tracker knows is stale if its half-life is shorter than the delay.
        log_prior = _LOG_PRIOR - _SHARES[0] * np.log1p(delay / _HALF_LIVES)
        evidence = rate * self.lead + log_prior
        weights = np.exp(evidence - evidence.max()) * favour[:, None]
        self.weights = weights / weights.sum()

    def record(self, window: int, lines: Floats, delay: int) -> None:
        """Keep the lines that serve after `window`, for the labels that are still to come."""
        self.longest_delay = max(self.longest_delay, delay)
        self.windows.append(window)
        first = self.snapshot_for(window + 1 - self.longest_delay)
        del self.windows[:first]
        self.snapshots = np.concatenate([self.snapshots, lines[None]])[first:]
        if len(self.windows) > _MAX_SNAPSHOTS:
            # Thin them out where they are closest together for their age.
            ages = window - np.array(self.windows)
            dropped = 1 + int(((ages[:-2] - ages[2:]) / ages[1:-1]).argmin())
            del self.windows[dropped]
            self.snapshots = np.delete(self.snapshots, dropped, axis=0)

    def rewind(self, window: int) -> None:
        """Date the newest snapshot just before `window`, and drop the others from then on."""
        earlier = bisect_left(self.windows, window - 1)
        self.windows = [*self.windows[:earlier], window - 1]
        self.snapshots = np.concatenate([self.snapshots[:earlier], self.snapshots[-1:]])
        self.longest_delay = min(self.longest_delay, window - 1 - self.windows[0])

    def translate(self, translation: Floats) -> None:
        """Carry the snapshots over to refitted energies."""
        self.snapshots = self.snapshots @ translation

    def log_odds(self, energies: Floats) -> Floats:
        """The weighted mean of the newest candidates' log-odds, which is monotone."""
        intercepts, slopes = np.vecdot(self.weights @ _BLEND, self.snapshots[-1].transpose(2, 0, 1))
        if slopes.min() < 0 < slopes.max():  # the steeper one takes the net slope
            slopes = slopes.sum() * (np.arange(len(slopes)) == np.abs(slopes).argmax())
        log_odds: Floats = intercepts.sum() + (slopes[:, None] * energies).sum(axis=0)
        return log_odds
