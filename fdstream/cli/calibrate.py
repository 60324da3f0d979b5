"""`fdstream calibrate`: its flags, and which kind of job they ask for."""

import argparse
import os
from contextlib import ExitStack, nullcontext
from dataclasses import replace

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.cli.flags import add_flags, from_flags
from fdstream.cli.job import Job
from fdstream.cli.signals import stop_requests
from fdstream.cli.spool import spooled
from fdstream.io.addresses import WATCH, is_broker
from fdstream.io.options import FileOptions
from fdstream.settings import Layout, Settings
from fdstream.storage.stores import use_beam_options

HELP = "add a calibrated probability to every row, learning from the labels as time passes"

_LOCAL_RUNNERS = ("DirectRunner", "BundleBasedDirectRunner", "FnApiRunner", "PrismRunner")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s INPUT... -o OUTPUT [options]"
    parser.add_argument(
        "input",
        nargs="+",
        metavar="INPUT",
        help="CSV, JSON Lines or Parquet files, globs or directories; or, live, - for standard "
        "input, kafka://HOST:PORT/TOPIC, pubsub://PROJECT/SUBSCRIPTION or watch://DIR",
    )
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        help="a .csv, .jsonl or .parquet file, a directory for shards, - for standard output, "
        "or a Kafka or Pub/Sub topic",
    )
    add_flags(parser, Settings, title="columns, time and learning")
    add_flags(parser, Job, title="other inputs and outputs")
    add_flags(parser, FileOptions, title="input files")
    beam = parser.add_argument_group("Beam", "With --runner, any other option goes to Beam.")
    beam.add_argument("--runner", help="run on this Beam runner rather than in this process")
    beam.add_argument(
        "--expansion-service", metavar="HOST:PORT", help="for Beam's Java Kafka transforms"
    )
    add_flags(parser, Layout, title="spreading a live job on a runner")


def run(args: argparse.Namespace) -> None:
    from fdstream.cli.path_checks import check_job
    from fdstream.io.live import is_appendable, is_live

    job, options = from_flags(args, Job), from_flags(args, FileOptions)
    settings = from_flags(args, Settings, separate_labels=job.labels is not None)
    flows = (is_live(job.output) or is_appendable(job.output)) and options.format in (None, "jsonl")
    sources = [path for path in job.input if flows or path != "-"] + list(job.labels or ())
    live = any(map(is_live, sources))
    on_cluster = _is_on_cluster(args)
    if args.runner:
        use_beam_options(args.beam_options)
    check_job(job, options, live, on_cluster)
    _check(job, settings, live)
    settings = replace(settings, late_files=_takes_late_files(job, live, args.runner))
    if live and job.models and not on_cluster and not storage.is_url(job.models):
        os.makedirs(job.models, exist_ok=True)  # so that a service finds it before the first model
    with nullcontext(job) if flows else spooled(job, options) as job:
        _run(job, settings, options, args, live)


def _is_on_cluster(args: argparse.Namespace) -> bool:
    """Whether the workers may have other disks and permissions than this process."""
    if args.runner is None or args.runner.split(".")[-1] in _LOCAL_RUNNERS:
        return False
    return not any(option.endswith("LOOPBACK") for option in args.beam_options)


def _takes_late_files(job: Job, live: bool, runner: str | None) -> bool:
    if (live and runner) or is_broker(job.input[0]):
        return False
    return bool(job.state or job.warm_start or job.input[0].startswith(WATCH))


def _run(
    job: Job, settings: Settings, options: FileOptions, args: argparse.Namespace, live: bool
) -> None:
    from fdstream.local.summary import summary_of

    if live:
        _check_live_inputs(job)
    if args.runner and live:
        from fdstream.cli import beam_live

        stats = beam_live.run_live(job, settings, options, args)
    elif args.runner:
        from fdstream.cli import beam_files

        stats = beam_files.run_files(job, settings, options, args)
    elif live:
        from fdstream.local.live import LiveJob

        with ExitStack() as stack:
            live_job = LiveJob(job, settings, options, stack)
            with stop_requests() as stop:
                stats = live_job.run(stop)
    else:
        from fdstream.cli.progress import progress_bar
        from fdstream.local.files import run_files

        with progress_bar(job.quiet) as progress:
            stats = run_files(job, settings, options, progress)
    if stats is not None:
        print(summary_of(stats, settings), file=job.summary_file)
    if job.report:
        _report(job.report, job.output, settings, options)


def _check_live_inputs(job: Job) -> None:
    from fdstream.io.live import is_live

    labels = job.labels or ()
    if len(job.input) > 1 or not is_live(job.input[0]):
        raise InputError("a live run takes one live input of scores")
    if len(labels) > 1 and any(map(is_live, labels)):
        raise InputError("a live run takes one live input of labels, or files")
    if job.input[0] in labels:
        raise InputError("scores and labels need different sources")


def _report(path: str, output: str, settings: Settings, options: FileOptions) -> None:
    from fdstream.io.files import Files
    from fdstream.parse.output_columns import output_name
    from fdstream.report import write_report

    as_written = replace(
        settings, score=[output_name(name, settings.scores) for name in settings.scores]
    )
    write_report(path, Files([output], FileOptions(decimal=options.decimal)), as_written)
    print(f"The report is in {path}")


def _check(job: Job, settings: Settings, live: bool) -> None:
    """Refuse now what would otherwise fail after a long run."""
    if not live and settings.timestamp is None:
        raise InputError("files have no event time of their own, so --timestamp must be a column")
    if job.rerun and (live or not job.state or job.warm_start):
        raise InputError("--rerun needs --state and files, and cannot go with --warm-start")
    if job.save_model and settings.key:
        raise InputError("--key gives a model for each key, so use --models, not --save-model")
    if job.report:
        from fdstream.report import require_plotting

        if live or job.labels or job.output == "-":
            raise InputError(
                "--report reads scores and labels back from the output files, so it cannot go "
                "with live input, --labels or -o -; use --metrics"
            )
        require_plotting()
