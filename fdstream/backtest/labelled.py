"""The labelled rows of an input, in memory."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fdstream._base.arrays import Floats, Ints
from fdstream._base.errors import InputError
from fdstream.parse.event_reader import EventReader
from fdstream.parse.events import Events, Names
from fdstream.settings import Settings
from fdstream.streaming.groups import groups
from fdstream.streaming.reader import known_at

_FIELDS = ("scores", "labels", "weights", "label_time", "keys", "segments")


@dataclass(frozen=True, kw_only=True)
class LabelledEvents(Events):
    """Rows with a label and a weight above 0. These columns are filled, whatever the settings."""

    scores: Floats
    labels: Floats
    weights: Floats
    label_time: Ints
    keys: Names
    segments: Names

    @classmethod
    def read(cls, reader: EventReader) -> Self:
        parts = []
        for events in reader.events(_FIELDS):
            blank = Names.repeated("", len(events))
            columns: dict[str, Any] = {"keys": blank, "segments": blank}
            columns["weights"] = np.ones(len(events))
            columns["label_time"] = known_at(events, reader.settings)
            part = cls(**columns | events.columns())
            parts.append(part[~np.isnan(part.labels) & (part.weights > 0)])
        if not len(whole := cls.joined(parts)):
            raise InputError(
                f"there is nothing to evaluate: no row has a label in {reader.settings.label!r} "
                "and a weight above 0"
            )
        # Sorted names keep the folds of a cross-validation the same however the input is batched.
        return whole.replace(keys=Names.joined([whole.keys]))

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


def _as_arrow(names: Names) -> pa.Array:
    return pa.DictionaryArray.from_arrays(names.codes, pa.array(names.names, pa.string()))
