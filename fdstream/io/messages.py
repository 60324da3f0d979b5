"""What every live source and sink has in common. A message is one JSON object in UTF-8."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fdstream._base.arrays import Ints
from fdstream._base.errors import InputError
from fdstream.parse.json_lines import MAX_DEPTH, is_too_deep, to_object, to_objects

Row = dict[str, Any]

RowTimes = Callable[[list[Row]], Ints]
"""Gives each row's time in microseconds, or `rules.NEVER`."""

MOST_MESSAGES = 10_000
"""In one poll: enough to hide the cost per batch, and few enough to answer within a second."""


@dataclass(frozen=True)
class Polled:
    rows: list[Row] = field(default_factory=list)
    times: Ints | None = None
    """The broker's time for each row. Pipes and files have none."""
    malformed: list[tuple[bytes, str]] = field(default_factory=list)
    """The messages that are not rows, each with the reason."""
    watermark: int | None = None
    """The broker's time before which no more rows are expected, if there is an estimate yet."""
    caught_up: bool = True
    """Whether nothing more was waiting to be read."""
    idle: bool = False
    """Whether a broker is caught up and has been quiet for a while."""
    ended: bool = False
    skipped: int = 0
    """How many messages were left out because they had been read before."""
    malformed_keys: list[bytes | None] = field(default_factory=list)
    """The key of each of `malformed`, from a source that keeps keys."""


class Source(ABC):
    @abstractmethod
    def poll(self, timeout: float) -> Polled:
        """What has arrived. Waits, for at most `timeout` seconds, only if nothing has."""

    def drain(self) -> Polled:
        """What was read but held back. Call it when the job is stopped, before `position`."""
        return Polled()

    def position(self) -> Any:
        """Plain JSON data from which `open_source` continues just after the last poll."""
        return None

    def commit(self) -> None:  # noqa: B027 (only brokers need it)
        """Tell the broker that all that was polled is safe and need not be sent again."""

    def close(self) -> None:  # noqa: B027 (only brokers need it)
        """Let go of connections. This does not commit."""


class Sink(ABC):
    @abstractmethod
    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        """Send rows on their way at once."""

    @abstractmethod
    def flush(self) -> None:
        """Return once all that was written is durable, or raise."""

    def close(self) -> None:
        self.flush()


def decode(payload: bytes) -> Row | str:
    """The row in a message, or the reason that it holds none.

    >>> decode(b'{"score": 0.3}'), decode(b"[0.3]")
    ({'score': 0.3}, 'the message is not a JSON object')
    """
    try:
        row = to_object(payload.decode().removeprefix("\ufeff"))
    except UnicodeDecodeError:
        return "the message is not UTF-8"
    if row is None and is_too_deep(payload):
        return f"the message is nested more than {MAX_DEPTH} deep"
    return "the message is not a JSON object" if row is None else row


def decode_all(payloads: Sequence[bytes], times: Sequence[int] | None = None) -> Polled:
    rows, stamps = to_objects(payloads), None if times is None else np.array(times, np.int64)
    if None not in rows:
        return Polled(rows, stamps)
    rows = [decode(text) if row is None else row for text, row in zip(payloads, rows, strict=True)]
    malformed = [pair for pair in zip(payloads, rows, strict=True) if isinstance(pair[1], str)]
    kept = [at for at, row in enumerate(rows) if not isinstance(row, str)]
    return Polled([rows[at] for at in kept], None if stamps is None else stamps[kept], malformed)


def saved(position: Any, source: str, default: Any) -> Any:
    """The content of a position, which is `{the source's name: content}`."""
    if position is None:
        return default
    if source not in position:
        raise InputError(f"the save was reading {next(iter(position))}, not {source}")
    return position[source]


def wall_clock() -> int:
    return time.time_ns() // 1000
