"""Trackers: the intercept and slope of each energy, refitted on labels that fade at several rates.

A tracker keeps the log-likelihood of its faded labels as a quadratic, in information form. Its
prior is centred on the long-memory line, to which it returns when its labels fade.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from fdstream._base.arrays import Floats
from fdstream.learn.single.scaled_energies import Bins

# In ticks of `WindowStats`, which are about a window each.
HALF_LIVES = np.array([0.5, 2, 8, 32, 128, 512])
# The prior variances of intercept and slope; a steep slope may also change by a share of itself.
_PRIOR_VARIANCE = np.array([1.5, 1.0]) ** 2
_RELATIVE_VARIANCE = np.array([0, 0.3]) ** 2
_MAX_STEPS = 12
# Newton steps end with one that moves no log-odds further than this.
_TOLERANCE = 0.4
_IDENTITY = np.eye(2)
_DIAGONAL_JITTER = 1 + 1e-13 * _IDENTITY


@dataclass
class Trackers:
    """Each log-likelihood is `line @ shift − line @ precision @ line / 2`.

    Attributes:
        precision: (energies, half-lives, 2, 2).
        shift: (energies, half-lives, 2, 1).
    """

    precision: Floats
    shift: Floats

    @classmethod
    def initial(cls, energies: int) -> "Trackers":
        shape = (energies, len(HALF_LIVES), 2)
        return cls(np.zeros((*shape, 2)), np.zeros((*shape, 1)))

    def lines(self, base: Floats) -> Floats:
        """(energies, 1 + half-lives, 2): the long-memory lines `base`, then each tracker's."""
        precision, shift = _prior(base)
        tracked = _solve(self.precision + precision, self.shift + shift)
        return np.concatenate([base[:, None], tracked[..., 0]], axis=1)

    def update(self, bins: Bins, base: Floats, ticks: float) -> None:
        """Let `ticks` pass, and learn these labels."""
        kept = (0.5 ** (ticks / HALF_LIVES))[:, None, None]
        prior_precision, prior_shift = _prior(base)
        precision = kept * self.precision + prior_precision
        shift = kept * self.shift + prior_shift
        design = bins.design[:, None]
        lines = _solve(precision, shift)
        for _ in range(_MAX_STEPS):
            p = expit(lines.mT @ design)
            expected = bins.rows * p
            hessian = precision + (design * (expected * (1 - p))) @ design.mT
            gradient = design @ (bins.positives - expected).mT + shift - precision @ lines
            step = _solve(hessian, gradient)
            largest_move = np.abs(step.mT @ design).max(axis=-1, keepdims=True)
            # A full step overshoots where the line was confident and wrong; this damping cannot.
            damping = largest_move / 2 + 1e-12
            lines = lines + step * (np.log1p(damping) / damping)
            if largest_move.max() < _TOLERANCE:
                break
        self.precision = hessian - prior_precision
        self.shift = hessian @ lines - prior_shift

    def rebase(self, change: Floats) -> None:
        """Carry what was learned over to refitted energies."""
        inverse = np.linalg.inv(change)[:, None]
        self.precision = inverse @ self.precision @ inverse.mT
        self.shift = inverse @ self.shift


def _solve(matrices: Floats, vectors: Floats) -> Floats:
    """One huge weight can swamp the prior, and leave a matrix singular to rounding."""
    return np.asarray(np.linalg.solve(matrices * _DIAGONAL_JITTER, vectors))


def _prior(base: Floats) -> tuple[Floats, Floats]:
    precision = 1 / (_PRIOR_VARIANCE + _RELATIVE_VARIANCE * base * base)
    return precision[:, None, None] * _IDENTITY, (precision * base)[:, None, :, None]
