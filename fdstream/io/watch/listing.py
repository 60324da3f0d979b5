"""Which files of a watched directory are input."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, replace

from fdstream._base.errors import InputError
from fdstream.io.file_names import unsupported_ending
from fdstream.io.options import FileOptions, input_format, without_compression
from fdstream.io.paths import UNKNOWN_ENDING, warn_unread, why_not_entered
from fdstream.io.selection import Partition, Selection, partition_of
from fdstream.io.table_formats import SPARK, Tables

_BACKUP = (".old", ".bak")
_ROTATED = re.compile(r"([._-]\d[\d._t-]*|\.old|\.bak)$")
_MOST_WARNINGS = 1000

_warned: set[tuple[str, str]] = set()


@dataclass(frozen=True)
class Entry:
    name: str
    """Its path within the directory."""
    path: str
    format: str
    partition: Partition
    options: FileOptions
    status: os.stat_result

    @property
    def version(self) -> str:
        """Changes whenever the content may have."""
        status = self.status
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"

    @property
    def is_backup(self) -> bool:
        """Such a file is input only if it continues one that was being read."""
        return self.options.format is None and self.name.lower().endswith(_BACKUP)

    def is_current(self) -> bool:
        """Whether the file is still as it was when it was listed."""
        try:
            return replace(self, status=os.stat(self.path)).version == self.version
        except OSError:
            return False


def list_entries(folder: str, options: FileOptions) -> list[Entry]:
    """The files in name order, rotated ones such as app.jsonl.1 too. The folder may be missing."""
    tables, entries = Tables(), []
    try:
        _is_committed(tables, os.path.join(folder, ""))  # refuses even a table with no files
        matches = Selection(folder, any_ending=True, is_folder=True).matches()
        matches = [found for found in matches if _is_committed(tables, found.path)]
    except OSError:
        return []
    for path, steps, _ in matches:
        unrotated = _ROTATED.sub("", without_compression(path))
        kind = options.format or input_format(path) or input_format(unrotated)
        with suppress(OSError):  # it has just been moved
            if not stat.S_ISREG((status := os.stat(path)).st_mode):
                if os.path.isdir(path) and (reason := why_not_entered(path, folder)):
                    _warn_once(folder, path, reason)
            elif ending := unsupported_ending(path):
                _warn_once(folder, path, f"there is no reader for {ending} files")
            elif kind:
                partition = partition_of(steps[:-1])
                entries.append(Entry("/".join(steps), path, kind, partition, options, status))
            elif status.st_size:
                _warn_once(folder, path, UNKNOWN_ENDING)
    return entries


def _is_committed(tables: Tables, path: str) -> bool:
    """Raises InputError in a table that rewrites its files, whose rows would come again."""
    table = tables.around(path)
    if table and table.format != SPARK:
        raise InputError(
            f"cannot watch {table}, as its files are rewritten; run on it, or on an export of it, "
            "from time to time with --state"
        )
    return table is None or tables.is_committed(table, path)


def _warn_once(folder: str, path: str, reason: str) -> None:
    """A stray file must not stop a live job, nor a stream of them fill its log."""
    kind = folder, re.sub(r"[\da-f]+", "", os.path.basename(path))
    if kind not in _warned and len(_warned) < _MOST_WARNINGS:
        _warned.add(kind)
        warn_unread([f"{path} or files like it"], reason)
