"""Follows every file of a directory like a log, and gives each row once."""

import itertools
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from fdstream._base.errors import InputError
from fdstream.io.messages import MOST_MESSAGES, Polled, RowTimes, Source, saved
from fdstream.io.options import FileOptions
from fdstream.io.watch.content import FileChanged
from fdstream.io.watch.cursor import SMALLEST_READ, Cursor
from fdstream.io.watch.format_1 import Format1History
from fdstream.io.watch.history import History, ReadPrefix
from fdstream.io.watch.listing import Entry, list_entries
from fdstream.io.watch.matching import Overlap, find_overlap
from fdstream.io.watch.merging import FileQueue, merge
from fdstream.io.watch.records import LARGEST_READ, Item

SETTLED_SECONDS = 0.5
"""How long to wait for the rest of a copy, or for the other files that come with a new one."""
ABANDONED_SECONDS = 5.0
"""A file that looks cut short is read as it is once it has not changed for this long."""

_SCAN_SECONDS = 0.1
_PAUSE_PER_SECOND = 10  # of listing files or comparing a copy, which bounds their share of the CPU
_READ_AHEAD = 8 * 2**20  # bytes, shared among the files that have unread rows
_MOST_IDLE = 1000  # files whose cursors are kept in case they grow
_NAME = "a watched directory"


@dataclass(eq=False)
class _File:
    entry: Entry
    noticed: float
    """Since when it has had something unread."""
    changed: float
    sequence: int
    """Its place in the order of reading, when rows have no times."""
    not_before: float = 0.0
    """When it may be compared with the history again."""
    is_abandoned: bool = False
    """Whether it had long been unchanged when it was last read."""
    is_log: bool = False
    """Whether it has been seen to grow. Then a line with no ending is taken as unfinished."""
    copied_records: int = 0
    """Its length when it matched the start of another file. It may still be being copied."""

    @property
    def unchanged_for(self) -> float:
        return time.time() - self.changed

    @property
    def is_overdue(self) -> bool:
        return time.time() - self.noticed >= ABANDONED_SECONDS


class WatchSource(Source):
    def __init__(
        self, folder: str, position: Any, options: FileOptions | None, times: RowTimes | None = None
    ) -> None:
        if position is None and not os.path.isdir(folder):
            raise InputError(f"there is no local directory {folder} to watch")
        self._folder, self._options, self._times = folder, options or FileOptions(), times
        stored = saved(position, _NAME, {"format": 2, "marks": [], "old": None})
        if stored.get("format") != 2:
            stored = {"marks": [], "old": [stored]}
        self._history = History(stored["marks"])
        self._old = Format1History(*stored["old"]) if stored["old"] else None
        self._entries: dict[str, Entry] = {}
        self._files: dict[str, _File] = {}
        self._reading: dict[_File, FileQueue] = {}
        self._idle: dict[_File, FileQueue] = {}
        self._copies: dict[_File, _File] = {}
        """Files that may be copies, each with the file that must be read first."""
        self._sequence = itertools.count()
        self._next_scan = 0.0
        self._arrival = 0.0
        """When a new file last ended a pause. Reading waits for the files that come with it."""
        self._faults: list[Item] = []
        self._skipped = 0

    def poll(self, timeout: float) -> Polled:
        deadline = time.monotonic() + timeout
        while not (items := self._next_items()) and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _SCAN_SECONDS))
        skipped, self._skipped = self._skipped, 0
        return Polled(
            rows=[item for item in items if isinstance(item, dict)],
            malformed=[item for item in items if not isinstance(item, dict)],
            caught_up=not items and not self._reading and not self._awaits_new_file(),
            skipped=skipped,
        )

    def position(self) -> Any:
        old = self._old and self._old.to_json()
        return {_NAME: {"format": 2, "marks": self._history.to_json(), "old": old}}

    def _next_items(self) -> list[Item]:
        items: list[Item] = []
        if time.monotonic() >= self._next_scan:
            self._scan()
        if time.time() >= self._arrival + SETTLED_SECONDS:
            while self._reading and self._next_scan and len(items) < MOST_MESSAGES:
                items += self._merge(MOST_MESSAGES - len(items))
        faults, self._faults = self._faults, []
        return items + faults

    def _merge(self, most: int) -> list[Item]:
        files, queues = list(self._reading), list(self._reading.values())
        items, taken_from = merge(queues, most)
        for file, queue in ((files[at], queues[at]) for at in taken_from):
            self._record_progress(file, queue.cursor)
            if queue.is_low:
                if not self._fill(file, queue, self._read_size(0)):
                    self._next_scan = 0.0  # find its rows again before others overtake them
            elif not queue.items:
                self._pause(file, queue)
        self._read_files(
            [copy for copy, first in self._copies.items() if first not in self._reading]
        )
        return items

    def _scan(self) -> None:
        started = time.monotonic()
        self._entries = {entry.name: entry for entry in list_entries(self._folder, self._options)}
        for name in (self._files.keys() | self._history.present.keys()) - self._entries.keys():
            self._history.remove(name)
            if file := self._files.pop(name, None):
                self._close(file)
        new = [entry for name, entry in self._entries.items() if name not in self._files]
        if self._times and new and not self._reading:
            latest = max(self._arrival, *(entry.status.st_mtime for entry in new))
            self._arrival = min(latest, time.time())
        changed = [file for entry in self._entries.values() if (file := self._update(entry))]
        pause = _PAUSE_PER_SECOND * (time.monotonic() - started)
        self._next_scan = started + max(_SCAN_SECONDS, pause)
        self._read_files(changed)

    def _update(self, entry: Entry) -> _File | None:
        """Note the file's present version, and return it if it should be read now."""
        now = time.time()
        changed = min(entry.status.st_mtime, now)  # the file server's clock may be ahead of ours
        file = self._files.get(entry.name)
        if file is None:
            file = self._files[entry.name] = _File(entry, now, changed, next(self._sequence))
        elif entry.version != file.entry.version:
            if entry.format == "parquet" or entry.status.st_size <= file.entry.status.st_size:
                self._close(file)
            if self._is_read(file):
                file.noticed = now
            file.is_log |= file in self._idle
            file.entry, file.changed, file.sequence = entry, changed, next(self._sequence)
        elif file in self._reading:
            return None
        return file if file.not_before <= now and not self._is_read(file) else None

    def _read_files(self, files: list[_File]) -> None:
        size = self._read_size(len(files))
        for file in files:
            self._copies.pop(file, None)
            queue = self._reading.get(file) or self._idle.get(file)
            if queue and self._fill(file, queue, size):
                continue
            started, queue = time.time(), None
            with suppress(FileChanged):  # the next scan finds it changed
                queue = self._open(file)
            if queue:
                self._fill(file, queue, size)
            else:
                file.not_before = started + _PAUSE_PER_SECOND * (time.time() - started)

    def _open(self, file: _File) -> FileQueue | None:
        """The file from its first unread record, or None if there is none to read yet."""
        cursor = Cursor(file.entry)
        if first := _starting_like(cursor, self._reading):
            self._copies[file] = first[0]
            return None
        found = find_overlap(cursor, self._history, file.entry, self._entries)
        if not found.is_certain and file.unchanged_for < SETTLED_SECONDS and not file.is_overdue:
            return None
        cursor = self._resume(file, cursor, found)
        is_copy = cursor.count and not cursor.has_more()
        if is_copy or (file.entry.is_backup and not found.contained):
            self._record_progress(file, cursor, is_read=True)
            return None
        self._record_progress(file, cursor)
        if cursor.count:
            file.sequence -= len(self._files)  # the rest of a rotated log comes before the new one
        if not file.copied_records:
            for other in _starting_like(cursor, self._idle):
                self._close(other)  # if it grows, it may be by these same rows
        return FileQueue(cursor, self._times)

    def _resume(self, file: _File, cursor: Cursor, found: Overlap) -> Cursor:
        """A cursor just after the records that have been read."""
        if cursor.count != found.count:
            cursor = Cursor(file.entry)
            cursor.seek(found.count)
        if cursor.digest != found.digest:
            raise FileChanged
        own = self._history.present.get(file.entry.name)
        if own is None and self._old:
            self._old.skip_read(cursor, file.entry)
        if own in found.contained:
            self._skipped += found.count - found.contained[own]
        else:
            self._skipped += found.count
            self._history.remove(file.entry.name)
        file.is_log, file.copied_records = found.is_log, found.count if found.is_partial_copy else 0
        return cursor

    def _fill(self, file: _File, queue: FileQueue, size: int) -> bool:
        """Read on, or return False if the file has been moved or replaced."""
        try:
            queue.read_ahead(size)
        except FileChanged:
            self._close(file)
            return False
        file.is_abandoned = file.unchanged_for >= ABANDONED_SECONDS and file.entry.is_current()
        if (is_whole := queue.cursor.records.is_tail_whole) is None:
            is_whole = file.is_abandoned and not file.is_log
        queue.decode(file.sequence, with_tail=is_whole)
        if queue.items:
            self._idle.pop(file, None)
            self._reading[file] = queue
        else:
            self._pause(file, queue)
        return True

    def _pause(self, file: _File, queue: FileQueue) -> None:
        """The file has no more rows for now. Report what is left, once it has stopped changing."""
        cursor = queue.cursor
        tail, fault = cursor.unread_tail, cursor.records.fault
        # An error in text stays, however the file grows.
        is_stuck = bool(cursor.records.error) and file.entry.format != "parquet" and file.is_overdue
        is_final = file.is_abandoned or is_stuck
        if fault and is_final:
            self._faults.append((os.fsencode(file.entry.path), f"the file cannot be read: {fault}"))
        elif tail and is_final:
            self._faults.append((tail, "the file ends in the middle of this line"))
        self._record_progress(file, cursor, is_read=is_final or not (tail or fault))
        self._close(file)
        is_guess = cursor.passed_tail and cursor.records.is_tail_whole is None
        if cursor.whole > file.copied_records and not cursor.records.error and not is_guess:
            self._idle[file] = queue
            if len(self._idle) > _MOST_IDLE:
                self._close(next(iter(self._idle)))

    def _record_progress(self, file: _File, cursor: Cursor, is_read: bool = False) -> None:
        version = file.entry.version if is_read else ""
        prefix = ReadPrefix(cursor.hashes, cursor.whole, file.is_log, file.entry.name, version)
        self._history.put(prefix)

    def _close(self, file: _File) -> None:
        for files in (self._reading, self._idle, self._copies):
            files.pop(file, None)

    def _read_size(self, new_files: int) -> int:
        """How many bytes each file may read ahead."""
        share = _READ_AHEAD // max(len(self._reading) + new_files, 1)
        return min(max(share, SMALLEST_READ), LARGEST_READ)

    def _is_read(self, file: _File) -> bool:
        prefix = self._history.present.get(file.entry.name)
        return prefix is not None and prefix.version == file.entry.version

    def _awaits_new_file(self) -> bool:
        since = time.time() - ABANDONED_SECONDS - _SCAN_SECONDS
        return any(
            file.noticed > since and not file.is_log and not self._is_read(file)
            for file in self._files.values()
        )


def _starting_like(cursor: Cursor, queues: dict[_File, FileQueue]) -> list[_File]:
    return [file for file, queue in queues.items() if cursor.starts_like(queue.cursor)]
