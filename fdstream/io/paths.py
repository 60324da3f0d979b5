"""From the paths, patterns and directories that a user names to the files to read."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePath
from urllib.parse import unquote

from fdstream.errors import InputError
from fdstream.io import storage
from fdstream.io.options import format_of

Partition = dict[str, str | None]
"""The columns that Hive and Spark store in folder names, such as day=2026-03-01."""

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"
_WILDCARD = re.compile(r"[*?\[]")
_REJECTED_ENDING = re.compile(r"\.rejected(-labels)?\.jsonl$")


def expand(paths: Sequence[str], any_ending: bool) -> dict[str, Partition]:
    """The files in order, each once. A directory's are read only if their ending is known."""
    files: dict[str, tuple[str, Partition]] = {}
    for path in paths:
        for file, partition in _files_of(path, any_ending).items():
            if not storage.is_url(file) and os.path.exists(file) and not os.path.isfile(file):
                raise InputError(
                    f"{file} is a pipe or device, but files are read twice; save it to a file, or "
                    "give - as the input to read JSON Lines from standard input"
                )
            files.setdefault(identity(file), (file, partition))
    if not files:
        raise InputError("no input was given")
    return dict(files.values())


class Selection:
    """The paths that a directory or pattern takes as input, whether or not they exist yet."""

    def __init__(self, path: str, any_ending: bool) -> None:
        self._path, self._any_ending = path, any_ending
        self._roots = [(identity(folder), rest) for folder, rest in _roots(path)]

    def __contains__(self, file: str) -> bool:
        folder, name = os.path.split(file)
        # If the file is a link, it can be found under its own name or under its target's.
        places = {identity(file), storage.join(identity(folder), name)}
        return any(
            self._matches(pattern, place[len(prefix) :].split("/"))
            for root, pattern in self._roots
            for place in places
            if place.startswith(prefix := storage.join(root, ""))
        )

    def _matches(self, pattern: list[str], steps: list[str]) -> bool:
        if not pattern or not steps:
            return bool(steps) and _is_read_under(steps, self._any_ending)
        (wanted, *rest), (name, *below) = pattern, steps
        if wanted == "**" and rest and self._matches(rest, steps):
            return True
        if not fnmatchcase(name, wanted) or (name.startswith(".") and not wanted.startswith(".")):
            return False
        if wanted == "**" and self._matches(pattern, below):
            return True
        if rest:
            return self._matches(rest, below)
        return _is_match_read(name, self._path) and (not below or self._matches([], below))


def _roots(path: str) -> Iterator[tuple[str, list[str]]]:
    """The directories from which `path` reads, each with what is left of the pattern there."""
    if os.path.exists(path) or not _WILDCARD.search(path):
        yield path, []
        return
    steps = path.rstrip("/").split("/")
    fixed = next(at for at, step in enumerate(steps) if _WILDCARD.search(step))
    yield "/".join([*steps[:fixed], ""]), steps[fixed:]
    if not storage.is_url(path):  # a wildcard follows links to directories elsewhere
        for at in range(fixed + 1, len(steps) + 1):
            for folder in storage.glob("/".join([*steps[:at], ""])):
                if os.path.islink(folder.rstrip("/")):
                    yield folder, steps[at - 1 if steps[at - 1] == "**" else at :]


def identity(path: str) -> str:
    """The same text for every way to name one file."""
    return path.rstrip("/") if storage.is_url(path) else os.path.realpath(path)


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


def _files_of(path: str, any_ending: bool) -> dict[str, Partition]:
    if os.path.isdir(path) or (storage.is_url(path) and path.endswith("/")):
        return files_under(path, any_ending)
    if storage.exists(path):
        return {path: {}}
    if not _WILDCARD.search(path):
        if storage.is_url(path):
            return files_under(path, any_ending)
        raise InputError(f"there is no file or directory {path}")
    matches = [match for match in storage.glob(path) if _is_match_read(match, path)]
    if not matches:
        raise InputError(f"no file matches {path}")
    files: dict[str, Partition] = {}
    for match in sorted(matches, key=_natural):
        files |= files_under(match, any_ending) if os.path.isdir(match) else {match: {}}
    return files


def files_under(folder: str, any_ending: bool) -> dict[str, Partition]:
    files = {}
    for file in sorted(storage.list_files(folder), key=_natural):
        steps = PurePath(file[len(folder) :].lstrip("/" + os.sep)).parts
        if _is_read_under(steps, any_ending):
            pairs = [map(unquote, step.split("=", 1)) for step in steps[:-1] if "=" in step]
            files[file] = {name: None if value == _HIVE_NULL else value for name, value in pairs}
    if not files:
        raise InputError(
            f"{folder} holds no .csv, .jsonl or .parquet files; if its files have another ending, "
            "say what they are with --format"
        )
    return files


def _is_read_under(steps: Sequence[str], any_ending: bool) -> bool:
    """Whether a directory's reader takes the file that is these names below it."""
    if any(map(_is_marker, steps)) or _is_rejected_rows(steps[-1]):
        return False
    return any_ending or format_of(steps[-1]) is not None


def _is_match_read(match: str, pattern: str) -> bool:
    name, is_asked_for = os.path.basename(match), "rejected" in os.path.basename(pattern)
    return not _is_marker(name) and (is_asked_for or not _is_rejected_rows(name))


def _is_marker(name: str) -> bool:
    """Hidden files and unfinished or bookkeeping ones, such as _SUCCESS."""
    return name.startswith((".", "_"))


def _is_rejected_rows(name: str) -> bool:
    """Whether it is named as the rejected rows beside an output are: out.csv.rejected.jsonl."""
    ending = _REJECTED_ENDING.search(name)
    return ending is not None and format_of(name[: ending.start()]) is not None


def _natural(path: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(run) if i % 2 else run for i, run in enumerate(re.split("([0-9]+)", path))]
