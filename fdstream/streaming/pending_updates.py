"""Updates that wait for their window to close."""

from collections.abc import Iterable, Iterator
from typing import Any, Generic

from sortedcontainers import SortedDict

from fdstream.streaming.updates import E, Kind, Update, update_from_fields

# Merging in one go is cheaper than one by one, but what waits to be merged must stay bounded.
_MOST_PIECES = 32


class PendingUpdates(Generic[E]):
    """Holds one merged update per window, kind and cohort, whatever the order of arrival."""

    def __init__(self) -> None:
        self._windows: SortedDict[int, dict[tuple[Kind, int], list[Update[E]]]] = SortedDict()

    def add(self, update: Update[E]) -> None:
        slots = self._windows.setdefault(update.window, {})
        pieces = slots.setdefault((update.kind, update.cohort), [])
        pieces.append(update)
        if len(pieces) >= _MOST_PIECES:
            pieces[:] = [_merged(pieces)]

    @property
    def first(self) -> int | None:
        """The earliest window that has an update."""
        return next(iter(self._windows), None)

    def pop_before(self, end: int) -> Iterator[tuple[int, list[Update[E]]]]:
        """Remove the windows before `end`, giving each with its updates, in order."""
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
        return [update.to_fields() for update in self]

    @classmethod
    def from_fields(cls, fields: Iterable[list[Any]], evidence: type[E]) -> "PendingUpdates[E]":
        pending: PendingUpdates[E] = PendingUpdates()
        for update in fields:
            pending.add(update_from_fields(update, evidence))
        return pending

    def _pop(self, window: int) -> list[Update[E]]:
        slots = self._windows.pop(window)
        return [_merged(slots[slot]) for slot in sorted(slots)]


def _merged(pieces: list[Update[E]]) -> Update[E]:
    if len(pieces) == 1:
        return pieces[0]
    parts = [piece.evidence for piece in pieces if piece.evidence is not None]
    evidence = type(parts[0]).merged(parts) if parts else None
    return pieces[0]._replace(rows=sum(piece.rows for piece in pieces), evidence=evidence)
