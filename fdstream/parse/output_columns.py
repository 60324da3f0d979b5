"""The columns that calibration adds to a row, and what becomes of input columns so named."""

from collections.abc import Collection

import pyarrow as pa

PROBABILITY, STATUS, MODEL_TIME = ADDED = ("probability", "calibration_status", "model_time")
ADDED_SCHEMA = pa.schema(
    {PROBABILITY: pa.float64(), STATUS: pa.string(), MODEL_TIME: pa.timestamp("us", "UTC")}
)


def displaced(name: str, names: Collection[str]) -> str:
    """The name under which one of the input's columns, `names`, leaves.

    >>> displaced("probability", ["probability"]), displaced("score", ["score"])
    ('input_probability', 'score')
    """
    if name in ADDED:
        name = f"input_{name}"
        while name in names:
            name = f"input_{name}"
    return name
