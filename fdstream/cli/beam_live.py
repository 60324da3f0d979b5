"""`fdstream calibrate --runner` on a live source."""

import argparse
import logging
import os
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import apache_beam as beam

from fdstream._base.errors import InputError
from fdstream.beam.brokers import ReadMessages, WriteMessages, is_for_java
from fdstream.beam.java_kafka import watching_partitions
from fdstream.cli import on_beam
from fdstream.cli.job import Job
from fdstream.io.addresses import KafkaAddress, is_broker
from fdstream.io.jsonl import encode
from fdstream.io.live import is_live
from fdstream.io.message_keys import split_key, with_key
from fdstream.io.options import FileOptions
from fdstream.local.live_outputs import have_keys
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.settings import Settings
from fdstream.streaming.reader import Reader

# On Flink the watermark overtakes an open bundle. Short bundles and a lag of many of them keep
# in-order rows on time. The option's name is spelt as Beam spells it.
_FLINK_BUNDLES = "--max_bundle_time_mills=50"
_FLINK_LAG = "2s"
# Otherwise a savepoint holds an open bundle's outputs by number, and a new submission numbers
# them differently.
_FLINK_CHECKPOINTS = "--finish_bundle_before_checkpointing"
# Otherwise Flink deletes the checkpoints, and so the model, on a cancel or a final failure.
_FLINK_RETENTION = (
    "--externalized_checkpoints_enabled",
    "--retain_externalized_checkpoints_on_cancellation",
)
# Prism spins in a thread for each bundle that is ending. With only a thread for each core, none is
# left to hear that it has ended.
_PRISM_THREADS = 16


def run_live(
    job: Job, settings: Settings, options: FileOptions, args: argparse.Namespace
) -> RunStats | None:
    _check(job)
    flags, service = ["--streaming"], args.expansion_service
    if args.runner == "FlinkRunner" or (args.runner == "PortableRunner" and service):
        flags += [_FLINK_BUNDLES, _FLINK_CHECKPOINTS, *_FLINK_RETENTION]
        if settings.timestamp is None and settings.max_lag is None:
            settings = replace(settings, max_lag=_FLINK_LAG)
    sources = [job.input[0], *(job.labels or ())]
    if not any(map(is_broker, sources)) and settings.max_lag is None:
        settings = replace(settings, max_lag=0)  # this watermark does follow the rows' own times
    # DirectRunner would fall back, unseen, to a runner that never closes a live window.
    runner = "PrismRunner" if args.runner == "DirectRunner" else args.runner
    if runner == "PrismRunner":
        os.environ.setdefault("GOMAXPROCS", str(max(_PRISM_THREADS, os.cpu_count() or 1)))
        vars(args).setdefault("shards", 1)  # its workers are all in this process
    pipeline = on_beam.new_pipeline(runner, flags + args.beam_options)

    malformed = []

    def read(uri: str, reader: Reader) -> Any:
        name = reader.input.title()
        messages = pipeline | f"Read{name}" >> ReadMessages(
            uri, service, reader, options, keys=True
        )
        malformed.append(messages.malformed | f"Malformed{name}" >> beam.Map(_letter, reader))
        return messages.rows

    scores = read(job.input[0], Reader.of_scores(settings))
    labels = read(job.labels[0], Reader.of_labels(settings)) if job.labels else None
    state = RunState(job, settings, ExitStack())
    out = on_beam.calibrate(scores, labels, job, settings, args, state)
    _ = out.scores | "WriteScores" >> WriteMessages(job.output, service, have_keys(job.input))
    if job.metrics:
        _ = out.metrics | "WriteMetrics" >> WriteMessages(job.metrics, service, keyed=False)
    dead = (out.rejected, *malformed) | "DeadLetters" >> beam.Flatten()
    if job.rejected:
        keyed = have_keys(job.input, job.labels)
        _ = dead | "WriteRejected" >> WriteMessages(job.rejected, service, keyed)
    else:
        _ = dead | "LogRejected" >> beam.Map(_log)

    try:
        with ExitStack() as stack:
            for uri in sources:
                if is_for_java(uri, service, type(pipeline.runner).__name__):
                    stack.enter_context(watching_partitions(KafkaAddress.parse(uri)))
            counts = on_beam.run(pipeline)
    except KeyboardInterrupt:
        return None
    if counts is None:
        return None
    stats = RunStats(counts)
    if counts["rows_rejected"]:
        stats.reasons["see the dead letters"] = counts["rows_rejected"]
    return stats


def _check(job: Job) -> None:
    if job.labels and not is_live(job.labels[0]):
        raise InputError("on a runner, live scores need live labels; for files, use watch://DIR")
    if job.state or job.save_model:
        raise InputError(
            "on a runner, a live job's state is kept by the runner's own checkpoints, so there is "
            "no --state or --save-model; use --warm-start and --models"
        )


def _letter(malformed: tuple[bytes, str, bytes | None], reader: Reader) -> dict[str, Any]:
    payload, reason, key = malformed
    return with_key(reader.dead_letter(reason, message=payload), key)


def _log(letter: dict[str, Any]) -> None:
    logging.getLogger(__name__).warning("rejected: %s", encode(split_key(letter)[1]).decode())
