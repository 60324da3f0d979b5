"""What a set of labelled rows teaches, in bounded space."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdstream import codec
from fdstream.arrays import Floats
from fdstream.ensemble.sample import Sample
from fdstream.errors import InputError
from fdstream.events import Names
from fdstream.segments.cells import Cells
from fdstream.segments.names import as_segments
from fdstream.sketch import ScoreSketch


@dataclass(frozen=True)
class Summary:
    """Labelled rows, reduced to what a `Calibrator` needs. Never changed in place.

    Summaries merge in any order and grouping: to the same result while their parts are exact,
    and to nearly the same beyond.
    """

    sketch: ScoreSketch
    """Of the score. An ensemble has no one score, so there it has one level: the totals."""
    cells: Cells | None = None
    """The rows by segment, for a single score."""
    members: tuple[ScoreSketch, ...] = ()
    """For an ensemble, each member's sketch of the rows that it scored."""
    sample: Sample | None = None
    """For an ensemble, whole rows with their segments."""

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
        summaries = [summary for summary in summaries if summary.rows]
        if len(summaries) == 1:
            return summaries[0]
        if len({len(summary.members) for summary in summaries}) > 1:
            raise InputError("summaries of different numbers of score columns cannot be merged")
        cells = [summary.cells for summary in summaries if summary.cells]
        samples = [summary.sample for summary in summaries if summary.sample]
        by_member = zip(*(summary.members for summary in summaries), strict=True)
        return cls(
            ScoreSketch.merged(summary.sketch for summary in summaries),
            Cells.merged(cells) if cells else None,
            tuple(map(ScoreSketch.merged, by_member)),
            Sample.merged(samples) if samples else None,
        )

    def relabel(self, confirmed: "Summary") -> "Summary":
        """This cohort of negatives, with those that `confirmed` holds given their real labels."""
        if not self.rows or not confirmed.rows:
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
        """The summary of the real traffic, of whose negatives only this share was kept."""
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
        return tables + sum(3 * len(one.levels) for one in (self.sketch, *self.members))

    @property
    def rows(self) -> int:
        return self.sketch.rows

    @property
    def positive_rows(self) -> float:
        return self.sketch.positive_rows

    def to_bytes(self) -> bytes:
        return codec.pack(
            "summary",
            sketch=self.sketch.to_bytes(),
            cells=self.cells and self.cells.to_dict(),
            members=[member.to_bytes() for member in self.members],
            sample=self.sample and self.sample.to_dict(),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Summary":
        fields = codec.unpack("summary", data)
        return cls(
            ScoreSketch.from_bytes(fields["sketch"]),
            fields["cells"] and Cells.from_dict(fields["cells"]),
            tuple(map(ScoreSketch.from_bytes, fields["members"])),
            fields["sample"] and Sample.from_dict(fields["sample"]),
        )


def _changed(sketch: ScoreSketch, change: Callable[..., None], *arguments: object) -> ScoreSketch:
    """A copy of the sketch after one of its in-place methods."""
    sketch = sketch.copy()
    change(sketch, *arguments)
    return sketch
