"""Scoring files with saved models."""

import glob
import os
from contextlib import ExitStack
from functools import lru_cache
from io import BytesIO

import numpy as np

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.files import Files
from fdstream.io.options import FileOptions
from fdstream.io.prefetch import prefetched
from fdstream.io.published import LATEST, read_latest
from fdstream.local.options import Progress, RunOptions
from fdstream.local.outputs import RowWriter
from fdstream.local.summary import RunStats
from fdstream.model import Model, load
from fdstream.streaming.fixed_model import ModelOfKey, fixed_reader, serve_fixed
from fdstream.streaming.results import Results, all_rejected


def apply_to_files(
    job: RunOptions,
    model: str,
    columns: dict[str, object],
    options: FileOptions,
    progress: Progress,
) -> RunStats:
    """`columns` holds those of the settings `score`, `key` and `segment` that were given."""
    example, models = _models(model, keyed="key" in columns)
    files, stats = Files(job.input, options), RunStats()
    if "score" not in columns and len(example.members) == 1 and files.has(example.members[0]):
        columns = columns | {"score": example.members}
    reader = fixed_reader(example, **columns)
    files.require(reader.columns)
    with ExitStack() as stack:
        writer = RowWriter(job, files, reader.settings, stack)
        for batch in prefetched(files.batches(progress=progress("scoring", files.size, "B"))):
            parsed, results = reader.read(batch), Results(BytesIO())
            served = serve_fixed(models, parsed.events, reader.settings)
            results.add(np.arange(len(batch)) if parsed.kept is None else parsed.kept, served)
            results.add_rejected(parsed.rejected)
            served.count(stats.counts)
            stats.reasons += results.reasons
            writer.write(*results.onto([(0, batch)]))
        if stats.reasons and not stats.counts.total():
            raise all_rejected("row", stats.reasons, files.columns)
    stats.notes += writer.rejected.notes("rows")
    return stats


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
