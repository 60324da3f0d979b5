"""From the paths, patterns and directories that a user names to the files to read."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import takewhile

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.delta import DeltaEntry, live_files
from fdstream.io.file_names import is_data_without_ending, unsupported_ending
from fdstream.io.options import FORMATS, input_format
from fdstream.io.selection import Match, Partition, Selection, in_order, partition_of, steps_of
from fdstream.io.table_formats import DELTA, SPARK, Table, Tables
from fdstream.storage import identity, in_real_folder

UNKNOWN_ENDING = "no known ending; --format reads such files"


@dataclass(frozen=True)
class FoundFile:
    partition: Partition
    inner_partition: Partition
    """The part of it from folders below the directory that was named, or that a pattern matched."""
    delta: DeltaEntry | None = None


def expand(paths: Sequence[str], any_ending: bool) -> dict[str, FoundFile]:
    """The files in order, each once. An unread file that may hold rows is an error or a warning."""
    if not paths:
        raise InputError("no input was given")
    search = _FileFinder(any_ending)
    files: dict[str, tuple[str, FoundFile]] = {}
    # A shell turns t/day=* into several paths, whose folders are partitions all the same.
    levels = zip(*map(steps_of, paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    for path in paths:
        for file, found in search.files_of(path, shared):
            if not storage.is_url(file) and os.path.exists(file) and not os.path.isfile(file):
                raise InputError(
                    f"{file} is a pipe or device, but files are read twice; save it to a file, or "
                    "give - as the input to read JSON Lines from standard input"
                )
            files.setdefault(identity(file), (file, found))
    for reason, skipped in search.skipped.items():
        if unread := [path for path in skipped if identity(path) not in files]:
            warn_unread(unread, reason)
    return dict(files.values())


def warn_unread(paths: Sequence[str], reason: str) -> None:
    print(f"fdstream: warning: not reading {_summary(paths)} ({reason})", file=sys.stderr)


def why_not_entered(path: str, folder: str) -> str | None:
    """Why a listing of `folder` did not enter this directory. None if its rows are read anyway."""
    if not os.path.islink(path):
        return "permission denied"
    is_inside = identity(path).startswith(storage.join(identity(folder), ""))
    return None if is_inside else "a link to a directory is not followed"


def refuse_to_overwrite(path: str, inputs: Sequence[str]) -> None:
    """Raise if `path` is one of these files, or the directory that holds one."""
    target = identity(path)
    for file in inputs if path != "-" else ():
        if identity(os.path.dirname(file) or ".") == target:
            raise InputError(f"{path} holds the input {file}; write to another directory")
        if identity(file) == target or _same_file(file, path):
            raise InputError(f"the output {path} is also an input; write to another path")


def _same_file(one: str, other: str) -> bool:
    """Catches what names do not, such as a file system that ignores case."""
    return os.path.exists(one) and os.path.exists(other) and os.path.samefile(one, other)


class _FileFinder:
    """Reads each table's log once, so that all inputs see one version of it."""

    def __init__(self, any_ending: bool) -> None:
        self._any_ending, self._tables, self._live = any_ending, Tables(), cache(live_files)
        self.skipped: dict[str, list[str]] = {}
        """The files that are not read, by the reason."""

    def files_of(self, path: str, shared: int) -> Iterator[tuple[str, FoundFile]]:
        """The first `shared` names of the path give no partition columns."""
        if file := storage.find(path):
            if "_temporary" in steps_of(path)[shared:-1]:
                raise InputError(
                    f"{path} is an unfinished file of a Spark job; leave it out, or quote the "
                    "pattern so that the shell does not expand it"
                )
            matches, _ = self._live_only([Match(file, [os.path.basename(file)], 0)])
        else:
            matches = self._selected(path)
        for found in matches:
            yield found.path, self._describe(found, shared)

    def _describe(self, found: Match, shared: int) -> FoundFile:
        steps = steps_of(found.path)
        folders = steps[min(shared, len(steps) - len(found.steps)) : -1]
        inner = partition_of(found.steps[len(found.steps) - found.depth : -1])
        table = self._tables.around(found.path)
        if table is None or (entry := self._delta_entry(found.path)) is None:
            return FoundFile(partition_of(folders), inner)
        # Within the table, the log has the partition, and the names of folders mean nothing.
        inside = len(steps_of(in_real_folder(found.path))) - len(steps_of(table.root)) - 1
        above = partition_of(folders[: max(len(folders) - inside, 0)])
        logged = {name: None if v is None else str(v) for name, v in entry.partition.items()}
        return FoundFile(above | logged, inner, entry)

    def _selected(self, path: str) -> list[Match]:
        selection = Selection(path, self._any_ending)
        if storage.is_url(path):
            if selection.pattern and storage.list_files(path):  # a folder such as run[1]
                selection = Selection(path, self._any_ending, is_folder=True)
            self._tables.add_listing(selection.prefix, selection.listing)
        matches, tables = self._live_only(selection.matches())
        # The folder itself may be a table with no files.
        own = None if selection.pattern else self._tables.around(selection.folder)
        if own and own not in tables and own.root == identity(path):
            tables.append(own)
        listed = {in_real_folder(found.path) for found in matches} if tables else set()
        for table in tables:
            if table.format == DELTA:
                unlisted = [file for file in self._live(table) if file not in listed]
                matches += map(_find_live, filter(None, map(selection.locate, unlisted)))
            elif table.format != SPARK:
                raise table.refusal()
        matches = self._readable(selection, in_order(matches))
        if matches or tables:
            return matches
        if selection.pattern:
            raise InputError(f"no file matches {path}")
        if not selection.listing and not os.path.isdir(path):
            raise InputError(f"there is no file or directory {path}")
        raise InputError(
            f"{path} holds no .csv, .jsonl or .parquet files; if its files have another ending, "
            "say what they are with --format"
        )

    def _live_only(self, matches: list[Match]) -> tuple[list[Match], list[Table]]:
        """Without the files that their table does not count; and the tables that were met."""
        kept, tables, replaced = [], set(), []
        for found in matches:
            table, is_text = self._tables.around(found.path), _is_text(found.path)
            if table is None or (is_text and not found.depth and table.format != SPARK):
                kept.append(found)
                continue
            tables.add(table)
            if table.format not in (DELTA, SPARK):
                raise table.refusal()
            if table.format == SPARK and not self._tables.is_committed(table, found.path):
                self._skip(found.path, f"not committed to {table}")
            elif table.format == SPARK or self._delta_entry(found.path):
                kept.append(found)
            elif is_text:
                self._skip(found.path, f"not part of {table}")
            else:
                replaced.append((found.path, f"not a live file of {table}"))
        # Every table has replaced files, so warn of them only if nothing else was named.
        for path, reason in () if kept else replaced:
            self._skip(path, reason)
        return kept, sorted(tables)

    def _delta_entry(self, path: str) -> DeltaEntry | None:
        table = self._tables.around(path)
        if table is None or table.format != DELTA or _is_text(path):
            return None
        return self._live(table).get(in_real_folder(path))

    def _readable(self, selection: Selection, matches: list[Match]) -> list[Match]:
        kept, unknown = [], []
        for found in matches:
            path, name = found.path, found.steps[-1]
            if os.path.isdir(path):
                is_followed = not found.depth and os.path.islink(path)  # by a wildcard
                if not is_followed and (reason := why_not_entered(path, selection.folder)):
                    self._skip(path, reason)
            elif ending := unsupported_ending(name):
                raise InputError(
                    f"cannot read {path}, as there is no reader for {ending} files; convert it, or "
                    f"leave it out with a pattern such as '{selection.folder}**/*.parquet'"
                )
            elif selection.is_read(found) or self._delta_entry(path):
                kept.append(found)
            elif (storage.is_url(path) or os.path.isfile(path)) and storage.size(path):
                unknown += [path] if is_data_without_ending(found.steps) else []
                self._skip(path, UNKNOWN_ENDING)
        if unknown:
            raise InputError(
                f"cannot tell the format of {_summary(unknown)} from the name; say which of "
                f"{', '.join(FORMATS)} it is with --format, or choose files with a pattern such as "
                f"'{selection.folder}**/*.csv'"
            )
        return kept

    def _skip(self, path: str, reason: str) -> None:
        self.skipped.setdefault(reason, []).append(path)


def _find_live(found: Match) -> Match:
    """A live file that the listing lacked: it was committed since, or it is lost."""
    if (file := storage.find(found.path)) is None:
        raise InputError(f"{found.path} is in the log of its Delta table, but is missing")
    return found._replace(path=file)


def _is_text(path: str) -> bool:
    return input_format(path) in ("csv", "jsonl")


def _summary(paths: Sequence[str]) -> str:
    return paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
