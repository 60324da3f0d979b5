"""A backfill on files."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import IO

from fdstream.io.options import FileOptions
from fdstream.io.prefetch import prefetched
from fdstream.local.backfill import BackfillRun
from fdstream.local.inputs import FileInput
from fdstream.local.models import ModelWriter
from fdstream.local.options import Progress, RunOptions
from fdstream.local.outputs import MetricsFile, RejectedFile, RowWriter, default_path
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.parse.output_columns import PROBABILITY
from fdstream.settings import Settings
from fdstream.streaming.engine import Engine
from fdstream.streaming.reader import Reader
from fdstream.streaming.results import all_rejected, rejected_rows
from fdstream.streaming.save import WAITING, Save


def run_files(
    job: RunOptions, settings: Settings, options: FileOptions, progress: Progress
) -> RunStats:
    scores = FileInput(job.input, Reader.of_scores(settings), options)
    with ExitStack() as stack:
        state = RunState(job, settings, stack, scores.times)
        models = ModelWriter(job, state.goes_back, live=False)
        with ExitStack() as outputs:
            metrics = MetricsFile(job.metrics, outputs).write if job.metrics else None
            engine = Engine(settings, state.save, models.on_model, metrics, keeps_totals=True)
            run = _calibrate(job, scores, engine, state, progress, outputs)
        run.save()
        run.stats.notes += models.finish() + state.notes
    if state.save and WAITING in state.save.live:
        run.stats.notes.append("Rows that a live job had not served still wait in the saved state")
    return run.stats


def _calibrate(
    job: RunOptions,
    scores: FileInput,
    engine: Engine,
    state: RunState,
    progress: Progress,
    stack: ExitStack,
) -> BackfillRun:
    files, known = scores.files, scores.compare_with(state)
    writer = RowWriter(job, files, scores.reader.settings, stack)
    run = BackfillRun(engine, state, scores, lambda: _scratch(stack))
    batches = known.batches(files, scores.reader.columns, progress("reading", files.size, "B"))
    rows = run.add_scores(prefetched(batches), lambda: files.columns)
    if job.labels:
        labels = FileInput(job.labels, Reader.of_labels(engine.settings), files.options)
        path = default_path(job.output, "rejected-labels")
        _add_labels(run, labels, state, RejectedFile(path, labels.files, stack))

    advance, reported = progress("calibrating", rows, " rows"), 0

    def on_window(done: int, take_save: Callable[[], Save] | None) -> None:
        nonlocal reported
        advance(done - reported)
        reported = done
        if take_save and state.is_save_due:
            state.write(take_save())

    run.replay(on_window)
    rows_again = files.batches(progress=progress("writing", files.size, "B"))
    with closing(prefetched(run.onto(rows_again))) as results:  # its thread reads the scratch files
        for calibrated in results:
            writer.write(calibrated)
    run.stats.notes += writer.rejected.notes("rows")
    return run


def _add_labels(run: BackfillRun, labels: FileInput, state: RunState, file: RejectedFile) -> None:
    batches = labels.compare_with(state).batches(labels.files)
    labels.reader = labels.reader.with_probabilities(labels.files.has(PROBABILITY))
    rows = run.add_labels(labels, batches, lambda batch, bad: file.write(rejected_rows(batch, bad)))
    if file.rows:
        if file.rows == rows:
            raise all_rejected("label", labels.reasons, labels.files.columns)
        run.stats.counts["labels_rejected"] = file.rows
    run.stats.notes += file.notes("labels")


def _scratch(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile(prefix="fdstream-"))
