"""Writing a local file so that readers see all of it or none of it."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from fdstream._base.errors import InputError
from fdstream._base.redaction import has_secret

_PRIVATE_NAME = re.compile(r"fdstream-[0-9a-f]{16}\.")


def private_path(ending: str) -> str:
    """An unused path in the temporary directory, which `replacing` lets only its user read.

    The name itself says so, because a Beam worker may be the one to make the file.
    """
    return os.path.join(tempfile.gettempdir(), f"fdstream-{secrets.token_hex(8)}.{ending}")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` on success. On failure `path` is left as it was.

    Missing folders are made, a link is followed, and an existing file's permissions are kept.
    """
    refuse_secret(os.fspath(path))
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {os.fspath(path)}: it is not a regular file")
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = Path(draft_in(str(target.parent)))
    mode = 0o600 if _PRIVATE_NAME.match(target.name) else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    _sync_folder(target.parent)


def refuse_secret(path: str) -> None:
    if has_secret(path):
        raise InputError(f"cannot write {path}: it looks like a URI with a password")


def draft_in(folder: str, token: str = "") -> str:
    """A hidden path, which readers of the folder skip. It is unused unless `token` is given."""
    return f"{folder.rstrip('/')}/.fdstream-{token or secrets.token_hex(8)}.tmp"


def _sync_folder(folder: Path) -> None:
    """Make the rename survive a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
