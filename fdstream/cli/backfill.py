"""`fdstream calibrate` on files, in this process."""

import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import IO

from fdstream.cli.inputs import open_input
from fdstream.cli.job import Job
from fdstream.cli.keeping import Keeper
from fdstream.cli.progress import Progress
from fdstream.cli.summary import Outcome, print_summary
from fdstream.cli.writing import Aside, MetricsFile, beside, write_calibrated
from fdstream.durations import to_datetime
from fdstream.engine.backfill import Backfill
from fdstream.engine.process import Engine
from fdstream.engine.reading import Reader
from fdstream.engine.results import all_rejected, numbered, rejected_rows
from fdstream.engine.save import Save
from fdstream.errors import InputError
from fdstream.io.ahead import one_ahead
from fdstream.io.files import FileOptions
from fdstream.io.output import Output, open_output
from fdstream.settings import Settings


def run_backfill(job: Job, settings: Settings, options: FileOptions) -> None:
    files, reader = open_input(job, Reader.of_scores(settings), options)
    output, keeper = Output(job.output, files, options), Keeper(job, live=False)
    with ExitStack() as stack, Progress(job.quiet) as progress:
        rejected = Aside(job.rejected or beside(output, "rejected"), files, stack)
        metrics = MetricsFile(job.metrics, stack).write if job.metrics else None
        writer = stack.enter_context(open_output(job.output, files, options, reader.settings))
        engine = Engine(settings, keeper.save, keeper.on_model, metrics, judge=True)
        backfill = Backfill(engine, keeper.save, lambda: _scratch(stack))
        outcome = Outcome(engine.counts, backfill.results.reasons, engine.totals)

        batches = files.batches(reader.columns, progress.bytes("reading", files.size))
        for batch in one_ahead(batches):
            backfill.add_scores(reader, batch)
        if backfill.rows and not backfill.valid_rows:
            raise all_rejected("row", outcome.reasons, files.columns)
        if job.labels:
            _read_labels(job, options, output, backfill, engine, outcome, stack)

        advance = progress.rows("calibrating", backfill.valid_rows)

        def on_window(rows: int, take: Callable[[], Save]) -> None:
            advance(rows)
            keeper.save_if_due(take)

        backfill.run(on_window)
        _check_something_is_new(keeper.save, backfill, engine)
        final = backfill.final_save() if job.state else None
        engine.finish()

        batches = files.batches(progress=progress.bytes("writing", files.size))
        calibrated_batches = one_ahead(backfill.results.onto(numbered(batches)))
        for calibrated in stack.enter_context(closing(calibrated_batches)):  # before the scratch
            write_calibrated(calibrated, writer, rejected)

    if final is not None:  # only now, so that a failed run can simply be repeated
        keeper.write(final)
    engine.counts["labels_waiting"] = engine.join.pending_labels if engine.join else 0
    if rejected.rows:
        outcome.notes.append(f"Rejected rows are in {rejected.path}")
    outcome.notes += keeper.finish()
    print_summary(outcome, settings, job.uses_stdout)


def _scratch(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile(prefix="fdstream-"))


def _read_labels(
    job: Job,
    options: FileOptions,
    output: Output,
    backfill: Backfill,
    engine: Engine,
    outcome: Outcome,
    stack: ExitStack,
) -> None:
    files, reader = open_input(job, Reader.of_labels(engine.settings), options)
    aside = Aside(beside(output, "rejected-labels"), files, stack)
    reasons: Counter[str] = Counter()
    rows = 0
    reader = reader.with_probabilities(files.has("probability"))
    for batch in files.batches():
        rows += len(batch)
        if rejected := backfill.add_labels(reader, batch):
            reasons.update(reason for _, reason in rejected)
            aside.write(rejected_rows(batch, rejected))
    if rows and rows == aside.rows:
        raise all_rejected("label", reasons, files.columns)
    if aside.rows:
        engine.counts["labels_rejected"] = aside.rows
        outcome.notes.append(f"Rejected labels are in {aside.path}")


def _check_something_is_new(save: Save | None, backfill: Backfill, engine: Engine) -> None:
    if save and backfill.valid_rows and engine.counts["rows_expired"] * 2 > backfill.valid_rows:
        raise InputError(
            f"the saved state is as of {to_datetime(save.as_of):%Y-%m-%d %H:%M:%S} UTC, and most "
            "of the input is older: its models would come from those rows' future. Give newer "
            "rows, or an earlier save, or no state"
        )
