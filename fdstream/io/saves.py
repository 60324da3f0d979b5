"""A folder of saved states: writing them, thinning the old ones, and finding the latest."""

import hashlib
import os
import re
from datetime import UTC, datetime, timedelta

from fdstream import storage
from fdstream._base.durations import HOUR, to_datetime
from fdstream._base.errors import FormatError, InputError
from fdstream.streaming.rules import NEVER
from fdstream.streaming.save import Save

_STAMP = "%Y%m%dT%H%M%SZ"
_NO_TIME = "00000000T000000Z"
# Number, time of writing, as-of time. The number orders saves even if the wall clock steps back.
_NAME = re.compile(r"(\d{10})_(\d{8}T\d{6}Z)_as-of_\d+T\d{6}Z(\.partial)?\.fdstate$")
_PINNED = ".start"
_KEEP_LATEST = 10
_KEEP_HOURLY = timedelta(days=2)
_KEEP_DAILY = timedelta(days=90)


def read_save(path: str) -> Save:
    """The save in this file, or the latest in this folder."""
    file = latest_save(path) or path
    try:
        return Save.from_bytes(storage.read(file))
    except (FileNotFoundError, IsADirectoryError) as error:
        raise InputError(f"there is no saved state at {path}") from error
    except FormatError as error:
        raise FormatError(f"{file}: {error}") from error


def latest_save(folder: str) -> str | None:
    """Never one from the middle of a backfill: that run may have left no output."""
    return next((path for path, name in reversed(_saves(folder)) if not name[3]), None)


def pin_first_save(folder: str, warm_start: str | None, is_new: bool) -> str | None:
    """A copy of the save that a job on a runner begins from, which thinning does not remove.

    Workers read it whenever they start. Unless the job `is_new`, the folder's copy stays.
    """
    if not storage.is_url(folder):
        os.makedirs(folder, exist_ok=True)  # so that a worker can tell if it sees the same disk
    pinned = [path for path in storage.list_files(folder) if path.endswith(_PINNED)]
    if not is_new or warm_start in pinned:
        return warm_start if warm_start in pinned else next(iter(pinned), None)
    copy = None
    if source := warm_start or latest_save(folder):
        data = read_save(source).to_bytes()
        copy = storage.join(folder, hashlib.sha256(data).hexdigest()[:16] + _PINNED)
        storage.write_atomically(copy, data)
    for path in pinned:
        if path != copy:
            storage.delete(path)
    return copy


def save_before(folder: str, time: int) -> str | None:
    """The save from before the run that read the rows of this time. None before the first run.

    If no save has reached that time, it is the one before a last run that hardly moved the
    clock, such as a misdated file's.
    """
    chosen, as_of, undone = None, NEVER, None
    for path in reversed([path for path, name in _saves(folder) if not name[3]]):
        save = read_save(path)
        moved = save.earlier_as_of is None or save.as_of > save.earlier_as_of + HOUR
        if save.as_of < time and (undone is not None or moved):
            chosen, as_of = path, save.as_of
            break
        undone = save
    if undone is None:
        return chosen
    began = as_of  # unless the very run that followed it is known
    if undone.earlier_as_of == as_of:
        began = time if undone.as_of < time else undone.began or as_of
    if began == NEVER:
        raise InputError(
            f"{folder} has no save from before {_text(time)}, where the input starts; backfill "
            "from the beginning into a new folder"
        )
    if began < time - 2 * HOUR:
        raise InputError(
            f"the input starts at {_text(time)}, but going back would undo what was learned from "
            f"{_text(began)} on; give the rows from then, so that none is forgotten"
        )
    return chosen


def _text(time: int) -> str:
    return f"{to_datetime(time):%Y-%m-%d %H:%M} UTC"


def write_save(folder: str, save: Save, now: datetime | None = None) -> str:
    now = now or datetime.now(UTC)
    earlier = _saves(folder)
    number = int(earlier[-1][1][1]) + 1 if earlier else 1
    ending = ".partial.fdstate" if save.partial else ".fdstate"
    as_of = _NO_TIME if save.as_of == NEVER else f"{to_datetime(save.as_of):{_STAMP}}"
    name = f"{number:010}_{now:{_STAMP}}_as-of_{as_of}{ending}"
    storage.write_atomically(storage.join(folder, name), save.to_bytes())
    _thin(earlier, now)
    return storage.join(folder, name)


def _saves(folder: str) -> list[tuple[str, re.Match[str]]]:
    found = ((path, _NAME.search(path)) for path in storage.list_files(folder))
    return [(path, name) for path, name in found if name and path == storage.join(folder, name[0])]


def _thin(saves: list[tuple[str, re.Match[str]]], now: datetime) -> None:
    """Keep the latest few, the first of each recent hour, and the first of each day for longer."""
    complete = [path for path, name in saves if not name[3]]
    kept = {*complete[-_KEEP_LATEST:], *(path for path, _ in saves[-_KEEP_LATEST:])}
    periods = set()
    for path, name in saves:
        written = datetime.strptime(name[2], _STAMP).replace(tzinfo=UTC)
        age = now - written
        period = (written.date(), written.hour if age <= _KEEP_HOURLY else None, name[3])
        if path not in kept and (period in periods or age > _KEEP_DAILY):
            storage.delete(path)
        periods.add(period)
