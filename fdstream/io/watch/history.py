"""What has been read from each file of a watched directory. A save holds this."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Self

from fdstream.io import prefix_hashes
from fdstream.io.prefix_hashes import PrefixHashes

MOST_REMOVED = 500
"""How many files are remembered after they have left the directory."""


@dataclass(frozen=True, eq=False)
class ReadPrefix:
    """The records at the start of one file that have been read."""

    hashes: PrefixHashes = field(default_factory=dict)
    whole: int = 0
    """How many had a line ending. One more may have been read without one."""
    is_log: bool = False
    """Whether the file has been seen to grow."""
    name: str = ""
    """Empty once the file has been removed or replaced."""
    version: str = ""
    """The version of the file that was read to its end, which need not be opened again."""

    @property
    def count(self) -> int:
        return max(self.hashes, default=0)

    @property
    def digest(self) -> str:
        return self.hashes.get(self.count, "")

    def to_json(self) -> list[Any]:
        stored = prefix_hashes.to_json(self.hashes)
        return [stored, self.whole, self.is_log, self.name, self.version]

    @classmethod
    def from_json(cls, stored: list[Any]) -> Self:
        hashes, whole, is_log, name, version = stored
        return cls(prefix_hashes.from_json(hashes), whole, is_log, name, version)


class History:
    """The read prefixes of the files that are present, by name, and of some that were removed."""

    def __init__(self, stored: list[Any]) -> None:
        self.present: dict[str, ReadPrefix] = {}
        self._removed: dict[str, ReadPrefix] = {}  # by digest, oldest first
        self._by_first: defaultdict[str | None, set[ReadPrefix]] = defaultdict(set)
        for prefix in map(ReadPrefix.from_json, stored):
            self.put(prefix)

    def to_json(self) -> list[Any]:
        return [prefix.to_json() for prefix in (*self.present.values(), *self._removed.values())]

    def starting_with(self, digest: str | None) -> list[ReadPrefix]:
        """The prefixes whose first record has this hash."""
        return list(self._by_first.get(digest, ())) if digest else []

    def put(self, prefix: ReadPrefix) -> None:
        """Replaces the prefix of the same file, or of a removed file with the same content."""
        removed = self._removed.pop(prefix.digest, None)
        self._unindex(removed)
        if prefix.name:
            before = self.present.get(prefix.name)
            self._unindex(before)
            self.present[prefix.name] = prefix
            if prefix.count and not removed and not (before and before.count):
                self._forget_oldest()
        else:
            self._removed[prefix.digest] = prefix
        self._by_first[prefix.hashes.get(1)].add(prefix)

    def remove(self, name: str) -> None:
        """The file is gone from this name, but its content may come back under any."""
        prefix = self.present.pop(name, None)
        self._unindex(prefix)
        if prefix and prefix.count:
            self.put(ReadPrefix(prefix.hashes, prefix.whole, prefix.is_log))

    def _forget_oldest(self) -> None:
        """Removed files are forgotten only as new ones come, so emptying a directory loses none."""
        excess = min(max(len(self._removed) - MOST_REMOVED, 0), 2)
        for digest in list(islice(self._removed, excess)):
            self._unindex(self._removed.pop(digest))

    def _unindex(self, prefix: ReadPrefix | None) -> None:
        if prefix is not None:
            first = prefix.hashes.get(1)
            self._by_first[first].discard(prefix)
            if not self._by_first[first]:
                del self._by_first[first]
