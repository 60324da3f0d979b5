"""Arrow's values as Python's, which cannot hold every time."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from fdstream.parse.arrow_types import periods_as_times


def to_values(array: pa.Array) -> list[Any]:
    """A time outside the years 1 to 9999 is text."""
    with suppress(OverflowError, ValueError):
        return list(array.to_pylist())
    return list(map(_to_value, array))


def to_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    columns = map(to_values, map(periods_as_times, batch.schema, batch.columns))
    names = batch.schema.names
    return [dict(zip(names, values, strict=True)) for values in zip(*columns, strict=True)]


def far_time(time: pa.Scalar) -> str:
    """DuckDB and PostgreSQL store an infinite time as the furthest that the type holds."""
    if abs(time.value) >= 2 ** (time.type.bit_width - 1) - 1:
        return "infinity" if time.value > 0 else "-infinity"
    unit: Any = getattr(time.type, "unit", "D" if time.type == pa.date32() else "ms")
    text = str(np.datetime64(time.value, unit)).removesuffix(".000000").removesuffix(".000")
    return text + "Z" * bool(getattr(time.type, "tz", None))


def _to_value(scalar: pa.Scalar) -> Any:
    with suppress(OverflowError, ValueError):
        return scalar.as_py()
    if isinstance(scalar, pa.StructScalar):
        return {name: _to_value(field) for name, field in scalar.items()}
    if isinstance(scalar, pa.MapScalar):
        return list(zip(*map(to_values, scalar.values.flatten()), strict=True))
    if isinstance(scalar, pa.ListScalar):
        return to_values(scalar.values)
    if isinstance(scalar, pa.DictionaryScalar | pa.ExtensionScalar):
        return _to_value(scalar.value)
    return scalar.value if isinstance(scalar, pa.DurationScalar) else far_time(scalar)
