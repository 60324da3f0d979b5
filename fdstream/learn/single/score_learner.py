"""The learner of one score: labelled sketches in, window by window, and a curve out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fdstream._base import codec
from fdstream._base.errors import FormatError
from fdstream.curve import Curve
from fdstream.learn.label_counts import row_weight, totals_of
from fdstream.learn.single.adaptive import AdaptiveLearner
from fdstream.learn.single.energy import learned_energy, outline
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.sketch import ScoreSketch

# Tracking starts a little before a calibrator is warm; until then an update is only a merge.
_TRACKING_ROWS = 80
# Beyond this many half-lives old labels are lost in rounding; fading no further avoids underflow.
_MAX_HALF_LIVES = 64

# It has either "adaptive" or the other three.
_FORMAT = codec.Format(
    "learner", "settings", defaults=dict.fromkeys(["adaptive", "window", "memory", "totals"])
)


class ScoreLearner:
    """Turns the labels of successive windows into the curve that serves the next one.

    With a fixed or infinite half-life, the curve is the batch fit on all labels so far, each
    faded by the windows since it became known. With None, `AdaptiveLearner` chooses how fast to
    forget. A single window gives the batch fit either way.

    Args:
        energy: "rank" for the paper's model, or "learned".
        half_life: in windows; infinite for no forgetting, or None to let the labels choose.
    """

    def __init__(self, energy: str, half_life: float | None) -> None:
        self._energy = energy
        self._half_life = half_life
        self._window: int | None = None
        self._memory = ScoreSketch()
        self._totals = np.zeros((2, 2))
        self._adaptive: AdaptiveLearner | None = None
        self._fit: FermiDirac | None = None

    @property
    def memory(self) -> ScoreSketch:
        """The long-memory levels. With no set half-life, as of the last refit of the energies."""
        return self._adaptive.memory if self._adaptive else self._memory

    @property
    def usual_rows(self) -> float | None:
        return self._adaptive.usual_rows if self._adaptive else None

    def learn_window(self, window: int, cohorts: Sequence[tuple[int, ScoreSketch]]) -> None:
        """Learn the labels that became known during `window`, as (score window, sketch) pairs."""
        cohorts = [(scored, sketch) for scored, sketch in cohorts if len(sketch.levels)]
        if not cohorts:
            return
        if self._adaptive:
            self._adaptive.learn_window(window, cohorts)
            return
        kept = 1.0 if self._window is None else self._decay(window - self._window)
        labels = ScoreSketch.merged(sketch for _, sketch in cohorts)
        self._memory = self._memory.copy()
        self._memory.scale(kept, kept)
        self._memory.merge(labels)
        self._totals = kept * self._totals + totals_of(labels)
        self._window, self._fit = window, None
        if self._half_life is None and self._memory.rows >= _TRACKING_ROWS:
            delay = window - min(scored for scored, _ in cohorts)
            self._adaptive = AdaptiveLearner(self._energy == "learned", window, self._memory, delay)
            self._memory = ScoreSketch()

    def rewind(self, window: int) -> None:
        """Date any later updates just before `window`."""
        if self._adaptive:
            self._adaptive.rewind(window)
        elif self._window is not None and self._window >= window:
            self._undo_fading(self._decay(self._window - window + 1))
            self._window = window - 1

    def fermi_dirac(self) -> FermiDirac:
        """The paper's fit on `memory`."""
        if self._adaptive:
            return self._adaptive.fermi_dirac
        self._fit = self._fit or FermiDirac.fit(self._memory)
        return self._fit

    def curve(self) -> Curve:
        """The map from score to log-odds that serves from the next window on."""
        if self._adaptive:
            return self._adaptive.curve()
        levels = self._memory.levels
        if self._energy == "rank" or not len(levels):  # the paper's fit refuses an empty memory
            log_odds = self.fermi_dirac().log_odds(levels.rank)
        else:
            log_odds = learned_energy(levels, row_weight(self._totals)).at_levels(levels)
        kept = slice(None) if self._memory.exact else outline(levels, log_odds)
        return Curve(levels.score[kept], log_odds[kept])

    def to_bytes(self) -> bytes:
        settings = [self._energy, self._half_life]
        if self._adaptive:
            return _FORMAT.pack(settings=settings, adaptive=self._adaptive.to_fields())
        memory = self._memory.to_bytes()
        return _FORMAT.pack(
            settings=settings, window=self._window, memory=memory, totals=self._totals
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "ScoreLearner":
        fields = _FORMAT.unpack(data)
        try:
            learner = cls(*fields["settings"])
            if fields["adaptive"]:
                learner._adaptive = AdaptiveLearner.from_fields(fields["adaptive"])
            else:
                learner._window, learner._totals = fields["window"], fields["totals"]
                learner._memory = ScoreSketch.from_bytes(fields["memory"])
        except (KeyError, TypeError) as error:
            raise FormatError(f"this learner is damaged: {error}") from error
        return learner

    def _decay(self, windows: int) -> float:
        """The share of a label's weight that outlasts so many windows."""
        return 0.5 ** min(windows / self._half_life, _MAX_HALF_LIVES) if self._half_life else 1.0

    def _undo_fading(self, kept: float) -> None:
        """Restore the levels whose weight is nearer to `kept` rows than to one, on a log scale."""
        if kept == 1:
            return
        levels, unit = self._memory.levels, row_weight(self._totals)
        factor = np.where(levels.weight < unit * kept**0.5, 1 / kept, 1.0)
        restored = np.array([levels.negative, levels.positive]) * factor
        if restored.sum() > 2 * unit * self._memory.rows:  # so some had faded for less long
            return
        self._totals = self._totals / np.where(self._totals[0], self._totals[0], 1.0)
        self._totals *= restored.sum(axis=1)
        self._memory, self._fit = self._memory.copy(), None
        self._memory.levels = replace(levels, negative=restored[0], positive=restored[1])
        self._memory.negative_square, self._memory.positive_square = self._totals[1].tolist()
