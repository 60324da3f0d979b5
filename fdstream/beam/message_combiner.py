"""On bounded input, a bundle's updates are merged before they are shuffled, as a combiner would."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from fdstream.beam.messages import KeyMessage
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import Update

# In numbers of 8 bytes: about 100 MB in all, and 8 MB in a message.
_MOST_HELD, _MOST_IN_A_MESSAGE = 12 << 20, 1 << 20
_UPDATE_OVERHEAD = 150


class MessageCombiner:
    def __init__(self) -> None:
        self._pending: dict[str, PendingUpdates[Any]] = defaultdict(PendingUpdates)
        self._requests: dict[str, set[tuple[int, int]]] = defaultdict(set)
        self._size = 0

    def add(
        self, key: str, updates: Iterable[Update[Any]], requests: Iterable[tuple[int, int]]
    ) -> Iterator[tuple[str, KeyMessage]]:
        """Gives what must be sent now, to make room."""
        pending = self._pending[key]
        self._requests[key].update(requests)
        for update in updates:
            pending.add(update)
            self._size += _size(update)
        if self._size > _MOST_HELD:
            for pending in self._pending.values():
                pending.compact()
            self._size = sum(_size(each) for pending in self._pending.values() for each in pending)
            if self._size > _MOST_HELD // 2:
                yield from self.flush()

    def flush(self) -> Iterator[tuple[str, KeyMessage]]:
        """Each key's messages."""
        self._size = 0
        while self._pending:
            key, pending = self._pending.popitem()
            updates, size = [], 0
            for update in pending:
                updates.append(update.to_fields())
                if (size := size + _size(update)) > _MOST_IN_A_MESSAGE:
                    yield key, KeyMessage(encoded_updates=updates)
                    updates, size = [], 0
            yield key, KeyMessage(requests=sorted(self._requests.pop(key)), encoded_updates=updates)


def _size(update: Update[Any]) -> int:
    return _UPDATE_OVERHEAD + (update.evidence.size if update.evidence else 0)
