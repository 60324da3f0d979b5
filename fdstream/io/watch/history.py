"""What has been read from a watched directory. This is the source's position."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from fdstream.io import checkpoints
from fdstream.io.checkpoints import Checkpoints

MOST_REMOVED = 500
"""How many files are remembered after they have left the directory."""


@dataclass(frozen=True, eq=False)
class Mark:
    """The records that have been read from one file."""

    checkpoints: Checkpoints = field(default_factory=dict)
    whole: int = 0
    """How many had a line ending. One more may have been read without."""
    is_log: bool = False
    """Whether the file has been seen to grow."""
    name: str = ""
    """Empty once the file has been removed or replaced."""
    version: str = ""
    """The version of the file that was read to its end, which need not be opened again."""

    @property
    def count(self) -> int:
        return max(self.checkpoints, default=0)

    @property
    def digest(self) -> str:
        return self.checkpoints.get(self.count, "")

    def to_json(self) -> list[Any]:
        stored = checkpoints.to_json(self.checkpoints)
        return [stored, self.whole, self.is_log, self.name, self.version]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        return cls(checkpoints.from_json(stored[0]), *stored[1:])


class History:
    def __init__(self, stored: list[Any]) -> None:
        self.present: dict[str, Mark] = {}
        self._removed: dict[str, Mark] = {}  # by digest, oldest first
        self._by_first: defaultdict[str | None, set[Mark]] = defaultdict(set)
        for mark in map(Mark.from_json, stored):
            self.put(mark)

    def to_json(self) -> list[Any]:
        return [mark.to_json() for mark in (*self.present.values(), *self._removed.values())]

    def starting_with(self, digest: str | None) -> list[Mark]:
        """The marks whose first record has this hash."""
        return list(self._by_first.get(digest, ())) if digest else []

    def put(self, mark: Mark) -> None:
        """Add a mark, in place of any for the same file or for a removed one with its content."""
        removed = self._removed.pop(mark.digest, None)
        self._unlist(removed)
        if mark.name:
            before = self.present.get(mark.name)
            self._unlist(before)
            self.present[mark.name] = mark
            if mark.count and not removed and not (before and before.count):
                self._make_room()
        else:
            self._removed[mark.digest] = mark
        self._by_first[mark.checkpoints.get(1)].add(mark)

    def retire(self, name: str) -> None:
        """The file is gone from this name, but its content may come back under any."""
        mark = self.present.pop(name, None)
        self._unlist(mark)
        if mark and mark.count:
            self.put(Mark(mark.checkpoints, mark.whole, mark.is_log))

    def _make_room(self) -> None:
        """Old files are forgotten only as new ones come, so an emptied directory loses none."""
        excess = min(max(len(self._removed) - MOST_REMOVED, 0), 2)
        for digest in list(islice(self._removed, excess)):
            self._unlist(self._removed.pop(digest))

    def _unlist(self, mark: Mark | None) -> None:
        if mark is not None:
            first = mark.checkpoints.get(1)
            self._by_first[first].discard(mark)
            if not self._by_first[first]:
                del self._by_first[first]
