"""The labelled rows of an input, in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fdstream._base.arrays import Floats, Ints
from fdstream._base.errors import InputError
from fdstream.monitor.reading import EventReader
from fdstream.parse.events import Events, Names
from fdstream.settings import Settings
from fdstream.streaming.groups import groups
from fdstream.streaming.reader import known_at

FIELDS = ("scores", "labels", "weights", "label_time", "keys", "segments")


@dataclass(frozen=True)
class Labelled:
    """Rows with a label and a weight above 0. Every column is filled, whatever the settings."""

    time: Ints
    label_time: Ints
    scores: Floats
    labels: Floats
    weights: Floats
    keys: Names
    segments: Names

    def __len__(self) -> int:
        return len(self.time)

    @classmethod
    def read(cls, reader: EventReader) -> Self:
        parts = [cls._of(events, reader.settings) for events in reader.events(FIELDS)]
        if not sum(map(len, parts)):
            raise InputError(
                f"there is nothing to evaluate: no row has a label in {reader.settings.label!r} "
                "and a weight above 0"
            )
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*map(_end_to_end, columns))

    @classmethod
    def _of(cls, events: Events, settings: Settings) -> Self:
        assert events.scores is not None and events.labels is not None
        weights = np.ones(len(events)) if events.weights is None else events.weights
        blank = Names.repeated("", len(events))
        rows = np.flatnonzero(~np.isnan(events.labels) & (weights > 0))
        return cls(
            events.time[rows],
            known_at(events, settings)[rows],
            events.scores[rows],
            events.labels[rows],
            weights[rows],
            (events.keys or blank)[rows],
            (events.segments or blank)[rows],
        )

    @cached_property
    def rows_by_key(self) -> list[Ints]:
        return [rows for _, rows in groups_of(self.keys.codes)]

    def as_input(self, settings: Settings) -> tuple[pa.Table, Settings]:
        """A table of the columns that these settings use, and the settings that read it."""
        members = {f"score_{i}": s for i, s in enumerate(self.scores.reshape(len(self), -1).T)}
        used = {
            "label": self.labels,
            "timestamp": pa.array(self.time, pa.timestamp("us")),
            "label_time": pa.array(self.label_time, pa.timestamp("us")),
            "weight": self.weights,
            "key": _as_arrow(self.keys),
            "segment": _as_arrow(self.segments),
        }
        used = {name: column for name, column in used.items() if getattr(settings, name)}
        renamed: dict[str, Any] = {name: name for name in used}
        plain = replace(settings, score=list(members), positive=None, time_format=None, **renamed)
        return pa.table(members | used), plain


def groups_of(column: NDArray[np.integer[Any]]) -> list[tuple[int, Ints]]:
    """Each distinct value, ascending, with the positions that hold it."""
    positions = np.arange(len(column))
    return [(value, positions[rows]) for value, rows in groups(column)]


def _end_to_end(pieces: Sequence[Any]) -> Any:
    return Names.joined(pieces) if isinstance(pieces[0], Names) else np.concatenate(pieces)


def _as_arrow(names: Names) -> pa.Array:
    return pa.DictionaryArray.from_arrays(names.codes, pa.array(names.names, pa.string()))
