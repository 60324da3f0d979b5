"""A bounded, mergeable sample of whole rows, which shows how members vary together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fdstream._base import codec
from fdstream._base.arrays import Floats, Ints
from fdstream.learn.segments.grouped_rows import GroupedRows
from fdstream.parse.events import Names
from fdstream.parse.segment_names import hashes_of

ROWS_PER_CLASS = 16_384
"""The weights of ten members fitted on this many cost about 0.03% of log loss."""

Hashes = NDArray[np.uint64]

_FIELDS = codec.Record("hashes", "scores", "segments", "weights", "cutoffs", claims="sizes")


@dataclass(frozen=True)
class Sample:
    """A priority sample of each class (Duffield, Lund and Thorup). Never changed in place.

    A row's priority is its size over a uniform number hashed from its scores and segment. The
    highest priorities are kept, so neither row order nor the worker matters. Equal rows are one
    row of their total weight, and a fractional label puts a row in both classes. Arrays with an
    axis of 2 hold the negative class, then the positive.
    """

    hashes: Hashes
    scores: Floats
    segments: Names
    weights: Floats
    sizes: Floats
    """The weight that sets a row's priority: of one copy, or of all copies; see `_combined`."""
    cutoffs: Floats
    """The highest priority that was dropped; 0 while the class is complete."""

    @classmethod
    def of(
        cls, scores: Floats, labels: Floats, weights: Floats | None, segments: Names
    ) -> "Sample":
        segments = segments.trimmed()
        # Every missing score must have the same bits, and so must 0.0 and -0.0.
        scores = np.where(np.isnan(scores), np.nan, scores + 0.0)
        hashes = _row_hashes(scores, hashes_of(segments.names)[segments.codes])
        by_class = np.array([1 - labels, labels]) * (1.0 if weights is None else weights)
        return cls.merged([cls(hashes, scores, segments, by_class, by_class, np.zeros(2))])

    @classmethod
    def merged(cls, samples: Sequence["Sample"]) -> "Sample":
        hashes, first, row = np.unique(
            np.concatenate([sample.hashes for sample in samples]),
            return_index=True,
            return_inverse=True,
        )
        cutoffs = np.max([sample.cutoffs for sample in samples], axis=0)
        weights, largest, sizes = np.array(
            [_combined(samples, row, label) for label in range(2)]
        ).swapaxes(0, 1)
        priorities = sizes / (((hashes >> 11) + 1) * 2.0**-53)
        if len(hashes) > ROWS_PER_CLASS:
            dropped = -ROWS_PER_CLASS - 1
            cutoffs = np.maximum(cutoffs, np.partition(priorities, dropped)[:, dropped])
        chosen = priorities > cutoffs[:, None]
        kept = chosen.any(axis=0)
        return cls(
            hashes[kept],
            np.concatenate([sample.scores for sample in samples])[first[kept]],
            Names.joined([sample.segments for sample in samples])[first[kept]].trimmed(),
            (weights * chosen)[:, kept],
            (np.where(cutoffs[:, None] > 0, sizes, largest) * chosen)[:, kept],
            cutoffs,
        )

    def relabel(self, confirmed: "Sample") -> "Sample":
        """Move the confirmed positives out of this sample's negatives.

        Both classes use the same hash, so a row sampled here is among the fewer positives too.
        """
        both = Sample.merged([self._only(label=0), confirmed._only(label=1)])
        cohort, positive = both.weights
        weights = np.stack([np.maximum(cohort - positive, 0), positive])
        return replace(both, weights=weights)

    def grouped_rows(self, negative: float, positive: float) -> GroupedRows:
        """The rows, weighted to stand for classes of these total weights."""
        chance = np.ones_like(self.sizes)
        cutoffs = self.cutoffs[:, None]
        np.divide(self.sizes, cutoffs, out=chance, where=(self.sizes > 0) & (self.sizes < cutoffs))
        weights = self.weights / chance
        for estimates, total in zip(weights, (negative, positive), strict=True):
            estimates *= total / (estimates.sum() or 1.0)
        sums = np.stack([weights.sum(axis=0), weights[1], np.ones(len(self.hashes))])
        return GroupedRows(self.segments, self.scores, sums)

    def noise(self, negative: float, positive: float) -> float:
        """What sampling adds to `LabelCounts.row_weight`, for classes of these total weights."""
        trimmed = int(np.count_nonzero(self.cutoffs))
        return trimmed * negative * (positive / (negative + positive)) / ROWS_PER_CLASS

    def to_fields(self) -> codec.Fields:
        names, codes = self.segments.names, self.segments.codes.astype("<u2")
        return _FIELDS.of(self) | {"segments": [codes, names]}

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        codes, names = fields["segments"]
        return cls(**_FIELDS.arguments(fields | {"segments": Names(codes.astype(np.int64), names)}))

    def _only(self, label: int) -> "Sample":
        mask = np.eye(2)[label]
        weights, sizes = (values * mask[:, None] for values in (self.weights, self.sizes))
        return replace(self, weights=weights, sizes=sizes, cutoffs=self.cutoffs * mask)


def _combined(samples: Sequence[Sample], row: Ints, label: int) -> Floats:
    """For each distinct row of one class: its weight, its largest size so far, and its new size.

    Equal rows share a hash, so they are kept or dropped together. If their sizes added up, only
    rows that survived earlier merges would grow, which would bias the weights of frequent rows.
    So a total becomes the size only if it is complete, and large enough to be kept for certain.
    """
    cutoffs = np.array([sample.cutoffs[label] for sample in samples])
    weight = np.concatenate([sample.weights[label] for sample in samples])
    complete = np.repeat(cutoffs == 0, [len(sample.hashes) for sample in samples])
    total = np.bincount(row, weight * complete)
    largest = np.zeros(len(total))
    np.maximum.at(largest, row, np.concatenate([sample.sizes[label] for sample in samples]))
    size = np.maximum(largest, total * (total >= cutoffs.max()))
    return np.array([np.bincount(row, weight), largest, size])


def _row_hashes(scores: Floats, seeds: Hashes) -> Hashes:
    salts = _mixed(np.arange(1, scores.shape[1] + 1, dtype=np.uint64))
    return _mixed(_mixed(scores.view(np.uint64) ^ salts).sum(axis=1) ^ seeds)


def _mixed(bits: Hashes) -> Hashes:
    """The finaliser of SplitMix64: each bit of the input flips half of the output."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
