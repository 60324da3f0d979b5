"""Input files of any supported format as Arrow batches, read as often as needed."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import pyarrow as pa

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.csv_input import CsvFile
from fdstream.io.delta import DeltaFile
from fdstream.io.jsonl_input import JsonLinesFile
from fdstream.io.options import FORMATS, FileOptions, input_format
from fdstream.io.parquet_input import ParquetFile
from fdstream.io.paths import expand
from fdstream.io.selection import Partition
from fdstream.io.text import Progress
from fdstream.parse.column_paths import roots_of
from fdstream.parse.internal_columns import JSON_LINE, UNREADABLE_LINE
from fdstream.parse.named_columns import missing_column, nested_names
from fdstream.parse.nested_columns import column_at, holds

__all__ = ["Files", "Part"]

InputFile = CsvFile | JsonLinesFile | ParquetFile
_File = TypeVar("_File", bound=InputFile)


@dataclass(frozen=True)
class Part:
    """What one worker reads: a text file, or some row groups of a Parquet file."""

    path: str
    row_groups: range = range(0)


class Files:
    """Files, glob patterns and directories, as one table in their order. Picklable.

    Every reading gives the same rows, whichever columns it asks for, in batches of bounded size.
    CSV cells are text, and a column that only some files have is null in the others. Asking for
    no columns in particular gives whole rows, for `rows.parse` and `open_output`: from JSON Lines
    these are the lines themselves, in the one column `JSON_LINE`.

    A line that cannot be read is still a row. Its columns are null, and its batch has the extra
    column `UNREADABLE_LINE` with its text. `rows.parse` rejects it, and the writer adds the
    text to its `calibration_status`.
    """

    def __init__(self, paths: Sequence[str], options: FileOptions | None = None) -> None:
        self.options = options or FileOptions()
        named = [os.fspath(path) for path in ([paths] if isinstance(paths, str) else paths)]
        self._files = expand(named, any_ending=self.options.format is not None)
        self.paths = list(self._files)
        storage.prefetch(self.paths)
        self.readers = {path: self._reader(path) for path in self.paths}
        self.partitions = {path: self._partition(path) for path in self.paths}
        self._name = named[0] if len(named) == 1 else "the input"
        self._found: set[str] = set()

    @cached_property
    def size(self) -> int:
        """Stored bytes: what the calls to `progress` add up to in one reading."""
        return sum(map(storage.size, self.paths))

    @cached_property
    def parts(self) -> list[Part]:
        return [
            Part(path, groups)
            for path, reader in self.readers.items()
            for groups in (reader.pieces() if isinstance(reader, ParquetFile) else [range(0)])
        ]

    @cached_property
    def columns(self) -> list[str]:
        """Every column of any file. For JSON Lines this reads the whole input; see `require`."""
        return self._names(lambda file: file.types)

    def of_type(self, kind: type[_File]) -> list[_File]:
        return [reader for reader in self.readers.values() if isinstance(reader, kind)]

    def format(self, path: str) -> str:
        found = "parquet" if self._files[path].delta else self.options.format or input_format(path)
        if found is None:
            raise InputError(
                f"cannot tell the format of {path} from its ending; if it is one of "
                f"{', '.join(FORMATS)}, say which with --format"
            )
        return found

    def identifying_partition(self, path: str, columns: Collection[str]) -> Partition:
        """The partition values that set a file apart from a copy, if these columns are read.

        Saves hold digests of this, so it must not change for an input that could be read before.
        """
        inner = self._files[path].inner_partition
        read = [name for name in self.partitions[path] if name in columns and name not in inner]
        return inner | {name: self.partitions[path][name] for name in read}

    def has(self, name: str) -> bool:
        """Whether any file has this column or path. A CSV column in another case takes the name."""
        self._match_case(name)
        first, roots = self._first_columns, roots_of(name)
        if name in first or self._holds(name, [root for root in roots if root in first]):
            return True
        # A JSON key that is not among the first is found only by reading on.
        json_files = self.of_type(JsonLinesFile)
        late = [key for key in roots if key not in first and any(f.has(key) for f in json_files)]
        return name in late or self._holds(name, late)

    def require(self, columns: Sequence[str]) -> None:
        """Raise InputError unless each of these names one column."""
        for name in columns:
            if name in self._found:
                continue
            self._match_case(name)
            for reader in self.of_type(CsvFile):
                reader.check(name)
            if not self.has(name):
                raise self._missing(name)
            self._found.add(name)

    def batches(
        self, columns: Sequence[str] | None = None, progress: Progress | None = None
    ) -> Iterator[pa.RecordBatch]:
        for part in self.parts:
            yield from self.read(part, columns, progress)

    def read(
        self, part: Part, columns: Sequence[str] | None = None, progress: Progress | None = None
    ) -> Iterator[pa.RecordBatch]:
        if columns is not None:
            columns = list(dict.fromkeys(columns))
            self.require(columns)
        reader, partition = self.readers[part.path], self.partitions[part.path]
        own = None if columns is None else [name for name in columns if name not in partition]
        if isinstance(reader, ParquetFile):
            roots = columns and [root for name in columns for root in roots_of(name)]
            batches = reader.read(roots, progress, part.row_groups)
        else:
            batches = reader.read(own, progress)
        for batch in filter(len, batches):
            for name, value in partition.items():
                if name not in batch.schema.names:
                    constant = pa.repeat(pa.scalar(value, pa.string()), len(batch))
                    batch = batch.append_column(name, constant)
            is_lines = JSON_LINE in batch.schema.names
            yield batch if is_lines else _select(batch, columns or self.columns, bool(columns))

    def _holds(self, path: str, roots: list[str]) -> bool:
        return bool(roots) and holds(self.batches(roots), path)

    def _match_case(self, name: str) -> None:
        for path, reader in self.readers.items():
            if isinstance(reader, CsvFile) and name not in self.partitions[path]:
                reader.match_name(name)

    def _partition(self, path: str) -> Partition:
        """A folder that a wildcard matched does not override the file's own column."""
        file, reader = self._files[path], self.readers[path]
        own = reader.first_keys if isinstance(reader, JsonLinesFile) else reader.schema.names
        overridden = set() if file.delta else set(own) - set(file.inner_partition)
        return {name: value for name, value in file.partition.items() if name not in overridden}

    def _reader(self, path: str) -> InputFile:
        if entry := self._files[path].delta:
            return DeltaFile(path, entry)
        kind = self.format(path)
        if kind == "parquet":
            return ParquetFile(path)
        return CsvFile(path, self.options) if kind == "csv" else JsonLinesFile(path, self.options)

    @property
    def _first_columns(self) -> list[str]:
        """The columns that are known without reading any file to its end."""
        return self._names(lambda file: file.first_keys)

    def _names(self, keys_of: Callable[[JsonLinesFile], Iterable[str]]) -> list[str]:
        names: dict[str, None] = {}
        for path, reader in self.readers.items():
            own = keys_of(reader) if isinstance(reader, JsonLinesFile) else reader.schema.names
            names |= dict.fromkeys([*own, *self.partitions[path]])
        return list(names)

    def _missing(self, name: str) -> InputError:
        columns = self._first_columns
        if not columns and not any(map(len, self.batches())):
            return InputError(f"{self._name} is empty")
        roots = [root for root in roots_of(name) if root in columns]
        first = next(self.batches(roots), None) if roots else None
        nested = nested_names({root: first[root] for root in roots}) if first else []
        is_unsplit = len(columns) == 1 and self.format(self.paths[0]) == "csv"
        advice = "if that should be several, give --delimiter" if is_unsplit else ""
        return missing_column(name, columns + nested, self._name, advice)


def _select(batch: pa.RecordBatch, columns: Sequence[str], as_paths: bool) -> pa.RecordBatch:
    present = set(batch.schema.names)
    for name in columns:
        if name not in present:
            found = column_at(batch, name) if as_paths else None
            batch = batch.append_column(name, pa.nulls(len(batch)) if found is None else found)
    return batch.select([*columns, *present & {UNREADABLE_LINE}])
