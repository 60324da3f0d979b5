"""The energies as of the last refit, on the levels that they were fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import expit

from fdstream._base.arrays import Floats, Ints
from fdstream.learn.single.energy import Knots, outline
from fdstream.sketch.levels import Levels, run_starts


@dataclass(frozen=True)
class Bins:
    """Labels in a few dozen bins. A line (intercept, slope) has log-odds `line @ design[energy]`.

    Attributes:
        design: (energies, 2, bins): ones, and the mean energy of each bin.
        rows, positives: weight, in rows.
        excess_rank: Σ rows × (rank − ½), by the ranks of the last refit.
        source: which of the binned parts each bin came from.
    """

    design: Floats
    rows: Floats
    positives: Floats
    excess_rank: float
    source: Ints


class ScaledEnergies:
    """One or two energies, scaled to rise with the score and to have a variance of 1.

    Attributes:
        lines: (energies, 2): the intercept and slope that turn each back into its fitted log-odds.
        energies: (energies, levels).
    """

    def __init__(self, levels: Levels, fits: Sequence[Knots]) -> None:
        self.levels, self.fits = levels, fits
        log_odds = np.array([fit.at_levels(levels) for fit in fits])
        # Sums over the first fit's knots stand in for sums over all levels.
        self._knots = fits[0].positions
        ranks = levels.rank[self._knots]
        edges = np.concatenate([[1.0], (ranks[1:] + ranks[:-1]) / 2, [0.0]])
        share, sample = edges[:-1] - edges[1:], log_odds[:, self._knots]
        information = share * expit(sample) * expit(-sample) + 1e-30
        self._information = information / information.sum(axis=1, keepdims=True)
        centre = np.vecdot(self._information, sample)
        spread = np.sqrt((sample - centre[:, None]) ** 2 @ share + 1e-12)
        slope = np.where(sample[:, -1] < sample[:, 0], -spread, spread)
        self.lines: Floats = np.array([centre, slope]).T.copy()
        self.energies: Floats = (log_odds - centre[:, None]) / slope[:, None]
        self._edges = levels.score[self._knots]

    @cached_property
    def outline(self) -> tuple[Floats, Floats]:
        """A few hundred scores and their energies, for a curve too fine to store whole."""
        kept = outline(self.levels, self.lines[0, 0] + self.lines[0, 1] * self.energies[0])
        return self.levels.score[kept], self.energies[:, kept]

    def at_scores(self, values: Floats, scores: Floats) -> Floats:
        """Per-level `values` at any scores; between levels the mean, so only order matters."""
        return _mean_at(values, *self._neighbours(scores))

    def bin(self, parts: Sequence[Levels], row_weight: float) -> Bins:
        """Bin each part between the knots, and leave out the empty bins."""
        sums, excess_rank = [], 0.0
        for part in parts:
            neighbours = self._neighbours(part.score)
            excess_rank += float(part.weight @ (_mean_at(self.levels.rank, *neighbours) - 0.5))
            columns = np.empty((2 + len(self.fits), len(part)))
            columns[0], columns[1] = part.weight, part.positive
            np.multiply(_mean_at(self.energies, *neighbours), part.weight, out=columns[2:])
            starts = run_starts(self._edges.searchsorted(part.score))
            sums.append(np.add.reduceat(columns, starts, axis=1))
        source = np.arange(len(parts)).repeat([binned.shape[1] for binned in sums])
        joined = np.concatenate(sums, axis=1)
        design = np.ones((len(self.fits), 2, len(source)))
        design[:, 1] = joined[2:] / joined[0]
        rows, positives = joined[:2] / row_weight
        return Bins(design, rows, positives, excess_rank / row_weight, source)

    def change_from(self, old: "ScaledEnergies") -> Floats:
        """(energies, 2, 2): `line @ change` gives on these energies what `line` did on the old."""
        was = old.at_scores(old.energies, self._edges)
        centre = np.vecdot(self._information, was)
        old_variance = np.vecdot(self._information, (was - centre[:, None]) ** 2)
        variance = np.vecdot(self._information, self.energies[:, self._knots] ** 2)
        change = np.zeros((len(self.fits), 2, 2))
        change[:, 0, 0] = 1
        change[:, 1, 0] = centre
        change[:, 1, 1] = np.sqrt((old_variance + 1e-4) / (variance + 1e-4))
        return change

    def _neighbours(self, scores: Floats) -> tuple[Ints, Ints]:
        """The positions of the levels below and above each score; its own twice, if it has one."""
        above = self.levels.score.searchsorted(scores)
        return above - (self.levels.score.take(above, mode="clip") != scores), above


def _mean_at(values: Floats, below: Ints, above: Ints) -> Floats:
    return (values.take(below, -1, mode="clip") + values.take(above, -1, mode="clip")) / 2
