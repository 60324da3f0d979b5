"""A fitted model: it turns scores into probabilities, and is saved as versioned JSON."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from fdstream import storage
from fdstream._base.arrays import Floats
from fdstream._base.errors import FormatError, InputError
from fdstream.curve import Curve, to_probability
from fdstream.model import model_format
from fdstream.model.ensemble import Ensemble
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.model.segments import SegmentLines
from fdstream.parse.array_inputs import as_numbers
from fdstream.parse.member_scores import member_scores
from fdstream.parse.segment_names import as_segments, is_one_segment
from fdstream.parse.values import to_text

_NUMBER = (float, int, np.floating, np.integer)


@dataclass(frozen=True, eq=False)
class Model:
    """A map from scores to probabilities, as `fit`, a `Calibrator` and `load` give it.

    It never changes, so threads can share it. Loading and predicting need only numpy.

    >>> from fdstream import fit
    >>> model = fit([0.2, 0.2, 0.2, 0.2, 0.8, 0.8], [0, 0, 0, 1, 0, 1], energy="rank")
    >>> Model.from_json(model.to_json()).predict([0.2, 0.8, float("nan")]).round(6).tolist()
    [0.25, 0.5, nan]
    """

    curve: Curve | Ensemble = field(repr=False)
    """From a score, or from an ensemble's scores, to the log-odds that all segments share."""
    fermi_dirac: FermiDirac
    """The paper's fit. For an ensemble it describes the combined log-odds."""
    score_threshold: float
    """The score at `fermi_dirac.rank_threshold`. For an ensemble, the log-odds there."""
    rows: int
    """How many labelled rows it has learned from."""
    segments: SegmentLines | None = field(default=None, repr=False)
    """Each segment's adjustment of the shared log-odds, if it was fitted with segments."""
    time: int | None = None
    """In a stream, the end of the last window that it learned, in microseconds since the epoch."""
    key: str | None = None
    """The key that it serves, in a stream with keys."""
    members: tuple[str, ...] = ()
    """The names of the score columns, if they are known."""

    @property
    def has_segments(self) -> bool:
        return self.segments is not None

    def predict(self, scores: ArrayLike, segments: Any = None) -> Any:
        """The probability of each score, strictly inside (0, 1); a float for one score.

        A score that is NaN or infinite gives NaN. An ensemble takes a column for each member, or
        one row, and there NaN is a missing member. `segments` holds one value for each row, or
        one for all; a blank or unknown segment gets the shared curve.
        """
        curve = self.curve
        if self.segments is not None or isinstance(curve, Ensemble):
            return to_probability(self.log_odds(scores, segments))
        if isinstance(scores, _NUMBER):
            return curve.probability_at(float(scores))
        return _of_each(curve.probability, scores)

    def log_odds(self, scores: ArrayLike, segments: Any = None) -> Any:
        """ln(p / (1 − p)), for the same arguments as `predict`."""
        curve, lines = self.curve, self.segments
        if isinstance(curve, Ensemble):
            shared = self._per_row(curve, scores)
        elif isinstance(scores, _NUMBER):
            shared = curve.at(float(scores))
        else:
            shared = _of_each(curve, scores)
        if lines is None or segments is None:
            return shared
        if isinstance(shared, float) and is_one_segment(segments):
            return lines.at(shared, to_text(segments))
        shared = np.atleast_1d(shared)
        return lines(shared, as_segments(segments, len(shared)))

    def fidel_sum(self, scores: ArrayLike) -> Any:
        """The paper's ensemble score Σ β·(x* − x), over the members that a row has.

        Only for `ensemble="fidel"` or `"odds"`. The scores are as for `predict`.
        """
        if not isinstance(self.curve, Ensemble) or self.curve.method == "learned":
            raise InputError('fidel_sum needs an ensemble fitted with ensemble="fidel" or "odds"')
        curves = self.curve.curves
        return self._per_row(Ensemble("fidel", curves, np.ones(len(curves)), 0.0), scores)

    def to_json(self) -> str:
        """The text of the model's file, which every later release can read."""
        return model_format.to_json(model_format.fields_of(self))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """The inverse of `to_json`. Any other text raises `FormatError`."""
        return cls(**model_format.from_json(text))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as JSON, atomically: a reader sees the old file or the new one."""
        storage.write_atomically(os.fspath(path), self.to_json().encode())

    def to_bytes(self) -> bytes:
        """The same content as `to_json`, smaller and quicker, for use inside a pipeline."""
        return model_format.BINARY.pack(**model_format.fields_of(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """The inverse of `to_bytes`. Any other bytes raise `FormatError`."""
        return cls(**model_format.from_bytes(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash((self.key, self.time, self.rows))

    def _per_row(self, ensemble: Ensemble, scores: ArrayLike) -> Any:
        table, width = member_scores(scores, self.members), len(ensemble.curves)
        if table.ndim not in (1, 2) or table.shape[-1] != width:
            raise InputError(
                f"this ensemble takes {width} scores a row; got the shape {table.shape}"
            )
        if table.ndim == 1 and (complete := ensemble.at(table.tolist())) is not None:
            return complete
        rows = np.atleast_2d(table)
        log_odds = ensemble(rows)
        if not np.isfinite(rows).all():
            log_odds[np.isinf(rows).any(axis=1) | np.isnan(rows).all(axis=1)] = np.nan
        return log_odds if table.ndim == 2 else log_odds.item()


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `Model.save` wrote, in this release or an earlier one.

    A file that is truncated, malformed, foreign or of a newer format raises `FormatError`.
    """
    try:
        return Model.from_json(storage.read(os.fspath(path)))
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from error


def _of_each(function: Callable[[Floats], Floats], scores: ArrayLike) -> Any:
    """The function of each score; a float for one score."""
    numbers = as_numbers(scores, "scores")
    if numbers.ndim > 1 and numbers.shape[1:] != (1,):
        raise InputError(f"this model takes one score a row; got the shape {numbers.shape}")
    result = function(numbers.reshape(-1))
    return result if numbers.ndim else result.item()
