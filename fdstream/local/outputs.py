"""The outputs of a run over files: the rows, the rejected rows beside them, and the metrics."""

from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from fdstream import storage
from fdstream.io.files import Files
from fdstream.io.output import Output, Writer, open_output
from fdstream.local.options import RunOptions
from fdstream.monitor import SCHEMA
from fdstream.settings import Settings
from fdstream.storage.atomic import private_path
from fdstream.streaming.results import Calibrated

_METRICS_ROWS = 4096


class DefaultPath(str):
    """A path that the user did not name, so that a file there is an earlier run's."""


def default_path(output: str, what: str) -> DefaultPath:
    """For rejected rows, beside the output. Readers of a directory pass over it."""
    if output == "-":
        return DefaultPath(private_path(f"{what}.jsonl"))
    if Output(output).is_directory:
        return DefaultPath(storage.join(output, f"_{what}.jsonl"))
    return DefaultPath(f"{output}.{what}.jsonl")


class RejectedFile:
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

    def notes(self, what: str) -> list[str]:
        return [f"Rejected {what} are in {self.path}"] if self.rows else []

    def _remove_stale(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure is None and not self.rows and isinstance(self.path, DefaultPath):
            storage.delete(self.path)


class RowWriter:
    """Sends each calibrated row to the output, or to the file of rejected rows."""

    def __init__(self, job: RunOptions, like: Files, settings: Settings, stack: ExitStack) -> None:
        path = job.rejected or default_path(job.output, "rejected")
        self.rejected = RejectedFile(path, like, stack)
        self._rows = stack.enter_context(open_output(job.output, like, like.options, settings))

    def write(self, calibrated: Calibrated) -> None:
        batch, is_rejected = calibrated
        if is_rejected.any():
            self.rejected.write(batch.filter(is_rejected))
            batch = batch.filter(~is_rejected)
        self._rows.write(batch)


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
