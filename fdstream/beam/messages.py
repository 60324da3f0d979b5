"""What the steps send each other. These bytes also wait in state, so they are stored formats."""

import json
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from fdstream._base.codec import Format
from fdstream.parse.events import COLUMNS, Events
from fdstream.streaming import rules
from fdstream.streaming.history import WindowModel
from fdstream.streaming.key_state import Change
from fdstream.streaming.updates import E, Update, update_from_fields

Message = tuple[bytes, bytes]
"""An address and a value. Both are bytes, so that no coder can change under a savepoint."""

ROWS = b"P"
"""Begins a message that holds a `RowBatch`, where a model could also come."""

_MODEL = struct.Struct("<cq")
_EVENTS = Format("events", defaults=dict.fromkeys(COLUMNS))
_KEY_MESSAGE = Format(
    "note",
    *("latest", "requests", "encoded_lessons", "encoded_change"),
    defaults={"arrival": rules.NEVER},
)
IDS = Format(
    "ids",
    *("is_labels", "events", "untaught"),
    defaults={"arrival": rules.NEVER},
    # In version 1, a score's updates had gone to the learner already.
    migrations=[lambda fields: fields | {"untaught": False}],
)
"""Scores or labels for one bucket of a join. "untaught" scores are yet to reach the learner."""


def address(*parts: str | int) -> bytes:
    return json.dumps(parts).encode()


def parts_of(address: bytes) -> list[Any]:
    parts: list[Any] = json.loads(address)
    return parts


@dataclass(frozen=True, kw_only=True)
class KeyMessage:
    """Input for one key's learning or metrics. Updates stay encoded until they are needed."""

    latest: int = rules.NEVER
    """The latest window that its rows are in."""
    arrival: int = rules.NEVER
    """Their arrival window, in a live job that saves."""
    requests: Sequence[tuple[int, int]] = ()
    """Each window and shard that has rows, and so needs that window's model."""
    encoded_updates: Sequence[list[Any]] = ()
    change: Change | None = None

    @classmethod
    def of(cls, updates: Iterable[Update[E]], arrival: int = rules.NEVER) -> Self:
        return cls(encoded_updates=[update.to_fields() for update in updates], arrival=arrival)

    def updates(self, evidence: type[E]) -> list[Update[E]]:
        return [update_from_fields(fields, evidence) for fields in self.encoded_updates]

    def to_bytes(self) -> bytes:
        change = self.change
        return _KEY_MESSAGE.pack(
            latest=self.latest,
            arrival=self.arrival,
            requests=self.requests,
            encoded_lessons=self.encoded_updates,
            encoded_change=change and (change[0], change.model and change.model.encoded, change[2]),
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        fields, change = _KEY_MESSAGE.unpack(data), None
        if fields["encoded_change"]:
            window, model, feed_dead = fields["encoded_change"]
            change = Change(window, model and WindowModel(window, model), feed_dead)
        return cls(
            latest=fields["latest"],
            arrival=fields["arrival"],
            requests=fields["requests"],
            encoded_updates=fields["encoded_lessons"],
            change=change,
        )


def encode_events(events: Events) -> bytes:
    return _EVENTS.pack(**events.to_fields())


def decode_events(data: bytes) -> Events:
    return Events.from_fields(_EVENTS.unpack(data))


def encode_model(model: WindowModel) -> bytes:
    return _MODEL.pack(b"A", model.window) + model.encoded


def decode_model(data: bytes) -> WindowModel:
    return WindowModel(_MODEL.unpack_from(data)[1], data[_MODEL.size :])
