"""What the stages send each other. These bytes also wait in state, so they are versioned."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Generic, NamedTuple, Self

from fdstream._base import codec
from fdstream.beam.parcels import Scored
from fdstream.beam.shelf import Shelf
from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.key_state import Change
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.updates import E, Update, lesson_from_fields


@dataclass(frozen=True, kw_only=True)
class Note(Generic[E]):
    """News for one key's learner or scorekeeper. Evidence stays encoded until it is needed."""

    latest: int = rules.NEVER
    """The latest window that its rows are in."""
    requests: Sequence[tuple[int, int]] = ()
    """The (window, shard) of each cell that has rows and needs that window's model."""
    encoded_lessons: Sequence[list[Any]] = ()
    encoded_change: tuple[int, bytes | None, bool] | None = None

    def lessons(self, evidence: type[E]) -> list[Update[E]]:
        return [lesson_from_fields(fields, evidence) for fields in self.encoded_lessons]

    def change(self) -> Change | None:
        if self.encoded_change is None:
            return None
        window, model, feed_dead = self.encoded_change
        return Change(window, Model.from_bytes(model) if model else None, feed_dead)

    def to_bytes(self) -> bytes:
        return codec.pack("note", **vars(self))

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**codec.unpack("note", data))


def encode_events(events: Events) -> bytes:
    return codec.pack("events", **events.to_fields())


def decode_events(data: bytes) -> Events:
    return Events.from_fields(codec.unpack("events", data))


PARCEL = b"P"
_ANSWER = struct.Struct("<cq")


class Answer(NamedTuple):
    """The learner's reply to a cell. Of two, the one with the later `window` stands."""

    window: int
    """The first window that the model serves."""
    model: bytes = b""

    def to_bytes(self) -> bytes:
        return _ANSWER.pack(b"A", self.window) + self.model

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(_ANSWER.unpack_from(data)[1], data[_ANSWER.size :])

    def serve(self, key: str, message: bytes, shelf: Shelf, settings: Settings) -> Scored:
        parcel = shelf.take(message[len(PARCEL) :], settings)
        return Scored(key, parcel, self.results(parcel.events, settings))

    def results(self, events: Events, settings: Settings) -> Predictions:
        if self == EXPIRED:
            return Predictions.expired(len(events))
        return Predictions.by(_decoded(self.model) if self.model else None, events, settings)


COLD = Answer(rules.NEVER)
EXPIRED = Answer(rules.FOREVER)

_decoded = lru_cache(maxsize=64)(Model.from_bytes)
