"""Candidate lines, weighted by their log loss on labels that they had not yet seen.

A line is an intercept and a slope on an energy. The lines come from the long memory and from each
tracker, and a candidate is one of them or lies between two.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream.learn.single.scaled_energies import Bins
from fdstream.learn.single.trackers import HALF_LIVES
from fdstream.learn.snapshots import Snapshots

_LINES = np.eye(1 + len(HALF_LIVES))
_SLOW = 5  # the line with a half-life of 128
# A candidate takes the slow line's intercept and slope these shares of the way to another line's.
# Each line is one. The three fastest trackers also stand for changes that do not last, or that
# move only the intercept.
_CANDIDATES = [(line, 1.0, 1.0) for line in range(len(_LINES))] + [
    (line, *shares) for line in (1, 2, 3) for shares in ((0.5, 0.5), (1.0, 0.0), (0.5, 0.0))
]
_SOURCES = np.array([candidate[0] for candidate in _CANDIDATES])
_SHARES = np.array([candidate[1:] for candidate in _CANDIDATES]).T
# (2, candidates, lines): what makes the candidates' intercepts, then slopes, from the lines'.
_BLEND = _LINES[_SLOW] + _SHARES[..., None] * (_LINES[_SOURCES] - _LINES[_SLOW])
_HALF_LIVES = np.append(np.inf, HALF_LIVES)[_SOURCES]
_LOG_PRIOR = np.log(np.where(_SOURCES == 0, 3, 1))  # most streams do not drift
# A lead of one standard error multiplies a weight by e to this power.
_LEARNING_RATE = 2.0
# In ticks; the label delay is added to it.
_LEAD_HALF_LIFE = 35.0
# Late labels correlate the errors of neighbouring windows, in runs of up to this many.
_MAX_CORRELATED_WINDOWS = 8.0
_MAX_SNAPSHOTS = 48

_WEIGHTS = codec.Record("lead", "variance", "weights")
_SNAPSHOTS = codec.Record("windows", "longest_delay")


@dataclass
class CandidateWeights:
    """Exponential weights for the candidates, with a learning rate that falls as noise rises.

    Attributes:
        lead: (energies, candidates): how much less log loss each has had than their weighted
            mean, in faded nats.
        variance: the variance of those leads, from their spread over windows.
        weights: (energies, candidates), summing to 1.
        snapshots: the lines, each time as (energies, lines, 2). The newest are serving.
    """

    lead: Floats
    variance: float
    weights: Floats
    snapshots: Snapshots[Floats]

    @classmethod
    def initial(cls, energies: int) -> Self:
        lead = np.zeros((energies, len(_CANDIDATES)))
        return cls(lead, 0.0, lead, Snapshots(_MAX_SNAPSHOTS))

    def learn(self, bins: Bins, served: list[int], ticks: float, size: float, delay: float) -> None:
        """Add each candidate's loss, with the lines that it had when the rows were scored.

        `served` has a snapshot's position for each source of `bins`. `size` is the number of rows
        over the usual number: a run of small windows must not decide what a large one is served.
        """
        lines = np.array([self.snapshots.values[position] for position in served])
        candidates = _BLEND @ lines.transpose(1, 3, 2, 0)
        if len(served) > 1:
            candidates = candidates.take(bins.source, axis=-1)
        log_odds = candidates[:, 0] + candidates[:, 1] * bins.design[:, 1:]
        loss = np.logaddexp(0, log_odds) @ bins.rows - log_odds @ bins.positives
        lead = np.vdot(self.weights, loss) - loss
        kept = 0.5 ** (ticks / (_LEAD_HALF_LIFE + delay))
        self.lead = kept * self.lead + lead
        spread = float(np.vdot(self.weights, lead * lead))
        self.variance = kept * self.variance + spread / min(size, 1)

    def reweight(self, delay: float, energy_prior: Floats) -> None:
        """Set the weights, given the label delay in ticks and a prior weight for each energy."""
        error = (self.variance * min(1 + delay, _MAX_CORRELATED_WINDOWS)) ** 0.5
        # A rate of 1 is Bayes' rule, which is right only for independent rows.
        rate = _LEARNING_RATE / max(error, _LEARNING_RATE)
        # What a tracker knows is stale if its half-life is shorter than the delay.
        log_prior = _LOG_PRIOR - _SHARES[0] * np.log1p(delay / _HALF_LIVES)
        evidence = rate * self.lead + log_prior
        weights = np.exp(evidence - evidence.max()) * energy_prior[:, None]
        self.weights = weights / weights.sum()

    def rewind(self, window: int) -> None:
        """Date the newest lines just before `window`, and drop the others from then on."""
        newest = self.snapshots.values[-1]
        self.snapshots.rewind(window)
        self.snapshots.add(window - 1, newest, now=window - 1, delay=0)

    def rebase(self, change: Floats) -> None:
        """Carry the snapshots over to refitted energies."""
        self.snapshots.values = list(np.array(self.snapshots.values) @ change)

    def log_odds(self, energies: Floats) -> Floats:
        """The weighted mean of the newest candidates' log-odds, which is monotone."""
        newest = self.snapshots.values[-1]
        intercepts, slopes = np.vecdot(self.weights @ _BLEND, newest.transpose(2, 0, 1))
        if slopes.min() < 0 < slopes.max():  # the steeper one takes the net slope
            slopes = slopes.sum() * (np.arange(len(slopes)) == np.abs(slopes).argmax())
        log_odds: Floats = intercepts.sum() + (slopes[:, None] * energies).sum(axis=0)
        return log_odds

    def to_fields(self) -> codec.Fields:
        lines = np.array(self.snapshots.values)
        return _WEIGHTS.of(self) | _SNAPSHOTS.of(self.snapshots) | {"snapshots": lines}

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        snapshots = Snapshots(_MAX_SNAPSHOTS, values=list(fields["snapshots"]))
        _SNAPSHOTS.restore(snapshots, fields)
        return cls(snapshots=snapshots, **_WEIGHTS.arguments(fields))
