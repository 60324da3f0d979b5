"""Labelled rows reduced to what a calibrator learns from, in bounded space."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.learn.ensemble.sample import Sample
from fdstream.learn.segments.grouped_rows import GroupedRows
from fdstream.learn.weight_bands import in_bands, rows_by_band
from fdstream.parse.events import Names
from fdstream.parse.segment_names import as_segments
from fdstream.sketch import ScoreSketch

_FORMAT = codec.Format("summary", "sketch", "cells", "members", "sample", defaults={"heavier": ()})


@dataclass(frozen=True)
class Summary:
    """Labelled rows, reduced to what a `Calibrator` needs. Never changed in place.

    Summaries merge in any order and grouping: to the same result while their parts are exact,
    and to nearly the same beyond. Rows of far greater weight are kept in `heavier`, apart from
    the other fields; `whole` puts them together.
    """

    sketch: ScoreSketch
    """Of the score. An ensemble has no one score, so there it has one level: the totals."""
    by_segment: GroupedRows | None = None
    """The rows by segment, for a single score."""
    members: tuple[ScoreSketch, ...] = ()
    """For an ensemble, each member's sketch of the rows that it scored."""
    sample: Sample | None = None
    """For an ensemble, whole rows with their segments."""
    heavier: tuple["Summary", ...] = ()
    """The bands above the lightest, in order. There are usually none."""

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
        if weights is None or (bands := rows_by_band(weights)) is None:
            return cls._of_band(scores, labels, weights, segments)
        columns = ((scores[r], labels[r], weights[r], segments and segments[r]) for r in bands)
        return _from_bands([cls._of_band(*band) for band in columns])

    @classmethod
    def _of_band(
        cls, scores: Floats, labels: Floats, weights: Floats | None, segments: Names | None
    ) -> "Summary":
        if scores.ndim == 1:
            groups = None if segments is None else GroupedRows.of(scores, labels, weights, segments)
            return cls(ScoreSketch.of(scores, labels, weights), groups)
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
        parts = [band for summary in summaries for band in summary.bands]
        if len({len(part.members) for part in parts}) > 1:
            raise InputError("summaries of different numbers of score columns cannot be merged")
        bands = in_bands(parts, lambda part: part.sketch.typical_weight)
        return _from_bands([cls._joined(band) for band in bands])

    @classmethod
    def _joined(cls, summaries: Sequence["Summary"]) -> "Summary":
        if len(summaries) == 1:
            return summaries[0]
        groups = [summary.by_segment for summary in summaries if summary.by_segment]
        samples = [summary.sample for summary in summaries if summary.sample]
        by_member = zip(*(summary.members for summary in summaries), strict=True)
        return cls(
            ScoreSketch.merged(summary.sketch for summary in summaries),
            GroupedRows.merged(groups) if groups else None,
            tuple(map(ScoreSketch.merged, by_member)),
            Sample.merged(samples) if samples else None,
        )

    @property
    def bands(self) -> list["Summary"]:
        """A summary of each band of weight that has rows, lightest first."""
        if self.heavier:
            return [replace(self, heavier=()), *self.heavier]
        return [self] if self.sketch.rows else []

    def whole(self, limit: float = math.inf) -> "Summary":
        """In one band, but without those whose typical weight is `limit` or more."""
        return self._joined([band for band in self.bands if band.sketch.typical_weight < limit])

    def relabel(self, confirmed: "Summary") -> "Summary":
        """This cohort of negatives, with those that `confirmed` holds given their real labels."""
        if not self.rows or not confirmed.rows:
            return self
        parts = [(False, band) for band in self.bands] + [(True, band) for band in confirmed.bands]
        relabelled = []
        for band in in_bands(parts, lambda part: part[1].sketch.typical_weight):
            silent = self._joined([part for is_confirmed, part in band if not is_confirmed])
            labelled = self._joined([part for is_confirmed, part in band if is_confirmed])
            # A label can carry a weight of its own, far from that of any row in its cohort.
            relabelled.append(silent._relabelled(labelled) if silent.rows else labelled)
        return _from_bands(relabelled)

    def _relabelled(self, confirmed: "Summary") -> "Summary":
        if not confirmed.rows:
            return self
        groups, sample = self.by_segment, self.sample
        return Summary(
            _changed(self.sketch, ScoreSketch.relabel, confirmed.sketch),
            groups.relabel(confirmed.by_segment) if groups and confirmed.by_segment else groups,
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
            by_segment=self.by_segment and self.by_segment.with_negatives_times(factor),
            members=tuple(_changed(one, ScoreSketch.scale, 1.0, factor) for one in self.members),
        )

    def joint_rows(self, row_weight: float) -> GroupedRows | None:
        """The rows with their segments and all their scores, if more than a sketch was kept.

        Their weights are rescaled so that 1 tells as much as one unweighted row does.
        """
        groups = self.by_segment
        if self.sample:
            totals = self.sketch.negative_weight, self.sketch.positive_weight
            groups = self.sample.grouped_rows(*totals)
            row_weight += self.sample.noise(*totals)
        units = np.array([[row_weight], [row_weight], [1]])
        return groups and replace(groups, sums=groups.sums / units)

    @property
    def has_segments(self) -> bool:
        table = self.sample or self.by_segment
        return table is not None and any(table.segments.names)

    @property
    def size(self) -> int:
        """About how many numbers it holds."""
        tables = sum(
            5 * len(one.scores) + one.scores.size for one in (self.by_segment, self.sample) if one
        )
        levels = sum(3 * len(one.levels) for one in (self.sketch, *self.members))
        return tables + levels + sum(band.size for band in self.heavier)

    @property
    def rows(self) -> int:
        return self.sketch.rows + sum(band.rows for band in self.heavier)

    @property
    def positive_rows(self) -> float:
        return self.sketch.positive_rows + sum(band.positive_rows for band in self.heavier)

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(
            sketch=self.sketch.to_bytes(),
            cells=self.by_segment and self.by_segment.to_fields(),
            members=[member.to_bytes() for member in self.members],
            sample=self.sample and self.sample.to_fields(),
            heavier=[band.to_bytes() for band in self.heavier],
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Summary":
        fields = _FORMAT.unpack(data)
        return cls(
            ScoreSketch.from_bytes(fields["sketch"]),
            fields["cells"] and GroupedRows.from_fields(fields["cells"]),
            tuple(map(ScoreSketch.from_bytes, fields["members"])),
            fields["sample"] and Sample.from_fields(fields["sample"]),
            tuple(map(cls.from_bytes, fields["heavier"])),
        )


def _from_bands(bands: Sequence[Summary]) -> Summary:
    if len(bands) > 1:
        return replace(bands[0], heavier=tuple(bands[1:]))
    return bands[0] if bands else Summary(ScoreSketch())


def _changed(sketch: ScoreSketch, change: Callable[..., None], *arguments: object) -> ScoreSketch:
    """A copy of the sketch after one of its in-place methods."""
    sketch = sketch.copy()
    change(sketch, *arguments)
    return sketch
