"""How a column writes its negative labels.

Among -1/+1 labels, -1 is negative. Beside 0 it usually means "unknown", so it is not guessed.
"""

from dataclasses import dataclass
from enum import Flag

import numpy as np

from fdstream._base.arrays import Flags
from fdstream._base.errors import InputError

# In live input one 0 outweighs this many -1s, so a stream with fewer 0s is taken as -1/+1.
_ZERO_WEIGHT = 100
# However long the past of -1/+1 labels, about ten 0s close together outweigh it.
_MIN_EVIDENCE = -1000


class Negatives(Flag):
    """The ways that negatives were written. They merge with `|`. The numbers are stored."""

    NONE = 0
    ZERO = 1
    MINUS_ONE = 2
    BOTH = 3

    @classmethod
    def of(cls, zero: Flags, minus_one: Flags) -> "Negatives":
        """Given which rows have each."""
        return cls(bool(np.count_nonzero(zero)) + 2 * bool(np.count_nonzero(minus_one)))

    def check(self, column: str) -> None:
        if self is Negatives.BOTH:
            raise InputError(
                f"there is -1 as well as 0 in {column}. What does -1 mean? If unknown, "
                "make those labels blank. If negative, give --positive 1 (positive=1 in Python, "
                "or labels == 1 for an array)"
            )


@dataclass
class NegativeTracker:
    """Follows one column from batch to batch. Where the batches are cut makes no difference."""

    seen: Negatives = Negatives.NONE
    evidence: int = 0
    """That negatives are written as 0: a CUSUM, raised by each 0 and lowered by each -1."""

    def check(self, found: Negatives, column: str) -> None:
        """For bounded input, which must keep to one way."""
        self.seen |= found
        self.seen.check(column)

    def ambiguous(self, zero: Flags, minus_one: Flags) -> Flags:
        """For live input: which of the next rows have -1 while the evidence is for 0."""
        if not np.count_nonzero(minus_one):
            self.evidence += _ZERO_WEIGHT * int(np.count_nonzero(zero))
            return minus_one
        evidence = self.evidence + np.cumsum(_ZERO_WEIGHT * zero - minus_one)
        evidence -= np.minimum.accumulate(np.minimum(evidence - _MIN_EVIDENCE, 0))
        self.evidence = int(evidence[-1])
        is_ambiguous: Flags = minus_one & (evidence > 0)
        return is_ambiguous
