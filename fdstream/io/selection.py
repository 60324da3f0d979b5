"""The files that a directory or a pattern selects, by the same rules on every file system."""

import glob
import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote

from fdstream import storage
from fdstream.io.file_names import any_hidden, is_auxiliary, is_hidden, is_rejected_rows
from fdstream.io.options import input_format
from fdstream.storage import identity, in_real_folder

Partition = dict[str, str | None]
"""The columns that Hive and Spark store in folder names, such as day=2026-03-01."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?\[]")


def steps_of(path: str) -> list[str]:
    """The names of its folders, and its own."""
    return path.replace(os.sep, "/").split("/")


def partition_of(folders: list[str]) -> Partition:
    pairs = [map(unquote, folder.split("=", 1)) for folder in folders if "=" in folder]
    return {name: None if value == _HIVE_NULL else value for name, value in pairs}


class Match(NamedTuple):
    path: str
    steps: list[str]
    """Its names below the directory, or below the part of the pattern that has no wildcard."""
    depth: int
    """How many of them are below the directory that matched; 0 if the file itself did."""


class Selection:
    """The paths that a directory or pattern takes as input, whether or not they exist yet.

    Attributes:
        folder: the directory, or the part of the pattern before its first name with a wildcard.
        pattern: the names that follow that part.
    """

    def __init__(self, path: str, any_ending: bool, is_folder: bool = False) -> None:
        self._any_ending, self._only_folders = any_ending, path.endswith("/")
        steps = steps_of(path.rstrip("/"))
        wild = [at for at, step in enumerate(steps) if _WILDCARD.search(step)]
        self.folder: str = storage.join(path, "")
        self.pattern: list[str] = []
        if wild and not is_folder and not os.path.exists(path):
            self.folder = "/".join([*steps[: wild[0]], ""])
            self.pattern = list(filter(None, steps[wild[0] :]))

    def __contains__(self, file: str) -> bool:
        """It errs towards yes: an auxiliary file counts, although `matches` leaves it out."""
        found = self.locate(file)
        return found is not None and self.is_read(found)

    def is_read(self, found: Match) -> bool:
        """Whether it is taken for rows. In a directory, that goes by its ending."""
        return self._any_ending or not found.depth or input_format(found.path) is not None

    def locate(self, file: str) -> Match | None:
        """The match for a file, however its path is spelt."""
        # If the file is a link, it can be found under its own name or under its target's.
        for place in {identity(file), in_real_folder(file)}:
            for root, pattern in self._roots:
                if place.startswith(root) and (
                    found := self._match(file, steps_of(place[len(root) :]), pattern)
                ):
                    return found
        return None

    @cached_property
    def prefix(self) -> str:
        """What every selected URL begins with."""
        return self.folder + _WILDCARD.split("/".join(self.pattern))[0]

    @cached_property
    def listing(self) -> list[str]:
        """The files to choose from. For a URL, all that begin with `prefix`."""
        if storage.is_url(self.folder):
            return storage.list_prefix(self.prefix)
        if not self.pattern:
            return list(_walk(self.folder))
        matches = glob.glob("/".join(self.pattern), root_dir=self.folder or None, recursive=True)
        paths = [self.folder + match for match in matches]
        return list({file for p in paths for file in (_walk(p) if os.path.isdir(p) else [p])})

    def matches(self) -> list[Match]:
        """Those that there are now, in order, without hidden and auxiliary ones."""
        steps = {file: steps_of(file[len(self.folder) :]) for file in self.listing}
        found = filter(None, (self._match(file, steps[file], self.pattern) for file in steps))
        return in_order([match for match in found if not self._is_auxiliary(match)])

    def _is_auxiliary(self, found: Match) -> bool:
        """A pattern such as *.html asks for its files, whatever they are."""
        is_asked_for = not found.depth and not self.pattern[-1].endswith("*")
        return is_auxiliary(found.steps[-1]) and not is_asked_for

    def _match(self, file: str, steps: list[str], pattern: list[str]) -> Match | None:
        depths = [at for at in self._depths(pattern, steps) if at or not self._only_folders]
        if not depths:
            return None
        if is_rejected_rows(steps[-1]) and (min(depths) or "rejected" not in pattern[-1]):
            return None
        return Match(file, steps, min(depths))

    def _depths(self, pattern: list[str], steps: list[str]) -> Iterator[int]:
        """For each way in which the pattern matches the first steps, how many are left."""
        if not pattern and not any_hidden(steps):
            yield len(steps)
        if not pattern or not steps:
            return
        (wanted, *rest), (name, *below) = pattern, steps
        if wanted == "**" and rest:
            yield from self._depths(rest, steps)
        elif wanted != "**" and "**" in wanted and storage.is_url(self.folder):
            # In Beam's patterns ** spans folders even within a name, as in **.csv.
            before, _, after = wanted.partition("**")
            yield from self._depths([f"{before}*", "**", f"*{after.lstrip('*')}", *rest], steps)
        if fnmatchcase(name, wanted) and (
            name[:1] == wanted[0] or not is_hidden(name, bool(below))
        ):
            yield from self._depths(rest, below)
            if wanted == "**":
                yield from self._depths(pattern, below)

    @cached_property
    def _roots(self) -> list[tuple[str, list[str]]]:
        """The real directories from which it reads, each with what is left of the pattern there."""
        roots, steps = [(self.folder, self.pattern)], self.pattern
        if not storage.is_url(self.folder):  # a wildcard follows links to directories elsewhere
            for at in range(1, len(steps) + 1):
                for folder in storage.glob(self.folder + "/".join([*steps[:at], ""])):
                    if os.path.islink(folder.rstrip("/")):
                        roots.append((folder, steps[at - 1 if steps[at - 1] == "**" else at :]))
        return [(storage.join(identity(folder), ""), rest) for folder, rest in roots]


def in_order(matches: list[Match]) -> list[Match]:
    """By what the pattern matched, and then by the rest; part-2 comes before part-10."""

    def key(found: Match) -> tuple[list[str | int], list[str | int], str]:
        matched = "/".join(found.steps[: len(found.steps) - found.depth])
        return _natural(matched), _natural("/".join(found.steps)), found.path

    return sorted(matches, key=key)


def _natural(path: str) -> list[str | int]:
    return [int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", path))]


def _walk(folder: str) -> Iterator[str]:
    """The files at any depth, and the directories that are links or that cannot be listed."""
    try:
        entries = list(os.scandir(folder))
    except PermissionError:
        yield folder.rstrip("/")
        return
    except (FileNotFoundError, NotADirectoryError):
        return
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            yield entry.path
        elif not is_hidden(entry.name, is_folder=True):
            yield from _walk(entry.path)
