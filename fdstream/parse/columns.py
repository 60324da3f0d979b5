"""Whole columns as numbers, labels or text.

The meaning of a value is defined by the one-value functions in `values` and `labels`. The code
here gets the same answers faster, and calls them for each distinct value that it cannot.
"""

import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fdstream._base.arrays import Flags, Floats
from fdstream.parse import labels
from fdstream.parse.arrow_types import is_list
from fdstream.parse.events import Names, Texts
from fdstream.parse.python_values import to_values
from fdstream.parse.values import NUMBER, to_number, to_text

Column = Any
"""A pyarrow Array, or a list of Python values."""

# Below this many values, a Python loop is quicker than the calls into Arrow.
FEW = 24
_WHOLE = re.compile(r"^(-?[0-9]+)\.0+$")
_ARROW_TYPES = {
    float: pa.float64(),
    int: pa.int64(),
    np.float64: pa.float64(),
    np.int64: pa.int64(),
    bool: pa.bool_(),
    str: pa.string(),
    datetime: pa.timestamp("us", "UTC"),
}


def packed(values: list[Any], least: int = FEW) -> Column:
    """The values as an Arrow array if they are many and of one type, else as they are."""
    if len(values) < least:
        return values
    kinds = set(map(type, values)) - {type(None)}
    if kinds == {int, float}:
        kinds = {float}  # Arrow refuses an integer that this would round
    arrow_type = _ARROW_TYPES.get(kinds.pop()) if len(kinds) == 1 else None
    if arrow_type is not None:
        with suppress(pa.ArrowException, OverflowError, UnicodeError):
            return pa.array(values, arrow_type)
    return values


def plain(array: pa.Array) -> pa.Array:
    """The same values without dictionary, view or extension encodings."""
    if pa.types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if pa.types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if pa.types.is_float16(array.type):
        return array.cast(pa.float32())
    if isinstance(array, pa.Decimal32Array | pa.Decimal64Array):
        return array.cast(pa.decimal128(array.type.precision, array.type.scale))
    if isinstance(array, pa.ExtensionArray):
        if pa.types.is_nested(array.storage.type):  # a tensor, or pandas' interval
            return array.storage
        return pa.array([to_text(value) or None for value in to_values(array)], pa.string())
    return array


def is_text(column: Column) -> bool:
    return isinstance(column, pa.StringArray | pa.LargeStringArray)


def is_numeric(column: Column) -> bool:
    return isinstance(column, pa.lib.IntegerArray | pa.lib.FloatingPointArray)


def as_mask(flags: pa.Array) -> Flags:
    mask: Flags = flags.fill_null(False).to_numpy(zero_copy_only=False)
    return mask


def concatenate(pieces: Sequence[pa.Array | str]) -> pa.Array:
    """Each row's pieces end to end, or null if any is."""
    return pc.binary_join_element_wise(*pieces, "")


def joined(texts: pa.Array) -> pa.Buffer:
    """The bytes of a string array without nulls, end to end and not copied."""
    start, end = offsets_of(texts)[[0, -1]]
    return texts.buffers()[2][start:end] if end > start else pa.py_buffer(b"")


def offsets_of(texts: pa.Array) -> NDArray[Any]:
    """Where each string starts in the array's buffer, and where the last ends."""
    width = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets: NDArray[Any] = np.frombuffer(texts.buffers()[1], width)
    return offsets[texts.offset : texts.offset + len(texts) + 1]


def values_of_rows(column: Column, rows: NDArray[np.intp]) -> list[Any]:
    if isinstance(column, list):
        return [column[row] for row in rows]
    return to_values(column.take(rows))


def distinct(column: Column) -> tuple[list[Any], NDArray[Any]]:
    """Python values and codes such that row i holds `values[codes[i]]`."""
    if isinstance(column, list):
        return column, np.arange(len(column))
    if pa.types.is_nested(column.type) or pa.types.is_null(column.type):
        return distinct(to_values(column))
    encoded = column.dictionary_encode(null_encoding="encode")
    return to_values(encoded.dictionary), encoded.indices.to_numpy()


def each(column: Column, read: Callable[[Any], Any], dtype: type) -> NDArray[Any]:
    """`read` of every value, called once for each distinct one."""
    if isinstance(column, list):
        return np.array([read(value) for value in column], dtype)
    values, codes = distinct(column)
    return each(values, read, dtype).take(codes)


def with_decimal_points(text: pa.Array, decimal: str) -> pa.Array:
    """Text whose numbers Arrow can cast. Beside decimal commas, a point makes no number."""
    if decimal[0] == ".":
        return text
    return pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")


def read_numbers(column: Column, decimal: str) -> Floats:
    """NaN where a value is blank; infinite where it is infinite or no number."""

    def read(value: Any) -> float:
        number = to_number(value, decimal)
        return math.inf if number is None or isinstance(value, bool | np.bool_) else number

    if is_numeric(column := _single_items(column)):
        return _floats(column)
    if isinstance(column, pa.Decimal128Array):
        return _floats(column.cast(pa.string()))  # Arrow's direct cast does not round to nearest
    if not is_text(column):
        return each(column, read, np.float64)
    text = with_decimal_points(column, decimal)
    with suppress(pa.ArrowInvalid):
        # A cast that fails is slow, so the commonest obstacle is cleared first.
        return _floats(_keep(text, pc.not_equal(text, "")))
    text = pc.ascii_trim_whitespace(text)
    numbers = _floats(_keep(text, pc.match_substring_regex(text, f"^{NUMBER}$"))).copy()
    rest = np.isnan(numbers)
    numbers[rest] = each(column.filter(rest), read, np.float64)
    return numbers


def read_labels(column: Column, positive: Any, decimal: str) -> Floats:
    """Unless `positive` is named they are signed, as the meaning of -1 depends on other rows."""
    if is_numeric(column) or isinstance(column, pa.BooleanArray):
        if positive is None:
            return labels.signed_from_numbers(_floats(column))
        return labels.from_numbers(_floats(column), positive)
    if positive is None:
        return each(column, lambda value: labels.to_signed(value, decimal), np.float64)
    return each(column, lambda value: labels.to_label(value, positive, decimal), np.float64)


def read_names(column: Column) -> Names:
    values, codes = distinct(column)
    numbering: dict[str, int] = {}
    merged = [numbering.setdefault(to_text(value), len(numbering)) for value in values]
    if len(numbering) < len(values):
        codes = np.array(merged, np.int32)[codes]
    return Names(codes, list(numbering))


def read_ids(column: Column) -> Texts:
    """The text 7.0 is 7, since pandas writes whole numbers so in any column that has a blank."""
    if isinstance(column, pa.lib.IntegerArray):
        column = column.cast(pa.string())
    if not is_text(column):
        return each(column, _to_id, object)
    column = pc.utf8_trim_whitespace(column).fill_null("")
    if b".0" in joined(column).to_pybytes():
        column = pc.replace_substring_regex(column, _WHOLE.pattern, r"\1")
    texts: Texts = column.to_numpy(zero_copy_only=False)
    return texts


def _to_id(value: Any) -> str:
    text = to_text(value)
    return _WHOLE.sub(r"\1", text) if ".0" in text else text


def _single_items(column: Column) -> Column:
    """The items of lists such as [0.63], if every list has one."""
    while not isinstance(column, list) and is_list(column.type) and not column.null_count:
        if not pc.all(pc.equal(pc.list_value_length(column), 1)).as_py():
            break
        column = plain(column.flatten())
    return column


def _keep(array: pa.Array, wanted: pa.Array) -> pa.Array:
    return array if wanted.true_count == len(array) else pc.if_else(wanted, array, None)


def _floats(array: pa.Array) -> Floats:
    numbers: Floats = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return numbers
