"""Which model served, or will serve, each recent window."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Generic, TypeVar

from sortedcontainers import SortedDict

from fdstream.settings import Settings
from fdstream.streaming import rules

T = TypeVar("T")

# The models that are kept only for late files: for one calibrator, and for each of many keys.
_MOST_OLD, _MOST_OLD_PER_KEY = 168, 7


class History(Generic[T]):
    """Values by the first window to which each applies. One applies until the next does."""

    def __init__(self, entries: Iterable[tuple[int, T]] = ()) -> None:
        self._entries: SortedDict[int, T] = SortedDict(entries)

    def add(self, window: int, value: T) -> None:
        self._entries[window] = value

    def at(self, window: int) -> T | None:
        """Never a value from a later window."""
        index = self._entries.bisect_right(window)
        return self._entries.peekitem(index - 1)[1] if index else None

    def forget_before(self, window: int) -> None:
        """Drop what no window from this one on can need."""
        for _ in range(self._entries.bisect_right(window) - 1):
            self._entries.popitem(0)

    def expire(self, settings: Settings, clock: int) -> None:
        """Keep the models that late rows need: all of the recent ones, and older ones at steps."""
        self.forget_before(rules.oldest_open(settings, clock))
        extra = (settings.lateness_us - settings.usual_lateness_us) // settings.window_us
        if (step := -(-extra // (_MOST_OLD_PER_KEY if settings.key else _MOST_OLD))) > 1:
            recent = (clock - settings.usual_lateness_us) // settings.window_us
            old = list(self._entries.irange(maximum=recent))
            for window, following in pairwise(old[1:]):
                if (window - 1) // step == (following - 1) // step:
                    del self._entries[window]

    def __iter__(self) -> Iterator[tuple[int, T]]:
        yield from self._entries.items()

    def __len__(self) -> int:
        return len(self._entries)
