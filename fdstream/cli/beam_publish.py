"""The last steps of `fdstream calibrate --runner` on files, which publish what the others made.

They are in the pipeline because a template's launcher exits before its job starts. The order is
output, models, save, so that a job that fails at any point can be run again. A runner may retry
each step.
"""

import hashlib
import logging
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, PCollection

from fdstream import storage
from fdstream._base import codec
from fdstream._base.errors import InputError
from fdstream.beam import Calibrated, PublishModels, _runners
from fdstream.beam.file_transform import Written
from fdstream.beam.files import position_of, rejected_batches
from fdstream.cli.job import Job
from fdstream.io.digests import Identified
from fdstream.io.drafts import Drafts
from fdstream.io.files import Files
from fdstream.local.models import save_last_model
from fdstream.local.outputs import MetricsFile, RejectedFile
from fdstream.local.state import SaveFolder
from fdstream.local.summary import RunStats, summary_of
from fdstream.model import Model
from fdstream.monitor import Totals
from fdstream.streaming.results import all_rejected
from fdstream.streaming.save import Save

_RECEIPT = codec.Format("receipt", "counts", "reasons", "totals", "notes", "warnings", "files")


class Input(NamedTuple):
    files: Files
    known: Identified
    rejected_path: str


@dataclass(frozen=True)
class Destinations:
    job: Job
    drafts: Drafts
    saves: SaveFolder | None
    receipt: str | None
    """A file for the launcher's summary. None if no launcher waits, and so none holds the lock."""

    def claim_state(self, stack: ExitStack) -> None:
        if self.saves and self.receipt is None:
            self.saves.lock(stack)


class _Published(NamedTuple):
    stats: RunStats
    digests: tuple[str, ...]
    """Of the input files that the save should remember."""


def publish(
    out: Calibrated,
    written: PCollection[Written],
    label_batches: PCollection[Any] | None,
    inputs: dict[str, Input],
    to: Destinations,
    undo: bool,
) -> None:
    """Add the steps, after all others. `inputs` are named as in `out.rejected`."""
    job, pipeline = to.job, written.pipeline
    first = {"rejected": out.rejected | "RejectedPositions" >> beam.Map(position_of)}
    last = {}
    if label_batches is not None:
        first["label_counts"] = label_batches | "CountLabels" >> beam.Map(len)
    if job.metrics:
        first["metrics"] = out.metrics
    if out.warnings is not None:
        first["warnings"] = out.warnings
    if job.save_model:
        last["models"] = out.models | "LastModel" >> beam.combiners.Top.Of(1, key=_time_of)
    if job.state:
        last["saves"] = out.save

    # Any step could yet fail the job, including a check whose output nothing reads.
    ends = _runners.unread_outputs(pipeline, but=[written, out.models, *first.values()])
    waits = [_runners.emptied(end, f"Await{at}", bytes) for at, end in enumerate(ends)]
    published = written | "PublishOutput" >> beam.Map(
        _publish_output, inputs, to, *map(AsIter, waits), **_side_inputs(first)
    )
    if job.models:
        models = out.models | "AwaitOutput" >> beam.Map(_unchanged, AsIter(published))
        last["_"] = models | PublishModels(job.models, undo)
    _ = published | "Finish" >> beam.Map(_finish, to, **_side_inputs(last))


def read_receipt(path: str) -> RunStats:
    """What the job did, once it is certain that this machine sees what the job wrote."""
    if not storage.exists(path):
        raise _not_shared("the output")
    fields = _RECEIPT.unpack(storage.read(path))
    for flag, (file, digest) in fields["files"].items():
        if _digest(file) != digest:
            raise _not_shared(flag)
    counts, reasons = (Counter(dict(fields[name])) for name in ("counts", "reasons"))
    texts = {name: list(fields[name]) for name in ("notes", "warnings")}
    return RunStats(counts, reasons, Totals.from_bytes(fields["totals"]), **texts)


def _publish_output(
    written: Written,
    inputs: dict[str, Input],
    to: Destinations,
    *_: Any,
    rejected: Iterable[tuple[str, int, str]],
    label_counts: Iterable[int] = (),
    metrics: Iterable[dict[str, Any]] = (),
    warnings: Iterable[str] = (),
) -> _Published:
    bad: dict[str, list[tuple[int, str]]] = {name: [] for name in inputs}
    for name, position, reason in sorted(rejected):
        bad[name].append((position, reason))
    reasons = {name: Counter(reason for _, reason in rows) for name, rows in bad.items()}
    stats = RunStats(written.statuses.copy(), reasons["scores"], written.totals)
    stats.warnings += warnings
    with ExitStack() as stack:
        try:
            if stats.reasons and not stats.rows_out:
                raise all_rejected("row", stats.reasons, inputs["scores"].files.columns)
            if bad.get("labels") and len(bad["labels"]) == sum(label_counts):
                raise all_rejected("label", reasons["labels"], inputs["labels"].files.columns)
            to.claim_state(stack)
            if to.saves:
                to.saves.check_unchanged()
        except InputError:
            if to.receipt is None:  # otherwise the launcher does, once the runner stops retrying
                to.drafts.remove()
            raise
        # These files appear only when the block ends, after the output.
        for name, (files, _known, path) in inputs.items():
            rejected_file = RejectedFile(path, files, stack)
            for batch in rejected_batches(files, bad[name]):
                rejected_file.write(batch)
            stats.notes += rejected_file.notes("rows" if name == "scores" else name)
        if to.job.metrics:
            file = MetricsFile(to.job.metrics, stack)
            for row in sorted(metrics, key=lambda row: (row["window_start"], row["key"])):
                file.write(row)
        to.drafts.publish()
    digests = (each.known.whole(len(bad[name])) for name, each in inputs.items())
    return _Published(stats, sum(digests, ()))


def _finish(
    published: _Published,
    to: Destinations,
    models: Iterable[list[Model]] = (),
    saves: Iterable[Save] = (),
    _: Any = None,
) -> None:
    model, files = next((model for top in models for model in top), None), {}
    notes = published.stats.notes + save_last_model(to.job, model)
    stats = replace(published.stats, notes=notes)
    if model is not None and to.job.save_model:
        files["--save-model"] = to.job.save_model
    if to.saves:
        (save,) = saves
        with ExitStack() as stack:
            to.claim_state(stack)
            files["--state"] = to.saves.write_once(save.with_files(published.digests))
    to.drafts.remove(of_every_run=True)
    if to.receipt is None:
        logging.getLogger(__name__).info(summary_of(stats, None))
        return
    receipt = _RECEIPT.pack(
        counts=list(stats.counts.items()),
        reasons=list(stats.reasons.items()),
        totals=stats.totals.to_bytes(),
        notes=notes,
        warnings=stats.warnings,
        files={flag: (path, _digest(path)) for flag, path in files.items()},
    )
    storage.write_atomically(to.receipt, receipt)


def _not_shared(what: str) -> InputError:
    return InputError(
        f"the job ended, but what it wrote is not here; on a cluster, {what} must be on storage "
        "that both the workers and this machine can reach"
    )


def _digest(path: str) -> str | None:
    return hashlib.sha256(storage.read(path)).hexdigest() if storage.exists(path) else None


def _side_inputs(collections: dict[str, PCollection[Any]]) -> dict[str, AsIter]:
    return {name: AsIter(collection) for name, collection in collections.items()}


def _time_of(model: Model) -> int:
    return model.time or 0


def _unchanged(model: Model, _: Any) -> Model:
    return model
