"""One set of operations for local paths and for URLs such as s3:// and gs://."""

import glob as globbing
import io
import os
import re
import stat
import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from fdstream._base.errors import InputError
from fdstream.storage.atomic import draft_in, refuse_secret, replacing
from fdstream.storage.download import SMALL, Download
from fdstream.storage.stores import CONNECTIONS, StoredObject, check_scheme, store_for

_LEAST_REQUEST = 2**18
_MOST_PREFETCHED = 128 * 2**20
_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(path: str) -> bool:
    return _URL.match(path) is not None


def join(folder: str, name: str) -> str:
    return f"{folder.rstrip('/')}/{name}" if is_url(folder) else os.path.join(folder, name)


def identity(path: str) -> str:
    """The same text for every way to name one file."""
    return path.rstrip("/") if is_url(path) else os.path.realpath(path)


def in_real_folder(path: str) -> str:
    """As `identity`, but if the file itself is a link it keeps its name."""
    folder, name = os.path.split(path)
    return join(identity(folder), name)


def find(path: str) -> str | None:
    """The path, if it names something other than a folder. A URL comes back with its size."""
    if not is_url(path):
        return path if os.path.exists(path) and not os.path.isdir(path) else None
    with suppress(FileNotFoundError), store_for(path) as store:
        if path.count("/") > 2 and not path.endswith("/"):
            return store.stat(path)
    return None


def exists(path: str) -> bool:
    return os.path.isdir(path) or find(path) is not None


def size(path: str) -> int:
    return _stat(path).size if is_url(path) else os.path.getsize(path)


def read(path: str) -> bytes:
    """All of one version of a file. Raises FileNotFoundError on every file system."""
    if not is_url(path):
        return Path(path).read_bytes()
    with store_for(path) as store:
        return store.read(path)


def open_read(path: str) -> BinaryIO:
    """The stored bytes, not decompressed, for reading from start to end."""
    if not is_url(path):
        return open(path, "rb")
    return io.BufferedReader(Download(_stat(path), _LEAST_REQUEST))


def open_ranges(url: str) -> Download:
    """For a reader that seeks, and that has buffers of its own."""
    return Download(_stat(url))


def prefetch(paths: Iterable[str]) -> None:
    """Fetch small listed objects side by side and once, as an input is read several times."""
    small = [path for path in paths if isinstance(path, StoredObject) and 0 < path.size <= SMALL]
    totals = accumulate(file.size for file in small)
    chosen = [file for file, total in zip(small, totals, strict=True) if total <= _MOST_PREFETCHED]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for file, content in zip(chosen, pool.map(read, chosen), strict=True):
            file.content = content


@contextmanager
def writing(path: str) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. On failure `path` is left as it was."""
    if not is_url(path):
        with replacing(path) as file:
            yield file
        return
    refuse_secret(path)
    with tempfile.TemporaryFile(prefix="fdstream-") as draft:
        yield draft
        draft.seek(0)
        with store_for(path, "write") as store:
            store.upload(draft, path)


def write_atomically(path: str, data: bytes) -> None:
    with writing(path) as file:
        file.write(data)


def rename(source: str, target: str) -> None:
    if is_url(source):
        with store_for(target, "write") as store:
            store.rename(source, target)
    else:
        os.replace(source, target)


def delete(path: str) -> None:
    """Remove a file if it is there."""
    if not is_url(path):
        with suppress(FileNotFoundError):
            os.remove(path)
    elif exists(path):
        with store_for(path, "delete") as store:
            store.delete(path)


def glob(pattern: str) -> list[str]:
    """The sorted paths that match. `*` stays within a folder."""
    if not is_url(pattern):
        return sorted(globbing.glob(pattern, recursive=True))
    urls = list_prefix(re.split(r"[*?\[]", pattern)[0])
    return [url for url in urls if PurePosixPath("/", url).match(f"/{pattern}")]


def list_prefix(prefix: str) -> list[str]:
    """The sorted URLs that begin with this text."""
    with store_for(prefix, "list") as store:
        return sorted(url for url in store.list(prefix) if not url.endswith("/"))


def list_files(folder: str) -> list[str]:
    """The sorted paths of the files at any depth under `folder`; none if it does not exist."""
    if is_url(folder):
        return list_prefix(join(folder, ""))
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
    except (OSError, ValueError, RuntimeError) as error:  # also a null byte, or a loop of links
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot write {path}: {reason}") from error


def _check_url(url: str, folder: bool, trial: bool) -> None:
    if not trial:
        return check_scheme(url)
    path = draft_in(url if folder else url.rpartition("/")[0])
    with store_for(url, "write") as store, tempfile.TemporaryFile() as empty:
        store.upload(empty, path)
        store.delete(path)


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


def _stat(url: str) -> StoredObject:
    if isinstance(url, StoredObject):
        return url
    with store_for(url) as store:
        return store.stat(url)
