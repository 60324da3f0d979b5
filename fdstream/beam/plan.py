"""Everything about one `Calibrate` that its workers need."""

from dataclasses import dataclass, field
from functools import lru_cache

from fdstream.beam.messages import Answer
from fdstream.beam.shelf import Shelf
from fdstream.engine import rules
from fdstream.engine.history import History
from fdstream.engine.join import Join
from fdstream.engine.save import Save
from fdstream.engine.timeline import Timeline
from fdstream.io.saves import read_save
from fdstream.settings import Layout, Settings

_read_save = lru_cache(maxsize=2)(read_save)


@lru_cache(maxsize=2)
def _saved_keys(path: str) -> dict[str, tuple[bytes, list[tuple[int, bytes]]]]:
    return {key: (timeline, models) for key, timeline, models in _read_save(path).keys}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    layout: Layout
    live: bool
    name: str
    """The transform's full label."""
    warm_start: str | None
    """The file of a save. Each worker reads it once, and only for keys that have no state yet."""
    warm_start_clock: int = rules.NEVER
    shelf: Shelf = field(default_factory=Shelf)

    @property
    def has_vault(self) -> bool:
        settings = self.settings
        delays = settings.delay_us or settings.label_time or settings.silence == "negative"
        return self.live and bool(delays)

    @property
    def save(self) -> Save | None:
        return _read_save(self.warm_start) if self.warm_start else None

    def due(self, window: int) -> int:
        """The watermark at which this window's model is fitted."""
        return rules.start(self.settings, window) + self.settings.lag_us

    def first_timeline(self, key: str) -> tuple[Timeline, History[Answer]]:
        """What a key starts with."""
        saved = _saved_keys(self.warm_start).get(key) if self.warm_start else None
        if saved is None:
            return Timeline(self.settings, key), History()
        answers = History((window, Answer(window, model)) for window, model in saved[1])
        return Timeline.from_bytes(saved[0], self.settings), answers

    def first_join(self, bucket: int) -> Join:
        """What a bucket of ids starts with."""
        if self.save is None or self.save.join is None:
            return Join(self.settings)
        join = Join.from_bytes(self.save.join, self.settings)
        join.keep_bucket(bucket, self.layout.id_buckets)
        return join
