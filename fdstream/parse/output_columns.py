"""The columns that calibration adds to a row, and what becomes of input columns so named."""

from collections.abc import Collection

import pyarrow as pa

DISPLACED_PREFIX = "input_"
PROBABILITY, STATUS, MODEL_TIME = ADDED = ("probability", "calibration_status", "model_time")
ADDED_SCHEMA = pa.schema(
    {PROBABILITY: pa.float64(), STATUS: pa.string(), MODEL_TIME: pa.timestamp("us", "UTC")}
)


def output_name(name: str, names: Collection[str]) -> str:
    """The output's name for one of the input's columns, `names`.

    >>> output_name("probability", ["probability"]), output_name("score", ["score"])
    ('input_probability', 'score')
    """
    if name in ADDED:
        name = DISPLACED_PREFIX + name
        while name in names:
            name = DISPLACED_PREFIX + name
    return name
