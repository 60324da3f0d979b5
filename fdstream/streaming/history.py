"""Which model serves each recent window of one key."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Generic, Self, TypeVar

from sortedcontainers import SortedDict

from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.groups import Rows
from fdstream.streaming.predictions import Predictions

T = TypeVar("T")

# The models that are kept only for late files: for one calibrator, and for each of many keys.
_MOST_OLD, _MOST_OLD_PER_KEY = 168, 7

_decode = lru_cache(maxsize=64)(Model.from_bytes)


class WindowModel:
    """A model and the first window that it serves. It is encoded or decoded only when needed."""

    def __init__(self, window: int, model: Model | bytes = b"") -> None:
        self.window, self._model = window, model

    @cached_property
    def encoded(self) -> bytes:
        return self._model if isinstance(self._model, bytes) else self._model.to_bytes()

    @cached_property
    def decoded(self) -> Model | None:
        if isinstance(self._model, bytes):
            return _decode(self._model) if self._model else None
        return self._model

    def serve(self, into: Predictions, rows: Rows, events: Events, settings: Settings) -> None:
        """Fill these `rows`, whose events are `events`."""
        if self.window != EXPIRED.window:
            into.fill(rows, self.decoded, events, settings)


COLD, EXPIRED = WindowModel(rules.NEVER), WindowModel(rules.FOREVER)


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

    def __iter__(self) -> Iterator[tuple[int, T]]:
        yield from self._entries.items()

    def __len__(self) -> int:
        return len(self._entries)


class ModelHistory(History[WindowModel]):
    def choose(self, window: int, oldest: int) -> WindowModel:
        """What serves this window, if `oldest` is the first that has not expired."""
        return (self.at(window) or COLD) if window >= oldest else EXPIRED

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

    def to_fields(self) -> list[tuple[int, bytes]]:
        return [(window, model.encoded) for window, model in self]

    @classmethod
    def from_fields(cls, fields: Iterable[tuple[int, bytes]]) -> Self:
        return cls((window, WindowModel(window, data)) for window, data in fields)
