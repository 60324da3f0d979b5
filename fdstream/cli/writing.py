"""The outputs of a run over files: the rows, the rejected rows beside them, and the metrics."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from fdstream import storage
from fdstream.io.files import Files
from fdstream.io.output import Output, Writer, open_output
from fdstream.monitor import SCHEMA
from fdstream.storage.atomic import private_path
from fdstream.streaming.results import Calibrated

_METRICS_ROWS = 4096


class DefaultPath(str):
    """A path that the user did not name, so that a file there is an earlier run's."""


def beside(output: Output, what: str) -> DefaultPath:
    """The default path for rows that are set aside. Readers of a directory pass over it."""
    if output.path == "-":
        return DefaultPath(private_path(f"{what}.jsonl"))
    if output.is_directory:
        return DefaultPath(storage.join(output.path, f"_{what}.jsonl"))
    return DefaultPath(f"{output.path}.{what}.jsonl")


def remove_if_default(path: str) -> None:
    if isinstance(path, DefaultPath):
        storage.delete(path)


class Aside:
    """Rejected rows. Their file is written only if there are any."""

    def __init__(self, path: str, like: Files, stack: ExitStack) -> None:
        self.path, self.rows = path, 0
        self._like, self._stack = like, stack
        self._writer: Writer | None = None
        stack.push(self._remove_stale)

    def write(self, batch: pa.RecordBatch) -> None:
        if self._writer is None:
            self._writer = self._stack.enter_context(open_output(self.path, self._like))
        self._writer.write(batch)
        self.rows += len(batch)

    def _remove_stale(self, failure: Any, *_: Any) -> None:
        if failure is None and not self.rows:
            remove_if_default(self.path)


def write_calibrated(calibrated: Calibrated, rows: Writer, rejected: Writer) -> None:
    batch, is_rejected = calibrated
    if is_rejected.any():
        rejected.write(batch.filter(is_rejected))
        batch = batch.filter(~is_rejected)
    rows.write(batch)


class MetricsFile:
    def __init__(self, path: str, stack: ExitStack) -> None:
        self._writer = stack.enter_context(open_output(path))
        self._rows: list[dict[str, Any]] = []
        stack.callback(self._flush)

    def write(self, row: dict[str, Any]) -> None:
        self._rows.append(row)
        if len(self._rows) >= _METRICS_ROWS:
            self._flush()

    def _flush(self) -> None:
        self._writer.write(pa.RecordBatch.from_pylist(self._rows, SCHEMA))
        self._rows = []
