"""Digests of files and tables, by which an input is recognised under any name."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from fdstream import storage
from fdstream.io.files import Files
from fdstream.io.text import Progress


class Identified(NamedTuple):
    repeated: frozenset[str] = frozenset()
    """The paths of the files that are known, or are copies of earlier ones in the same input."""
    digests: tuple[str, ...] = ()

    def batches(
        self, files: Files, columns: list[str] | None = None, progress: Progress | None = None
    ) -> Iterator[tuple[pa.RecordBatch, bool]]:
        """Each batch, and whether its file is repeated."""
        for part in files.parts:
            for batch in files.read(part, columns, progress):
                yield batch, part.path in self.repeated

    def whole(self, rejected: int) -> tuple[str, ...]:
        """The digests to remember: none if rows were rejected, as other flags may yet read them."""
        return () if rejected else self.digests


def identify(
    files: Files, source: str, known: Collection[str] | None, columns: Collection[str] = ()
) -> Identified:
    """Find the repeated files. A digest also covers the `source` and `columns` they are read as.

    With no `known` digests, only files of equal size are hashed, as only they can be copies.
    """
    sizes = {path: storage.size(path) for path in files.paths}
    alike, seen = Counter(sizes.values()), set(known or ())
    repeated, digests = set(), []
    for path in files.paths:
        if known is not None or alike[sizes[path]] > 1:
            context = json.dumps([source, files.identifying_partition(path, columns)])
            with storage.open_read(path) as file:
                digests.append(digest := _digest(context, iter(partial(file.read, 1 << 20), b"")))
            if digest in seen:
                repeated.add(path)
            seen.add(digest)
    return Identified(frozenset(repeated), tuple(digests))


def table_digest(batches: Iterable[pa.RecordBatch], source: str) -> str:
    return _digest(source, (batch.serialize() for batch in batches))


def _digest(context: str, blocks: Iterable[bytes]) -> str:
    digest = hashlib.sha256(context.encode())
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()[:24]
