"""`fdstream calibrate` on files, in this process."""

import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import IO

from fdstream.cli.inputs import identified, input_times, open_input
from fdstream.cli.job import Job
from fdstream.cli.keeping import Keeper
from fdstream.cli.progress import Progress
from fdstream.cli.writing import Aside, MetricsFile, beside, write_calibrated
from fdstream.io.ahead import one_ahead
from fdstream.io.files import FileOptions, Files
from fdstream.io.output import Output, open_output
from fdstream.local.summary import Outcome, print_summary
from fdstream.settings import Settings
from fdstream.streaming.backfill import Backfill
from fdstream.streaming.engine import Engine
from fdstream.streaming.reader import Reader
from fdstream.streaming.results import all_rejected, numbered, rejected_rows
from fdstream.streaming.save import Save


def run_backfill(job: Job, settings: Settings, options: FileOptions) -> None:
    files, reader = open_input(job, Reader.of_scores(settings), options)
    with ExitStack() as stack:
        keeper = Keeper(job, settings, stack, input_times(files, reader))
        outcome, save = _calibrate(job, files, reader, keeper)
        if save is not None:  # only after the output, so that a failed run can simply be repeated
            keeper.write(save)
        outcome.notes += keeper.finish()
    print_summary(outcome, settings, job.uses_stdout)


def _calibrate(
    job: Job, files: Files, reader: Reader, keeper: Keeper
) -> tuple[Outcome, Save | None]:
    options, earlier = files.options, keeper.state.save
    output, known = Output(job.output, files, options), identified(job, files, reader, earlier)
    with ExitStack() as stack, Progress(job.quiet) as progress:
        rejected = Aside(job.rejected or beside(output, "rejected"), files, stack)
        metrics = MetricsFile(job.metrics, stack).write if job.metrics else None
        writer = stack.enter_context(open_output(job.output, files, options, reader.settings))
        engine = Engine(keeper.settings, earlier, keeper.on_model, metrics, judge=True)
        backfill = Backfill(engine, reader, earlier, lambda: _scratch(stack), bool(job.state))
        outcome = Outcome(engine.counts, backfill.results.reasons, engine.totals)

        batches = known.batches(files, reader.columns, progress.bytes("reading", files.size))
        for batch, repeated in one_ahead(batches):
            backfill.add_scores(batch, repeated)
        if backfill.rows and not backfill.valid_rows:
            raise all_rejected("row", outcome.reasons, files.columns)
        digests = known.whole(outcome.reasons.total())
        if job.labels:
            digests += _read_labels(job, options, output, backfill, keeper, outcome, stack)

        advance = progress.rows("calibrating", backfill.valid_rows)

        def on_window(rows: int, take: Callable[[], Save] | None) -> None:
            advance(rows)
            if take is not None:
                keeper.save_if_due(take)

        backfill.run(on_window)
        outcome.warnings += backfill.warnings

        batches = files.batches(progress=progress.bytes("writing", files.size))
        calibrated_batches = one_ahead(backfill.results.onto(numbered(batches)))
        for calibrated in stack.enter_context(closing(calibrated_batches)):  # before the scratch
            write_calibrated(calibrated, writer, rejected)

    if rejected.rows:
        outcome.notes.append(f"Rejected rows are in {rejected.path}")
    return outcome, backfill.save and backfill.save.with_files(digests)


def _scratch(stack: ExitStack) -> IO[bytes]:
    return stack.enter_context(tempfile.TemporaryFile(prefix="fdstream-"))


def _read_labels(
    job: Job,
    options: FileOptions,
    output: Output,
    backfill: Backfill,
    keeper: Keeper,
    outcome: Outcome,
    stack: ExitStack,
) -> tuple[str, ...]:
    """Gives the digests of the files that were read whole."""
    files, reader = open_input(job, Reader.of_labels(keeper.settings), options)
    known = identified(job, files, reader, keeper.state.save)
    aside = Aside(beside(output, "rejected-labels"), files, stack)
    reasons: Counter[str] = Counter()
    rows = 0
    reader = reader.with_probabilities(files.has("probability"))
    for batch, repeated in known.batches(files):
        rows += len(batch)
        if rejected := backfill.add_labels(reader, batch, repeated):
            reasons.update(reason for _, reason in rejected)
            aside.write(rejected_rows(batch, rejected))
    if rows and rows == aside.rows:
        raise all_rejected("label", reasons, files.columns)
    if aside.rows:
        outcome.counts["labels_rejected"] = aside.rows
        outcome.notes.append(f"Rejected labels are in {aside.path}")
    return known.whole(aside.rows)
