"""Where calibrated rows go: one file, a directory of shards, or standard output."""

import gzip
import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from typing import BinaryIO, Protocol, cast

import pyarrow as pa

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.column_types import ColumnTypes
from fdstream.io.files import Files
from fdstream.io.jsonl_input import JsonLinesFile, check_key_count
from fdstream.io.options import FileOptions, ending_of, format_of, is_gzip
from fdstream.io.paths import refuse_to_overwrite
from fdstream.io.writers import CsvWriter, JsonLinesWriter, ParquetWriter
from fdstream.parse.output_columns import ADDED_SCHEMA
from fdstream.settings import Settings
from fdstream.storage.atomic import draft_in

_SHARD_ROWS = 2**22
_SHARD = re.compile(r"calibrated-\d{5,}\.(csv|jsonl|parquet)")
_GZIP_LEVEL = 3  # three times as fast as the usual 6, for a tenth more bytes


class Writer(Protocol):
    def write(self, batch: pa.RecordBatch) -> None: ...


def shard_name(number: int, format: str) -> str:
    return f"calibrated-{number:05}.{format}"


@contextmanager
def open_output(
    path: str,
    like: Files | None = None,
    options: FileOptions | None = None,
    settings: Settings | None = None,
) -> Iterator[Writer]:
    """Write batches, which replace what is at `path` only if the block ends without an error.

    `like` is the input whose rows pass through. `settings` says which of its columns are scores,
    labels and times, so that CSV gets types when it becomes Parquet or JSON Lines.
    """
    output = Output(path, like, options, settings)
    if not output.is_directory:
        with output.open(output.path) as writer:
            yield writer
        return
    shards = _ShardWriter(output)
    try:
        with shards.stack:
            yield shards
        output.publish(shards.drafts)
    finally:
        for draft in shards.drafts:
            storage.delete(draft)


class Output:
    """A checked destination. Picklable, so that workers can each write a shard of it."""

    def __init__(
        self,
        path: str,
        like: Files | None = None,
        options: FileOptions | None = None,
        settings: Settings | None = None,
    ) -> None:
        self.path = path = os.fspath(path)
        self._like, self._settings = like, settings
        self.is_directory = path != "-" and (
            path.endswith(("/", os.sep)) or os.path.isdir(path) or not os.path.splitext(path)[1]
        )
        if self.is_directory:
            first = like.format(like.paths[0]) if like and like.paths else None
            found = first or (options and options.format)
        else:
            found = "jsonl" if path == "-" else format_of(path)
        self.format = found or "parquet"
        if not self.is_directory and (not found or (found == "parquet" and is_gzip(path))):
            raise InputError(
                f"cannot tell what to write to {path}: end it in .csv, .jsonl "
                "or .parquet (or .csv.gz, .jsonl.gz), or in / for a directory"
            )
        if self.is_directory and os.path.exists(path) and not os.path.isdir(path):
            raise InputError(f"{path} is not a directory, and has no ending such as .csv")
        if like:
            refuse_to_overwrite(path, like.paths)

    @cached_property
    def types(self) -> ColumnTypes:
        """May read the whole input, so take it once before sending this object to workers."""
        if self._like and self.format != "jsonl":
            keys = {key for file in self._like.of_type(JsonLinesFile) for key in file.types}
            check_key_count(len(keys), "the input")
        if self._like is None or self.format == "csv":
            return ColumnTypes({}, frozenset())
        return ColumnTypes.of(self._like, self._settings, parquet=self.format == "parquet")

    @contextmanager
    def open(self, path: str) -> Iterator[Writer]:
        """Write one file atomically: the output itself, or a draft of a shard."""
        with ExitStack() as stack:
            try:
                file = (
                    sys.stdout.buffer if path == "-" else stack.enter_context(storage.writing(path))
                )
            except OSError as error:
                raise InputError(f"cannot write {self.path}: {error.strerror or error}") from error
            if is_gzip(path):
                packed = gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)
                file = cast(BinaryIO, stack.enter_context(packed))
            writer = stack.enter_context(closing(self._writer(file, path)))
            yield writer
            if self._like and not writer.started:  # so that the header or schema is whole
                writer.write(pa.RecordBatch.from_pylist([], ADDED_SCHEMA))

    def publish(self, drafts: list[str]) -> None:
        """Make these the directory's shards, in this order, in place of an earlier run's."""
        names = [shard_name(number, self.format) for number in range(len(drafts))]
        for draft, name in zip(drafts, names, strict=True):
            storage.rename(draft, storage.join(self.path, name))
        for found in storage.list_files(self.path):
            name = os.path.basename(found)
            if _SHARD.fullmatch(name) and name not in names:
                storage.delete(storage.join(self.path, name))

    def _writer(self, file: BinaryIO, path: str) -> CsvWriter | JsonLinesWriter | ParquetWriter:
        types = self.types  # for every format, as it refuses too many columns
        if self.format == "jsonl":
            return JsonLinesWriter(file, types)
        names = self._like.columns if self._like else []
        if self.format == "parquet":
            return ParquetWriter(file, names, types)
        return CsvWriter(file, names, "\t" if ending_of(path) == ".tsv" else ",")


class _ShardWriter:
    """Starts a new draft every `_SHARD_ROWS` rows."""

    def __init__(self, output: Output) -> None:
        self._output = output
        self.stack = ExitStack()
        self.drafts: list[str] = []
        self._start_shard()

    def write(self, batch: pa.RecordBatch) -> None:
        if self._rows >= _SHARD_ROWS:
            self.stack.close()
            self._start_shard()
        self._writer.write(batch)
        self._rows += len(batch)

    def _start_shard(self) -> None:
        self.drafts.append(draft_in(self._output.path))
        self._writer = self.stack.enter_context(self._output.open(self.drafts[-1]))
        self._rows: int = 0
