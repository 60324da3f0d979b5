"""Seeded streams whose true probabilities are known.

Each case takes a random generator and each row's time, from 0 to 1, and returns the rows' scores
and true log-odds. Where the scores are probabilities and the truth is linear in their logit, Platt
scaling and beta calibration are exactly the right model, which no rank method can beat.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, ndtri


class Stream(NamedTuple):
    windows: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    truth: np.ndarray | None = None


def _normal(log_odds, shift=0.0):
    """A score whose logit is normal, with a mean that moves by `shift` over the stream."""

    def case(rng, time):
        latent = rng.normal(size=len(time)) + shift * (time - 0.5)
        return expit(latent), log_odds(latent, time)

    return case


def _calibrated(rng, time):
    scores = rng.beta(2, 3, len(time))
    return scores, logit(scores)


def _rare(rng, time):
    """0.2% positives and an AUC of 0.95."""
    gap = 2**0.5 * ndtri(0.95)
    latent = rng.normal(size=len(time)) + gap * (rng.random(len(time)) < 0.002)
    return expit(latent), logit(0.002) + gap * (latent - gap / 2)


def _fraud(rng, time):
    """0.2% positives: four in five stand far out, and the rest hide among the negatives."""
    mean = rng.choice([0.0, 1.0, 6.0], len(time), p=[0.998, 0.0004, 0.0016])
    latent = rng.normal(mean)
    odds = (0.0004 * np.exp(latent - 0.5) + 0.0016 * np.exp(6 * latent - 18)) / 0.998
    return expit(latent - 4), np.log(odds)


def _forest(rng, time):
    """The votes of 50 trees; half of all rows get none."""
    scores = rng.binomial(50, expit(rng.normal(-5, 2.5, len(time)))) / 50
    return scores, 8 * scores**0.6 - 5


def _separated(rng, time):
    """Normal classes seven standard deviations apart, so only a handful of rows are in doubt."""
    latent = rng.normal(size=len(time)) + np.where(rng.random(len(time)) < 0.3, 3.5, -3.5)
    return expit(latent), logit(0.3) + 7 * latent


def _new_model(rng, time):
    """Late on, the classifier is replaced by one as good whose scores are all far higher."""
    latent = rng.normal(size=len(time))
    return expit(latent + 6 * (time > 0.7) - 3), 1.5 * latent - 1.5


# name: (case, windows, rows in each)
CASES = {
    "steady": (_normal(lambda z, t: 1.5 * z - 2), 200, 100),
    "small": (_normal(lambda z, t: 1.2 * z - 0.5), 100, 40),
    "calibrated": (_calibrated, 100, 50),
    "inverted": (_normal(lambda z, t: -1.5 * z - 1), 100, 100),
    "scores drift": (_normal(lambda z, t: 1.5 * z - 1, shift=3), 200, 100),
    "rare": (_rare, 100, 3000),
    "fraud": (_fraud, 100, 3000),
    "forest": (_forest, 100, 400),
    "stairs": (_normal(lambda z, t: 2.0 * (z > -0.3) + 2.0 * (z > 0.9) - 2.5), 100, 200),
    "step": (_normal(lambda z, t: logit(0.002 + 0.99 * expit(80 * (z - 1)))), 100, 400),
    "logistic step": (_normal(lambda z, t: 40 * (z - 0.8)), 100, 400),
    "near-perfect": (_normal(lambda z, t: 150 * (z - 0.8)), 100, 400),
    "separated": (_separated, 100, 400),
    "slow drift": (_normal(lambda z, t: (1.8 - t) * z + 1.5 * t - 2), 200, 100),
    "abrupt drift": (_normal(lambda z, t: 1.5 * z + 2.0 * (t > 0.5) - 2), 200, 100),
    "new model": (_new_model, 200, 100),
    "seasonal": (_normal(lambda z, t: 1.5 * z + np.sin(16 * np.pi * t) - 1), 200, 100),
    "sign flip": (_normal(lambda z, t: 1.5 * z * np.sign(0.5 - t) - 1), 200, 100),
}


def simulate(name, rows=None, seed=0):
    """The stream of this case, in its own number of windows."""
    case, windows, each = CASES[name]
    rows = rows or windows * each
    rng = np.random.default_rng([seed, *name.encode()])
    scores, log_odds = case(rng, np.arange(rows) / rows)
    truth = expit(log_odds)
    labels = (rng.random(rows) < truth) * 1.0
    return Stream(np.arange(rows) * windows // rows, scores, labels, truth)


def log_loss(stream, probabilities):
    """The mean over the windows after the first tenth of the rows. No answer counts as ½."""
    counted = stream.windows > stream.windows[len(stream.windows) // 10]
    p = np.nan_to_num(probabilities[counted], nan=0.5).clip(1e-6, 1 - 1e-6)
    labels = stream.labels[counted]
    return float(-np.mean(labels * np.log(p) + (1 - labels) * np.log1p(-p)))
