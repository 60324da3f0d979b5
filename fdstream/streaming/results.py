"""Carrying each row's result from the first reading of bounded input to the second."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

import numpy as np
import pyarrow as pa

from fdstream._base.arrays import Flags, Ints
from fdstream._base.errors import InputError
from fdstream._base.external_sort import Cursor, Sorter, concatenate
from fdstream.streaming import rules
from fdstream.streaming.predictions import STATUSES, Predictions

Calibrated = tuple[pa.RecordBatch, Flags]
"""Rows with their results, and which of them are rejected."""


def numbered(
    batches: Iterable[pa.RecordBatch], first: int = 0
) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Each batch with the position of its first row."""
    for batch in batches:
        yield first, batch
        first += len(batch)


def rejected_rows(batch: pa.RecordBatch, rejected: list[tuple[int, str]]) -> pa.RecordBatch:
    """These rows of the batch, each with its reason in its status."""
    positions, reasons = zip(*rejected, strict=True)
    statuses: dict[str, int] = {}
    return _refusals(reasons, statuses).onto_batch(batch.take(list(positions)), list(statuses))


def all_rejected(what: str, reasons: Counter[str], columns: Iterable[str]) -> InputError:
    causes = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common(3))
    names = ", ".join(map(str, columns))
    return InputError(f"every {what} was rejected: {causes}. The columns are {names}")


def input_changed() -> InputError:
    return InputError("the input changed between its two readings")


def _refusals(reasons: Sequence[str], statuses: dict[str, int]) -> Predictions:
    served = Predictions.expired(len(reasons))
    served.statuses[:] = [statuses.setdefault(f"rejected: {why}", len(statuses)) for why in reasons]
    return served


class Results:
    """Each input row's result, taken in any order and given back in the input's."""

    def __init__(self, file: IO[bytes]) -> None:
        self.reasons: Counter[str] = Counter()
        self._statuses = {status: code for code, status in enumerate(STATUSES)}
        self._sorter = Sorter("position", file)

    def add(self, positions: Ints, served: Predictions) -> None:
        self._sorter.add({"position": positions, **vars(served)})

    def add_rejected(self, rejected: list[tuple[int, str]], offset: int = 0) -> None:
        if rejected:
            positions, reasons = zip(*rejected, strict=True)
            self.reasons.update(reasons)
            self.add(np.array(positions) + offset, _refusals(reasons, self._statuses))

    def onto(self, batches: Iterable[tuple[int, pa.RecordBatch]]) -> Iterator[Calibrated]:
        """Add the results to the input's batches, each given with its first row's position."""
        cursor = Cursor(iter(self._sorter), "position")
        for position, batch in batches:
            pieces = list(cursor.before(position + len(batch)))
            columns = (
                concatenate(pieces) if pieces else {"position": (), **vars(Predictions.expired(0))}
            )
            if len(columns.pop("position")) != len(batch):
                raise input_changed()
            served = Predictions(**columns)
            yield served.onto_batch(batch, list(self._statuses)), served.statuses >= len(STATUSES)
        if next(cursor.before(rules.FOREVER), None) is not None:
            raise input_changed()
