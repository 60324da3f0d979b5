"""The work of `fdstream apply`."""

import argparse
import glob
import os
from contextlib import ExitStack
from functools import lru_cache
from io import BytesIO

import numpy as np

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.cli.job import Job
from fdstream.cli.progress import Progress
from fdstream.cli.writing import Aside, beside, write_calibrated
from fdstream.io.ahead import one_ahead
from fdstream.io.files import FileOptions, Files
from fdstream.io.output import Output, open_output
from fdstream.io.published import LATEST, read_latest
from fdstream.local.summary import Outcome, print_summary
from fdstream.model import Model, load
from fdstream.streaming.fixed_model import ModelOfKey, fixed_reader, serve_fixed
from fdstream.streaming.results import Results, all_rejected


def apply_to_files(job: Job, options: FileOptions, args: argparse.Namespace) -> None:
    columns = {name: getattr(args, name) for name in ("score", "key", "segment") if name in args}
    example, models = _models(args.model, keyed="key" in columns)
    files = Files(job.input, options)
    if "score" not in columns and len(example.members) == 1 and files.has(example.members[0]):
        columns["score"] = example.members
    reader = fixed_reader(example, **columns)
    files.require(reader.columns)
    output, outcome = Output(job.output, files, options), Outcome()
    with ExitStack() as stack, Progress(job.quiet) as progress:
        rejected = Aside(job.rejected or beside(output, "rejected"), files, stack)
        writer = stack.enter_context(open_output(job.output, files, options, reader.settings))
        for batch in one_ahead(files.batches(progress=progress.bytes("scoring", files.size))):
            parsed, results = reader.read(batch), Results(BytesIO())
            served = serve_fixed(models, parsed.events, reader.settings)
            results.add(np.arange(len(batch)) if parsed.kept is None else parsed.kept, served)
            results.add_rejected(parsed.rejected)
            served.count(outcome.counts)
            outcome.reasons += results.reasons
            for calibrated in results.onto([(0, batch)]):
                write_calibrated(calibrated, writer, rejected)
        if outcome.reasons and not outcome.counts.total():
            raise all_rejected("row", outcome.reasons, files.columns)
    if rejected.rows:
        outcome.notes.append(f"Rejected rows are in {rejected.path}")
    print_summary(outcome, None, job.uses_stdout)


def _models(path: str, keyed: bool) -> tuple[Model, ModelOfKey]:
    """Any one of the models, and the model of each key."""
    if not os.path.isdir(path) and storage.exists(path):
        if keyed:
            raise InputError(f"{path} is one model, so leave out --key or give a --models folder")
        model = load(path)
        return model, lambda _: model
    latest = storage.glob(storage.join(glob.escape(path), f"*/{LATEST}" if keyed else LATEST))
    if not latest:
        hint = "leave out --key if they have none" if keyed else "give --key if they are per key"
        raise InputError(f"there is no model at {path}; for a folder of models, {hint}")
    return load(latest[0]), lru_cache(None)(lambda key: read_latest(path, key if keyed else None))
