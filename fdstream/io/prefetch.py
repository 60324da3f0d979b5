"""Prefetches a batch while the last is written. Arrow does both without the interpreter's lock."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def prefetched(items: Iterable[T]) -> Generator[T, None, None]:
    """The same items, each made in another thread while the caller uses the one before."""
    boxed = ([item] for item in items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, boxed, None)
        while box := coming.result():
            coming = pool.submit(next, boxed, None)
            yield box.pop()
