"""Local paths directly, and URLs such as gs:// or s3:// through Beam's file systems."""

import glob as globbing
import os
import re
import secrets
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

from fdstream.atomic import refuse_secret, replacing
from fdstream.errors import InputError

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)


def exists(path: str) -> bool:
    return bool(_beam(path).exists(path)) if is_url(path) else os.path.exists(path)


def size(path: str) -> int:
    return int(_beam(path).size(path)) if is_url(path) else os.path.getsize(path)


def open_read(path: str) -> BinaryIO:
    """The stored bytes, not decompressed. Raises FileNotFoundError on every file system."""
    if not is_url(path):
        return open(path, "rb")
    if not exists(path):
        raise FileNotFoundError(f"no such file: {path}")
    file: BinaryIO = _beam(path).open(path, compression_type="uncompressed")
    return file


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. On failure `path` is left as it was."""
    if not is_url(path):
        with replacing(path) as file:
            yield file
        return
    # An upload is published when it is closed, even after a failure, so it needs another name.
    draft = _draft_in(path.rpartition("/")[0])
    try:
        with _beam(path).create(draft, compression_type="uncompressed") as file:
            yield file
        rename(draft, path)
    except BaseException:
        delete(draft)
        raise


def write_atomically(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def rename(source: str, target: str) -> None:
    if is_url(source):
        _beam(source).rename([source], [target])
    else:
        os.replace(source, target)


def delete(path: str) -> None:
    """Remove a file if it is there."""
    if not is_url(path):
        with suppress(FileNotFoundError):
            os.remove(path)
    elif exists(path):
        _beam(path).delete([path])


def glob(pattern: str) -> list[str]:
    """The sorted paths that match. `*` stays within a folder and `**` does not."""
    if not is_url(pattern):
        return sorted(globbing.glob(pattern, recursive=True))
    return sorted(found.path for found in _beam(pattern).match([pattern])[0].metadata_list)


def list_files(folder: str) -> list[str]:
    """The sorted paths of the files at any depth under `folder`; none if it does not exist."""
    if is_url(folder):
        return [path for path in glob(join(folder, "**")) if not path.endswith("/")]
    root = Path(folder)
    return sorted(join(folder, str(p.relative_to(root))) for p in root.rglob("*") if not p.is_dir())


def check_writable(path: str, folder: bool, trial: bool = True) -> None:
    """Raise InputError unless a file, or files in a folder, can be written at `path`.

    Nothing is left behind. Without `trial` no file is made, and permissions are not checked.
    """
    refuse_secret(path)
    if path in ("", "-"):
        raise InputError(f"{path!r} is not the path of a {'directory' if folder else 'file'}")
    try:
        if not folder and os.path.basename(path) in ("", ".", ".."):
            raise OSError("it names a directory")
        (_check_url if is_url(path) else _check_local)(path, folder, trial)
    except InputError:
        raise
    except Exception as error:  # each store has its own errors
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {path}: {reason}") from error


def _check_url(url: str, folder: bool, trial: bool) -> None:
    _beam(url)
    if trial:
        path = _draft_in(url if folder else url.rpartition("/")[0])
        write_atomically(path, b"")
        delete(path)


def _check_local(path: str, folder: bool, trial: bool) -> None:
    target = Path(os.path.realpath(path))
    nearest = next(step for step in (target, *target.parents) if os.path.lexists(step))
    mode = nearest.stat().st_mode
    if nearest == target and not folder:
        if not stat.S_ISREG(mode):
            raise OSError(f"it is {'a directory' if stat.S_ISDIR(mode) else 'not a regular file'}")
        if trial and not os.access(target, os.W_OK):
            raise OSError("it is read-only")
        nearest = target.parent
    elif not stat.S_ISDIR(mode):
        raise OSError(f"{nearest} is not a directory")
    for name in target.relative_to(nearest).parts:
        with suppress(FileNotFoundError):
            (nearest / name).stat()  # fails in another way if the name is too long
    if trial:
        try:
            tempfile.TemporaryFile(prefix=".fdstream-", dir=nearest).close()
        except OSError as error:
            raise OSError(f"no file can be made in {nearest} ({error.strerror})") from error


def _draft_in(url: str) -> str:
    return join(url, f".fdstream-{secrets.token_hex(8)}.tmp")


def _beam(url: str) -> Any:
    from apache_beam.io.filesystems import FileSystems

    try:
        return FileSystems.get_filesystem(url)
    except ValueError as error:
        raise InputError(
            f"no installed file system reads {url}; gs:// needs fdstream[gcp], and "
            "s3:// needs apache-beam[aws]"
        ) from error
