"""Small things that every stage needs: keys, timestamps and counters."""

import json
from collections import Counter
from typing import Any

from apache_beam.metrics import Metrics
from apache_beam.transforms.window import GlobalWindow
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


def report(counts: Counter[str]) -> None:
    """Move these counts to Beam's counters."""
    for name, count in counts.items():
        if count:
            Metrics.counter(NAMESPACE, name).inc(count)
    counts.clear()
