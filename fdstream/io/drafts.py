"""Output that a runner's workers write apart, and that one of them then publishes."""

import hashlib
import os
import secrets
import shutil
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.output import Output, Writer, shard_name
from fdstream.storage.atomic import draft_in


class Drafts:
    """An output's unpublished files: one, or for a directory one per input part. Picklable.

    They are in a hidden folder that is named after the output, with a subfolder for each run, so
    that a run can remove the drafts of an earlier one that was killed.
    """

    def __init__(self, output: Output, parts: int) -> None:
        self.output, self._run = output, secrets.token_hex(8)
        self.count = max(parts, 1) if output.is_directory else 1

    def open(self, number: int) -> AbstractContextManager[Writer]:
        """Standard output has no draft."""
        if self.output.path == "-":
            return self.output.open("-")
        draft = self._path(number)
        if os.path.isfile(self._target):  # writing keeps the permissions of the file it replaces
            os.makedirs(self._run_folder, exist_ok=True)
            Path(draft).touch()
            shutil.copymode(self._target, draft)
        return self.output.open(draft)

    def publish(self) -> None:
        """Replace the output. A runner may call it again, after an attempt that got part way."""
        if self.output.path == "-":
            return
        drafts = list(map(self._path, range(self.count)))
        begun = storage.join(self._run_folder, "begun")  # after this, a missing draft was published
        found = set(storage.list_files(self._run_folder))
        if begun not in found:
            if not found.issuperset(drafts):
                raise InputError(
                    f"some of this job's drafts in {self._folder} are missing; another job may "
                    "write the same output, or the workers may not share that storage"
                )
            storage.write_atomically(begun, b"")
        if self.output.is_directory:
            for number, draft in enumerate(drafts):
                if draft not in found:  # `Output.publish` takes all the shards or none
                    shard = storage.join(self._target, shard_name(number, self.output.format))
                    storage.rename(shard, draft)
            self.output.publish(drafts)
        elif drafts[0] in found:
            storage.rename(drafts[0], self._target)

    def remove(self, of_every_run: bool = False) -> None:
        if self.output.path == "-":
            return
        folder = self._folder if of_every_run else self._run_folder
        if storage.is_url(folder):
            for path in storage.list_files(folder):
                storage.delete(path)
        else:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                os.rmdir(self._folder)

    @property
    def parent(self) -> str:
        """The folder in which the output's files appear."""
        return self._target if self.output.is_directory else os.path.dirname(self._target)

    @property
    def _target(self) -> str:
        """Links are followed on the machine that asks."""
        return storage.identity(self.output.path)

    @property
    def _folder(self) -> str:
        digest = hashlib.sha256(os.fsencode(os.path.basename(self._target))).hexdigest()
        return draft_in(self.parent, digest[:16])

    @property
    def _run_folder(self) -> str:
        return storage.join(self._folder, self._run)

    def _path(self, number: int) -> str:
        """A file's draft has the file's name, whose ending says how to write it."""
        name = str(number) if self.output.is_directory else os.path.basename(self.output.path)
        return storage.join(self._run_folder, name)
