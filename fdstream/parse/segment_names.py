"""Segment names: from the user's values to text, and from several lists to one."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fdstream._base.errors import InputError
from fdstream.parse.events import Names, index_of, positions
from fdstream.parse.values import to_text

Codes = NDArray[np.integer[Any]]


def is_one_segment(segments: Any) -> bool:
    return isinstance(segments, str | bytes) or not isinstance(segments, Names | Iterable)


def as_segments(segments: Any, rows: int) -> Names:
    """A column of segments, or one segment for every row, as `Names`."""
    if is_one_segment(segments):
        return Names(np.zeros(rows, np.int64), [to_text(segments)])
    column = segments if isinstance(segments, Names) else _read(segments)
    if len(column.codes) != rows:
        raise InputError(f"there are {rows} scores but {len(column.codes)} segments")
    return column


def _read(column: Any) -> Names:
    if hasattr(column, "dictionary_encode"):  # Arrow is slow to import, but is loaded already
        from fdstream.parse.columns import plain, read_names

        whole = column.combine_chunks() if hasattr(column, "chunks") else column
        return read_names(plain(whole))
    values, codes = _distinct(column)
    texts = list(map(to_text, values))
    names = list(dict.fromkeys(texts))
    return Names(positions(texts, index_of(names))[codes], names)


def _distinct(column: Any) -> tuple[Sequence[Any], Any]:
    """Python values, fewer than the rows where that is quick, and each row's place among them."""
    if isinstance(column, Iterator):
        column = list(column)
    elif hasattr(column, "factorize"):
        codes, values = column.factorize()
        return [*values, None], codes  # pandas gives a blank the code -1
    elif not isinstance(column, list | tuple):
        array = np.asarray(column)
        if array.ndim > 1 and array.shape[1:] != (1,):
            raise InputError(f"segments must be one column; got the shape {array.shape}")
        if array.dtype.kind in "biuf":
            values, codes = np.unique(array.reshape(-1), return_inverse=True)
            return list(values), codes
        column = array.reshape(-1).tolist()
    # Only within one type are equal values the same segment: True == 1.
    if set(map(type, column)) not in ({str}, {int}):
        return column, slice(None)
    values = list(dict.fromkeys(column))
    return values, positions(column, index_of(values))


def hashes_of(names: Sequence[str]) -> NDArray[np.uint64]:
    """Hashes that are the same in every process, unlike Python's own."""
    digests = (blake2b(ascii(name).encode(), digest_size=8).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")
