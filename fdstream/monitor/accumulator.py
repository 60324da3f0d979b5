"""What the metrics of one key and window need to know of its rows: bounded and mergeable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream.monitor.totals import Totals
from fdstream.parse.events import Events
from fdstream.sketch import ScoreSketch

# Up to this many rows are kept as they are, which is smaller and far quicker than summing them.
_MAX_UNSUMMED = 512

_FORMAT = codec.Format("tally", "plain", "sums")
_COUNTS = codec.Record("rows", "served", "labelled", "weight", "positives")


class Rows:
    """Rows not yet summed, in one array so that joining them is one call."""

    def __init__(self, columns: Floats) -> None:
        self.columns = columns
        self.labels: Floats = columns[0]
        self.weights: Floats = columns[1]
        self.served: Floats = columns[2]
        self.scored: Floats = columns[3]
        """1 where the row was scored in this window, 0 where only its label came."""
        self.scores: Floats = columns[4:]
        """As (members, rows)."""

    def totals(self) -> Totals:
        totals, raw = Totals(), self.scores[0] if len(self.scores) == 1 else None
        totals.add_columns(raw, self.served, self.labels, self.weights)
        return totals

    def positives_as(self, label: float) -> Totals:
        """The totals of only the positive weight, had it had this label."""
        rows = Rows(self.columns.compress(self.labels > 0, axis=1))
        rows.weights *= rows.labels
        rows.labels[:] = label
        return rows.totals()

    def labelled(self) -> Floats:
        """Score, label and weight of the labelled rows. An ensemble's score is what it served."""
        columns = self.columns.take([4 if len(self.scores) == 1 else 2, 0, 1], axis=0)
        return columns.compress((self.labels >= 0) & (self.weights > 0), axis=1)

    def member_scores(self) -> list[Floats]:
        return [member[(self.scored > 0) & ~np.isnan(member)] for member in self.scores]


def sketch_of(labelled: Floats) -> ScoreSketch:
    """The levels of what `Rows.labelled` gave, without any that a cold ensemble left unscored."""
    scores, labels, weights = labelled.compress(~np.isnan(labelled[0]), axis=1)
    return ScoreSketch.of(scores, labels, None if (weights == 1).all() else weights)


class Counts(NamedTuple):
    rows: int
    served: int
    labelled: int
    weight: float
    """Of the labelled rows."""
    positives: float

    @classmethod
    def of(cls, rows: Rows, labelled: Floats) -> Self:
        return cls(
            int(np.count_nonzero(rows.scored)),
            int(np.count_nonzero(rows.scored[~np.isnan(rows.served)])),
            labelled.shape[1],
            float(labelled[2].sum()),
            float(labelled[1] @ labelled[2]),
        )


@dataclass(frozen=True)
class Sums:
    """Any number of rows in bounded space. Nothing changes its parts, so they can be shared."""

    counts: Counts
    totals: Totals
    labelled: ScoreSketch
    members: Sequence[ScoreSketch]
    """Every scored row, unweighted, for each member."""
    positives: Totals
    positives_as_negatives: Totals
    """What `relabel` takes out of a cohort, in which they were counted as negatives."""

    @classmethod
    def of(cls, rows: Rows) -> Self:
        labelled = rows.labelled()
        members = [ScoreSketch.of(one, np.zeros(len(one), bool)) for one in rows.member_scores()]
        return cls(
            Counts.of(rows, labelled),
            rows.totals(),
            sketch_of(labelled),
            members,
            rows.positives_as(1.0),
            rows.positives_as(0.0),
        )

    @classmethod
    def merged(cls, parts: Sequence[Self]) -> Self:
        if len(parts) == 1:
            return parts[0]
        counts = zip(*(part.counts for part in parts), strict=True)
        members = zip(*(part.members for part in parts), strict=True)
        return cls(
            Counts(*map(sum, counts)),
            Totals.merged(part.totals for part in parts),
            ScoreSketch.merged(part.labelled for part in parts),
            [ScoreSketch.merged(sketches) for sketches in members],
            Totals.merged(part.positives for part in parts),
            Totals.merged(part.positives_as_negatives for part in parts),
        )

    def relabel(self, confirmed: "Sums", negative_factor: float) -> Self:
        positives = min(confirmed.counts.positives, self.counts.weight)
        weight = positives + (self.counts.weight - positives) * negative_factor
        negatives = self.totals.without(confirmed.positives_as_negatives, negative_factor)
        totals = Totals.merged([negatives, confirmed.positives]) if negatives.rows else negatives
        labelled = self.labelled.copy()
        labelled.relabel(confirmed.labelled)
        labelled.scale(negative=negative_factor)
        return replace(
            self,
            counts=self.counts._replace(weight=weight, positives=positives),
            totals=replace(totals, rows=negatives.rows),
            labelled=labelled,
            positives=confirmed.positives,
            positives_as_negatives=confirmed.positives_as_negatives,
        )

    def to_fields(self) -> codec.Fields:
        return {
            "counts": _COUNTS.of(self.counts),
            "totals": self.totals.to_bytes(),
            "labelled": self.labelled.to_bytes(),
            "members": [sketch.to_bytes() for sketch in self.members],
            "positives": self.positives.to_bytes(),
            "denied": self.positives_as_negatives.to_bytes(),
        }

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        return cls(
            Counts(**_COUNTS.arguments(fields["counts"])),
            Totals.from_bytes(fields["totals"]),
            ScoreSketch.from_bytes(fields["labelled"]),
            [ScoreSketch.from_bytes(data) for data in fields["members"]],
            Totals.from_bytes(fields["positives"]),
            Totals.from_bytes(fields["denied"]),
        )


@dataclass(frozen=True, eq=False)
class MetricsAccumulator:
    """The rows of one key and window: the latest few as they are, and the rest as sums."""

    columns: Floats | None = None
    """Of the `Rows` that are not summed."""
    sums: Sums | None = None

    @classmethod
    def of(cls, events: Events, scored: bool = True) -> Self:
        """Of served rows, or with `scored=False` of labels that came apart from their scores."""
        if events.scores is None:
            raise ValueError("metrics need the events' scores")
        members = 1 if events.scores.ndim == 1 else events.scores.shape[1]
        columns = np.empty((4 + members, len(events)))
        columns[0] = np.nan if events.labels is None else events.labels
        columns[1] = 1.0 if events.weights is None else events.weights
        columns[2] = np.nan if events.probabilities is None else events.probabilities
        columns[3] = scored if events.uncounted is None else scored & ~events.uncounted
        columns[4:] = events.scores.T
        return cls(columns) if len(events) <= _MAX_UNSUMMED else cls(None, Sums.of(Rows(columns)))

    @classmethod
    def merged(cls, parts: Sequence["MetricsAccumulator"]) -> Self:
        """All the rows of these parts. Their order does not matter, and they do not change."""
        pieces = [part.columns for part in parts if part.columns is not None]
        sums = [part.sums for part in parts if part.sums is not None]
        columns = np.concatenate(pieces, axis=1) if pieces else None
        if columns is not None and columns.shape[1] > _MAX_UNSUMMED:
            sums.append(Sums.of(Rows(columns)))
            columns = None
        return cls(columns, Sums.merged(sums) if sums else None)

    def relabel(
        self, confirmed: "MetricsAccumulator", negative_sample_rate: float = 1.0
    ) -> "MetricsAccumulator":
        """This cohort, all labelled 0, as if the events in `confirmed` had their labels from there.

        Those must carry the score, weight and probability that they have here. The weight that
        is still negative is then divided by the sample rate.
        """
        sums = self._summed().relabel(confirmed._summed(), 1 / negative_sample_rate)
        return MetricsAccumulator(None, sums)

    @property
    def totals(self) -> Totals:
        """A new `Totals` of these rows."""
        totals = Totals() if self.columns is None else Rows(self.columns).totals()
        return totals if self.sums is None else Totals.merged([totals, self.sums.totals])

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        sketches = (self.sums.labelled, *self.sums.members) if self.sums else ()
        size = 0 if self.columns is None else self.columns.size
        return size + sum(3 * len(one.levels) for one in sketches)

    def _summed(self) -> Sums:
        contents = self.contents()
        return contents if isinstance(contents, Sums) else Sums.of(contents)

    def contents(self) -> Rows | Sums:
        """All the rows in one form: not summed if they are few."""
        if self.sums is None:
            return Rows(np.empty((5, 0)) if self.columns is None else self.columns)
        if self.columns is None:
            return self.sums
        return Sums.merged([self.sums, Sums.of(Rows(self.columns))])

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(plain=self.columns, sums=self.sums and self.sums.to_fields())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields = _FORMAT.unpack(data)
        return cls(fields["plain"], fields["sums"] and Sums.from_fields(fields["sums"]))
