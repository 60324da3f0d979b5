"""A folder of published models: a history and a latest for each key, and a reader for services."""

import hashlib
import logging
import os
import re
import threading
import time
import warnings
from datetime import datetime
from typing import Any

from fdstream import storage
from fdstream._base.durations import (
    DAY,
    SECOND,
    Duration,
    from_datetime,
    parse_duration,
    to_datetime,
)
from fdstream._base.errors import FormatError, InputError
from fdstream.model import Model, load
from fdstream.parse.values import to_text

LATEST = "latest.json"

_LOG = logging.getLogger(__name__)
# Enough to load a local file before answering, and too little to stall a request on a slow store.
_REFRESH_WAIT_SECONDS = 0.02


def key_folder(folder: str, key: str | None) -> str:
    """Readable where the key is, and distinct for any text, even where file names ignore case."""
    if key is None:
        return folder
    digest = hashlib.sha256(key.encode(errors="surrogatepass")).hexdigest()[:16]
    return storage.join(folder, f"key-{re.sub('[^A-Za-z0-9_]+', '-', key)[:40]}-{digest}")


def publish(folder: str, model: Model, latest: bool = True, undo: bool = False) -> bool:
    """Add the model to its key's history and make it the latest. Gives whether it became that.

    Unless `undo` is set, a model older than the latest replaces no file. Each write is atomic.
    """
    home, text = key_folder(folder, model.key), model.to_json().encode()
    path = storage.join(home, _history_name(model.time or 0))
    is_new = not storage.exists(path)
    replaces = (latest or not is_new) and (undo or not _is_outdated(model, home))
    if is_new or replaces:
        storage.write_atomically(path, text)
    if latest and replaces:
        storage.write_atomically(storage.join(home, LATEST), text)
    return latest and replaces


def _history_name(micros: int) -> str:
    """These names sort by time."""
    moment = to_datetime(micros).replace(tzinfo=None).isoformat(timespec="milliseconds")
    return f"{re.sub('[-:]', '', moment)}Z.json"


def _is_outdated(model: Model, home: str) -> bool:
    """Whether a newer model is published. One that a mistyped date put in the future is not."""
    own, now = model.time or 0, time.time_ns() // 1000
    # A model is dated at the end of its window, so with long windows it may be rightly ahead.
    plausible = now + DAY + 2 * max(own - now, 0)
    try:
        if (published := load(storage.join(home, LATEST)).time or 0) <= plausible:
            return own < published
    except FileNotFoundError:
        return False
    except FormatError:
        pass
    # The latest is damaged or wrongly dated, so the history says how far the folder had come.
    first = storage.join(home, _history_name(own))
    last = storage.join(home, _history_name(min(plausible, from_datetime(datetime.max))))
    return any(first < path <= last for path in storage.list_files(home) if path.endswith("Z.json"))


def read_latest(folder: str, key: str | None) -> Model | None:
    """None if nothing is published for the key."""
    try:
        return load(storage.join(key_folder(folder, key), LATEST))
    except FileNotFoundError:
        return None


class LatestModel:
    """Follows the latest published model of one key. Threads and forked workers can share it.

    It looks for a newer model when it is used, at most once each `refresh`. If the store fails,
    it logs the error and keeps the model that it has.
    """

    def __init__(
        self, folder: str | os.PathLike[str], key: Any = None, refresh: Duration = "5s"
    ) -> None:
        self._folder = os.fspath(folder)
        self._key = None if key is None else to_text(key)
        self._interval = parse_duration(refresh, "refresh") / SECOND
        if os.path.isfile(self._folder):
            raise InputError(f"{self._folder} is not a folder; fdstream.load reads one model")
        if not storage.is_url(self._folder) and not os.path.isdir(self._folder):
            # Not an error, as a service may start before the job that makes the folder.
            warnings.warn(
                f"there is no folder {os.path.abspath(self._folder)}, so there will be no model "
                "until a job publishes one there",
                stacklevel=2,
            )
        self._model = read_latest(self._folder, self._key)
        self._fresh_until = time.monotonic() + self._interval
        self._reader: threading.Thread | None = None

    @property
    def model(self) -> Model | None:
        """None until one is published."""
        if time.monotonic() >= self._fresh_until:
            self._fresh_until = time.monotonic() + self._interval
            if self._reader is None or not self._reader.is_alive():
                reader = self._reader = threading.Thread(target=self._refresh, daemon=True)
                reader.start()
                reader.join(_REFRESH_WAIT_SECONDS)
        return self._model

    def predict(self, scores: Any, segments: Any = None) -> Any:
        """As `Model.predict`, but None until a model is published."""
        model = self.model
        return None if model is None else model.predict(scores, segments)

    def _refresh(self) -> None:
        try:
            self._model = read_latest(self._folder, self._key) or self._model
        except Exception:  # each store has its own errors, and none should take a service down
            _LOG.exception("cannot read the latest model in %s; keeping the last", self._folder)
