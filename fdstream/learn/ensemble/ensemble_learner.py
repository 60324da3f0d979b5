"""The learner of an ensemble: each member is calibrated alone, and then they are combined."""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream.curve import Curve
from fdstream.learn.ensemble.sample import ROWS_PER_CLASS
from fdstream.learn.ensemble.weights import MemberWeights
from fdstream.learn.label_counts import WARM_ROWS
from fdstream.learn.single.score_learner import ScoreLearner
from fdstream.learn.stacking import HALF_LIFE, windows_in
from fdstream.learn.summary import Summary
from fdstream.model.ensemble import Ensemble
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.sketch import ScoreSketch

_FORMAT = codec.Format(
    "ensemble",
    "method",
    "half_life",
    "window",
    "rows",
    "members",
    "prevalence",
    "weights",
    "memory",
)


class EnsembleLearner:
    """Does for rows of several scores what `ScoreLearner` does for one score.

    Attributes:
        memory: a sketch of the ensemble's log-odds, for its own AUC and threshold.
    """

    def __init__(self, width: int, method: str, energy: str, half_life: float | None) -> None:
        if method != "learned":  # the paper's curves, which forget only if told to
            energy, half_life = "rank", half_life or math.inf
        self._method, self._half_life = method, half_life
        self._members = [ScoreLearner(energy, half_life) for _ in range(width)]
        self._prevalence = ScoreLearner(energy, half_life)  # the learner of a constant score
        self._rows = [0] * width
        self._weights = MemberWeights.equal(width)
        self._window: int | None = None
        self._curve: Ensemble | None = None
        self.memory = ScoreSketch()

    @property
    def width(self) -> int:
        return len(self._members)

    def learn_window(
        self, window: int, cohorts: Sequence[tuple[int, Summary]], row_weight: float
    ) -> None:
        """Learn the labels that became known during `window`, as (score window, summary) pairs."""
        labels = Summary.merged([summary for _, summary in cohorts]).whole()
        rows = labels.joint_rows(row_weight)
        assert rows is not None
        weight, positive, _ = rows.sums
        # Once the members are warm, their weights are fitted on out-of-sample evidence.
        before = self.curve() if max(self._rows) >= WARM_ROWS else None
        self._update_members(window, cohorts)
        kept = self._advance(window, labels.rows)
        ensemble = before or self.curve()
        evidence = ensemble.evidence(rows.scores)

        if self._method == "learned":
            batch = evidence, ensemble.intercept - self._weights.bias.weights[0], weight, positive
            self._weights.decay(kept)
            if before:
                delay = sum(max(window - at, 0) * one.rows for at, one in cohorts) / labels.rows
                self._weights.add_regrets(*batch, windows_in(labels.rows), delay)
            self._weights.learn(*batch)
            self._curve = None

        log_odds = (before or self.curve()).combine(evidence)
        self.memory.scale(kept, kept)
        self.memory.merge(_sketch_of(log_odds, weight, positive, labels.sketch))

    def rewind(self, window: int) -> None:
        """Treat whatever was learned in or after `window` as learned just before it."""
        if self._window is not None and self._window >= window:
            for learner in (self._prevalence, *self._members):
                learner.rewind(window)
            self._weights.reset_regrets()  # the wrong times inflated their delay, and so variance
            self._window, self._curve = window - 1, None

    def curve(self) -> Ensemble:
        """The map from scores to log-odds that serves from the next window on."""
        self._curve = self._curve or self._combined()
        return self._curve

    def fermi_dirac(self) -> FermiDirac:
        """The paper's fit on `memory`."""
        return FermiDirac.fit(self.memory)

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(
            method=self._method,
            half_life=self._half_life,
            window=self._window,
            rows=self._rows,
            members=[learner.to_bytes() for learner in self._members],
            prevalence=self._prevalence.to_bytes(),
            weights=self._weights.to_fields(),
            memory=self.memory.to_bytes(),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _FORMAT.unpack(data)
        learner = object.__new__(cls)
        learner._method, learner._half_life = fields["method"], fields["half_life"]
        learner._members = [ScoreLearner.from_bytes(member) for member in fields["members"]]
        learner._prevalence = ScoreLearner.from_bytes(fields["prevalence"])
        learner._weights = MemberWeights.from_fields(fields["weights"])
        learner._window, learner._rows, learner._curve = fields["window"], fields["rows"], None
        learner.memory = ScoreSketch.from_bytes(fields["memory"])
        return learner

    def _update_members(self, window: int, cohorts: Sequence[tuple[int, Summary]]) -> None:
        self._prevalence.learn_window(
            window, [(scored, summary.sketch) for scored, summary in cohorts]
        )
        for member, learner in enumerate(self._members):
            sketches = [(scored, summary.members[member]) for scored, summary in cohorts]
            if sketches := [(scored, sketch) for scored, sketch in sketches if sketch.rows]:
                learner.learn_window(window, sketches)
                self._rows[member] += sum(sketch.rows for _, sketch in sketches)
        self._curve = None

    def _advance(self, window: int, rows: int) -> float:
        """Move on to this window, and return the share of the past that still counts."""
        last, self._window = self._window, window
        if self._half_life is None or last is None:
            return math.exp2(-windows_in(rows) / HALF_LIFE)
        return math.exp2(-(window - last) / self._half_life)

    def _combined(self) -> Ensemble:
        base = self._prevalence.curve().at(0.0)
        # A member that joins late waits until it is warm, but a small batch uses what it has.
        enough = min(WARM_ROWS, max(self._rows) / 4)
        curves = [
            self._evidence(learner, base) if rows >= enough else None
            for learner, rows in zip(self._members, self._rows, strict=True)
        ]
        if self._method == "learned":
            bias = self._weights.bias.weights.item()
            return Ensemble(self._method, curves, self._weights.weights, base + bias)
        weight = 1.0 if self._method == "fidel" else 1 / self.width
        return Ensemble(self._method, curves, np.full(self.width, weight), base)

    def _evidence(self, learner: ScoreLearner, base: float) -> Curve:
        """The member's log-odds minus the prevalence's: β·(x* − x) for the paper's curve."""
        curve = learner.curve()
        if self._method != "learned":
            fit = learner.fermi_dirac()
            base = float(fit.log_odds(fit.rank_threshold))
        return Curve(curve.scores, curve.values - base)


def _sketch_of(scores: Floats, weight: Floats, positive: Floats, whole: ScoreSketch) -> ScoreSketch:
    """The sketch of a sample's rows, with the total weight of the rows that they stand for."""
    sketch = ScoreSketch.of(scores, positive / np.where(weight > 0, weight, 1.0), weight)
    sketch.scale(*[whole.weight / (sketch.weight or 1.0)] * 2)
    # Equal rows are one heavy row in a sample, which would understate the effective size.
    sketch.positive_square = max(whole.positive_square, whole.positive_weight**2 / ROWS_PER_CLASS)
    sketch.negative_square = max(whole.negative_square, whole.negative_weight**2 / ROWS_PER_CLASS)
    return sketch
