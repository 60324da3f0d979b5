"""A few of an input's ids as text, to tell whether two inputs write theirs alike."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fdstream.parse.events import Texts

_SIZE = 128
_LONGEST = 200
_PREFIX = re.compile(r"[A-Za-z]+(?=[-_:]|\d+$)")
_ZERO_PADDED, _ROUNDED = "zero-padded", "rounded"


@dataclass(frozen=True)
class IdSample:
    """The ids with the lowest digests, so it does not depend on how the input is split."""

    ids: tuple[tuple[int, str], ...] = ()

    @classmethod
    def of(cls, texts: Texts, digests: NDArray[np.uint64]) -> Self:
        rows = np.argpartition(digests, _SIZE)[:_SIZE] if len(texts) > _SIZE else slice(None)
        return cls(tuple(zip(digests[rows].tolist(), texts[rows].tolist(), strict=True)))

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        return cls(tuple(sorted({each for part in parts for each in part.ids})[:_SIZE]))

    @property
    def texts(self) -> list[str]:
        return [text[:_LONGEST] for _, text in sorted(self.ids)]

    @property
    def lengths(self) -> set[int]:
        return set(map(len, self.texts))

    @property
    def prefix(self) -> str | None:
        """The word before the number in every id, as in `order-7` or `u7`, if they share one."""
        found = {match and match[0] for match in map(_PREFIX.match, self.texts)}
        return found.pop() if len(found) == 1 else None

    def example(self, unlike: Self) -> str:
        """An id that the other sample lacks, if there is one."""
        return min(self.texts, key=set(unlike.texts).__contains__)

    def difference(self, other: Self, in_digits: bool = False) -> float:
        """The largest gap between the shares of the two samples that have one trait.

        `in_digits` takes only those that come of reading ids as numbers, which spares some ids.
        """
        mine, theirs = self._shares(), other._shares()
        traits = {_ZERO_PADDED, _ROUNDED} if in_digits else mine.keys() | theirs.keys()
        if self.lengths == other.lengths:
            traits.discard(_ZERO_PADDED)  # 0999 is followed by 1000
        return max((abs(mine.get(name, 0) - theirs.get(name, 0)) for name in traits), default=0)

    def _shares(self) -> dict[str, float]:
        counts = Counter(trait for text in self.texts for trait in _traits(text))
        return {trait: count / len(self.ids) for trait, count in counts.items()}


def _traits(text: str) -> set[str]:
    """How an id is written, apart from what changes as a series of ids goes on."""
    text = text.removeprefix("-")
    traits = {
        "9" if char.isdigit() else "A" if char.isupper() else "a" if char.isalpha() else char
        for char in text
    }
    if re.fullmatch(r"\D*0\d+", text):
        traits.add(_ZERO_PADDED)
    # A float has 16 digits, and is written out exactly or by its shortest spelling.
    if re.fullmatch(r"\d{17,}", text) and Decimal(text) in (float(text), Decimal(str(float(text)))):
        traits.add(_ROUNDED)
    return traits
