"""The three columns that a row gains, and how a model, or the lack of one, fills them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fdstream._base.arrays import Floats, Ints
from fdstream._base.durations import to_datetime
from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.parse.output_columns import (
    ADDED,
    ADDED_SCHEMA,
    MODEL_TIME,
    PROBABILITY,
    STATUS,
    output_name,
)
from fdstream.settings import Settings
from fdstream.streaming.groups import Rows
from fdstream.streaming.rules import NEVER

STATUSES = ("ok", "cold", "expired")
OK, COLD, EXPIRED = range(3)


@dataclass(frozen=True)
class Predictions:
    """The result for each of some rows."""

    probabilities: Floats
    """NaN for null."""
    statuses: NDArray[np.int16]
    """Positions in `STATUSES`."""
    model_times: Ints
    """`NEVER` for null."""

    @classmethod
    def expired(cls, count: int) -> Self:
        """Rows start out expired, and `fill` serves the rest."""
        return cls(np.full(count, np.nan), np.full(count, EXPIRED, np.int16), np.full(count, NEVER))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return parts[0] if len(parts) == 1 else cls(*map(np.concatenate, columns))

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(column[rows] for column in vars(self).values()))

    def fill(self, rows: Rows, model: Model | None, events: Events, settings: Settings) -> None:
        """Serve `events`, which are these rows, by `model`, which is None while cold."""
        assert events.scores is not None
        self.statuses[rows] = COLD if model is None else OK
        if model is not None:
            self.probabilities[rows] = model.predict(events.scores, events.segments)
            self.model_times[rows] = NEVER if model.time is None else model.time
        elif settings.cold == "passthrough":
            self.probabilities[rows] = events.scores

    def put(self, rows: Rows, served: "Predictions") -> None:
        for column, values in zip(vars(self).values(), vars(served).values(), strict=True):
            column[rows] = values

    def count(self, counts: Counter[str]) -> None:
        for code, status in enumerate(STATUSES):
            counts[f"rows_{status}"] += int(np.count_nonzero(self.statuses == code))

    def onto_batch(
        self, batch: pa.RecordBatch, statuses: Iterable[str] = STATUSES
    ) -> pa.RecordBatch:
        texts, codes = pa.array(statuses, pa.string()), self.statuses
        is_uniform = len(codes) and codes.min() == codes.max()
        columns = [
            pa.array(self.probabilities, from_pandas=True),
            pa.repeat(texts[codes[0]], len(codes)) if is_uniform else texts.take(codes),
            pa.array(self.model_times, pa.timestamp("us", "UTC"), mask=self.model_times == NEVER),
        ]
        names = batch.schema.names
        # pandas keeps dtypes in the metadata, and would give a displaced column's to ours.
        fields = [field.with_name(output_name(field.name, names)) for field in batch.schema]
        schema = pa.schema(
            [*fields, *ADDED_SCHEMA], None if set(ADDED) & set(names) else batch.schema.metadata
        )
        return pa.RecordBatch.from_arrays([*batch.columns, *columns], schema=schema)

    def onto_dicts(self, rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
        times = self.model_times.tolist()
        moments = {time: None if time == NEVER else to_datetime(time) for time in set(times)}
        columns = self.probabilities.tolist(), self.statuses.tolist(), times
        results: list[dict[str, Any]] = list(map(dict, rows))
        for row, probability, status, time in zip(results, *columns, strict=True):
            row[PROBABILITY] = None if probability != probability else probability
            row[STATUS] = STATUSES[status]
            row[MODEL_TIME] = moments[time]
        if sum(map(len, results)) < sum(map(len, rows)) + len(ADDED) * len(rows):  # a name clashed
            return self.onto_dicts(
                [{output_name(name, row): row[name] for name in row} for row in rows]
            )
        return results
