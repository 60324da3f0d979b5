"""Energies: monotone curves of log-odds against rank, fitted on levels in one batch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtr, ndtri

from fdstream._base.arrays import Floats, Ints
from fdstream.learn.single.monotone_fit import START_ROUGHNESS, fit_monotone
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.sketch.levels import Levels, run_starts

# Neither is round, so that evenly spread rows never fall exactly on a boundary, where rounding
# would pick the side.
_GROUPS = 47.73
_MIDDLE = 0.49993
# A curve rougher than this is fitted again, with this share of the knots moved to its steps.
_REFIT_ROUGHNESS = 0.06
_MOVED_SHARE = 0.6
_PASSES = 3
# A class with fewer rows than this, which decay can leave, says nothing about the slope.
_MIN_CLASS_ROWS = 1e-6
# No probability is nearer to 0 or 1 than about this over the number of rows.
_FLOOR_ROWS = 0.05
# The limits of the distance between the classes' latent means, in standard deviations.
_MIN_GAP, _MAX_GAP = 1e-3, 9.0
_LATENT_GRID = np.linspace(-1, 1, 131)
_LATENT_REACH = 6.5
_ALMOST_ONE = 1 - 1e-15
# The steps along a curve that cannot have a knot at every level.
_OUTLINE_STEPS = 239.37


@dataclass(frozen=True)
class Knots:
    """The log-odds at some levels, named by ascending position; linear in rank in between."""

    positions: Ints
    log_odds: Floats

    def at_levels(self, levels: Levels) -> Floats:
        """The log-odds at every level."""
        values = np.interp(-levels.rank, -levels.rank[self.positions], self.log_odds)
        ordered = np.maximum if values[-1] >= values[0] else np.minimum
        return ordered.accumulate(values)  # rounding must not undo the order


def rank_energy(levels: Levels, fit: FermiDirac) -> Knots:
    """The paper's straight line."""
    count = min(len(levels), round(_GROUPS))
    positions = np.arange(count) * (len(levels) - 1) // max(count - 1, 1)
    return Knots(positions, fit.log_odds(levels.rank[positions]))


def learned_energy(levels: Levels, row_weight: float) -> Knots:
    """The curve that the labels support, where `row_weight` of weight counts as one row."""
    negative, positive = levels.negative / row_weight, levels.positive / row_weight
    negatives, positives = negative.sum(), positive.sum()
    if len(levels) == 1 or min(negatives, positives) < _MIN_CLASS_ROWS:
        return Knots(np.zeros(1, np.int64), np.log([(positives + 0.5) / (negatives + 0.5)]))
    excess_auc = levels.rank @ (negative / negatives - positive / positives)
    weight = negative + positive
    upto = weight.cumsum()
    # Groups of equal width on this scale are narrow in both tails of both classes.
    place = _class_quantile(negative) + _class_quantile(positive)
    roughness = START_ROUGHNESS
    for _ in range(_PASSES):
        place = (place - place[0]) / (place[-1] - place[0])
        starts = run_starts((place * _GROUPS).astype(np.int64))
        rows = np.add.reduceat(weight, starts)
        lasts = np.concatenate([starts[1:], [len(levels)]]) - 1
        middles = upto.searchsorted(upto[lasts] - _MIDDLE * rows).clip(starts, lasts)
        guess = _binormal(levels.rank[middles], negatives, positives, excess_auc)
        log_odds, roughness = fit_monotone(
            rows, np.add.reduceat(positive, starts), guess, roughness
        )
        if roughness < _REFIT_ROUGHNESS or len(starts) == len(levels):
            break
        steps = np.interp(place, place[middles], _cumulative_rise(rows, log_odds))
        place = place + _MOVED_SHARE * (steps - place)
    return Knots(middles, _floored(log_odds, _FLOOR_ROWS / (upto[-1] + 1)))


def outline(levels: Levels, log_odds: Floats) -> Ints:
    """The positions of a few hundred levels that trace a monotone curve closely."""
    path = np.zeros(len(levels))
    for values in (levels.rank, log_odds, expit(log_odds)):
        path += np.abs(values - values[0]) / (abs(values[-1] - values[0]) + 1e-9)
    steps = (path * (_OUTLINE_STEPS / 3)).astype(np.int64)
    jump = steps[1:] - steps[:-1]
    kept = np.ones(len(levels), dtype=bool)
    # The first level of each step, and the last one too where the curve then jumps.
    kept[1:-1] = (jump[:-1] > 0) | (jump[1:] > 1)
    return kept.nonzero()[0]


def _class_quantile(rows: Floats) -> Floats:
    """Roughly the normal quantile of each level within one class, at a tenth of its cost."""
    upto = rows.cumsum()
    middle = (rows + 1) / 2
    logit = np.log(np.maximum(upto - rows + middle, 0.5) / (upto[-1] - upto + middle))
    quantile: Floats = logit / np.sqrt(3 + np.abs(logit))
    return quantile


def _binormal(ranks: Floats, negatives: float, positives: float, excess_auc: float) -> Floats:
    """The log-odds at these ranks if a latent score were normal in each class, with this AUC."""
    pairs = negatives * positives
    gap = np.sqrt(2) * ndtri(0.5 + min(abs(excess_auc), 0.5) * pairs / (pairs + 1))
    gap = min(max(gap, _MIN_GAP), _MAX_GAP) * (1 if excess_auc > -1e-12 else -1)
    grid = _LATENT_GRID * (_LATENT_REACH + abs(gap) / 2)
    below = negatives * ndtr(grid + gap / 2) + positives * ndtr(grid - gap / 2)
    below = np.minimum(below / (negatives + positives), _ALMOST_ONE)
    latent = np.interp(-ndtri(ranks), ndtri(below), grid) + 1e-6 * np.arange(len(ranks))
    log_odds: Floats = np.log(positives / negatives) + gap * latent
    return log_odds


def _floored(log_odds: Floats, floor: float) -> Floats:
    """Keep the probabilities smoothly at least `floor` away from 0 and 1."""
    odds: Floats = (expit(log_odds) + floor) / (expit(-log_odds) + floor)
    return np.log(odds)


def _cumulative_rise(rows: Floats, log_odds: Floats) -> Floats:
    """The share of the curve's rise that lies below each knot, counted in standard errors."""
    angle = np.arctan(np.exp(log_odds.clip(-60, 60) / 2))  # arcsin √p has variance 1/(4·rows)
    rises = np.sqrt(rows[1:] + rows[:-1]) * np.abs(angle[1:] - angle[:-1]) + 1e-6
    return np.append(0.0, rises.cumsum() / rises.sum())
