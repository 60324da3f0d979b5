"""Recognises table formats such as Delta, whose log says which files hold the live rows."""

import json
import os
import re
from itertools import islice
from typing import NamedTuple
from urllib.parse import unquote

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.file_names import any_hidden
from fdstream.storage.stores import AccessDeniedError, store_for

DELTA, HUDI, ICEBERG, SPARK = "Delta", "Hudi", "Iceberg", "Spark Structured Streaming"

# Delta comes first, as a Delta table can also keep the metadata of the others.
_LOGS = {DELTA: "_delta_log", HUDI: ".hoodie", ICEBERG: "metadata", SPARK: "_spark_metadata"}
_ICEBERG_FILE = re.compile(r"^v?\d[^/]*\.metadata\.json(\.gz)?$|(^snap-.*|-m\d+)\.avro$")
_NAMES_TO_SAMPLE = 100
_SPARK_BATCH = re.compile(r"(\d+)(\.compact)?")


class Table(NamedTuple):
    format: str
    root: str

    def __str__(self) -> str:
        return f"the {self.format} table {self.root}"

    def refusal(self) -> InputError:
        return InputError(
            f"cannot read {self}: its files include replaced and deleted rows. Export its live "
            "rows to Parquet, or load them in Python and call fdstream.calibrate"
        )


class Tables:
    """Finds the table around each file. It remembers what it saw, so it serves one listing."""

    def __init__(self) -> None:
        self._formats: dict[tuple[str, bool], str | None] = {}
        self._around: dict[str, Table | None] = {}
        self._prefixes: list[str] = []
        self._listed: dict[str, list[str]] = {}
        self._committed: dict[Table, set[str]] = {}

    def add_listing(self, prefix: str, urls: list[str]) -> None:
        """With all the URLs that begin with `prefix`, no folder there needs a request."""
        self._prefixes.append(prefix)
        for url in urls:
            for log in _LOGS.values():
                folder, found, name = url.partition(f"/{log}/")
                if found:
                    self._listed.setdefault(folder + found, []).append(name)

    def around(self, path: str) -> Table | None:
        """The innermost table that a file is in. A table's hidden folders are not part of it."""
        if (folder := os.path.dirname(path)) not in self._around:
            self._around[folder] = self._at_or_above(storage.identity(folder), [])
        return self._around[folder]

    def is_committed(self, table: Table, path: str) -> bool:
        """False for a file that a Spark task began and that its job has not, or never, accepted."""
        if table not in self._committed:
            self._committed[table] = _spark_files(table)
        name = os.path.basename(path)  # they are unique, and the folder may have been moved
        return name in self._committed[table] or not name.startswith("part-")

    def _at_or_above(self, folder: str, below: list[str]) -> Table | None:
        if any_hidden([*below, "file"]):
            return None
        # Iceberg's marker has a common name, so it counts only for the folders that Iceberg makes.
        key = folder, not below or below[0] in ("data", "metadata") or "=" in below[0]
        if key not in self._formats:
            formats = [format for format in _LOGS if format != ICEBERG or key[1]]
            self._formats[key] = next((f for f in formats if self._has_log(folder, f)), None)
        if format := self._formats[key]:
            return Table(format, folder)
        parent, name = os.path.split(folder)
        is_top = parent == folder or storage.is_url(parent) != storage.is_url(folder)
        return None if is_top else self._at_or_above(parent, [name, *below])

    def _has_log(self, folder: str, format: str) -> bool:
        log = storage.join(folder, f"{_LOGS[format]}/")
        try:
            if not storage.is_url(log):
                names = os.listdir(log)
            elif log.startswith(tuple(self._prefixes)):
                names = self._listed.get(log, [])
            else:
                with store_for(log) as store:
                    names = [url[len(log) :] for url in islice(store.list(log), _NAMES_TO_SAMPLE)]
        except PermissionError:
            return format != ICEBERG and os.path.isdir(log)
        except (OSError, AccessDeniedError):  # access is often granted only below a prefix
            return False
        return any(map(_ICEBERG_FILE.search, names)) if format == ICEBERG else any(names)


def _spark_files(table: Table) -> set[str]:
    """The names in its log, where a compacted batch stands for all before it."""
    batches = []
    for path in storage.list_files(storage.join(table.root, _LOGS[SPARK])):
        if found := _SPARK_BATCH.fullmatch(os.path.basename(path)):
            batches.append((int(found[1]), bool(found[2]), path))
    first = max((number for number, is_compact, _ in batches if is_compact), default=0)
    paths = [path for number, _, path in batches if number >= first]
    try:
        lines = [line for path in paths for line in storage.read(path).splitlines()[1:]]
        return {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
    except InputError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the log of {table} is damaged: {error}") from error
