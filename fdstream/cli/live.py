"""`fdstream calibrate` on a live source, in this process."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager

from fdstream.cli.following import Followed
from fdstream.cli.inputs import open_input
from fdstream.cli.job import Job
from fdstream.cli.keeping import Keeper
from fdstream.cli.summary import Outcome, print_summary
from fdstream.engine import rules
from fdstream.engine.live import WaitingRoom
from fdstream.engine.process import Engine
from fdstream.engine.reading import Reader
from fdstream.engine.save import Overlap, Save, read_to
from fdstream.errors import InputError
from fdstream.events import Events
from fdstream.io.jsonl import encode
from fdstream.io.live import Sink, is_live, open_sink
from fdstream.io.messages import Row
from fdstream.io.options import FileOptions
from fdstream.io.pipe import LineSink
from fdstream.settings import Settings

# How long a poll may block. It bounds how late a label, a watermark or Ctrl-C is noticed.
_POLL_SECONDS = 0.01
_COMMIT_SECONDS = 1.0


def check_live_inputs(job: Job) -> None:
    labels = job.labels or ()
    if len(job.input) > 1 or not is_live(job.input[0]):
        raise InputError("a live run takes one live input of scores")
    if len(labels) > 1 and any(map(is_live, labels)):
        raise InputError("a live run takes one live input of labels, or files")
    if job.input[0] in labels:
        raise InputError("scores and labels need different sources")


def run_live(job: Job, settings: Settings, options: FileOptions) -> None:
    check_live_inputs(job)
    with ExitStack() as stack:
        live = _LiveJob(job, settings, options, stack)
        with _stop_signals() as stop:
            while not stop.is_set() and not live.ended:
                live.step()
            live.finish()
    print_summary(live.outcome, settings, job.uses_stdout)


class _LiveJob:
    def __init__(
        self, job: Job, settings: Settings, options: FileOptions, stack: ExitStack
    ) -> None:
        self._job, self._settings, self._stack = job, settings, stack
        self._keeper = Keeper(job, live=True)
        save = self._keeper.save
        self._sinks: list[Sink] = []
        self._output = self._open(job.output)
        self._dead_letters = self._open(job.rejected)
        metrics = self._open(job.metrics) if job.metrics else None
        self._engine = Engine(
            settings,
            save,
            self._keeper.on_model,
            (lambda row: metrics.write([row])) if metrics else None,
            judge=not settings.id,  # judging would hold every pending id twice
        )
        self._room = WaitingRoom(self._engine)
        self.outcome = Outcome(self._engine.counts, totals=self._engine.totals)
        if save and (waiting := save.live.get("waiting")):
            self._room.add(
                json.loads(waiting["rows"])["rows"], Events.from_fields(waiting["events"])
            )
        self._read_to: dict[str, int] = {}
        self._scores = self._follow(job.input[0], Reader.of_scores(settings), options)
        self._labels = None
        if job.labels and is_live(job.labels[0]):
            self._labels = self._follow(job.labels[0], Reader.of_labels(settings), options)
        elif job.labels:
            self._read_label_files(options)
        self._committed = time.monotonic()

    @property
    def ended(self) -> bool:
        labels = self._labels
        waits = labels is not None and not labels.ended and not labels.caught_up
        return self._scores.ended and not waits

    def step(self) -> None:
        scores, labels = self._scores, self._labels
        if labels is not None and not labels.ended and not _is_ahead(labels, scores):
            _, events, dead = labels.poll(_POLL_SECONDS if scores.ended else 0)
            self._engine.counts["labels_rejected"] += len(dead)
            self._bury(dead)
            if events is not None:
                self._engine.add_labels(labels.fresh(events))
        holds_back = labels is not None and self._settings.wait and _is_ahead(scores, labels)
        if not scores.ended and not holds_back:
            busy = labels is not None and not labels.caught_up
            rows, events, dead = scores.poll(0 if busy else _POLL_SECONDS)
            self.outcome.reasons.update(letter["reason"] for letter in dead)
            self._bury(dead)
            if events is not None:
                self._engine.add_scores(scores.fresh(events))
                self._room.add(rows, events)
        # With no lag allowed, a row's own time says that its window has begun.
        on_own_word = not scores.is_broker and labels is None and not self._settings.lag_us
        self._serve(everything=on_own_word or not self._settings.wait, look_ahead=on_own_word)
        self._keep()

    def finish(self) -> None:
        """A job that was stopped, and has a state, leaves its waiting rows to its next run."""
        pausing = bool(self._job.state) and not self.ended
        if self.ended:
            self._serve(clock=self._scores.watermark)
        if not pausing:
            self._serve(everything=True)
        if self._job.state:
            self._keeper.write(self._take_save())
        self._commit()
        if not pausing:
            self._engine.finish()
        join = self._engine.join
        self._engine.counts["labels_waiting"] = join.pending_labels if join else 0
        if len(self._room):
            self.outcome.notes.append(f"{len(self._room):,} rows wait in the saved state")
        self.outcome.notes += self._keeper.finish()

    def _serve(self, clock: int | None = None, **how: bool) -> None:
        if rows := self._room.release(self._clock() if clock is None else clock, **how):
            self._output.write(rows)

    def _clock(self) -> int:
        watermark, labels = self._scores.watermark, self._labels
        if labels is not None and not labels.ended:
            # A broker says when it has nothing more. A pipe or a folder may only be slow.
            patient = self._settings.wait or labels.is_broker
            if not (labels.idle if patient else labels.caught_up):
                watermark = min(watermark, labels.watermark)
        return max(watermark - self._settings.lag_us, rules.NEVER)

    def _keep(self) -> None:
        if self._job.state:
            if self._keeper.save_if_due(self._take_save):
                self._commit()
        elif not len(self._room) and time.monotonic() > self._committed + _COMMIT_SECONDS:
            self._commit()

    def _take_save(self) -> Save:
        for sink in self._sinks:
            sink.flush()  # or a crash could lose rows that the save's offsets have passed
        followed = {"scores": self._scores} | ({"labels": self._labels} if self._labels else {})
        live = {name: stream.to_fields() for name, stream in followed.items()}
        for name, stream in followed.items():
            self._read_to[name] = max(stream.watermark - self._settings.lag_us, rules.NEVER)
        if waiting := self._room.contents():
            live["waiting"] = {
                "rows": encode({"rows": waiting[0]}),
                "events": waiting[1].to_fields(),
            }
        return self._engine.save(read_to(self._keeper.save, self._read_to), live=live)

    def _commit(self) -> None:
        for sink in self._sinks:
            sink.flush()
        for stream in filter(None, (self._scores, self._labels)):
            stream.source.commit()
        self._committed = time.monotonic()

    def _bury(self, letters: list[Row]) -> None:
        if letters:
            self._dead_letters.write(letters)

    def _open(self, uri: str | None) -> Sink:
        sink = LineSink(os.dup(sys.stderr.fileno())) if uri is None else open_sink(uri)
        self._sinks.append(self._stack.enter_context(closing(sink)))
        return sink

    def _follow(self, uri: str, reader: Reader, options: FileOptions) -> Followed:
        followed = Followed(uri, reader, options, self._keeper.save)
        self._stack.callback(followed.source.close)
        return followed

    def _read_label_files(self, options: FileOptions) -> None:
        files, reader = open_input(self._job, Reader.of_labels(self._settings), options)
        overlap = Overlap(self._keeper.save, "labels")
        for batch in files.batches(reader.columns):
            parsed = reader.read(batch)
            self._engine.counts["labels_rejected"] += len(parsed.rejected)
            self._bury(
                [
                    reader.dead_letter(why, row=batch[at : at + 1].to_pylist()[0])
                    for at, why in parsed.rejected
                ]
            )
            times = reader.arrival(parsed.events)
            self._engine.add_labels(overlap.fresh(parsed.events, times))
            latest = self._read_to.get("labels", rules.NEVER)
            self._read_to["labels"] = int(times.max(initial=latest))


def _is_ahead(one: Followed, other: Followed) -> bool:
    """While catching up, the stream that is behind reads alone, so that little has to be held."""
    return not other.ended and not other.caught_up and one.watermark > other.watermark > rules.NEVER


@contextmanager
def _stop_signals() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM end the job between two steps. A second Ctrl-C does not wait."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
