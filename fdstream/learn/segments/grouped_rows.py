"""Labelled rows by segment and score, in a bounded table that merges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Flags, Floats, Ints
from fdstream.parse.events import Names
from fdstream.parse.segment_names import Codes, hashes_of

MAX_GROUPS = 200_000
GROUPS_PER_SEGMENT = 2048
MAX_NAMES = 40_000
"""Four times what a calibrator keeps, so that it can still choose the busiest segments."""
_BIN_COUNTS = (256, 128, 64, 32, 16, 8, 4)
"""Tried in turn until the table fits; MAX_NAMES segments always fit in the last."""

_ARRAYS = codec.Record("scores", "sums")


@dataclass(frozen=True)
class GroupedRows:
    """One group of rows for each segment and score, sorted by both. Never changed in place.

    A table that outgrows its limit joins the neighbouring scores of a segment. Each segment's
    totals stay exact.
    """

    segments: Names
    scores: Floats
    """One for each group, or a row of them where the table holds an ensemble's sample."""
    sums: Floats
    """Shape (3, groups): weight, positive weight, and rows."""

    @classmethod
    def of(
        cls, scores: Floats, labels: Floats, weights: Floats | None, segments: Names
    ) -> "GroupedRows":
        rows = np.ones(len(scores))
        weights = rows if weights is None else weights
        sums = np.array([weights, weights * labels, rows])
        return cls.merged([cls(segments.trimmed(), scores, sums)])

    @classmethod
    def concatenated(cls, tables: Sequence["GroupedRows"]) -> "GroupedRows":
        """The tables end to end over sorted names, with no groups joined."""
        return cls(
            Names.joined([table.segments for table in tables]),
            np.concatenate([table.scores for table in tables]),
            np.concatenate([table.sums for table in tables], axis=1),
        )

    @classmethod
    def merged(cls, tables: Sequence["GroupedRows"]) -> "GroupedRows":
        table = cls.concatenated(tables)
        if len(table.segments.names) > MAX_NAMES:
            table = table[_lowest_hashes(table.segments.names)[table.segments.codes]]
        segments, scores, sums = table.segments, table.scores, table.sums
        # Adding 0.0 turns -0.0 into 0.0.
        distinct, level = np.unique(scores + 0.0, return_inverse=True)
        places, group = np.unique(segments.codes * len(distinct) + level, return_inverse=True)
        codes, level = np.divmod(places, len(distinct))
        sums = _totals(group, sums)
        if len(codes) > min(MAX_GROUPS, GROUPS_PER_SEGMENT * (len(segments.names) + 1)):
            codes, level, sums = _coarsened(codes, level, sums)
        return cls(Names(codes, segments.names), distinct[level], sums)

    def __getitem__(self, kept: Flags) -> "GroupedRows":
        return GroupedRows(self.segments[kept].trimmed(), self.scores[kept], self.sums[:, kept])

    def totals(self) -> Floats:
        """The sums of each segment."""
        return _totals(self.segments.codes, self.sums)

    def relabel(self, confirmed: "GroupedRows") -> "GroupedRows":
        """Give each confirmed positive to its own group, or else the nearest of its segment."""
        both = Names.joined([self.segments, confirmed.segments]).codes
        _, level = np.unique(np.concatenate([self.scores, confirmed.scores]), return_inverse=True)
        # Segments lie further apart than any two scores, so the nearest group is of the same one.
        span = len(level)
        places, wanted = np.split(2 * span * both + level, [len(self.scores)])
        nearest = np.searchsorted((places[1:] + places[:-1]) / 2, wanted)
        found = np.abs(places[nearest] - wanted) < span
        sums = self.sums.copy()
        np.add.at(sums[1], nearest[found], confirmed.sums[1, found])
        # One group may hold more positives than weight, but a segment may not.
        weight, positive, _ = _totals(self.segments.codes, sums)
        sums[1] *= (weight / np.maximum(weight, positive))[self.segments.codes]
        return GroupedRows(self.segments, self.scores, sums)

    def with_negatives_times(self, factor: float) -> "GroupedRows":
        weight, positive, rows = self.sums
        weight = positive + factor * np.maximum(weight - positive, 0)
        return GroupedRows(self.segments, self.scores, np.stack([weight, positive, rows]))

    def to_fields(self) -> codec.Fields:
        codes = self.segments.codes.astype("<u2")
        return {"names": self.segments.names, "codes": codes, **_ARRAYS.of(self)}

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        segments = Names(fields["codes"].astype(np.int64), fields["names"])
        return cls(segments, **_ARRAYS.arguments(fields))


def _totals(group: Codes, sums: Floats) -> Floats:
    return np.array([np.bincount(group, row) for row in sums], np.float64)


def _lowest_hashes(names: Sequence[str]) -> Flags:
    """Which names to keep. A name kept in a merge was kept in every part, whatever the order."""
    kept = np.zeros(len(names), bool)
    kept[np.argsort(hashes_of(names), kind="stable")[:MAX_NAMES]] = True
    return kept


def _coarsened(codes: Ints, level: Ints, sums: Floats) -> tuple[Ints, Ints, Floats]:
    """Join groups within bins of rank, narrow in the tails, at the score of their mean rank."""
    rows = np.bincount(level, sums[2])
    rank = (np.cumsum(rows) - rows / 2) / rows.sum()
    # Fourth roots stretch the tails about as a probit does, but onto [0, 1].
    stretched = (1 + rank**0.25 - (1 - rank) ** 0.25) / 2
    place = stretched[level]
    for bins in _BIN_COUNTS:
        starts = np.diff(codes * bins + (place * bins).astype(np.int64), prepend=-1) > 0
        if np.count_nonzero(starts) <= MAX_GROUPS:
            break
    group = np.cumsum(starts) - 1
    totals = _totals(group, sums)
    mean = np.bincount(group, place * sums[0]) / totals[0]
    return codes[starts], np.searchsorted((stretched[1:] + stretched[:-1]) / 2, mean), totals
