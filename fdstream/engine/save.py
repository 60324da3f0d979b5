"""A job's whole state at one moment, in a form that any job can continue from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from fdstream import codec
from fdstream.arrays import Ints
from fdstream.durations import to_datetime
from fdstream.engine import rules
from fdstream.engine.compatibility import check_shape, shape_of
from fdstream.errors import InputError
from fdstream.events import Events
from fdstream.settings import Settings


@dataclass(frozen=True, kw_only=True)
class Save:
    shape: dict[str, Any]
    as_of: int
    """The clock. Labels known later, and ids still waiting for one, are kept unfolded."""
    read_to: dict[str, int]
    """For "scores" and "labels", a time such that every earlier row is part of this save."""
    ignored: tuple[int, int] | None
    keys: list[tuple[str, bytes, list[tuple[int, bytes]]]]
    """Each key, its `Timeline`, and its recent models by first window."""
    join: bytes | None
    metrics: dict[str, Any] | None = None
    partial: bool = False
    """Taken in the middle of a backfill, whose output did not exist yet."""
    live: dict[str, Any] = field(default_factory=dict)
    """A live job's sources and their offsets, and the rows that it had read but not yet served."""

    def to_bytes(self) -> bytes:
        return codec.pack("save", **vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**codec.unpack("save", data))

    def check(self, settings: Settings) -> None:
        """Refuse settings under which this save would be misread."""
        check_shape(self.shape, shape_of(settings))
        if (ignored := settings.ignored_us) is None or tuple(self.ignored or ()) == ignored:
            return
        if self.as_of // settings.window_us > ignored[0] // settings.window_us:
            raise InputError(
                f"this save is as of {to_datetime(self.as_of):%Y-%m-%d %H:%M:%S} UTC, so it has "
                "already learned from the range in ignore_labels; start from an earlier save"
            )


def read_to(earlier: Save | None, times: Mapping[str, int]) -> dict[str, int]:
    """`Save.read_to` for a run that began from `earlier`, and has read its streams to `times`."""
    known = earlier.read_to if earlier else {}
    return known | {stream: max(time, known.get(stream, time)) for stream, time in times.items()}


class Overlap:
    """Keeps rows that a save already holds from being learned a second time."""

    def __init__(self, save: Save | None, stream: str) -> None:
        self._end = save.read_to.get(stream, rules.NEVER) if save else rules.NEVER
        self._cut = save is not None and save.partial
        self._overlaps = False

    def fresh(self, events: Events, times: Ints) -> Events:
        if self._end == rules.NEVER or not len(times) or times.min() > self._end:
            return events
        # Rows of the save's very last instant are new if the input only takes over there.
        self._overlaps |= bool(times.min() < self._end)
        return events[times > self._end if self._overlaps and not self._cut else times >= self._end]
