"""Finds how many of a file's records have been read before, under whatever name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile
from operator import eq

from fdstream.io.prefix_hashes import MIN_SHARED_LINES
from fdstream.io.watch.content import FileChanged
from fdstream.io.watch.cursor import Cursor, open_records
from fdstream.io.watch.history import History, ReadPrefix
from fdstream.io.watch.listing import Entry

_MOST_ORIGINALS = 4  # compared with one file


@dataclass
class Overlap:
    """The records at the start of a file that have been read before."""

    count: int = 0
    digest: str | None = None
    contained: dict[ReadPrefix, int] = field(default_factory=dict)
    """The prefixes that the file contains, each with the number of records that matched."""
    is_partial_copy: bool = False
    """Whether the file may be the start of one that was read, as a copy in progress is."""
    is_certain: bool = True
    """False for such a file whose last records cannot be compared with anything."""

    @property
    def is_log(self) -> bool:
        """Whether it was known to grow, or had been read to a line ending that was then its end."""
        return any(
            prefix.is_log or (bool(prefix.version) and count == prefix.whole)
            for prefix, count in self.contained.items()
        )

    def extend(self, count: int, digest: str | None) -> None:
        if count > self.count:
            self.count, self.digest = count, digest


def find_overlap(
    cursor: Cursor, history: History, entry: Entry, entries: Mapping[str, Entry]
) -> Overlap:
    """Shared records count as read if they are all of either file, or too many to be chance.

    The cursor must be at the start of the file. It is left wherever the comparison ended.
    """
    found = Overlap()
    if not cursor.seek(1):
        return found
    reached, cut_short = _compare(cursor, history.starting_with(cursor.digest))
    length = cursor.count - cursor.is_after_partial if cut_short else math.inf
    for prefix, count in reached.items():
        if count >= prefix.whole:
            found.contained[prefix] = count
        if count >= min(prefix.whole, MIN_SHARED_LINES, length):
            found.extend(count, prefix.hashes[count])
    # Between two stored hashes, only the file that was read can tell how far the two agree.
    partly = [
        prefix
        for prefix, count in reached.items()
        if count < prefix.whole and (count >= MIN_SHARED_LINES or prefix in cut_short)
        if prefix.name != entry.name and prefix.name in entries
    ]
    partly.sort(key=lambda prefix: (-reached[prefix], prefix.name))
    for prefix in partly[:_MOST_ORIGINALS]:
        if found.count < length:
            count, digest = _shared_with(entry, entries[prefix.name], prefix)
            if count >= min(MIN_SHARED_LINES, length):
                found.extend(count, digest)
    found.is_partial_copy = bool(cut_short)
    found.is_certain = not cut_short or found.count >= length
    return found


def _compare(
    cursor: Cursor, prefixes: list[ReadPrefix]
) -> tuple[dict[ReadPrefix, int], set[ReadPrefix]]:
    """How far each prefix matches, and those that still match where the file ends."""
    reached = dict.fromkeys(prefixes, 1)
    agreeing = {prefix for prefix in prefixes if prefix.count > 1}
    while agreeing and not cursor.passed_tail:
        count = min(at for prefix in agreeing for at in prefix.hashes if at > cursor.count)
        if not cursor.seek(count):
            break
        digest = cursor.digest
        for prefix in [prefix for prefix in agreeing if count in prefix.hashes]:
            if prefix.hashes[count] == digest:
                reached[prefix] = count
                if count == prefix.count:
                    agreeing.remove(prefix)
            elif not cursor.is_after_partial:
                agreeing.remove(prefix)
    return reached, agreeing


def _shared_with(entry: Entry, original: Entry, prefix: ReadPrefix) -> tuple[int, str | None]:
    """The number and hash of the read records of `original` that the file starts with."""
    try:
        same = map(eq, open_records(entry), open_records(original))
        count = sum(takewhile(bool, islice(same, prefix.whole)))
        cursor = Cursor(original)
        cursor.seek(count)
        digest = cursor.digest
        cursor.seek(prefix.whole)
    except FileChanged:
        return 0, None
    return (count, digest) if cursor.digest == prefix.hashes[prefix.whole] else (0, None)
