"""Every key's state of one kind in one process, behind the join that gives it its labels."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

from sortedcontainers import SortedDict

from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.groups import by_key
from fdstream.streaming.save_builder import S, SaveBuilder
from fdstream.streaming.updates import Update
from fdstream.streaming.windowed_state import Snapshot

_Updates = Callable[[Events, Settings, Counter[str]], Iterable[Update[Any]]]


class KeyedStates(Generic[S]):
    def __init__(
        self, kind: type[S], settings: Settings, saves: SaveBuilder, counts: Counter[str]
    ) -> None:
        self._kind: type[S] = kind
        self._settings, self.counts = settings, counts
        self.states: dict[str, S] = {}
        self.join = saves.earlier_join(kind) if settings.id else None
        self.window = rules.NEVER
        """The earlier windows are closed."""
        self._due: SortedDict[int, set[str]] = SortedDict()
        """By window, the keys that have updates for it, so that idle keys cost nothing."""
        for key in saves.earlier_keys(kind):
            self.states[key] = saves.earlier_state(kind, key)
            self._schedule(self.states[key])

    def __getitem__(self, key: str) -> S:
        if key not in self.states:
            rules.check_keys(len(self.states) + 1, self._settings)
            self.states[key] = self._kind(self._settings, key)
        return self.states[key]

    def add_scores(self, scores: Events, clock: int) -> None:
        if self.join is not None and scores.digests is not None:
            scores = self.join.add_events(self._kind.to_join(scores), self.counts)
        self._add(scores, self._kind.score_updates, clock)

    def add_labels(self, labels: Events, clock: int) -> None:
        if self.join is None:
            self.add_labelled(labels, clock)
        else:
            self.join.add_labels(labels)

    def add_labelled(self, labelled: Events | None, clock: int) -> None:
        if labelled is not None:
            self._add(labelled, self._kind.label_updates, clock)

    def close_before(self, window: int, clock: int, finish: bool = False) -> Iterator[S]:
        """The states that the caller must advance to this window, or through it to `finish`."""
        if self.join is not None:
            start, until = (rules.start(self._settings, at) for at in (window, window + finish))
            self.add_labelled(self.join.advance(start, self.counts, until), clock)
        self.window, keys = window, set[str]()
        while self._due and self._due.peekitem(0)[0] < window + finish:
            keys |= self._due.popitem(0)[1]
        for key in sorted(keys):
            yield self.states[key]
            self._schedule(self.states[key])

    def join_snapshots(self) -> list[Snapshot]:
        return [Snapshot(self._kind.JOIN_KIND, "0", self.join.to_bytes())] if self.join else []

    def _add(self, events: Events, updates: _Updates, clock: int) -> None:
        for key, _, rows in by_key(events):
            state = self[key]
            state.now = max(state.now, self.window)
            state.add(updates(rows, self._settings, self.counts), clock, self.counts)
            self._schedule(state)

    def _schedule(self, state: S) -> None:
        if (window := state.pending.first) is not None:
            self._due.setdefault(window, set()).add(state.key)
