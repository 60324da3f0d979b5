"""Every workaround for a runner, and every use of Beam's internals."""

import hashlib
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import apache_beam as beam
import grpc  # type: ignore[import-untyped]
from apache_beam.options.pipeline_options import DebugOptions
from apache_beam.pipeline import AppliedPTransform, PipelineVisitor
from apache_beam.pvalue import AsIter, PCollection, TaggedOutput
from apache_beam.runners.runner import PipelineResult, PipelineState
from apache_beam.transforms.window import (
    BoundedWindow,
    FixedWindows,
    GlobalWindow,
    GlobalWindows,
    TimestampCombiner,
)
from apache_beam.typehints import typehints
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import MIN_TIMESTAMP, Timestamp
from apache_beam.utils.windowed_value import WindowedValue as WindowedValue
from apache_beam.utils.windowed_value import create

T = TypeVar("T")
Windows = tuple[BoundedWindow, ...]
UserRows = PCollection[Any]
"""Users' own: dicts, schema rows or Arrow batches."""
if TYPE_CHECKING:
    Output: TypeAlias = TaggedOutput[Any, Any]
else:  # Beam would try to read tags and coders out of that hint
    Output = Any
Outputs = Iterable[Output]

DATAFLOW, FLINK, PRISM = "DataflowRunner", "FlinkRunner", "PrismRunner"
FN_API, BUNDLE_BASED = "FnApiRunner", "BundleBasedDirectRunner"
PORTABLE, _DIRECT = "PortableRunner", "SwitchingDirectRunner"

GLOBAL: Windows = (GlobalWindow(),)
MILLISECOND = 1000
EARLIEST = MIN_TIMESTAMP.micros
"""Prism queues a key's elements behind its earlier, unfired timers, but never one at this time."""
UNSTAMPED = EARLIEST + MILLISECOND
"""An element with no event time is at most here, as runners round to a millisecond."""
MOST_VALUE_BYTES, MOST_COMMIT_BYTES = 72 << 20, 160 << 20
"""Past 80 MB in a value or 180 in a commit, a Dataflow job hangs and does not name the cause."""

# Beam replaces these defaults with values, so they must pass for those values' types.
KEY: Any = beam.DoFn.KeyParam
TIMESTAMP: Any = beam.DoFn.TimestampParam
WINDOW: Any = beam.DoFn.WindowParam
WINDOWED_VALUE: Any = beam.DoFn.WindowedValueParam

FLINK_LAG = "2s"
FLINK_LIVE_FLAGS = (
    # The watermark overtakes an open bundle. Short bundles, and a lag of many of them, keep
    # in-order rows on time. The option's name is spelt as Beam spells it.
    "--max_bundle_time_mills=50",
    # Otherwise a savepoint holds an open bundle's outputs by number, and a new submission numbers
    # them differently.
    "--finish_bundle_before_checkpointing",
    # Otherwise Flink deletes the checkpoints, and so the model, on a cancel or a final failure.
    "--externalized_checkpoints_enabled",
    "--retain_externalized_checkpoints_on_cancellation",
)

_WORKERS_ERROR = re.compile(
    r"(?:fdstream\.[\w.]+Error: |Error: (?=\[Errno))(.*?)(?: \[while running|$)", re.M
)
_EXCEPTION = re.compile(r"^(?:Caused by: )?([\w.]+(?:Error|Exception): .*)", re.M)

windowed: Callable[[object, int, Windows], WindowedValue] = create
"""An output at an event time in microseconds. It is several times quicker than the public way."""


def stamped(value: object, micros: int) -> WindowedValue:
    return windowed(value, micros, GLOBAL)


def runner_of(pipeline: beam.Pipeline) -> str:
    return type(pipeline.runner).__name__


def may_run_on(pipeline: beam.Pipeline, *runners: str) -> bool:
    """DirectRunner chooses among three runners, and only once the pipeline is built."""
    return runner_of(pipeline) in (*runners, _DIRECT)


def has_real_time_timers(pipeline: beam.Pipeline) -> bool:
    """With one, DirectRunner would pass over Prism, the only one of its runners that runs live."""
    return not may_run_on(pipeline, FN_API, BUNDLE_BASED)


def resumes(pipeline: beam.Pipeline) -> bool:
    """Whether the job takes over the runner's own state from an earlier job."""
    options = pipeline.options.get_all_options(retain_unknown_options=True)
    return bool(options.get("savepoint_path") or options["update"])


def is_dry_run(pipeline: beam.Pipeline) -> bool:
    return bool(pipeline.options.get_all_options()["dry_run"])


def starts_anew(pipeline: beam.Pipeline) -> bool:
    """Whether a job will really start, and with no state of the runner's."""
    return not (resumes(pipeline) or is_dry_run(pipeline))


def keep_bundles_whole(pipeline: beam.Pipeline) -> None:
    """Prism would split a slow bundle of timers, and then fire some twice on the same state."""
    if may_run_on(pipeline, PRISM, PORTABLE):
        pipeline.options.view_as(DebugOptions).add_experiment("prism_disable_sdf_split")


def current_label(pipeline: beam.Pipeline) -> str:
    """The full label of the transform that is being expanded."""
    return pipeline.transforms_stack[-1].full_label


class TransformWithLabels(beam.PTransform[Any, Any]):
    """Tells Beam that a collection given to the constructor is an input too."""

    _labels: UserRows | None

    def _extract_input_pvalues(self, rows: Any) -> tuple[Any, dict[Any, Any]]:
        rows, inputs = super()._extract_input_pvalues(rows)  # type: ignore[no-untyped-call]
        return rows, inputs if self._labels is None else {**inputs, "labels": self._labels}


def apply(source: object, label: str, transform: object) -> PCollection[Any]:
    """`source | label >> transform`, whose type Beam does not declare."""
    output: PCollection[Any] = source | label >> transform  # type: ignore[operator]
    return output


def apply_tagged(
    source: PCollection[Any], label: str, fn: beam.ParDo, types: Mapping[str, object]
) -> dict[str, PCollection[Any]]:
    """Apply a ParDo whose outputs are all tagged. Beam infers neither type nor boundedness."""
    tagged = source | label >> fn.with_outputs(*types)
    for tag, element_type in types.items():
        tagged[tag].element_type = typehints.normalize(element_type)
        tagged[tag].is_bounded = source.is_bounded
    return {tag: tagged[tag] for tag in types}


@beam.ptransform_fn
def grouped(pairs: PCollection[Any]) -> Any:
    """By default a group is stamped at the end of time, and Prism would drop its rows as late."""
    if runner_of(pairs.pipeline) == FN_API:  # it drops nothing, and each step slows a short job
        return pairs | beam.GroupByKey()
    earliest = TimestampCombiner.OUTPUT_AT_EARLIEST
    windows = beam.WindowInto(GlobalWindows(), timestamp_combiner=earliest)
    groups = pairs | "Earliest" >> windows | beam.GroupByKey()
    return groups | "Default" >> beam.WindowInto(GlobalWindows())


def in_one_group(pairs: PCollection[Any], label: str, empty: object) -> PCollection[Any]:
    """Pairs with the key b"", and `empty`. BundleBasedDirectRunner may read a side input early."""
    one = beam.Create([(b"", empty)]).with_output_types(pairs.element_type)
    whole = (pairs, pairs.pipeline | f"No{label}" >> one) | f"All{label}" >> beam.Flatten()
    return apply(whole, f"Group{label}", grouped())


def as_side_input(values: PCollection[Any], label: str) -> AsIter:
    """BundleBasedDirectRunner misreads a tagged output as a side input, so it is copied."""
    return AsIter(values | label >> beam.Map(lambda one: one))


def emptied(values: PCollection[Any], label: str, element_type: object) -> PCollection[Any]:
    """No elements, but the same watermark."""
    return apply(values, label, beam.FlatMap(_nothing).with_output_types(element_type))


def _nothing(_: Any) -> Iterator[Any]:
    return iter(())


def timer_name(transform: str, step: str) -> str:
    """On FnApiRunner the timers of two DoFns collide unless their names differ."""
    return "wake-" + hashlib.sha256(json.dumps([transform, step]).encode()).hexdigest()[:12]


def to_timer(time: int) -> Timestamp:
    """Timers are in whole milliseconds, and on BundleBasedDirectRunner one at 0 never fires."""
    return Timestamp(micros=-(-time // MILLISECOND) * MILLISECOND or -MILLISECOND)


def from_timer(time: Timestamp) -> int:
    return 0 if time.micros == -MILLISECOND else int(time.micros)


def unfused(pairs: PCollection[T], label: str) -> PCollection[T]:
    """FnApiRunner would fuse a stateful step to the source, and fire all timers every bundle."""
    if not may_run_on(pairs.pipeline, FN_API):
        return pairs
    nothing = emptied(pairs, f"{label}Nothing", tuple[bytes, bytes])
    return apply((pairs, nothing), f"{label}Unfuse", beam.Flatten())


HOLDS, HOLD_TYPE = "holds", tuple[bytes, int]


def hold(key: bytes, since: int, until: int) -> Output:
    """An output that keeps the watermark downstream at `since`, until a timer at `until`."""
    since = min(since, until)  # Prism panics on an element that is later than its window
    return TaggedOutput(HOLDS, stamped((key, since), until + MILLISECOND))


def with_holds(
    outputs: Mapping[str, PCollection[Any]], holds: PCollection[Any], label: str, emits_early: bool
) -> dict[str, PCollection[Any]]:
    """A timer holds the watermark only at its own time; BundleBasedDirectRunner's, not at all."""
    if not (emits_early or may_run_on(holds.pipeline, BUNDLE_BASED)):
        return dict(outputs)
    held = holds | f"{label}Hold" >> _hold_watermark()
    return {
        tag: apply(
            (output, emptied(held, f"{label}Held{tag.title()}", output.element_type)),
            f"{label}{tag.title()}",
            beam.Flatten(),
        )
        for tag, output in outputs.items()
    }


@beam.ptransform_fn
def _hold_watermark(holds: PCollection[Any]) -> Any:
    """Python cannot choose a timer's hold, but a grouping holds at its earliest element."""

    def backdate(hold: tuple[bytes, int], window: BoundedWindow = WINDOW) -> Iterator[Any]:
        yield create((hold[0], b""), hold[1], (window,))

    earliest = TimestampCombiner.OUTPUT_AT_EARLIEST
    return (
        holds
        | "UntilTimer" >> beam.WindowInto(FixedWindows(0.001), timestamp_combiner=earliest)
        | "Backdate" >> beam.FlatMap(backdate).with_output_types(tuple[bytes, bytes])
        | beam.GroupByKey()
        | "Release" >> beam.WindowInto(GlobalWindows())
    )


def unread_outputs(pipeline: beam.Pipeline, but: list[PCollection[Any]]) -> list[PCollection[Any]]:
    """An output of each step that no other step follows."""
    steps: list[AppliedPTransform] = []

    class Steps(PipelineVisitor):
        def visit_transform(self, step: AppliedPTransform) -> None:
            steps.append(step)

    pipeline.visit(Steps())
    read = {*but, *(each for step in steps for each in step.inputs)}
    read |= {side.pvalue for step in steps for side in step.side_inputs}
    outputs: Iterator[list[Any]] = (list(step.outputs.values()) for step in steps)
    return [of_step[0] for of_step in outputs if of_step and read.isdisjoint(of_step)]


def run_name(runner: str) -> str:
    """Beam does not know FnApiRunner by its short name."""
    return f"apache_beam.runners.portability.fn_api_runner.{FN_API}" if runner == FN_API else runner


def live_runner(runner: str) -> str:
    """DirectRunner would fall back, unseen, to a runner that never closes a live window."""
    if runner not in ("DirectRunner", PRISM):
        return runner
    # Prism spins in a thread for each bundle that is ending. With only a thread for each core,
    # none is left to hear that it has ended.
    os.environ.setdefault("GOMAXPROCS", str(max(16, os.cpu_count() or 1)))
    return PRISM


def final_state(result: PipelineResult, on_dataflow: bool) -> str:
    """Beam raises an error for any state but DONE. This does only for a failure."""
    while True:
        try:
            return str(result.wait_until_finish())
        except Exception as error:
            # Beam gives up with an assertion once a drain or a cancel has taken 50 seconds.
            if on_dataflow and isinstance(error, AssertionError):
                continue
            if "JobCancellationException" in str(error):  # Flink's job server calls this FAILED
                return PipelineState.CANCELLED
            as_asked = (PipelineState.CANCELLED, PipelineState.UPDATED, PipelineState.DRAINED)
            with suppress(grpc.RpcError):
                if (state := result.state) in as_asked:
                    return str(state)
            raise


def own_error(error: Exception) -> str | None:
    """The message of an error of ours on a worker, which a runner hands back as text."""
    found: list[str] = _WORKERS_ERROR.findall(str(error))
    return found[-1] if found else None


def cause_of(error: Exception) -> str:
    """The last exception that a runner's text names. Beam has logged the whole of that text."""
    if isinstance(error, grpc.FutureTimeoutError | grpc.RpcError):
        return "the job server does not answer"
    found = _EXCEPTION.findall(str(error))
    return str(found[-1]) if found else " ".join(str(error).split()) or type(error).__name__


def python_hints(row_type: object) -> dict[str, object]:
    """A row type's own hints. Its schema takes `int | None` and `datetime` for any object."""
    constraint: Any = RowTypeConstraint.from_user_type(row_type) or row_type  # type: ignore[arg-type]
    return dict(getattr(constraint, "python_hints", constraint._fields))


def row_type_with_hints(
    fields: list[tuple[str, Any]], hints: list[tuple[str, Any]]
) -> RowTypeConstraint:
    """In the type itself the hints would change the coder, and so stop a job's update."""
    row_type: RowTypeConstraint = RowTypeConstraint.from_fields(fields)
    row_type.python_hints = hints  # type: ignore[attr-defined]
    return row_type
