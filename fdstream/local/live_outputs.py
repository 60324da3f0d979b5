"""Where a live job writes its rows, its rejected rows and its metrics."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing

from fdstream.io.addresses import KAFKA
from fdstream.io.broker_sink import BrokerSink
from fdstream.io.live import Sink, open_sink
from fdstream.io.pipe import LineSink
from fdstream.local.options import RunOptions


class LiveOutputs:
    def __init__(self, job: RunOptions, stack: ExitStack) -> None:
        self._stack, self._sinks = stack, list[Sink]()
        self.rows = self._open(job.output, keyed=have_keys(job.input))
        self.dead_letters = self._open(job.rejected, keyed=have_keys(job.input, job.labels))
        metrics = self._open(job.metrics, keyed=False) if job.metrics else None
        self.on_metrics = (lambda row: metrics.write([row])) if metrics else None

    def flush(self) -> None:
        for sink in self._sinks:
            sink.flush()

    def notes(self) -> list[str]:
        count = sum(sink.too_large for sink in self._sinks if isinstance(sink, BrokerSink))
        return [f"{count:,} rows were too large to write, and are in the log"] if count else []

    def _open(self, uri: str | None, keyed: bool) -> Sink:
        sink = LineSink(os.dup(sys.stderr.fileno())) if uri is None else open_sink(uri, keyed)
        self._sinks.append(self._stack.enter_context(closing(sink)))
        return sink


def have_keys(*inputs: Sequence[str] | None) -> bool:
    """Whether every row of these inputs can have a message key."""
    return all(uri.startswith(KAFKA) for uris in inputs for uri in uris or ())
