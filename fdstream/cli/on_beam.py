"""`fdstream calibrate --runner`: Beam's options, and what jobs on files and live jobs share."""

import argparse
import atexit
import difflib
import logging
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions

from fdstream.beam import Calibrate, Calibrated, PublishModels
from fdstream.beam.elements import NAMESPACE
from fdstream.beam.shipping import write_wheel
from fdstream.cli.flags import from_flags
from fdstream.cli.job import Job
from fdstream.errors import InputError
from fdstream.io.options import FileOptions
from fdstream.local.state import State
from fdstream.settings import Layout, Settings

_IN_PROCESS = {"FnApiRunner": "apache_beam.runners.portability.fn_api_runner.FnApiRunner"}
# A runner hands back a worker's error as text.
_WORKERS_ERROR = re.compile(r"errors\.(?:Input|Format)Error: (.*?)(?: \[while running|$)", re.M)


def new_pipeline(runner: str, flags: list[str]) -> beam.Pipeline:
    _refuse_misspelt(flags)
    # Options that only the job server knows do take effect, whatever this warning says.
    logging.getLogger(PipelineOptions.__module__).addFilter(_is_not_about_unparsed)
    options = PipelineOptions([f"--runner={_IN_PROCESS.get(runner, runner)}", *flags])
    if _workers_lack_fdstream(runner, options.get_all_options()):
        folder = tempfile.mkdtemp(prefix="fdstream-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        setup = options.view_as(SetupOptions)
        setup.extra_packages = [*(setup.extra_packages or ()), write_wheel(folder)]
    try:
        return beam.Pipeline(options=options)
    except ValueError as error:
        raise InputError(str(error)) from error


def _is_not_about_unparsed(record: logging.LogRecord) -> bool:
    return "Unparseable argument" not in record.getMessage()


def _workers_lack_fdstream(runner: str, options: dict[str, Any]) -> bool:
    """Whether they start from Beam's own image."""
    if options["sdk_container_image"] or options["environment_config"]:
        return False
    return runner == "DataflowRunner" or options["environment_type"] == "DOCKER"


def _refuse_misspelt(flags: list[str]) -> None:
    """Beam drops options that it does not know, so a misspelt one of ours would go unnoticed."""
    ours = [entry.name for kind in (Settings, Job, FileOptions, Layout) for entry in fields(kind)]
    beams = PipelineOptions([]).get_all_options()
    for flag in flags:
        name = flag.partition("=")[0].removeprefix("--").replace("-", "_")
        close = difflib.get_close_matches(name, ours, 1, 0.8)
        if flag.startswith("--") and name not in beams and close:
            raise InputError(f"unknown option {flag}; did you mean --{close[0].replace('_', '-')}?")


def calibrate(
    rows: Any,
    labels: Any,
    job: Job,
    settings: Settings,
    args: argparse.Namespace,
    state: State,
    transform: Callable[..., Calibrate] = Calibrate,
) -> Calibrated:
    given = {entry.name: getattr(settings, entry.name) for entry in fields(settings)}
    layout = vars(from_flags(args, Layout))
    out: Calibrated = rows | transform(labels=labels, warm_start=state.path, **layout, **given)
    if job.models:
        _ = out.models | PublishModels(job.models, undo=state.goes_back)
    return out


def run(pipeline: beam.Pipeline) -> Counter[str] | None:
    """Run to the end, or to Ctrl-C, and give our counters; or None if the job was only built."""
    result, options = None, pipeline.options.get_all_options()
    try:
        result = pipeline.run()
        if options["dry_run"] or options["template_location"]:
            return None
        result.wait_until_finish()
    except KeyboardInterrupt:
        # A cluster's job outlives its launcher; one on this machine does not.
        if result is not None and type(pipeline.runner).__name__ == "PrismRunner":
            with suppress(ValueError, grpc.RpcError):  # Prism may have had the signal too
                result.cancel()
        raise
    except Exception as error:
        if found := _WORKERS_ERROR.findall(str(error)):
            raise InputError(found[-1]) from error
        raise
    counts: Counter[str] = Counter()
    for counter in result.metrics().query(MetricsFilter().with_namespace(NAMESPACE))["counters"]:
        counts[counter.key.metric.name] += counter.result
    return counts
