"""`Calibrate` for Beam YAML, whose every collection has a schema. See docs/guides/yaml.md.

The times that it adds are ISO text: YAML's Parquet and Avro writers refuse a Beam `Timestamp`, and
its JSON and CSV writers garble one.
"""

from collections.abc import Mapping
from typing import Any, NoReturn

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import TimestampedValue
from apache_beam.typehints import Optional, schemas
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.utils.timestamp import Timestamp

from fdstream._base.errors import InputError
from fdstream.beam import _runners, calibrate
from fdstream.beam.plain import Fields
from fdstream.beam.publish import PublishModels
from fdstream.beam.row_batches import field_type
from fdstream.io.jsonl import to_plain
from fdstream.io.messages import Row
from fdstream.monitor import SCHEMA
from fdstream.parse.output_columns import ADDED_SCHEMA, output_name

# Beam YAML's own name for the main output of a transform that has others.
_MAIN = "good"
_METRICS = "metrics"
# The field of an error row that holds the rejected row, for each input.
_ELEMENTS = {"scores": "element", "labels": "label_element"}
# Rows leave with the event time that they came with. On bounded input the Python transform gives
# each its column's time, and YAML's JSON and CSV writers then build a DataFrame for every row.
_STAMP = "fdstream event time"


class Calibrate(beam.PTransform[Any, Any]):
    """Adds `probability`, `calibration_status` and `model_time` to each row.

    Its input is one collection, or two named `scores` and `labels`.

    Args:
        error_handling: `{output: NAME}`, for rejected rows. Without it, one fails the pipeline.
        metrics: whether to add the output `metrics`, with a row for each key and window.
        models: a folder in which to publish each new model.
        settings: the arguments of `fdstream.beam.Calibrate`, such as `score` and `window`.
    """

    def __init__(
        self,
        error_handling: Mapping[str, str] | None = None,
        metrics: bool = False,
        models: str | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if "labels" in settings:
            raise InputError("labels is an input, not a setting: input: {scores: A, labels: B}")
        if not isinstance(metrics, bool):
            raise InputError(f"metrics must be true or false; got {metrics!r}")
        self._errors = None if error_handling is None else _error_output(error_handling)
        self._metrics, self._models, self._settings = metrics, models, settings

    def expand(self, inputs: Any) -> Any:
        inputs = inputs if isinstance(inputs, dict) else {"scores": inputs}
        if set(inputs) - {"labels"} != {"scores"}:
            raise InputError(f"two inputs must be named scores and labels; got {sorted(inputs)}")
        fields = {name: _fields(name, rows) for name, rows in inputs.items()}
        scores = inputs["scores"] | "Stamp" >> beam.Map(_stamped)
        out = scores | calibrate.Calibrate(labels=inputs.get("labels"), **self._settings)

        outputs = {_MAIN: out.scores | "Scores" >> _to_rows(ADDED_SCHEMA, fields["scores"])}
        if self._errors is None:
            _ = out.rejected | "Fail" >> beam.Map(_fail)
        else:
            outputs[self._errors] = out.rejected | "Errors" >> _to_error_rows(fields)
        if self._metrics:
            outputs[_METRICS] = out.metrics | "Metrics" >> _to_rows(SCHEMA, [])
        if self._models is not None:
            _ = out.models | PublishModels(self._models)
        return outputs if len(outputs) > 1 else outputs[_MAIN]


def _error_output(error_handling: Mapping[str, str]) -> str:
    if list(error_handling) != ["output"] or error_handling["output"] in (_MAIN, _METRICS):
        raise InputError(
            f"error_handling takes only an output, with a name other than {_MAIN} or {_METRICS}; "
            f"got {error_handling!r}"
        )
    return error_handling["output"]


def _fields(name: str, rows: Any) -> Fields:
    try:
        return list(schemas.named_fields_from_element_type(rows.element_type))
    except TypeError as error:
        raise InputError(
            f"the {name} have no schema; give the transform before this one an output_schema"
        ) from error


def _fail(record: Row) -> NoReturn:
    row = _unstamped(record["row"])
    raise InputError(
        f"a row of the {record['input']} was rejected, as {record['reason']}: {row}. "
        "To set such rows aside and go on, add error_handling"
    )


def _to_error_rows(fields: dict[str, Fields]) -> beam.ParDo:
    """Beam's `element`, `msg` and `stack`. Labels have another schema, so another field."""
    types = {name: RowTypeConstraint.from_fields(own) for name, own in fields.items()}
    elements: dict[str, Any] = {
        _ELEMENTS[name]: Optional[types[name]] if len(types) > 1 else types[name]
        for name in _ELEMENTS
        if name in types
    }
    row_type = RowTypeConstraint.from_fields([*elements.items(), ("msg", str), ("stack", str)])
    rows: beam.ParDo = beam.Map(_error_row, list(elements)).with_output_types(row_type)
    return rows


def _error_row(record: Row, fields: list[str]) -> beam.Row:
    row = beam.Row(**_unstamped(record["row"]))
    elements = dict.fromkeys(fields) | {_ELEMENTS[record["input"]]: row}
    return beam.Row(**elements, msg=record["reason"], stack="")


def _to_rows(schema: pa.Schema, own: Fields) -> beam.ParDo:
    """From dicts to rows that have the fields of this schema, after any of their own."""
    times = [field.name for field in schema if pa.types.is_timestamp(field.type)]
    fields = [(output_name(name, dict(own)), kind) for name, kind in own]
    fields += [(field.name, field_type(field, time_type=str)) for field in schema]
    rows: beam.ParDo = beam.Map(_row, times).with_output_types(
        RowTypeConstraint.from_fields(fields)
    )
    return rows


def _row(values: Row, times: list[str]) -> Any:
    texts = {name: to_plain(values[name]) for name in times if values[name] is not None}
    row = beam.Row(**_unstamped(values) | texts)
    return TimestampedValue(row, Timestamp(micros=values[_STAMP])) if _STAMP in values else row


def _stamped(row: Any, timestamp: Timestamp = _runners.TIMESTAMP) -> Row:
    return {**row._asdict(), _STAMP: timestamp.micros}


def _unstamped(values: Row) -> Row:
    return {name: value for name, value in values.items() if name != _STAMP}
