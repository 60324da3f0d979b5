"""The straight pieces of a curve, in a form that is exactly monotone and cannot overflow.

n knots make n + 1 pieces, the first and last of them flat. Piece i ends just before knot i.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from fdstream._base.arrays import Floats, Ints

# A slope that would round past its end is multiplied by this, which outweighs four roundings.
_SHRINK = 1 - 2.0**-50
# Up to this size, slope·score is exact to 1e-13, and can stand in for slope·(score − anchor).
_LARGEST_PRODUCT = 1024.0
# For the anchor 0, each rise is tried this many roundings smaller. The last safe one is used.
_TRIALS = np.array([[1.5], [0]])


class Pieces(NamedTuple):
    """Piece i is (score − anchor) / width · slope + offset. Infinity and NaN give NaN."""

    lines: NDArray[np.complex128]
    """slope + i·offset, so that one look-up fetches both."""
    anchors: Floats | None
    """None if all are 0."""
    widths: Floats | None
    """None if all are 1."""

    @classmethod
    def through(cls, knots: Floats, values: Floats) -> Self:
        """The knots must have no gap that overflows; see `without_overflowing_gaps`."""
        lines, anchors = np.zeros(len(knots) + 1, np.complex128), np.zeros(len(knots) + 1)
        lines.imag[0], lines.imag[1:], anchors[1:-1] = values[0], values, knots[:-1]
        rises, widths = values[1:] - values[:-1], knots[1:] - knots[:-1]
        # Dividing once, here, is quicker, unless the slopes would leave the range of floats.
        divided = widths.min(initial=1) > 1e-280 and widths.max(initial=1) < 1e280
        slopes = rises / widths if divided else rises
        ends = (slopes * widths if divided else slopes) + values[:-1]
        lines.real[1:-1] = np.where(ends == values[1:], slopes, np.nextafter(slopes * _SHRINK, 0))
        return cls(lines, anchors, None if divided else np.pad(widths, 1, constant_values=1))

    def unanchored(self, knots: Floats, rounding: float) -> "Pieces":
        """Nearly the same lines, anchored at 0 where they still start and stop as they should.

        That saves a look-up. It suits offsets that are all large, and so multiples of `rounding`.
        """
        if self.anchors is None or self.widths is not None:
            return self
        offsets, next_offsets = self.lines.imag[1:-1], self.lines.imag[2:]
        starts, ends, sign = knots[:-1], knots[1:], np.sign(next_offsets - offsets)
        slopes = self.lines.real[1:-1] - (_TRIALS * rounding) * (sign / (ends - starts))
        products = slopes * starts
        intercepts = offsets - products
        safe = (products + intercepts == offsets) & (np.abs(products) < _LARGEST_PRODUCT)
        safe &= np.minimum((next_offsets - (slopes * ends + intercepts)) * sign, slopes * sign) >= 0
        lines, anchors = self.lines.copy(), self.anchors.copy()
        for found, slope, intercept in zip(safe, slopes, intercepts, strict=True):
            np.copyto(lines.real[1:-1], slope, where=found)
            np.copyto(lines.imag[1:-1], intercept, where=found)
            anchors[1:-1][found] = 0
        return Pieces(lines, anchors, None)

    def repeated(self, counts: Ints) -> "Pieces":
        """Each piece so many times in a row."""
        return Pieces(*(None if column is None else column.repeat(counts) for column in self))  # type: ignore[arg-type]

    def __call__(self, scores: Floats, pieces: Ints, out: Floats) -> None:
        """Fill `out` with each score's value on its piece."""
        if self.anchors is not None:
            scores = np.subtract(scores, self.anchors.take(pieces, out=out, mode="clip"), out=out)
        if self.widths is not None:
            out /= self.widths.take(pieces, mode="clip")
        lines = self.lines.take(pieces, mode="clip")
        np.multiply(scores, lines.real, out=out)
        out += lines.imag

    def as_floats(self) -> list[tuple[float, float, float, float]]:
        """Each anchor, width, slope and offset as Python floats, which are quicker singly."""
        ones = np.ones(len(self.lines))
        anchors = 0 * ones if self.anchors is None else self.anchors
        widths = ones if self.widths is None else self.widths
        columns = anchors, widths, self.lines.real, self.lines.imag
        return list(zip(*(column.tolist() for column in columns), strict=True))


def without_overflowing_gaps(knots: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The same curve. Only the gap that spans zero can overflow, and then it gets a knot there."""
    if float(knots[-1]) - float(knots[0]) < math.inf:
        return knots, values
    after = int(knots.searchsorted(0.0))
    low, high = float(knots[after - 1]), float(knots[after])
    if high - low < math.inf:
        return knots, values
    start, end = values[after - 1 : after + 1]
    value = np.clip(start + (end - start) / (1 - high / low), min(start, end), max(start, end))
    return np.insert(knots, after, 0.0), np.insert(values, after, value)
