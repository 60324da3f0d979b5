"""Lessons that wait for their window to close."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic

from sortedcontainers import SortedDict

from fdstream.streaming.updates import E, Kind, Update, lesson_from_fields

# Merging in one go is cheaper than one by one, but what waits to be merged must stay bounded.
_MOST_PIECES = 32


class PendingUpdates(Generic[E]):
    """Holds one merged lesson per window, kind and cohort, whatever the order of arrival."""

    def __init__(self) -> None:
        self._windows: SortedDict[int, dict[tuple[Kind, int], list[Update[E]]]] = SortedDict()

    def add(self, lesson: Update[E]) -> None:
        slots = self._windows.setdefault(lesson.window, {})
        pieces = slots.setdefault((lesson.kind, lesson.cohort), [])
        pieces.append(lesson)
        if len(pieces) >= _MOST_PIECES:
            pieces[:] = [_merged(pieces)]

    @property
    def first(self) -> int | None:
        """The earliest window that has a lesson."""
        return next(iter(self._windows), None)

    def pop_before(self, end: int) -> Iterator[tuple[int, list[Update[E]]]]:
        """Remove the windows before `end`, giving each with its lessons, in order."""
        while (window := self.first) is not None and window < end:
            yield window, self._pop(window)

    def __iter__(self) -> Iterator[Update[E]]:
        for slots in self._windows.values():
            yield from map(_merged, slots.values())

    def compact(self) -> None:
        """Merge now, to free memory."""
        for slots in self._windows.values():
            for pieces in slots.values():
                pieces[:] = [_merged(pieces)]

    def to_fields(self) -> list[list[Any]]:
        return [lesson.to_fields() for lesson in self]

    @classmethod
    def from_fields(cls, fields: Iterable[list[Any]], evidence: type[E]) -> "PendingUpdates[E]":
        agenda: PendingUpdates[E] = PendingUpdates()
        for lesson in fields:
            agenda.add(lesson_from_fields(lesson, evidence))
        return agenda

    def _pop(self, window: int) -> list[Update[E]]:
        slots = self._windows.pop(window)
        return [_merged(slots[slot]) for slot in sorted(slots)]


def _merged(pieces: list[Update[E]]) -> Update[E]:
    if len(pieces) == 1:
        return pieces[0]
    parts = [piece.evidence for piece in pieces if piece.evidence is not None]
    evidence = type(parts[0]).merged(parts) if parts else None
    return pieces[0]._replace(rows=sum(piece.rows for piece in pieces), evidence=evidence)
