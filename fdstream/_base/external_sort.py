"""Sorting more rows than fit in memory, by one integer column."""

from collections.abc import Iterator
from io import SEEK_END
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Columns = dict[str, NDArray[Any]]

# Rows are sorted a run at a time, and read back in blocks: one block of each run can be left over.
_RUN_ROWS = 1 << 19
_BLOCK_ROWS = 1 << 13


class _Block(NamedTuple):
    first: int
    """Its lowest value in the sort column."""
    offset: int
    rows: int


class Sorter:
    """Takes columns in pieces, keeps them in `file`, and gives them back in sorted pieces."""

    def __init__(self, by: str, file: IO[bytes]) -> None:
        self._by, self._file = by, file
        self._unsorted: list[Columns] = []
        self._unsorted_rows = 0
        self._blocks: list[_Block] = []
        self._layout: Columns = {}

    def add(self, columns: Columns) -> None:
        if rows := len(columns[self._by]):
            self._unsorted.append(columns)
            self._unsorted_rows += rows
        if self._unsorted_rows >= _RUN_ROWS:
            self._write_run()

    def __iter__(self) -> Iterator[Columns]:
        if not self._blocks:
            if self._unsorted:
                yield self._sorted(self._unsorted)
            return
        self._write_run()
        blocks, step = sorted(self._blocks), _RUN_ROWS // _BLOCK_ROWS
        left: list[Columns] = []
        for start in range(0, len(blocks), step):
            piece = self._sorted([*left, *map(self._read, blocks[start : start + step])])
            end = len(piece[self._by])
            if start + step < len(blocks):
                # Only what no unread block can precede is final.
                end = int(np.searchsorted(piece[self._by], blocks[start + step].first, "right"))
            left = [take(piece, slice(end, None))]
            yield take(piece, slice(end))

    def unsorted(self) -> Iterator[Columns]:
        yield from map(self._read, self._blocks)
        yield from self._unsorted

    def _sorted(self, pieces: list[Columns]) -> Columns:
        columns = concatenate(pieces)
        values = columns[self._by]
        return take(columns, np.argsort(values)) if (values[1:] < values[:-1]).any() else columns

    def _write_run(self) -> None:
        if not self._unsorted:
            return
        run = self._sorted(self._unsorted)
        self._unsorted, self._unsorted_rows = [], 0
        self._layout = {name: column[:0].copy() for name, column in run.items()}
        self._file.seek(0, SEEK_END)
        for start in range(0, len(run[self._by]), _BLOCK_ROWS):
            block = take(run, slice(start, start + _BLOCK_ROWS))
            values = block[self._by]
            self._blocks.append(_Block(int(values[0]), self._file.tell(), len(values)))
            for column in block.values():
                self._file.write(np.ascontiguousarray(column).data)

    def _read(self, block: _Block) -> Columns:
        self._file.seek(block.offset)
        columns = {}
        for name, like in self._layout.items():
            shape = (block.rows, *like.shape[1:])
            size = block.rows * like.itemsize * (like.shape[1] if like.ndim > 1 else 1)
            columns[name] = np.frombuffer(self._file.read(size), like.dtype).reshape(shape)
        return columns


def take(columns: Columns, rows: Any) -> Columns:
    return {name: column[rows] for name, column in columns.items()}


def concatenate(pieces: list[Columns]) -> Columns:
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


class Cursor:
    """Reads sorted pieces up to a value at a time."""

    def __init__(self, pieces: Iterator[Columns], by: str) -> None:
        self._pieces, self._by = pieces, by
        self._piece = next(pieces, None)

    def before(self, value: int) -> Iterator[Columns]:
        while self._piece is not None:
            piece = self._piece
            end = int(piece[self._by].searchsorted(value))
            is_spent = end == len(piece[self._by])
            self._piece = next(self._pieces, None) if is_spent else take(piece, slice(end, None))
            if end:
                yield take(piece, slice(end))
            if not is_spent:
                return
