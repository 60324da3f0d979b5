"""On bounded input, a bundle's lessons are merged before they are shuffled, as a combiner would."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fdstream.beam.messages import Note
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Update

# In numbers of 8 bytes: about 100 MB in all, and 8 MB in a note.
_MOST_HELD, _MOST_IN_A_NOTE = 12 << 20, 1 << 20
_LESSON_OVERHEAD = 150


class Outbox:
    def __init__(self) -> None:
        self._agendas: dict[str, PendingUpdates[Any]] = defaultdict(PendingUpdates)
        self._requests: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._size = 0

    def add(
        self, key: str, lessons: Iterable[Update[Any]], requests: Iterable[tuple[int, int]]
    ) -> Iterator[tuple[str, Note[Any]]]:
        """Gives what must be sent now, to make room."""
        agenda = self._agendas[key]
        self._requests[key].update(requests)
        for lesson in lessons:
            agenda.add(lesson)
            self._size += _size(lesson)
        if self._size > _MOST_HELD:
            for agenda in self._agendas.values():
                agenda.compact()
            self._size = sum(_size(each) for agenda in self._agendas.values() for each in agenda)
            if self._size > _MOST_HELD // 2:
                yield from self.empty()

    def empty(self) -> Iterator[tuple[str, Note[Any]]]:
        """Each key's notes."""
        self._size = 0
        while self._agendas:
            key, agenda = self._agendas.popitem()
            lessons, size = [], 0
            for lesson in agenda:
                lessons.append(lesson.to_fields())
                if (size := size + _size(lesson)) > _MOST_IN_A_NOTE:
                    yield key, Note(encoded_lessons=lessons)
                    lessons, size = [], 0
            yield key, Note(requests=sorted(self._requests.pop(key)), encoded_lessons=lessons)


def _size(lesson: Update[Any]) -> int:
    return _LESSON_OVERHEAD + (lesson.evidence.size if lesson.evidence else 0)
