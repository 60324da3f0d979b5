"""Whole columns as CSV cells or JSON values, spelt as `jsonl.encode` spells one value."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from fdstream.io.jsonl import encode
from fdstream.parse.columns import concatenate, is_numeric, is_text, joined, offsets_of, plain
from fdstream.parse.python_values import far_time, to_values
from fdstream.parse.time_parts import BLANK, EARLIEST
from fdstream.parse.times import read_times
from fdstream.parse.values import NUMBER

_WHOLE_SECONDS = {"ms": ".000", "us": ".000000", "ns": ".000000000"}
_RUN = 16  # a column is spelt run by run if its values repeat at least this often

_FORMULA_SIGNS = "-=+@\uff0d\uff1d\uff0b\uff20"  # and their full-width forms
_FORMULA = rf"^\s*[{_FORMULA_SIGNS}]\s*\S"
_PHONE = r"\+ *\(?([0-9][ ()./-]*){6,}((x|ext\.?) ?[0-9]+)?"
_NUMBER_OR_PHONE = rf"(?i)^\s*({NUMBER} ?%?|[+-][0-9.,]*[0-9]|[+-]inf(inity)?|{_PHONE})\s*$"
_FORMULA_FIRST_BYTES = np.isin(range(256), [c.encode()[0] for c in _FORMULA_SIGNS + " \t\r\n\f"])


def to_texts(column: pa.Array) -> pa.Array:
    """Each value as a string, and null where it is null. Nested values become JSON."""
    column = plain(column)
    if isinstance(column, pa.TimestampArray):
        return _with_far_times(column, _iso_times(column))
    if pa.types.is_date(column.type):
        return _with_far_times(column, column.cast(pa.string()))
    if is_text(column) or _needs_no_quotes(column) or _is_date_or_time(column):
        return column.cast(pa.string())
    spelt = _encode_each(column)
    if pa.types.is_nested(column.type):
        return spelt
    return pa.array([text and str(json.loads(text)) for text in spelt.to_pylist()], pa.string())


def csv_cells(column: pa.Array, delimiter: str, from_csv: bool) -> pa.Array:
    """Quoted only where CSV needs it. Arrow's own writer would quote every string.

    A cell that comes from CSV keeps its text. Any other text is kept from becoming a formula.
    """
    cells = _filled(to_texts(column), "")
    if _needs_no_quotes(column) or pa.types.is_temporal(column.type):
        return cells
    cells = cells if from_csv else _without_formulas(cells)
    data = joined(cells).to_pybytes()
    if not any(mark.encode() in data for mark in (delimiter, '"', "\n", "\r")):
        return cells
    quoted = concatenate(['"', pc.replace_substring(cells, '"', '""'), '"'])
    return pc.if_else(pc.match_substring_regex(cells, f'["\r\n{delimiter}]'), quoted, cells)


def json_values(column: pa.Array) -> pa.Array:
    column = plain(column)
    if pa.types.is_floating(column.type):
        values = _json_floats(column)
    elif _needs_no_quotes(column):
        values = to_texts(column)
    elif is_text(column):
        values = concatenate(['"', _escaped(_filled(to_texts(column), "")), '"'])
        values = pc.if_else(column.is_valid(), values, None) if column.null_count else values
    elif isinstance(column, pa.TimestampArray) or _is_date_or_time(column):
        values = concatenate(['"', to_texts(column), '"'])
    else:
        values = _encode_each(column)
    return _filled(values, "null")


def _without_formulas(cells: pa.Array) -> pa.Array:
    """An apostrophe before each text that a spreadsheet would calculate."""
    data, starts = np.frombuffer(joined(cells), np.uint8), offsets_of(cells)[:-1]
    # Looking at each cell's first byte clears most columns far sooner than a pattern does.
    if not len(data) or not _FORMULA_FIRST_BYTES[data.take(starts - starts[0], mode="clip")].any():
        return cells
    is_formula = pc.and_not(
        pc.match_substring_regex(cells, _FORMULA), pc.match_substring_regex(cells, _NUMBER_OR_PHONE)
    )
    return pc.if_else(is_formula, concatenate(["'", cells]), cells)


def _needs_no_quotes(column: pa.Array) -> bool:
    """As Arrow spells it, in JSON and in CSV."""
    kinds = (pa.types.is_boolean, pa.types.is_decimal, pa.types.is_null)
    return is_numeric(column) or any(is_kind(column.type) for is_kind in kinds)


def _is_date_or_time(column: pa.Array) -> bool:
    return bool(pa.types.is_date(column.type) or pa.types.is_time(column.type))


def _filled(texts: pa.Array, blank: str) -> pa.Array:
    return texts.fill_null(blank) if texts.null_count else texts


def _encode_each(column: pa.Array) -> pa.Array:
    try:
        values = column.to_pylist(maps_as_pydicts="strict")
    except (KeyError, OverflowError, TypeError, ValueError):  # a repeated key, or a far time
        values = to_values(column)
    return pa.array([None if v is None else encode(v) for v in values], pa.string())


def _iso_times(column: pa.Array) -> pa.Array:
    runs = pc.run_end_encode(column)
    repeats = len(runs.values) * _RUN <= len(column)
    unit = column.type.unit
    texts = (runs.values if repeats else column).view(pa.timestamp(unit)).cast(pa.string())
    texts = pc.binary_replace_slice(texts, 10, 11, "T")
    if unit in _WHOLE_SECONDS:
        texts = pc.replace_substring(texts, _WHOLE_SECONDS[unit], "")
    if column.type.tz:
        texts = concatenate([texts, "Z"])
    if not repeats:
        return texts
    return pc.run_end_decode(pa.RunEndEncodedArray.from_arrays(runs.run_ends, texts))


def _with_far_times(column: pa.Array, texts: pa.Array) -> pa.Array:
    """Arrow misspells a time outside the years 1 to 9999."""
    times = read_times(column)
    if not (is_far := (times < EARLIEST) & (times != BLANK)).any():
        return texts
    spelt = pa.array(map(far_time, column.filter(is_far)), pa.string())
    return pc.replace_with_mask(texts, is_far, spelt)


def _json_floats(column: pa.Array) -> pa.Array:
    """NaN and the infinities are null, and 1.0 is not spelt 1, which would read as an integer."""
    texts = column.cast(pa.string())
    if not pc.any(pc.or_(pc.equal(pc.floor(column), column), pc.is_nan(column))).as_py():
        return texts
    whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    texts = pc.if_else(whole, concatenate([texts, ".0"]), texts)
    return pc.if_else(pc.is_finite(column), texts, None)


def _escaped(texts: pa.Array) -> pa.Array:
    data: NDArray[np.uint8] = np.frombuffer(joined(texts), np.uint8)
    special = np.unique(data[(data < ord(" ")) | (data == ord('"')) | (data == ord("\\"))])
    for mark in map(chr, special[::-1]):  # backslashes first, as the other escapes add some
        texts = pc.replace_substring(texts, mark, json.dumps(mark)[1:-1])
    return texts
