"""Taking a save apart into the state that a job begins with, and building the next from parts."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any, TypeAlias, TypeVar

from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.compatibility import shape_of
from fdstream.streaming.join import Join
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.metrics_state import MetricsState
from fdstream.streaming.save import Save, kept_at
from fdstream.streaming.windowed_state import Snapshot

S = TypeVar("S", KeyState, MetricsState)
StateType: TypeAlias = type[KeyState] | type[MetricsState]


class SaveBuilder:
    """For a job that begins from the `earlier` save, if any, and keeps its ids in `buckets`."""

    def __init__(self, earlier: Save | None, settings: Settings, buckets: int = 1) -> None:
        self.earlier, self._settings, self._buckets = earlier, settings, buckets
        self.clock = earlier.as_of if earlier else rules.NEVER

    def earlier_keys(self, kind: StateType) -> Mapping[str, Snapshot]:
        return self._learning if kind is KeyState else self._metrics

    def earlier_state(self, kind: type[S], key: str) -> S:
        saved = self.earlier_keys(kind).get(key)
        state = kind.restore(saved, self._settings) if saved else kind(self._settings, key)
        if self.clock != rules.NEVER:  # a key with nothing due was not told how far time had come
            window, first = self.clock // self._settings.window_us, state.pending.first
            state.now = max(state.now, window if first is None else min(first, window))
        return state

    def earlier_join(self, kind: StateType, bucket: int = 0) -> Join:
        save = self.earlier
        data = save and (save.join if kind is KeyState else save.metrics and save.metrics["join"])
        join = Join.from_bytes(data, self._settings) if data else Join(self._settings)
        if self._buckets > 1:
            join.keep_bucket(bucket, self._buckets)
        return join

    def build(
        self, as_of: int, snapshots: Iterable[Snapshot], has_metrics: bool, **fields: Any
    ) -> Save:
        """The earlier save with these snapshots, and these `fields` of `Save`, in place."""
        earlier, settings = self.earlier, self._settings
        parts: dict[str, dict[str, Snapshot]] = defaultdict(dict)
        for snapshot in snapshots:
            parts[snapshot.kind][snapshot.name] = snapshot
        if earlier is not None:
            kept = ("fingerprints", "files", "read_to", "live")
            fields = {name: getattr(earlier, name) for name in kept} | fields
        if has_metrics:
            states = self._metrics | parts[MetricsState.KIND]
            fields["metrics"] = {
                "keepers": [each.data for each in states.values()],
                "join": self._whole_join(MetricsState, parts[MetricsState.JOIN_KIND]),
            }
        keys = self._learning | parts[KeyState.KIND]
        return Save(
            shape=shape_of(settings),
            as_of=as_of,
            earlier_as_of=self.clock,
            kept_from=kept_at(as_of, earlier, settings),
            ignored=settings.ignored_us,
            keys=[(key, each.data, list(each.models)) for key, each in keys.items()],
            join=self._whole_join(KeyState, parts[KeyState.JOIN_KIND]),
            **fields,
        )

    def _whole_join(self, kind: StateType, parts: dict[str, Snapshot]) -> bytes | None:
        if not self._settings.id:
            return None
        if self._buckets == 1 and parts:
            return parts["0"].data
        whole = Join(self._settings)
        for bucket in range(self._buckets):
            if part := parts.get(str(bucket)):
                whole.absorb(Join.from_bytes(part.data, self._settings))
            else:
                whole.absorb(self.earlier_join(kind, bucket))
        return whole.to_bytes()

    @cached_property
    def _learning(self) -> dict[str, Snapshot]:
        keys = self.earlier.keys if self.earlier else ()
        return {key: Snapshot(KeyState.KIND, key, data, models) for key, data, models in keys}

    @cached_property
    def _metrics(self) -> dict[str, Snapshot]:
        states = self.earlier.metrics["keepers"] if self.earlier and self.earlier.metrics else ()
        return {each.name: each for each in map(MetricsState.snapshot_of, states)}
