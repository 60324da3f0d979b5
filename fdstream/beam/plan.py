"""Everything about one `Calibrate` that its workers need."""

from dataclasses import dataclass
from functools import lru_cache

from fdstream.beam._runners import DATAFLOW
from fdstream.io.saves import read_save
from fdstream.settings import Layout, Settings
from fdstream.streaming import rules
from fdstream.streaming.extent import Extent
from fdstream.streaming.live_saves import LiveSaves
from fdstream.streaming.migration import opened, with_held_added
from fdstream.streaming.save import Save
from fdstream.streaming.save_builder import SaveBuilder
from fdstream.streaming.time_histogram import TimeHistogram


@lru_cache(maxsize=2)
def _load(
    path: str, settings: Settings, buckets: int, input_start: int | None, live: bool
) -> SaveBuilder:
    save = opened(read_save(path), settings, input_start)
    return SaveBuilder(with_held_added(save, settings) if live else save, settings, buckets)


@dataclass(frozen=True)
class Plan:
    settings: Settings
    layout: Layout
    live: bool
    name: str
    """The transform's full label."""
    warm_start: str | None
    """The file of a save, which each worker reads once."""
    saves: bool = False
    """On bounded input, whether a later run is expected to continue from this one."""
    input_start: int | None = None
    """As `migration.opened` takes it."""
    live_saves: LiveSaves | None = None
    runner: str = ""

    @property
    def builder(self) -> SaveBuilder:
        settings, buckets = self.settings, self.layout.id_buckets
        if self.warm_start is None:
            return SaveBuilder(None, settings, buckets)
        return _load(self.warm_start, settings, buckets, self.input_start, self.live)

    @property
    def save(self) -> Save | None:
        return self.builder.earlier

    @property
    def on_dataflow(self) -> bool:
        return self.runner == DATAFLOW

    @property
    def has_delay_buffer(self) -> bool:
        """A job that saves has none, as each key's snapshot must hold all its pending updates."""
        settings = self.settings
        delays = settings.delay_us or settings.label_time or settings.silence == "negative"
        return self.live and bool(delays) and self.live_saves is None

    def due(self, window: int) -> int:
        """The watermark at which this window's model is fitted."""
        return rules.start(self.settings, window) + self.settings.lag_us

    def extent(self, times: TimeHistogram) -> Extent:
        return Extent.after(self.save, times, self.settings, self.saves)
