"""Small things that every stage needs: keys, timestamps and counters."""

import json
from collections import Counter
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindow, GlobalWindows, TimestampCombiner
from apache_beam.typehints import typehints
from apache_beam.utils.windowed_value import create

# Between stages, keys and values are bytes, so that no coder can change under a savepoint.
Message = tuple[bytes, bytes]

NAMESPACE = "fdstream"
GLOBAL = (GlobalWindow(),)


def address(*parts: str | int) -> bytes:
    return json.dumps(parts).encode()


def parts_of(address: bytes) -> Any:
    return json.loads(address)


def stamped(value: Any, micros: int) -> Any:
    """The value as an output at this event time, in the global window."""
    return create(value, micros, GLOBAL)


def runner_of(values: Any) -> str:
    """The name of the runner of a collection's pipeline."""
    return type(values.pipeline.runner).__name__


def split(source: Any, label: str, fn: Any, types: dict[str, Any]) -> dict[str, Any]:
    """Apply a ParDo whose outputs are all tagged, telling Beam the type of each."""
    tagged = source | label >> fn.with_outputs(*types)
    for tag, element_type in types.items():
        tagged[tag].element_type = typehints.normalize(element_type)
        tagged[tag].is_bounded = source.is_bounded
    return {tag: tagged[tag] for tag in types}


@beam.ptransform_fn
def grouped(messages: Any) -> Any:
    """By default a group is stamped at the end of time, and Prism would drop its rows as late."""
    if runner_of(messages) == "FnApiRunner":  # it drops nothing, and each step slows a short job
        return messages | beam.GroupByKey()
    earliest = TimestampCombiner.OUTPUT_AT_EARLIEST
    windows = beam.WindowInto(GlobalWindows(), timestamp_combiner=earliest)
    groups = messages | "Earliest" >> windows | beam.GroupByKey()
    return groups | "Default" >> beam.WindowInto(GlobalWindows())


def report(counts: Counter[str]) -> None:
    """Move these counts to Beam's counters."""
    for name, count in counts.items():
        if count:
            Metrics.counter(NAMESPACE, name).inc(count)
    counts.clear()
