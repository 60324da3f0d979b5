"""Where a live job was in one of its sources, as its save records it."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from fdstream._base.arrays import Flags, Ints
from fdstream._base.codec import Fields, Record
from fdstream.streaming import rules

_RECORD = Record("source", "position", "watermark", "seen", "unread", "rereading")


class Rereading(NamedTuple):
    """A runner knows no offsets, so its save says by time what to read again."""

    start: int | None
    """The source's time of the first message that the save may lack; None given offsets."""
    as_of: int
    lag: int

    def is_saved(self, times: Ints, source_times: Ints) -> Flags:
        saved: Flags = np.maximum(times, source_times - self.lag) < self.as_of
        return saved


@dataclass(frozen=True, kw_only=True)
class SourceState:
    source: str
    """Its URI, without the parts that do not identify it."""
    position: Any = None
    """As the source gave it."""
    watermark: int = rules.NEVER
    seen: dict[str, int] = field(default_factory=dict)
    """What a watermark that follows the rows has learned of them."""
    unread: bytes = b""
    """Rows from before the position that are not in the save, as JSON Lines."""
    rereading: Rereading | None = None

    @property
    def can_seek(self) -> bool:
        """Whether it can be read again from a time."""
        return self.source.startswith("kafka://")

    @property
    def is_saved(self) -> bool:
        return self != SourceState(source=self.source)

    @property
    def follows_rows_read(self) -> bool:
        """Whether repeats are the exception from here. A pipe can be sent anything."""
        is_at_start = self.can_seek and self.watermark == rules.NEVER
        return self.is_saved and self.source != "-" and not is_at_start

    def to_fields(self) -> Fields:
        return _RECORD.of(self)

    @classmethod
    def from_fields(cls, fields: Fields) -> Self:
        fields = cls(source="").to_fields() | fields
        rereading = fields["rereading"] and Rereading(*fields["rereading"])
        return cls(**_RECORD.arguments(fields | {"rereading": rereading}))
