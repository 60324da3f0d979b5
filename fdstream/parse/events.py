"""Rows reduced to the numbers that calibration needs, as numpy columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Floats, Ints
from fdstream._base.codec import Fields, Record

Texts = NDArray[np.object_]

_STORED = Record(
    *("time", "scores", "labels", "weights", "label_time", "keys", "segments", "digests"),
    *("probabilities", "uncounted"),
)
COLUMNS = tuple(_STORED.attributes)
"""Those that are stored, by their stored names."""


@dataclass(frozen=True)
class Names:
    """A text column with few distinct values: row i is `names[codes[i]]`. A blank is ""."""

    codes: NDArray[np.integer[Any]]
    names: Sequence[str]

    def __getitem__(self, rows: Any) -> "Names":
        return Names(self.codes[rows], self.names)

    def trimmed(self) -> "Names":
        """The same column without the names that no row has."""
        if len(self.codes) < len(self.names):
            used, codes = np.unique(self.codes, return_inverse=True)
        else:
            occurs = np.bincount(self.codes, minlength=len(self.names)) > 0
            used, codes = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[self.codes]
        return Names(codes, [self.names[code] for code in used.tolist()])

    def recoded(self, known: dict[str, int]) -> NDArray[np.int32]:
        """The rows' codes in `known`, which gains the names that it lacks."""
        codes = [known.setdefault(name, len(known)) for name in self.names]
        return np.array(codes, np.int32).take(self.codes)

    @staticmethod
    def repeated(name: str, count: int) -> "Names":
        return Names(np.zeros(count, np.int32), [name])

    @staticmethod
    def joined(parts: Sequence["Names"]) -> "Names":
        """The columns end to end, over one sorted list of distinct names."""
        names = sorted(set(chain.from_iterable(part.names for part in parts)))
        index = index_of(names)
        codes = [positions(part.names, index)[part.codes] for part in parts]
        return Names(np.concatenate(codes), names)


def index_of(names: Sequence[str]) -> dict[str, int]:
    return dict(zip(names, range(len(names)), strict=True))


def positions(names: Sequence[str], index: dict[str, int]) -> Ints:
    """Where each name is in `index`, or -1."""
    return np.fromiter(map(index.get, names, repeat(-1)), np.int64, len(names))


@dataclass(frozen=True, kw_only=True)
class Events:
    """Parsed, valid rows. A column is None where it was not asked for."""

    time: Ints
    """Microseconds since the epoch."""
    scores: Floats | None = None
    """Shape (rows,) and finite; for an ensemble (rows, members), NaN where a member is missing."""
    labels: Floats | None = None
    """In [0, 1]; NaN on an unlabelled row."""
    weights: Floats | None = None
    label_time: Ints | None = None
    """When the label was known. Equal to `time` on an unlabelled row that states none."""
    keys: Names | None = None
    segments: Names | None = None
    ids: Texts | None = None
    digests: NDArray[np.uint64] | None = None
    """The ids' hashes, which stand in for them inside the engine."""
    probabilities: Floats | None = None
    """What was served; NaN where the probability was null."""
    uncounted: Flags | None = None
    """Scores that are served and count nowhere else: repeats, and those with wrong times."""

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: Any) -> Self:
        """The rows that a slice, a mask or an array of positions selects."""
        return type(self)(**{name: column[rows] for name, column in self.columns().items()})

    def columns(self) -> dict[str, Any]:
        return {name: column for name, column in vars(self).items() if column is not None}

    def replace(self, **columns: Any) -> Self:
        """A copy with these columns replaced."""
        return type(self)(**{**vars(self), **columns})

    def uncount(self, scores: Flags | None, labels: Flags | None = None) -> Self:
        """With these scores uncounted and these labels blank: by default, those scores' own."""
        events, labels = self, scores if labels is None else labels
        if scores is not None and scores.any():
            before = self.uncounted
            events = events.replace(uncounted=scores if before is None else before | scores)
        if labels is not None and self.labels is not None and labels.any():
            events = events.replace(labels=np.where(labels, np.nan, self.labels))
        return events

    @property
    def labelled(self) -> int:
        """How many of the rows have a label."""
        return 0 if self.labels is None else int(np.count_nonzero(~np.isnan(self.labels)))

    def counted(self) -> Self:
        return self if self.uncounted is None else self.replace(uncounted=None)[~self.uncounted]

    def learnable(self) -> Self:
        """Without the rows that have neither a score that counts nor a label."""
        if self.uncounted is None or self.labels is None:
            return self.counted()
        return self[~self.uncounted | ~np.isnan(self.labels)]

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """All the rows, with the columns that every part has."""
        if len(parts) == 1:
            return parts[0]
        if any(part.uncounted is not None for part in parts):
            parts = [
                part.replace(uncounted=np.zeros(len(part), bool))
                if part.uncounted is None
                else part
                for part in parts
            ]
        columns: dict[str, Any] = {}
        for name, first in parts[0].columns().items():
            pieces = [getattr(part, name) for part in parts]
            if all(piece is not None for piece in pieces):
                is_text = isinstance(first, Names)
                columns[name] = _joined_names(pieces) if is_text else np.concatenate(pieces)
        return cls(**columns)

    def to_fields(self) -> Fields:
        return {
            name: _stored(column) if isinstance(column, Names) else column
            for name, column in _STORED.of(self).items()
            if column is not None
        }

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        columns: Fields = {
            _STORED.attributes[name]: _names(column) if isinstance(column, dict) else column
            for name, column in fields.items()
        }
        return cls(**columns)


def _names(fields: Fields) -> Names:
    return Names(fields["codes"], fields["names"])


def _joined_names(parts: Sequence[Names]) -> Names:
    if all(part.names is parts[0].names for part in parts):
        return Names(np.concatenate([part.codes for part in parts]), parts[0].names)
    return Names.joined([part.trimmed() for part in parts])


def _stored(column: Names) -> dict[str, Any]:
    column = column.trimmed()
    return {"codes": column.codes.astype(np.int32), "names": column.names}
