"""The learning side of the array API: `Calibrator` for a stream, and `fit` for one batch."""

import warnings
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.durations import DAY, Duration
from fdstream._base.errors import InputError
from fdstream.curve import Curve
from fdstream.learn.ensemble.ensemble_learner import EnsembleLearner
from fdstream.learn.label_counts import LabelCounts
from fdstream.learn.outliers import Streaks, WeightCheck, check_weights, weight_notes
from fdstream.learn.segments.segment_learner import SegmentLearner
from fdstream.learn.single.score_learner import ScoreLearner
from fdstream.learn.summary import Summary
from fdstream.model import Model
from fdstream.model.ensemble import Ensemble
from fdstream.parse.array_inputs import as_scores, learnable_labels
from fdstream.parse.member_scores import column_names, member_scores
from fdstream.parse.negative_labels import Negatives, NegativeTracker
from fdstream.parse.segment_names import as_segments
from fdstream.settings import Settings
from fdstream.sketch import ScoreSketch

# A segment expires once it has had no label for this many windows with labels, and this long.
IDLE_WINDOWS = 1000
IDLE_TIME = 7 * DAY

_STATE = codec.Record(
    energy="_energy",
    half_life="_half_life",
    ensemble="_ensemble",
    negative_sample_rate="_negative_sample_rate",
    idle_windows="_idle_windows",
    window="_window",
)
_COUNTS = codec.Record("rows", "positive_rows", "totals")
_FORMAT = codec.Format(
    "calibrator",
    *_STATE.attributes,
    *("members", "counts", "is_ensemble", "learner", "segments"),
    defaults={"negatives": 0, "streaks": ()},
)


class Calibrator:
    """Learns from one window of labelled scores after another, and serves the newest model.

    Args:
        window: how much time one `update` stands for. It gives `half_life` its meaning.
        energy: "learned", or "rank" for the paper's curve.
        half_life: how fast old labels fade: "auto", a duration such as "30d", or None for never.
        ensemble: how several score columns are combined: "learned", "fidel" or "odds".
        negative_sample_rate: the share of negatives that was kept, if they were downsampled.

    >>> calibrator = Calibrator(window="1d")
    >>> calibrator.predict(0.8)  # cold
    nan
    >>> calibrator.update([0.2, 0.2, 0.2, 0.2, 0.8, 0.8] * 500, [0, 0, 0, 1, 0, 1] * 500)
    >>> calibrator.predict([0.2, 0.8]).round(2).tolist()
    [0.25, 0.5]
    """

    def __init__(
        self,
        window: Duration = "1h",
        energy: str = "learned",
        half_life: Duration | None = "auto",
        ensemble: str = "learned",
        negative_sample_rate: float = 1.0,
    ) -> None:
        settings = Settings(
            window=window,
            energy=energy,
            half_life=half_life,
            ensemble=ensemble,
            negative_sample_rate=negative_sample_rate,
        )
        self._energy, self._half_life = energy, settings.half_life_windows
        self._ensemble, self._negative_sample_rate = ensemble, float(negative_sample_rate)
        self._idle_windows = max(IDLE_WINDOWS, IDLE_TIME // settings.window_us)
        self._members: tuple[str, ...] = ()
        self._window = -1
        self._counts = LabelCounts()
        self._negatives, self._streaks = Negatives.NONE, Streaks()
        self._learner: ScoreLearner | EnsembleLearner | None = None
        self._segments: SegmentLearner | None = None
        self._curve: Curve | Ensemble | None = None
        self._model: Model | None = None

    @classmethod
    def from_settings(cls, settings: Settings) -> Self:
        calibrator = cls(
            settings.window,
            settings.energy,
            settings.half_life,
            settings.ensemble,
            settings.negative_sample_rate,
        )
        calibrator._members = settings.scores
        return calibrator

    @property
    def model(self) -> Model | None:
        """The newest model; None until there have been 100 labelled rows and 5 of each class."""
        if self._model is None and self._counts.warm:
            self._model = self._fitted()
        return self._model

    @property
    def usual_rows(self) -> float | None:
        """The labels in a typical recent window, where the learner keeps track of that."""
        return self._learner.usual_rows if isinstance(self._learner, ScoreLearner) else None

    def predict(self, scores: ArrayLike, segments: Any = None) -> Any:
        """As `Model.predict`, but NaN while there is no model."""
        if (model := self.model) is not None:
            return model.predict(scores, segments)
        shape = member_scores(scores, self._members).shape
        if len(shape) > 1 or isinstance(self._learner, EnsembleLearner):
            shape = shape[:-1]
        return np.full(shape, np.nan) if shape else np.nan

    def update(
        self,
        scores: ArrayLike,
        labels: ArrayLike,
        weights: ArrayLike | None = None,
        segments: Any = None,
    ) -> None:
        """Learn the next window. Rows with a blank label or a weight of 0 are ignored.

        Scores with several columns make an ensemble, in which NaN is a missing member.
        """
        members = self._members or column_names(scores)
        tracker = NegativeTracker(self._negatives)
        summary = _summary_of(member_scores(scores, members), labels, weights, segments, tracker)
        cohorts = [(self._window + 1, summary)]
        is_first = self._learner is None
        found = self.learn_window(self._window + 1, cohorts)
        self._negatives = tracker.seen
        if is_first and self._learner is not None:
            self._members = members
        for note in weight_notes(found.outliers, found.restart):
            warnings.warn(note, stacklevel=2)

    def learn_window(self, window: int, cohorts: Sequence[tuple[int, Summary]]) -> WeightCheck:
        """Learn the labels that became known during `window`, as (score window, summary) pairs."""
        found, rate = self.check_weights(cohorts), self._negative_sample_rate
        kept = ((scored, summary.whole(found.limit)) for scored, summary in cohorts)
        cohorts = [(scored, one.before_sampling(rate)) for scored, one in kept if one.rows]
        if cohorts:
            self._learn(window, cohorts, found.restart)
        self._window, self._streaks = window, found.streaks
        return found

    def check_weights(self, cohorts: Sequence[tuple[int, Summary]]) -> WeightCheck:
        """What `learn_window` would do about the weights of these labels."""
        sketches = [band.sketch for _, summary in cohorts for band in summary.bands]
        rate, adaptive = self._negative_sample_rate, self._half_life is None
        return check_weights(sketches, self._counts, rate, self._streaks, adaptive)

    def rewind(self, window: int) -> None:
        """Go back to `window`, after a few rows with wrong times were learned in later ones.

        Those rows stay learned. A fixed half-life has faded the rest by the time that seemed to
        pass, which is undone for each score's own curve where the rest can still be told apart.
        """
        if self._window < window:
            return
        for learner in (self._learner, self._segments):
            if learner is not None:
                learner.rewind(window)
        self._window = window - 1
        self._model = self._curve = None

    def to_bytes(self) -> bytes:
        """The whole state. A calibrator read back from it goes on exactly as this one would."""
        return _FORMAT.pack(
            **_STATE.of(self),
            members=self._members,
            counts=_COUNTS.of(self._counts),
            negatives=self._negatives.value,
            streaks=[self._streaks.heavy, self._streaks.light],
            is_ensemble=isinstance(self._learner, EnsembleLearner),
            learner=self._learner and self._learner.to_bytes(),
            segments=self._segments and self._segments.to_bytes(),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _FORMAT.unpack(data)
        calibrator = object.__new__(cls)
        _STATE.restore(calibrator, fields)
        kind = EnsembleLearner if fields["is_ensemble"] else ScoreLearner
        calibrator._members = tuple(fields["members"])
        calibrator._counts = LabelCounts(**_COUNTS.arguments(fields["counts"]))
        calibrator._negatives = Negatives(fields["negatives"])
        calibrator._streaks = Streaks(*fields["streaks"])
        calibrator._learner = fields["learner"] and kind.from_bytes(fields["learner"])
        calibrator._segments = fields["segments"] and SegmentLearner.from_bytes(fields["segments"])
        calibrator._model = calibrator._curve = None
        return calibrator

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    def _learn(self, window: int, cohorts: Sequence[tuple[int, Summary]], restart: bool) -> None:
        widths = {len(summary.members) or 1 for _, summary in cohorts}
        learner = self._learner_for(widths)
        if restart:
            self._counts, self._learner, self._segments = LabelCounts(), None, None
            learner = self._learner_for(widths)
        before = self._shared_curve(learner) if self._segments else None
        for _, summary in cohorts:
            self._counts.add(summary.sketch)
        row_weight = self._counts.row_weight
        if isinstance(learner, EnsembleLearner):
            learner.learn_window(window, cohorts, row_weight)
        else:
            learner.learn_window(window, [(scored, summary.sketch) for scored, summary in cohorts])
        self._model = self._curve = None

        if self._segments is None and any(summary.has_segments for _, summary in cohorts):
            self._segments = SegmentLearner(self._half_life, self._idle_windows)
        if self._segments:
            joint = ((scored, summary.joint_rows(row_weight)) for scored, summary in cohorts)
            if tables := [(scored, groups) for scored, groups in joint if groups]:
                after = self._shared_curve(learner)
                self._segments.learn_window(window, tables, before or after, after)

    def _shared_curve(self, learner: ScoreLearner | EnsembleLearner) -> Curve | Ensemble:
        self._curve = self._curve or learner.curve()
        return self._curve

    def _learner_for(self, widths: set[int]) -> ScoreLearner | EnsembleLearner:
        """The learner, which the first labels make, for rows of this many scores."""
        if self._learner is not None:
            widths.add(self._learner.width if isinstance(self._learner, EnsembleLearner) else 1)
        if len(widths) > 1:
            raise InputError(f"the number of score columns must not change; got {sorted(widths)}")
        if self._learner is None:
            (width,) = widths
            self._learner = (
                EnsembleLearner(width, self._ensemble, self._energy, self._half_life)
                if width > 1
                else ScoreLearner(self._energy, self._half_life)
            )
        return self._learner

    def _fitted(self) -> Model:
        learner = self._learner
        if learner is None:
            raise InputError("there is nothing to fit: no row has a label and a weight above 0")
        fermi_dirac = learner.fermi_dirac()
        return Model(
            curve=self._shared_curve(learner),
            fermi_dirac=fermi_dirac,
            score_threshold=_score_at(fermi_dirac.rank_threshold, learner.memory),
            rows=self._counts.rows,
            segments=self._segments.lines() if self._segments else None,
            members=self._members,
        )


def fit(
    scores: ArrayLike,
    labels: ArrayLike,
    weights: ArrayLike | None = None,
    energy: str = "learned",
    segments: Any = None,
    ensemble: str = "learned",
    negative_sample_rate: float = 1.0,
) -> Model:
    """Fit a model to one batch, however small. The arguments are those of `Calibrator`.

    >>> model = fit([0.2, 0.2, 0.2, 0.2, 0.8, 0.8], [0, 0, 0, 1, 0, 1], energy="rank")
    >>> round(model.predict(0.2), 6), round(model.fermi_dirac.auc, 6)
    (0.25, 0.625)
    """
    calibrator = Calibrator(
        energy=energy, ensemble=ensemble, negative_sample_rate=negative_sample_rate
    )
    members = calibrator._members = column_names(scores)
    columns = member_scores(scores, members)
    summary = _summary_of(columns, labels, weights, segments, NegativeTracker())
    # In one batch a huge weight may well be a count of rows, and it can spoil no later window.
    if outliers := calibrator.check_weights([(0, summary)]).outliers:
        warnings.warn(f"rows of far more than the usual weight: {outliers:,}", stacklevel=2)
    if summary.rows:
        cohort = 0, summary.whole().before_sampling(calibrator._negative_sample_rate)
        calibrator._learn(0, [cohort], restart=False)
    return calibrator._fitted()


def _summary_of(
    scores: Floats,
    labels: ArrayLike,
    weights: ArrayLike | None,
    segments: Any,
    tracker: NegativeTracker,
) -> Summary:
    if scores.ndim != 2 or scores.shape[1] < 2:
        scores = as_scores(scores)
    elif (unusable := np.isinf(scores).any(axis=1) | np.isnan(scores).all(axis=1)).any():
        raise InputError(
            "a row needs at least one score, and none that is infinite; "
            f"row {unusable.argmax()} has {scores[unusable.argmax()].tolist()}"
        )
    labels, weights, kept = learnable_labels(len(scores), labels, weights, tracker)
    names = None if segments is None else as_segments(segments, len(scores))
    if kept is not None:
        scores, names = scores[kept], names and names[kept]
    return Summary.of(scores, labels, weights, names)


def _score_at(rank: float, sketch: ScoreSketch) -> float:
    """The inverse of `sketch.rank`."""
    scores = sketch.levels.score
    place = float(np.interp(-rank, -sketch.levels.rank, np.arange(len(scores))))
    low, high = scores.item(int(place)), scores.item(min(int(place) + 1, len(scores) - 1))
    # This form cannot overflow, as high − low could.
    return min(max(low * (1 - place % 1) + high * (place % 1), low), high)
