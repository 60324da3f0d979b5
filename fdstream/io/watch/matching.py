"""Finds how many of a file's records have been read before, under whatever name."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice, takewhile
from operator import eq

from fdstream.io.checkpoints import PROOF
from fdstream.io.watch.content import FileChanged
from fdstream.io.watch.cursor import Cursor, open_records
from fdstream.io.watch.history import History, Mark
from fdstream.io.watch.listing import Entry

_MOST_ORIGINALS = 4  # compared with one file


@dataclass
class Match:
    count: int = 0
    digest: str | None = None
    contained: dict[Mark, int] = field(default_factory=dict)
    """The marks that the file starts with, each with the number of records that matched."""
    is_prefix: bool = False
    """Whether the file may be only the beginning of one that was read, as a copy is at first."""
    is_certain: bool = True
    """False if it may be, but nothing is left with which to compare its last records."""

    @property
    def is_log(self) -> bool:
        """Whether it was known to grow, or had been read to a line ending that was then its end."""
        return any(
            mark.is_log or (bool(mark.version) and count == mark.whole)
            for mark, count in self.contained.items()
        )

    def extend(self, count: int, digest: str | None) -> None:
        if count > self.count:
            self.count, self.digest = count, digest


def match(cursor: Cursor, history: History, entry: Entry, entries: Mapping[str, Entry]) -> Match:
    """Records count as read if they are all of a mark, all of this file, or too many for chance.

    The cursor must be at the start of the file. It is left wherever the comparison ended.
    """
    found = Match()
    if not cursor.seek(1):
        return found
    reached, cut_short = _compare(cursor, history.starting_with(cursor.digest))
    length = cursor.count - cursor.is_after_cut if cut_short else math.inf
    for mark, count in reached.items():
        if count >= mark.whole:
            found.contained[mark] = count
        if count >= min(mark.whole, PROOF, length):
            found.extend(count, mark.checkpoints[count])
    # Between checkpoints, only the file that was read can tell how far the two agree.
    partly = [
        mark
        for mark, count in reached.items()
        if count < mark.whole and (count >= PROOF or mark in cut_short)
        if mark.name != entry.name and mark.name in entries
    ]
    partly.sort(key=lambda mark: (-reached[mark], mark.name))
    for mark in partly[:_MOST_ORIGINALS]:
        if found.count < length:
            count, digest = _shared_with(entry, entries[mark.name], mark)
            if count >= min(PROOF, length):
                found.extend(count, digest)
    found.is_prefix = bool(cut_short)
    found.is_certain = not cut_short or found.count >= length
    return found


def _compare(cursor: Cursor, marks: list[Mark]) -> tuple[dict[Mark, int], set[Mark]]:
    """Each mark's last checkpoint that matches, and the marks that agree until the file ends."""
    reached = dict.fromkeys(marks, 1)
    agreeing = {mark for mark in marks if mark.count > 1}
    while agreeing and not cursor.passed_tail:
        count = min(at for mark in agreeing for at in mark.checkpoints if at > cursor.count)
        if not cursor.seek(count):
            break
        digest = cursor.digest
        for mark in [mark for mark in agreeing if count in mark.checkpoints]:
            if mark.checkpoints[count] == digest:
                reached[mark] = count
                if count == mark.count:
                    agreeing.remove(mark)
            elif not cursor.is_after_cut:
                agreeing.remove(mark)
    return reached, agreeing


def _shared_with(entry: Entry, original: Entry, mark: Mark) -> tuple[int, str | None]:
    """The number and hash of the marked records of `original` that the file starts with."""
    try:
        same = map(eq, open_records(entry), open_records(original))
        count = sum(takewhile(bool, islice(same, mark.whole)))
        cursor = Cursor(original)
        cursor.seek(count)
        digest = cursor.digest
        cursor.seek(mark.whole)
    except FileChanged:
        return 0, None
    return (count, digest) if cursor.digest == mark.checkpoints[mark.whole] else (0, None)
