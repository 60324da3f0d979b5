"""A live job: read, learn, serve and save, until the input ends or the job is stopped."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import ExitStack

from fdstream.io.addresses import WATCH
from fdstream.io.live import is_live
from fdstream.io.options import FileOptions
from fdstream.io.waiting_rows import waiting_fields, waiting_rows
from fdstream.local.inputs import FileInput
from fdstream.local.live_input import LiveBatch, LiveInput, follows_row_times
from fdstream.local.live_outputs import LiveOutputs
from fdstream.local.models import ModelWriter
from fdstream.local.options import RunOptions
from fdstream.local.pacing import Pacing
from fdstream.local.row_buffer import RowBuffer
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.parse.events import Events
from fdstream.parse.python_values import to_rows
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.engine import Engine
from fdstream.streaming.fingerprints import LABELS, SCORES
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.join_check import live_warning
from fdstream.streaming.migration import with_held_added
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.save import WAITING, fingerprints_of

# How long a poll may block. It bounds how late a label, a watermark or Ctrl-C is noticed.
_POLL_SECONDS = 0.01
_COMMIT_SECONDS = 1.0

_LOG = logging.getLogger(__name__)


class LiveJob:
    """Its sources, sinks and lock are open until `stack` closes."""

    def __init__(
        self, job: RunOptions, settings: Settings, options: FileOptions, stack: ExitStack
    ) -> None:
        self._settings, self._state = settings, RunState(job, settings, stack)
        save = self._state.save
        if save and not follows_row_times(job.input[0], settings):
            save = with_held_added(save, settings)
        self._outputs = LiveOutputs(job, stack)
        self._models = ModelWriter(job, self._state.goes_back, live=True)
        # With ids, totals would hold every pending id twice.
        self._engine = engine = Engine(
            settings,
            save,
            self._models.on_model,
            self._outputs.on_metrics,
            keeps_totals=not settings.id,
        )
        self._stats, self._waiting = (
            RunStats(engine.counts, totals=engine.totals),
            RowBuffer(engine),
        )
        if waiting := waiting_rows(save):
            self._waiting.add(*waiting)
        self._read = fingerprints_of(save, settings)
        watches = any(uri.startswith(WATCH) for uri in (*job.input, *(job.labels or ())))
        self._keeps_fingerprints = bool(job.state) or watches

        def open_input(uri: str, reader: Reader) -> LiveInput:
            opened = LiveInput(uri, reader, options, save, engine.counts)
            stack.callback(opened.source.close)
            self._inputs[reader.input] = opened
            return opened

        self._inputs: dict[str, LiveInput] = {}
        self._scores, self._labels = open_input(job.input[0], Reader.of_scores(settings)), None
        if save and (held := save.held_events):
            if held.probabilities is not None:
                engine.add_served(held)
            self._scores.resume_unconfirmed(held.replace(probabilities=None))
        self._file_ids, self._checked_window = IdSample(), rules.NEVER
        self._digests: Sequence[str] = ()
        if job.labels and is_live(job.labels[0]):
            self._labels = open_input(job.labels[0], Reader.of_labels(settings))
        elif job.labels:
            self._add_label_files(FileInput(job.labels, Reader.of_labels(settings), options))
        self._pacing = Pacing(self._scores, self._labels, settings, engine.counts)
        self._committed_at = time.monotonic()

    def run(self, stop: threading.Event) -> RunStats:
        while not stop.is_set() and not self._pacing.ended:
            self._step()
        self._finish()
        return self._stats

    def _step(self) -> None:
        scores, labels, pacing = self._scores, self._labels, self._pacing
        if labels and pacing.wants_labels():
            self._add_labels(labels.poll(_POLL_SECONDS if scores.ended else 0, self._read))
        if pacing.wants_scores():
            self._add_scores(
                scores.poll(0 if pacing.labels_are_busy else _POLL_SECONDS, self._read)
            )
        # With no lag allowed, a row's own time says that its window has begun.
        at_once = not scores.is_broker and labels is None and not self._settings.lag_us
        beyond = rules.NEVER if at_once or not self._settings.wait else scores.believed_to
        self._serve(pacing.clock(), beyond, look_ahead=at_once)
        self._check_join()
        if self._state.is_save_due:
            self._save()
            self._commit()
        elif self._is_commit_due():
            self._commit()

    def _finish(self) -> None:
        """A job that was stopped, and has a state, leaves its waiting rows to its next run."""
        engine, scores, ended = self._engine, self._scores, self._pacing.ended
        final = ended or not self._state.folder
        if self._labels is not None:
            self._add_labels(self._labels.drain())
        self._add_scores(scores.drain())
        if final:
            self._learn(scores.end())
            self._serve(scores.watermark if ended else self._pacing.clock(), rules.NEVER, ended)
            engine.finish_metrics()
        if self._state.folder:
            self._save(final)
        self._commit()
        if final:
            engine.finish()
        self._check_join(final)
        engine.counts["labels_waiting"] = engine.join.pending_labels if engine.join else 0
        engine.counts["rows_unconfirmed"] = len(scores.unconfirmed or ())
        if len(self._waiting):
            self._stats.notes.append(f"{len(self._waiting):,} rows wait in the saved state")
        self._stats.notes += self._outputs.notes() + self._models.finish()

    def _add_scores(self, batch: LiveBatch) -> None:
        if batch.dead_letters:
            self._stats.reasons.update(each["reason"] for each in batch.dead_letters)
            self._outputs.dead_letters.write(batch.dead_letters)
        self._learn(batch.confirmed)
        if batch.events is not None:
            self._fingerprint(batch.events, SCORES)
            self._waiting.add(batch.rows, batch.events)

    def _learn(self, events: Events | None) -> None:
        if events:
            self._engine.add_scores(events)

    def _add_labels(self, batch: LiveBatch) -> None:
        if batch.dead_letters:
            self._engine.counts["labels_rejected"] += len(batch.dead_letters)
            self._outputs.dead_letters.write(batch.dead_letters)
        if batch.events is not None:
            self._fingerprint(batch.events, LABELS)
            self._engine.add_labels(batch.events)

    def _add_label_files(self, labels: FileInput) -> None:
        """All are seen before any is learned, which is how repeats are best found."""
        reader, counts, known = labels.reader, self._engine.counts, labels.compare_with(self._state)
        repeats, new = Repeats(self._state.save, reader), []
        for batch, repeated in known.batches(labels.files, reader.columns):
            parsed = reader.read(batch)
            self._file_ids = IdSample.merged([self._file_ids, parsed.ids])
            labels.reasons.update(why for _, why in parsed.rejected)
            rows = ((why, to_rows(batch[at : at + 1])[0]) for at, why in parsed.rejected)
            dead_letters = [reader.dead_letter(why, row=row) for why, row in rows]
            self._add_labels(LiveBatch(dead_letters=dead_letters))
            if repeated:
                counts["labels_already_read"] += len(parsed.events)
            else:
                repeats.observe(parsed.events)
                new.append(parsed.events)
        for events in new:
            self._add_labels(LiveBatch(events=repeats.mark(events, counts)))
        self._digests = labels.digests

    def _fingerprint(self, events: Events, source: str) -> None:
        if self._keeps_fingerprints:
            self._read.expire(self._engine.kept_from)
            self._read.add(events, source)

    def _serve(self, clock: int, beyond: int, look_ahead: bool) -> None:
        look_ahead &= self._scores.watermark != rules.NEVER
        if rows := self._waiting.release(clock, beyond, look_ahead, self._scores.unconfirmed):
            self._outputs.rows.write(rows)

    def _check_join(self, final: bool = False) -> None:
        """Once a window. The log warns when labels stop matching, and the summary if that lasts."""
        settings, join = self._settings, self._engine.join
        window = self._engine.clock // settings.window_us + final
        if join is None or window <= self._checked_window:
            return
        self._checked_window, warnings = window, self._stats.warnings
        if not join.matches_almost_nothing(rules.start(settings, window)):
            warnings.clear()
        elif not warnings:
            label_ids = self._labels.ids if self._labels else self._file_ids
            warnings.append(live_warning(self._scores.ids, label_ids, settings))
            _LOG.warning("%s", warnings[0])

    def _save(self, final: bool = False) -> None:
        self._outputs.flush()  # or a crash could lose rows that the save's offsets have passed
        live = {name: each.to_fields() for name, each in self._inputs.items()}
        if waiting := self._waiting.contents():
            live[WAITING] = waiting_fields(*waiting)
        held = [self._scores.unconfirmed] if self._scores.unconfirmed else []
        save = self._engine.save(final, live=live).having_read(self._read, held)
        self._state.write(save.with_files(self._digests))

    def _is_commit_due(self) -> bool:
        """Without saves, offsets are committed only while no row waits."""
        is_clear = not self._state.folder and not len(self._waiting)
        return is_clear and time.monotonic() > self._committed_at + _COMMIT_SECONDS

    def _commit(self) -> None:
        self._outputs.flush()
        for each in self._inputs.values():
            each.source.commit()
        self._committed_at = time.monotonic()
