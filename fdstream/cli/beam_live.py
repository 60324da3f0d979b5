"""`fdstream calibrate --runner` on a live source."""

import argparse
import logging
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from fdstream._base.durations import SECOND
from fdstream._base.errors import InputError
from fdstream.beam import Calibrate, Calibrated, _runners
from fdstream.beam.brokers import ReadMessages, WriteMessages, is_for_java
from fdstream.beam.java_kafka import watching_partitions
from fdstream.beam.plan import Plan
from fdstream.cli import on_beam
from fdstream.cli.job import Job
from fdstream.io.addresses import KafkaAddress, is_broker
from fdstream.io.jsonl import encode
from fdstream.io.live import first_position, is_live, saved_source
from fdstream.io.message_keys import split_key, with_key
from fdstream.io.options import FileOptions
from fdstream.io.saves import pin_first_save, read_save, write_save
from fdstream.local.live_outputs import have_keys
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.live_saves import LiveSaves
from fdstream.streaming.migration import opened
from fdstream.streaming.reader import Reader
from fdstream.streaming.save_builder import SaveBuilder


def run_live(
    job: Job, settings: Settings, options: FileOptions, args: argparse.Namespace
) -> RunStats | None:
    flags, service, runner = ["--streaming"], args.expansion_service, args.runner
    if runner == _runners.FLINK or (runner == _runners.PORTABLE and service):
        flags += _runners.FLINK_LIVE_FLAGS
        if settings.timestamp is None and settings.max_lag is None:
            settings = replace(settings, max_lag=_runners.FLINK_LAG)
    uris = [job.input[0], *(job.labels or ())]
    if not any(map(is_broker, uris)) and settings.max_lag is None:
        settings = replace(settings, max_lag=0)  # this watermark does follow the rows' own times
    if (runner := _runners.live_runner(runner)) == _runners.PRISM:
        vars(args).setdefault("shards", 1)  # its workers are all in this process
    pipeline = on_beam.new_pipeline(runner, flags + args.beam_options)
    _check(job, pipeline)
    try:
        with ExitStack() as stack:
            _build(pipeline, job, settings, options, args, RunState(job, settings, stack))
            for uri in uris:
                if is_for_java(uri, service, _runners.runner_of(pipeline)):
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


def _check(job: Job, pipeline: beam.Pipeline) -> None:
    if job.labels and not is_live(job.labels[0]):
        raise InputError("on a runner, live scores need live labels; for files, use watch://DIR")
    if job.save_model:
        raise InputError("on a runner, a live job has no last model for --save-model; use --models")
    if on_beam.is_dataflow(pipeline):
        on_beam.refuse_worker_disks(job, "state")
    if job.state and on_beam.is_stored(pipeline) and not _runners.is_dry_run(pipeline):
        raise InputError(
            "a stored job would always begin from today's save, so it cannot have --state; launch "
            "the job itself, or a Flex Template"
        )


def _build(
    pipeline: beam.Pipeline,
    job: Job,
    settings: Settings,
    options: FileOptions,
    args: argparse.Namespace,
    state: RunState,
) -> None:
    service, saves = args.expansion_service, None
    inputs = {Reader.of_scores(settings): job.input[0]}
    if job.labels:
        inputs[Reader.of_labels(settings)] = job.labels[0]
    if job.state:
        if is_new := _runners.starts_anew(pipeline):
            _save_first_offsets(state, settings, inputs)
        state.path = pin_first_save(job.state, state.path, is_new)
        first = opened(read_save(state.path), settings) if state.path else None
        sources = {each.input: saved_source(first, each.input, uri) for each, uri in inputs.items()}
        saves = LiveSaves(settings, round(job.save_seconds * SECOND), sources)

    rows, malformed, positions = {}, [], []
    for reader, uri in inputs.items():
        name = reader.input.title()
        read = ReadMessages(uri, service, reader, options, keys=True).continuing(saves)
        rows[name], bad = pipeline | f"Read{name}" >> read
        malformed.append(bad | f"Malformed{name}" >> beam.Map(_dead_letter, reader))
        positions += read.positions
    transform = partial(_CalibrateSources, saves, state=job.state)
    out = on_beam.calibrate(
        rows["Scores"], rows.get("Labels"), job, settings, args, state, transform
    )

    sinks = [out.scores | "WriteScores" >> WriteMessages(job.output, service, have_keys(job.input))]
    if job.metrics:
        write = WriteMessages(job.metrics, service, keyed=False)
        sinks.append(out.metrics | "WriteMetrics" >> write)
    dead = (out.rejected, *malformed) | "DeadLetters" >> beam.Flatten()
    if job.rejected:
        keyed = have_keys(job.input, job.labels)
        sinks.append(dead | "WriteRejected" >> WriteMessages(job.rejected, service, keyed))
    else:
        _ = dead | "LogRejected" >> beam.Map(_log)
    if job.state:
        out.topology.write_live_saves(job.state, positions, after=filter(None, sinks))


def _save_first_offsets(state: RunState, settings: Settings, inputs: dict[Reader, str]) -> None:
    """The group's offsets run ahead of the saves, so a job that died early would skip messages."""
    live = {}
    for reader, uri in inputs.items():
        source = saved_source(state.save, reader.input, uri)
        if source.can_seek and not source.is_saved:
            with suppress(InputError):  # only the cluster may be able to connect
                live[reader.input] = replace(source, position=first_position(uri)).to_fields()
    if live and state.folder:
        save = state.save or SaveBuilder(None, settings).build(rules.NEVER, (), has_metrics=False)
        state.path = write_save(state.folder.path, replace(save, live=save.live | live))


class _CalibrateSources(Calibrate):
    """Its saves know the sources, and are added later so that they can wait for the sinks."""

    def __init__(self, saves: LiveSaves | None, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._saves = saves

    def default_label(self) -> str:
        return "Calibrate"  # savepoints know the steps by it

    def _plan(self, rows: PCollection[Any]) -> Plan:
        return replace(super()._plan(rows), live_saves=self._saves)

    def _add_saves(self, out: Calibrated) -> None:
        pass


def _dead_letter(malformed: tuple[bytes, str, bytes | None], reader: Reader) -> dict[str, Any]:
    payload, reason, key = malformed
    return with_key(reader.dead_letter(reason, message=payload), key)


def _log(record: dict[str, Any]) -> None:
    logging.getLogger(__name__).warning("rejected: %s", encode(split_key(record)[1]).decode())
