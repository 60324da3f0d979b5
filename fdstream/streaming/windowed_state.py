"""What a key's learning state and its metrics state share, so that one driver can run either."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import ClassVar, Generic, NamedTuple, Self

from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.pending_updates import PendingUpdates
from fdstream.streaming.updates import E, Update

LEARNING, METRICS = "learning", "metrics"


class Snapshot(NamedTuple):
    """One part of a save."""

    kind: str
    name: str
    """The key, the bucket of ids or the input that it is about."""
    data: bytes
    models: Sequence[tuple[int, bytes]] = ()


class WindowedState(ABC, Generic[E]):
    """Takes one key's updates in any order, and applies them a window at a time."""

    KIND: ClassVar[str]
    """Of its snapshots."""
    JOIN_KIND: ClassVar[str]
    """Of the snapshots of the join that feeds it."""

    def __init__(self, settings: Settings, key: str) -> None:
        self.settings, self.key = settings, key
        self.now = rules.NEVER
        """The updates of earlier windows have been applied, and no others."""
        self.pending: PendingUpdates[E] = PendingUpdates()

    @staticmethod
    @abstractmethod
    def evidence() -> type[E]: ...

    @staticmethod
    @abstractmethod
    def score_updates(
        scores: Events, settings: Settings, counts: Counter[str]
    ) -> Iterator[Update[E]]: ...

    @staticmethod
    @abstractmethod
    def label_updates(
        labelled: Events, settings: Settings, counts: Counter[str]
    ) -> Iterator[Update[E]]: ...

    @staticmethod
    def to_join(scores: Events) -> Events:
        """The columns to keep until the labels come."""
        return scores

    @abstractmethod
    def add(self, updates: Iterable[Update[E]], clock: int, counts: Counter[str]) -> None: ...

    @abstractmethod
    def snapshot(self) -> Snapshot: ...

    @classmethod
    @abstractmethod
    def restore(cls, snapshot: Snapshot, settings: Settings) -> Self: ...
