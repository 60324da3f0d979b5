"""Which files of a watched directory are input."""

import os
import re
import stat
from contextlib import suppress
from dataclasses import dataclass, replace

from fdstream.errors import InputError
from fdstream.io.options import FileOptions, format_of
from fdstream.io.paths import Partition, files_under

_BACKUP = (".old", ".bak")
_ROTATED = re.compile(r"([._-]\d[\d._T-]*(\.gz)?|\.old|\.bak)$", re.IGNORECASE)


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
    try:
        partitions = files_under(folder, any_ending=True)
    except (InputError, OSError):
        return []
    entries = []
    for path, partition in partitions.items():
        if kind := options.format or format_of(path) or format_of(_ROTATED.sub("", path)):
            with suppress(OSError):  # it has just been moved
                if stat.S_ISREG((status := os.stat(path)).st_mode):
                    name = os.path.relpath(path, folder)
                    entries.append(Entry(name, path, kind, partition, options, status))
    return entries
