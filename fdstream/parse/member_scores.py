"""An ensemble's scores, from an array or from named columns."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fdstream._base.arrays import Floats
from fdstream._base.errors import InputError
from fdstream.parse.array_inputs import as_numbers


def column_names(scores: Any) -> tuple[str, ...]:
    """The names in a DataFrame, an Arrow table or a dict; none for anything else."""
    if isinstance(scores, Mapping):
        names = tuple(scores)
    else:
        names = tuple(getattr(scores, "column_names", getattr(scores, "columns", ())))
    usable = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return names if usable else ()


def member_scores(scores: Any, members: Sequence[str]) -> Floats:
    """Scores with the members along the last axis. Named columns are found by name."""
    if members and hasattr(scores, "to_dict") and np.ndim(scores) == 1 and members[0] in scores:
        scores = scores.to_dict()  # one row of a DataFrame
    names = column_names(scores)
    if not names:
        return as_numbers(scores, "scores")
    if absent := [member for member in members if member not in names]:
        raise InputError(f"the score columns {absent} are missing; there are {list(names)}")
    columns = [as_numbers(scores[name], f"the scores in {name!r}") for name in members or names]
    if len({column.shape for column in columns}) > 1:
        raise InputError("the score columns must all have the same length")
    return np.stack(columns, axis=-1)
