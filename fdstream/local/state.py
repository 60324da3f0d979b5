"""The save that a run begins from, and the folder that it alone may save in while it runs."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.saves import latest_save, read_save, save_before, write_save
from fdstream.local.options import RunOptions
from fdstream.settings import Settings
from fdstream.streaming.migration import opened
from fdstream.streaming.save import Save
from fdstream.streaming.time_histogram import TimeHistogram


class SaveFolder:
    """Where one run saves. Small and picklable, so that a runner's worker can do the saving."""

    def __init__(self, path: str) -> None:
        self.path, self.latest = path, latest_save(path)

    def lock(self, stack: ExitStack) -> None:
        _lock(self.path, stack)

    def check_unchanged(self) -> None:
        """An object store has no locks, so there a second job shows only by its saves."""
        if latest_save(self.path) != self.latest:
            raise InputError(
                f"{self.path} has a newer save than this job began from: another job is using the "
                "state, or this is a stored job that has already run"
            )

    def write(self, save: Save) -> None:
        self.check_unchanged()
        path = write_save(self.path, save)
        self.latest = self.latest if save.partial else path

    def write_once(self, save: Save) -> str:
        """For a step that may be retried after it has saved. Gives the save's file."""
        found = latest_save(self.path)
        if found and found != self.latest and read_save(found).to_bytes() == save.to_bytes():
            return found
        self.check_unchanged()
        return write_save(self.path, save)


class RunState:
    """The save that a run begins from. Holds the lock on its folder until `stack` closes.

    Args:
        input_times: reads a bounded input for its times, which is seldom needed.

    Attributes:
        folder: where the run saves, if it does.
        path: the file of the save that the run begins from.
        save: that save.
        input_start: as `migration.opened` was given it.
        goes_back: whether the run undoes what earlier ones learned.
        notes: for the summary.
    """

    def __init__(
        self,
        job: RunOptions,
        settings: Settings,
        stack: ExitStack,
        input_times: Callable[[], TimeHistogram] | None = None,
    ) -> None:
        self._save_seconds, self._saved_at = job.save_seconds, time.monotonic()
        if job.state:
            _lock(job.state, stack)
        self.folder = SaveFolder(job.state) if job.state else None
        self.path = self.folder.latest if self.folder else None
        self.input_start: int | None = None
        if job.warm_start:
            self.path = latest_save(job.warm_start) or job.warm_start
        elif job.rerun and job.state and input_times and (times := input_times()).total:
            self.path = save_before(job.state, times.bulk_start())
        self.save = read_save(self.path) if self.path else None
        self.goes_back = job.rerun or bool(job.warm_start and settings.ignore_labels)
        start = self.path or "the very start"
        self.notes = [f"The rerun went back to {start}"] if job.rerun else []
        if (stored := self.save) is not None:
            if stored.kept_from is None and input_times and (times := input_times()).total:
                self.input_start = times.start()
            self.save = opened(stored, settings, self.input_start)
            self.goes_back |= self.save.as_of < stored.as_of

    @property
    def is_save_due(self) -> bool:
        return self.folder is not None and time.monotonic() >= self._saved_at + self._save_seconds

    def write(self, save: Save) -> None:
        if self.folder:
            self.folder.write(save)
            self._saved_at = time.monotonic()


def _lock(folder: str, stack: ExitStack) -> None:
    """The system drops the lock with the process, so a killed job leaves none behind."""
    if sys.platform == "win32" or storage.is_url(folder):
        return
    import fcntl

    os.makedirs(folder, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, descriptor)
    with suppress(OSError):  # some network file systems cannot lock a folder
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(
                f"another job is using the state in {folder}; give each job its own folder"
            ) from None
