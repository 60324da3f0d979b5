"""`fdstream calibrate --runner` on files."""

import argparse
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.beam.file_transform import CalibrateFiles, Rewriting, Written
from fdstream.beam.files import ReadFiles
from fdstream.cli import on_beam
from fdstream.cli.beam_publish import Destinations, Input, publish, read_receipt
from fdstream.cli.job import Job
from fdstream.io.drafts import Drafts
from fdstream.io.options import FileOptions
from fdstream.io.output import Output
from fdstream.io.paths import expand
from fdstream.io.saves import latest_save
from fdstream.local.inputs import FileInput
from fdstream.local.models import behind_latest
from fdstream.local.outputs import default_path
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.parse.output_columns import PROBABILITY
from fdstream.settings import Settings
from fdstream.streaming.reader import Reader


def run_files(
    job: Job, settings: Settings, options: FileOptions, args: argparse.Namespace
) -> RunStats | None:
    pipeline = on_beam.new_pipeline(args.runner, args.beam_options)
    _check(job, pipeline)
    scores = FileInput(job.input, Reader.of_scores(settings), options)
    files, reader = scores.files, scores.reader
    settings, output = reader.settings, Output(job.output, files, options, reader.settings)
    _ = output.types  # once here, rather than on every worker
    with ExitStack() as stack:
        state = RunState(job, settings, stack, scores.times)
        known, rejected = scores.compare_with(state), default_path(job.output, "rejected")
        inputs = {"scores": Input(files, known, job.rejected or rejected)}
        labels = None
        if job.labels:
            given = FileInput(job.labels, Reader.of_labels(settings), options)
            rejected = default_path(job.output, "rejected-labels")
            inputs["labels"] = Input(given.files, given.compare_with(state), rejected)
            settings = replace(settings, time_format=given.reader.settings.time_format)
            columns = given.reader.with_probabilities(given.files.has(PROBABILITY)).columns
            labels = pipeline | "ReadLabels" >> ReadFiles(
                given.files, columns, given.known.repeated
            )
        rows = pipeline | "ReadScores" >> ReadFiles(files, reader.columns, known.repeated)

        drafts = Drafts(output, len(files.parts))
        rewriting = Rewriting(files, drafts, known, bool(job.state), state.input_start)
        transform = partial(CalibrateFiles, rewriting)
        # The models are published later, after the output.
        unpublished = replace(job, models=None)
        out = on_beam.calibrate(rows, labels, unpublished, settings, args, state, transform)
        written = out.scores
        if settings.horizon_us:  # then labels are judged as they come, not with their rows
            judged = out.totals | "Judged" >> beam.Map(lambda totals: Written(totals=totals))
            written = (written, judged) | "AllWritten" >> beam.Flatten()
        written |= "SumWritten" >> beam.CombineGlobally(Written.merged)

        receipt = None
        if not on_beam.only_builds(pipeline):
            stack.callback(drafts.remove)
            receipt = _receipt_path(drafts, stack)
        elif on_beam.is_stored(pipeline):
            built = _listing(job, (each.files.paths for each in inputs.values()))
            once = pipeline | "Once" >> beam.Create([None])
            _ = once | "CheckInput" >> beam.Map(_refuse_other_input, job, options, built)
        destinations = Destinations(job, drafts, state.folder, receipt)
        publish(out, written, labels, inputs, destinations, state.goes_back)

        counts = on_beam.run(pipeline, cancel_on_interrupt=True)
        if counts is None or receipt is None:
            return None
        stats = read_receipt(receipt)
    stats.counts = counts + stats.counts
    stats.notes += behind_latest(job, counts["models_behind_latest"]) + state.notes
    return stats


def _check(job: Job, pipeline: beam.Pipeline) -> None:
    if job.report and on_beam.only_builds(pipeline):
        raise InputError("--report needs the job's output; run `fdstream report` once it has ended")
    # Local input shows that the workers share a disk, or else fails the job.
    if on_beam.is_dataflow(pipeline) and all(map(storage.is_url, job.input)):
        paths = ("output", "rejected", "metrics", "models", "save_model", "state")
        on_beam.refuse_worker_disks(job, *paths)


def _receipt_path(drafts: Drafts, stack: ExitStack) -> str:
    """A hidden file beside the output, which both the workers and this process can reach."""
    folder = drafts.parent
    if drafts.output.path == "-":  # a folder that only this user can read
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="fdstream-"))
    path = storage.join(folder, f".fdstream-{secrets.token_hex(8)}.receipt")
    stack.callback(storage.delete, path)
    return path


def _listing(job: Job, inputs: Iterable[Iterable[str]]) -> dict[str, Any]:
    """The size of each file that the job reads, and its version in an object store."""
    paths = [path for of_input in inputs for path in of_input]
    if job.warm_start:
        paths.append(latest_save(job.warm_start) or job.warm_start)
    return {str(path): (storage.size(path), getattr(path, "version", None)) for path in paths}


def _refuse_other_input(_: None, job: Job, options: FileOptions, built: dict[str, Any]) -> None:
    """A stored job can run long after it was built, and many times."""
    named = filter(None, (job.input, job.labels))
    found = _listing(job, (expand(paths, options.format is not None) for paths in named))
    if changed := sorted(path for path, _ in built.items() ^ found.items()):
        raise InputError(
            f"{changed[0]} has appeared, changed or gone since this job was stored, and a stored "
            "job reads only the files that it was built for; build it again"
        )
