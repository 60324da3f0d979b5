"""`fdstream calibrate --runner`: Beam's options, and what jobs on files and live jobs share."""

import argparse
import atexit
import difflib
import logging
import os
import re
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import apache_beam as beam
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.pvalue import PCollection
from apache_beam.runners.runner import PipelineState, create_runner

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.beam import Calibrate, Calibrated, PublishModels, _runners
from fdstream.beam.counters import NAMESPACE
from fdstream.beam.shipping import write_wheel
from fdstream.cli.flags import from_flags
from fdstream.cli.job import Job
from fdstream.io.options import FileOptions
from fdstream.local.state import RunState
from fdstream.settings import Layout, Settings

# The version that is tested. Beam's default is the newest that it knows.
_FLINK_VERSION = "--flink_version=1.20"
# Beam's --label and --labels are for Dataflow's job labels, and the command has those names too.
_JOB_LABEL_FLAG = re.compile(r"^--job[-_]labels?(?==|$)")
_ENDED_AS_ASKED = {
    PipelineState.UPDATED: "The job was updated: a new job has taken over, with its state",
    PipelineState.DRAINED: "The job was drained: it served its waiting rows",
}


def new_pipeline(runner: str, flags: list[str]) -> beam.Pipeline:
    _refuse_misspelt(flags)
    # Options that only the job server knows do take effect, whatever this warning says.
    logging.getLogger(PipelineOptions.__module__).addFilter(_is_not_about_unparsed)
    runner = _runners.run_name(runner)
    try:
        kind = type(create_runner(runner)).__name__  # Beam takes several spellings of each
    except (ValueError, ImportError) as error:
        raise InputError(str(error)) from error
    defaults = [_FLINK_VERSION] if kind == _runners.FLINK else []
    flags = [_JOB_LABEL_FLAG.sub("--labels", flag) for flag in flags]
    options = PipelineOptions([f"--runner={runner}", *defaults, *flags])
    if _workers_lack_fdstream(kind, options.get_all_options()):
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
    return runner == _runners.DATAFLOW or options["environment_type"] == "DOCKER"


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
    rows: PCollection[Any],
    labels: PCollection[Any] | None,
    job: Job,
    settings: Settings,
    args: argparse.Namespace,
    state: RunState,
    transform: Callable[..., Calibrate] = Calibrate,
) -> Calibrated:
    given = {entry.name: getattr(settings, entry.name) for entry in fields(settings)}
    layout = vars(from_flags(args, Layout))
    out: Calibrated = rows | transform(labels=labels, warm_start=state.path, **layout, **given)
    if job.models:
        _ = out.models | PublishModels(job.models, undo=state.goes_back)
    return out


def is_dataflow(pipeline: beam.Pipeline) -> bool:
    return _runners.runner_of(pipeline) == _runners.DATAFLOW


def only_builds(pipeline: beam.Pipeline) -> bool:
    """Whether the job is stored for later, as a template or a jar, or is only a dry run."""
    options = pipeline.options.get_all_options()
    is_template = is_dataflow(pipeline) and options["template_location"]
    return bool(is_template or options["output_executable_path"] or options["dry_run"])


def is_stored(pipeline: beam.Pipeline) -> bool:
    """Whether it can run long after it is built. A Flex Template builds a new job for each run."""
    return only_builds(pipeline) and "FLEX_TEMPLATE_PYTHON_PY_FILE" not in os.environ


def refuse_worker_disks(job: Job, *names: str) -> None:
    for name in names:
        if (path := getattr(job, name)) and not storage.is_url(path):
            raise InputError(
                f"--{name.replace('_', '-')}: a Dataflow worker would write {path} on its own "
                "disk, where it would be lost; give a gs:// path"
            )


def run(pipeline: beam.Pipeline, cancel_on_interrupt: bool = False) -> Counter[str] | None:
    """Run to the end, or to Ctrl-C, and give our counters.

    Gives None if the job was only built, or was updated or drained.
    """
    if _runners.is_dry_run(pipeline) and not is_dataflow(pipeline):
        return None  # other runners ignore that option
    result, runner = None, _runners.runner_of(pipeline)
    try:
        result = pipeline.run()
        if only_builds(pipeline):
            return None
        state = _runners.final_state(result, is_dataflow(pipeline))
    except KeyboardInterrupt:
        # A cluster's job outlives its launcher; one on this machine does not.
        if result is not None and (cancel_on_interrupt or runner == _runners.PRISM):
            with suppress(Exception):  # Prism may have had the signal too
                result.cancel()
        raise
    except Exception as error:
        if found := _runners.own_error(error):
            raise InputError(found) from error
        if runner == _runners.FN_API:  # in this process, so the traceback is the only record
            raise
        what = "the job could not be submitted" if result is None else "the job failed"
        raise InputError(f"{what}: {_runners.cause_of(error)}") from error
    if state == PipelineState.CANCELLED:
        raise InputError("the job was cancelled")
    if state in _ENDED_AS_ASKED:
        print(_ENDED_AS_ASKED[state], file=sys.stderr)
        return None
    counts: Counter[str] = Counter()
    for counter in result.metrics().query(MetricsFilter().with_namespace(NAMESPACE))["counters"]:
        counts[counter.key.metric.name] += counter.result
    return counts
