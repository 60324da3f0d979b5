"""Everything about one `Calibrate` that its workers need."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from fdstream._base import codec
from fdstream.beam.messages import Answer
from fdstream.beam.shelf import Shelf
from fdstream.io.saves import read_save
from fdstream.settings import Layout, Settings
from fdstream.streaming import rules
from fdstream.streaming.extent import Extent
from fdstream.streaming.history import History
from fdstream.streaming.join import Join
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.metrics_state import MetricsState
from fdstream.streaming.migration import opened, with_held_added
from fdstream.streaming.save import Save
from fdstream.streaming.time_histogram import TimeHistogram


class WarmStart(NamedTuple):
    """A save, with its parts by key."""

    save: Save
    timelines: dict[str, tuple[bytes, list[tuple[int, bytes]]]]
    keepers: dict[str, bytes]


@lru_cache(maxsize=2)
def _load(path: str, settings: Settings, input_start: int | None, live: bool) -> WarmStart:
    save = opened(read_save(path), settings, input_start)
    save = with_held_added(save, settings) if live else save
    keepers = save.metrics["keepers"] if save.metrics else ()
    return WarmStart(
        save,
        {key: (timeline, models) for key, timeline, models in save.keys},
        {codec.unpack("scorekeeper", data)["key"]: data for data in keepers},
    )


@dataclass(frozen=True)
class Plan:
    settings: Settings
    layout: Layout
    live: bool
    name: str
    """The transform's full label."""
    warm_start: str | None
    """The file of a save. Each worker reads it once, and only for keys that have no state yet."""
    saves: bool = False
    """Whether a later run is expected to continue from this one."""
    input_start: int | None = None
    """As `migration.opened` takes it."""
    warm_start_clock: int = rules.NEVER
    shelf: Shelf = field(default_factory=Shelf)

    @property
    def has_vault(self) -> bool:
        settings = self.settings
        delays = settings.delay_us or settings.label_time or settings.silence == "negative"
        return self.live and bool(delays)

    @property
    def start(self) -> WarmStart | None:
        if not self.warm_start:
            return None
        return _load(self.warm_start, self.settings, self.input_start, self.live)

    @property
    def save(self) -> Save | None:
        return self.start.save if self.start else None

    def due(self, window: int) -> int:
        """The watermark at which this window's model is fitted."""
        return rules.start(self.settings, window) + self.settings.lag_us

    def extent(self, times: TimeHistogram) -> Extent:
        if (save := self.save) is not None:
            save.check_can_serve(times, self.settings)
        held = save.held_events if save else None
        return Extent.of(times, self.settings, self.warm_start_clock, held, self.saves)

    def first_timeline(self, key: str) -> tuple[KeyState, History[Answer]]:
        """What a key starts with."""
        saved = self.start.timelines.get(key) if self.start else None
        timeline = KeyState(self.settings, key)
        if saved is not None:
            timeline = KeyState.from_bytes(saved[0], self.settings)
        timeline.now = self._now(timeline)
        return timeline, History(
            (at, Answer(at, model)) for at, model in (saved[1] if saved else ())
        )

    def first_keeper(self, key: str) -> MetricsState:
        keeper = MetricsState(self.settings, key)
        if self.start and key in self.start.keepers:
            keeper = MetricsState.from_bytes(self.start.keepers[key], self.settings)
        keeper.now = self._now(keeper)
        return keeper

    def first_join(self, bucket: int, for_metrics: bool) -> Join:
        """What a bucket of ids starts with."""
        save = self.save
        data = save and (save.metrics and save.metrics["join"] if for_metrics else save.join)
        if not data:
            return Join(self.settings)
        join = Join.from_bytes(data, self.settings)
        join.keep_bucket(bucket, self.layout.id_buckets)
        return join

    def _now(self, state: KeyState | MetricsState) -> int:
        """A key that had nothing due was not told how far the save's clock had come."""
        if self.warm_start_clock == rules.NEVER:
            return state.now
        window, first = self.warm_start_clock // self.settings.window_us, state.agenda.first
        return max(state.now, window if first is None else min(first, window))
