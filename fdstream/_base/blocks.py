"""Working through a large array: in blocks that stay cached, and in parts that cores share."""

import os
from collections.abc import Callable, Iterator
from typing import TypeVar

T = TypeVar("T")

# Rows to work on at a time: enough to hide the cost of a numpy call, and few enough to stay cached.
BLOCK = 1 << 16
# Rows in a thread's task. It is the same for any number of threads, and so is every result.
_PART = 1 << 19
# Beyond this many, threads mostly wait for the interpreter's lock.
_MAX_THREADS = 4


def blocks(rows: int | slice, size: int = BLOCK) -> Iterator[slice]:
    """Slices that cover so many rows, or this slice of them."""
    first, end = (rows.start, rows.stop) if isinstance(rows, slice) else (0, rows)
    return (slice(start, min(start + size, end)) for start in range(first, end, size))


def map_in_threads(work: Callable[[slice], T], rows: int) -> list[T]:
    """The result of `work` on each part of the rows, in order. numpy lets them run side by side."""
    if rows <= _PART:
        return [work(slice(0, rows))]
    parts = list(blocks(rows, _PART))
    threads = min(rows // _PART, _MAX_THREADS, _allowed_threads())
    if threads < 2:
        return list(map(work, parts))
    from concurrent.futures import ThreadPoolExecutor  # small batches have no need to load this

    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(work, parts))


def _allowed_threads() -> int:
    """The limit that BLAS, Arrow and scikit-learn also keep to."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return int(limit) if limit.isdecimal() else os.cpu_count() or 1
