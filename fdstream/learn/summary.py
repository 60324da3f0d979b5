"""What a set of labelled rows teaches, in bounded space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.learn.ensemble.sample import Sample
from fdstream.learn.segments.cells import Cells
from fdstream.learn.tiers import in_tiers, rows_by_tier
from fdstream.parse.events import Names
from fdstream.parse.segment_names import as_segments
from fdstream.sketch import ScoreSketch


@dataclass(frozen=True)
class Summary:
    """Labelled rows, reduced to what a `Calibrator` needs. Never changed in place.

    Summaries merge in any order and grouping: to the same result while their parts are exact,
    and to nearly the same beyond. Rows of far greater weight are kept in `heavier`, apart from
    the other fields; `whole` puts them together.
    """

    sketch: ScoreSketch
    """Of the score. An ensemble has no one score, so there it has one level: the totals."""
    cells: Cells | None = None
    """The rows by segment, for a single score."""
    members: tuple[ScoreSketch, ...] = ()
    """For an ensemble, each member's sketch of the rows that it scored."""
    sample: Sample | None = None
    """For an ensemble, whole rows with their segments."""
    heavier: tuple["Summary", ...] = ()
    """The tiers above the lightest, in order. There are usually none."""

    @classmethod
    def of(
        cls,
        scores: Floats,
        labels: Floats,
        weights: Floats | None = None,
        segments: Names | None = None,
    ) -> "Summary":
        """Summarise valid rows: no blank label, weights above 0, and 2-D scores for an ensemble."""
        if not len(scores):
            return cls(ScoreSketch())
        if weights is None or (tiers := rows_by_tier(weights)) is None:
            return cls._of_tier(scores, labels, weights, segments)
        return _stacked(
            [
                cls._of_tier(scores[r], labels[r], weights[r], segments and segments[r])
                for r in tiers
            ]
        )

    @classmethod
    def _of_tier(
        cls, scores: Floats, labels: Floats, weights: Floats | None, segments: Names | None
    ) -> "Summary":
        if scores.ndim == 1:
            cells = None if segments is None else Cells.of(scores, labels, weights, segments)
            return cls(ScoreSketch.of(scores, labels, weights), cells)
        members = tuple(
            ScoreSketch.of(
                column[scored], labels[scored], None if weights is None else weights[scored]
            )
            for column, scored in zip(scores.T, ~np.isnan(scores.T), strict=True)
        )
        sample = Sample.of(scores, labels, weights, as_segments(segments, len(scores)))
        return cls(ScoreSketch.of(np.zeros(len(scores)), labels, weights), None, members, sample)

    @classmethod
    def merged(cls, summaries: Sequence["Summary"]) -> "Summary":
        parts = [tier for summary in summaries for tier in summary.tiers]
        if len({len(part.members) for part in parts}) > 1:
            raise InputError("summaries of different numbers of score columns cannot be merged")
        tiers = in_tiers(parts, lambda part: part.sketch.typical_weight)
        return _stacked([cls._joined(tier) for tier in tiers])

    @classmethod
    def _joined(cls, summaries: Sequence["Summary"]) -> "Summary":
        if len(summaries) == 1:
            return summaries[0]
        cells = [summary.cells for summary in summaries if summary.cells]
        samples = [summary.sample for summary in summaries if summary.sample]
        by_member = zip(*(summary.members for summary in summaries), strict=True)
        return cls(
            ScoreSketch.merged(summary.sketch for summary in summaries),
            Cells.merged(cells) if cells else None,
            tuple(map(ScoreSketch.merged, by_member)),
            Sample.merged(samples) if samples else None,
        )

    @property
    def tiers(self) -> list["Summary"]:
        """A summary of each tier of weight that has rows, lightest first."""
        if self.heavier:
            return [replace(self, heavier=()), *self.heavier]
        return [self] if self.sketch.rows else []

    def whole(self, limit: float = math.inf) -> "Summary":
        """In one tier, but without those whose typical weight is `limit` or more."""
        return self._joined([tier for tier in self.tiers if tier.sketch.typical_weight < limit])

    def relabel(self, confirmed: "Summary") -> "Summary":
        """This cohort of negatives, with those that `confirmed` holds given their real labels."""
        if not self.rows or not confirmed.rows:
            return self
        parts = [(False, tier) for tier in self.tiers] + [(True, tier) for tier in confirmed.tiers]
        relabelled = []
        for tier in in_tiers(parts, lambda part: part[1].sketch.typical_weight):
            silent = self._joined([part for is_confirmed, part in tier if not is_confirmed])
            labelled = self._joined([part for is_confirmed, part in tier if is_confirmed])
            # A label can carry a weight of its own, far from that of any row in its cohort.
            relabelled.append(silent._relabelled(labelled) if silent.rows else labelled)
        return _stacked(relabelled)

    def _relabelled(self, confirmed: "Summary") -> "Summary":
        if not confirmed.rows:
            return self
        cells, sample = self.cells, self.sample
        return Summary(
            _changed(self.sketch, ScoreSketch.relabel, confirmed.sketch),
            cells.relabel(confirmed.cells) if cells and confirmed.cells else cells,
            tuple(
                _changed(member, ScoreSketch.relabel, other)
                for member, other in zip(self.members, confirmed.members, strict=True)
            ),
            sample.relabel(confirmed.sample) if sample and confirmed.sample else sample,
        )

    def before_sampling(self, negative_sample_rate: float) -> "Summary":
        """This `whole` summary for the real traffic, of whose negatives this share was kept."""
        if negative_sample_rate == 1:
            return self
        factor = 1 / negative_sample_rate
        return replace(
            self,
            sketch=_changed(self.sketch, ScoreSketch.scale, 1.0, factor),
            cells=self.cells and self.cells.with_negatives_times(factor),
            members=tuple(_changed(one, ScoreSketch.scale, 1.0, factor) for one in self.members),
        )

    def joint_rows(self, row_weight: float) -> Cells | None:
        """The rows with their segments and all their scores, if more than a sketch was kept.

        Their weights are rescaled so that 1 tells as much as one unweighted row does.
        """
        cells = self.cells
        if self.sample:
            totals = self.sketch.negative_weight, self.sketch.positive_weight
            cells = self.sample.cells(*totals)
            row_weight += self.sample.noise(*totals)
        return cells and replace(
            cells, sums=cells.sums / np.array([[row_weight], [row_weight], [1]])
        )

    @property
    def has_segments(self) -> bool:
        table = self.sample or self.cells
        return table is not None and any(table.segments.names)

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        tables = sum(
            5 * len(one.scores) + one.scores.size for one in (self.cells, self.sample) if one
        )
        levels = sum(3 * len(one.levels) for one in (self.sketch, *self.members))
        return tables + levels + sum(tier.size for tier in self.heavier)

    @property
    def rows(self) -> int:
        return self.sketch.rows + sum(tier.rows for tier in self.heavier)

    @property
    def positive_rows(self) -> float:
        return self.sketch.positive_rows + sum(tier.positive_rows for tier in self.heavier)

    def to_bytes(self) -> bytes:
        heavier = {"heavier": [tier.to_bytes() for tier in self.heavier]} if self.heavier else {}
        return codec.pack(
            "summary",
            sketch=self.sketch.to_bytes(),
            cells=self.cells and self.cells.to_dict(),
            members=[member.to_bytes() for member in self.members],
            sample=self.sample and self.sample.to_dict(),
            **heavier,
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Summary":
        fields = codec.unpack("summary", data)
        return cls(
            ScoreSketch.from_bytes(fields["sketch"]),
            fields["cells"] and Cells.from_dict(fields["cells"]),
            tuple(map(ScoreSketch.from_bytes, fields["members"])),
            fields["sample"] and Sample.from_dict(fields["sample"]),
            tuple(map(cls.from_bytes, fields.get("heavier", ()))),
        )


def _stacked(tiers: Sequence[Summary]) -> Summary:
    if len(tiers) > 1:
        return replace(tiers[0], heavier=tuple(tiers[1:]))
    return tiers[0] if tiers else Summary(ScoreSketch())


def _changed(sketch: ScoreSketch, change: Callable[..., None], *arguments: object) -> ScoreSketch:
    """A copy of the sketch after one of its in-place methods."""
    sketch = sketch.copy()
    change(sketch, *arguments)
    return sketch
