"""`fdstream calibrate` on a live source, in this process."""

import json
import logging
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager

from fdstream._base.errors import InputError
from fdstream.cli.following import Batch, Followed
from fdstream.cli.inputs import identified, open_input
from fdstream.cli.job import Job
from fdstream.cli.keeping import Keeper
from fdstream.io.addresses import KAFKA, WATCH
from fdstream.io.broker_sink import BrokerSink
from fdstream.io.jsonl import encode
from fdstream.io.live import Sink, is_live, open_sink
from fdstream.io.message_keys import put_keys, split_keys
from fdstream.io.messages import Row, wall_clock
from fdstream.io.options import FileOptions
from fdstream.io.pipe import LineSink
from fdstream.local.row_buffer import RowBuffer
from fdstream.local.summary import Outcome, print_summary
from fdstream.parse.events import Events
from fdstream.parse.python_values import to_rows
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.engine import Engine
from fdstream.streaming.fingerprints import LABELS, SCORES
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.join_check import live_warning
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.save import Save, fingerprints_of
from fdstream.streaming.wrong_times import TOLERANCE

# How long a poll may block. It bounds how late a label, a watermark or Ctrl-C is noticed.
_POLL_SECONDS = 0.01
_COMMIT_SECONDS = 1.0

_LOG = logging.getLogger(__name__)


def check_live_inputs(job: Job) -> None:
    labels = job.labels or ()
    if len(job.input) > 1 or not is_live(job.input[0]):
        raise InputError("a live run takes one live input of scores")
    if len(labels) > 1 and any(map(is_live, labels)):
        raise InputError("a live run takes one live input of labels, or files")
    if job.input[0] in labels:
        raise InputError("scores and labels need different sources")


def have_keys(*inputs: Sequence[str] | None) -> bool:
    """Whether every row of these inputs can have a message key."""
    return all(uri.startswith(KAFKA) for uris in inputs for uri in uris or ())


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
        self._keeper = Keeper(job, settings, stack)
        save = self._keeper.state.save
        self._sinks: list[Sink] = []
        self._output = self._open(job.output, keyed=have_keys(job.input))
        self._dead_letters = self._open(job.rejected, keyed=have_keys(job.input, job.labels))
        metrics = self._open(job.metrics, keyed=False) if job.metrics else None
        self._engine = Engine(
            settings,
            save,
            self._keeper.on_model,
            (lambda row: metrics.write([row])) if metrics else None,
            judge=not settings.id,  # judging would hold every pending id twice
        )
        self._room = RowBuffer(self._engine)
        self.outcome = Outcome(self._engine.counts, totals=self._engine.totals)
        if save and (waiting := save.live.get("waiting")):
            self._room.add(_decode_waiting(waiting["rows"]), Events.from_fields(waiting["events"]))
        self._read = fingerprints_of(save, settings)
        watches = any(uri.startswith(WATCH) for uri in (*job.input, *(job.labels or ())))
        self._records = bool(job.state) or watches
        self._digests: tuple[str, ...] = ()
        self._scores = self._follow(job.input[0], Reader.of_scores(settings), options)
        if save and (held := save.held_events):
            if held.probabilities is not None:
                self._engine.tally(held)
            self._learn(self._scores.take_held(held.replace(probabilities=None)))
        self._labels = None
        self._file_ids, self._checked = IdSample(), rules.NEVER
        self._goes_without_labels = False
        if job.labels and is_live(job.labels[0]):
            self._labels = self._follow(job.labels[0], Reader.of_labels(settings), options)
        elif job.labels:
            self._read_label_files(options)
        self._committed = time.monotonic()

    @property
    def ended(self) -> bool:
        labels = self._labels
        waits = labels is not None and not (labels.ended or labels.caught_up or _is_quiet(labels))
        return self._scores.ended and not waits

    def step(self) -> None:
        scores, labels = self._scores, self._labels
        if labels is not None and not labels.ended and not _is_ahead(labels, scores):
            self._take_labels(labels.poll(_POLL_SECONDS if scores.ended else 0, self._read))
        holds_back = labels is not None and self._settings.wait and _is_ahead(scores, labels)
        if not scores.ended and not holds_back:
            busy = labels is not None and not labels.caught_up and not _is_quiet(labels)
            self._take_scores(scores.poll(0 if busy else _POLL_SECONDS, self._read))
        # With no lag allowed, a row's own time says that its window has begun.
        on_own_word = not scores.is_broker and labels is None and not self._settings.lag_us
        beyond = rules.NEVER if on_own_word or not self._settings.wait else scores.believed_to
        self._serve(self._clock(), beyond, look_ahead=on_own_word)
        self._check_join()
        self._keep()

    def finish(self) -> None:
        """A job that was stopped, and has a state, leaves its waiting rows to its next run."""
        engine, scores = self._engine, self._scores
        pausing = bool(self._job.state) and not self.ended
        if self._labels is not None:
            self._take_labels(self._labels.drain())
        self._take_scores(scores.drain())
        if not pausing:
            self._learn(scores.end())
            clock = scores.watermark if self.ended else self._clock()
            self._serve(clock, rules.NEVER, look_ahead=self.ended)
            engine.finish_metrics()
        if self._job.state:
            self._keeper.write(self._take_save(final=not pausing))
        self._commit()
        if not pausing:
            engine.finish()
        self._check_join(ending=not pausing)
        engine.counts["labels_waiting"] = engine.join.pending_labels if engine.join else 0
        engine.counts["rows_unconfirmed"] = len(scores.unconfirmed or ())
        if len(self._room):
            self.outcome.notes.append(f"{len(self._room):,} rows wait in the saved state")
        if count := sum(sink.too_large for sink in self._sinks if isinstance(sink, BrokerSink)):
            self.outcome.notes.append(f"{count:,} rows were too large to write, and are in the log")
        self.outcome.notes += self._keeper.finish()

    def _check_join(self, ending: bool = False) -> None:
        """Once a window. The log says when a doubt begins, and the summary if it remains."""
        settings, join = self._settings, self._engine.join
        window = self._engine.clock // settings.window_us + ending
        if join is None or window <= self._checked:
            return
        self._checked, warnings = window, self.outcome.warnings
        if not join.matches_almost_nothing(rules.start(settings, window)):
            warnings.clear()
        elif not warnings:
            label_ids = self._labels.ids if self._labels else self._file_ids
            warnings.append(live_warning(self._scores.ids, label_ids, settings))
            _LOG.warning("%s", warnings[0])

    def _take_scores(self, batch: Batch) -> None:
        self.outcome.reasons.update(letter["reason"] for letter in batch.dead)
        self._bury(batch.dead)
        self._learn(batch.confirmed)
        if batch.events is not None:
            self._record(batch.events, SCORES)
            self._room.add(batch.rows, batch.events)

    def _learn(self, events: Events | None) -> None:
        if events:
            self._engine.add_scores(events)

    def _take_labels(self, batch: Batch) -> None:
        self._engine.counts["labels_rejected"] += len(batch.dead)
        self._bury(batch.dead)
        if batch.events is not None:
            self._record(batch.events, LABELS)
            self._engine.add_labels(batch.events)

    def _record(self, events: Events, source: str) -> None:
        if self._records:
            self._read.expire(self._engine.kept_from)
            self._read.add(events, source)

    def _serve(self, clock: int, beyond: int, look_ahead: bool) -> None:
        look_ahead &= self._scores.watermark != rules.NEVER
        if rows := self._room.release(clock, beyond, look_ahead, self._scores.unconfirmed):
            self._output.write(rows)

    def _clock(self) -> int:
        watermark, labels = self._scores.watermark, self._labels
        if labels is not None and labels.watermark < watermark and self._waits_for(labels):
            watermark = labels.watermark
        return max(watermark - self._settings.lag_us, rules.NEVER)

    def _waits_for(self, labels: Followed) -> bool:
        # An idle broker has nothing more for now, but may yet have for a replay's old times. A
        # pipe or a folder may only be slow.
        is_current = self._scores.watermark > wall_clock() - TOLERANCE
        patient = self._settings.wait or labels.is_broker
        if labels.ended or (labels.idle and is_current if patient else labels.caught_up):
            return False
        if _is_quiet(labels) and not self._goes_without_labels:
            self._engine.counts["label_source_pauses"] += 1
            if self._engine.counts["label_source_pauses"] == 1:
                _LOG.warning(
                    "no label has come for %d s, so scores go on with the last model",
                    rules.LABEL_WAIT_SECONDS,
                )
        self._goes_without_labels = _is_quiet(labels)
        return not self._goes_without_labels

    def _keep(self) -> None:
        if self._job.state:
            if self._keeper.save_if_due(self._take_save):
                self._commit()
        elif not len(self._room) and time.monotonic() > self._committed + _COMMIT_SECONDS:
            self._commit()

    def _take_save(self, final: bool = False) -> Save:
        for sink in self._sinks:
            sink.flush()  # or a crash could lose rows that the save's offsets have passed
        followed = {SCORES: self._scores} | ({LABELS: self._labels} if self._labels else {})
        live = {name: stream.to_fields() for name, stream in followed.items()}
        if waiting := self._room.contents():
            live["waiting"] = {
                "rows": _encode_waiting(waiting[0]),
                "events": waiting[1].to_fields(),
            }
        held = [self._scores.unconfirmed] if self._scores.unconfirmed else []
        return (
            self._engine.save(final, live=live)
            .having_read(self._read, held)
            .with_files(self._digests)
        )

    def _commit(self) -> None:
        for sink in self._sinks:
            sink.flush()
        for stream in filter(None, (self._scores, self._labels)):
            stream.source.commit()
        self._committed = time.monotonic()

    def _bury(self, letters: Sequence[Row]) -> None:
        if letters:
            self._dead_letters.write(letters)

    def _open(self, uri: str | None, keyed: bool) -> Sink:
        sink = LineSink(os.dup(sys.stderr.fileno())) if uri is None else open_sink(uri, keyed)
        self._sinks.append(self._stack.enter_context(closing(sink)))
        return sink

    def _follow(self, uri: str, reader: Reader, options: FileOptions) -> Followed:
        followed = Followed(uri, reader, options, self._keeper.state.save, self._engine.counts)
        self._stack.callback(followed.source.close)
        return followed

    def _read_label_files(self, options: FileOptions) -> None:
        files, reader = open_input(self._job, Reader.of_labels(self._settings), options)
        save, counts = self._keeper.state.save, self._engine.counts
        known, repeats = identified(self._job, files, reader, save), Repeats(save, reader)
        labels = []
        for batch, repeated in known.batches(files, reader.columns):
            parsed = reader.read(batch)
            self._file_ids = IdSample.merged([self._file_ids, parsed.ids])
            dead = [
                reader.dead_letter(why, row=to_rows(batch[at : at + 1])[0])
                for at, why in parsed.rejected
            ]
            self._take_labels(Batch(dead=dead))
            if repeated:
                counts["labels_already_read"] += len(parsed.events)
            else:
                repeats.observe(parsed.events)
                labels.append(parsed.events)
        for events in labels:
            self._take_labels(Batch(events=repeats.mark(events, counts)))
        self._digests = known.whole(counts["labels_rejected"])


def _encode_waiting(rows: Sequence[Row]) -> bytes:
    keys, plain = split_keys(rows)
    if keys.count(None) == len(keys):
        return encode({"rows": plain})
    return encode({"rows": plain, "keys": [None if key is None else key.hex() for key in keys]})


def _decode_waiting(data: bytes) -> list[Row]:
    saved = json.loads(data)
    rows: list[Row] = saved["rows"]
    put_keys(rows, (None if key is None else bytes.fromhex(key) for key in saved.get("keys", ())))
    return rows


def _is_quiet(labels: Followed) -> bool:
    return labels.quiet_seconds >= rules.LABEL_WAIT_SECONDS


def _is_ahead(one: Followed, other: Followed) -> bool:
    """While catching up, the stream that is behind reads alone, so that little has to be held."""
    is_busy = not (other.ended or other.caught_up or _is_quiet(other))
    if one.is_undated or other.is_undated:  # any of those labels may be for the next score
        return is_busy and other.is_undated
    return is_busy and one.watermark > other.watermark > rules.NEVER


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
