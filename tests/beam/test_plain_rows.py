"""Schema rows from `Calibrate`, through `PlainRows`, into Beam's own writers."""

import csv
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.utils.timestamp import Timestamp
from command import read_rows
from runners import FN_API
from streams import WINDOW, assert_as_expected, expected, make_rows

from fdstream._base.errors import InputError
from fdstream.beam import Calibrate, PlainRows

NOON = datetime(2024, 5, 1, 12, 0, 0, 250, UTC)
NOON_TEXT = "2024-05-01T12:00:00.000250Z"


class Result(NamedTuple):
    values: list[float]
    at: datetime | None


class Event(NamedTuple):
    id: int
    timestamp: float
    score: float
    label: int | None
    seen: Timestamp
    price: Decimal
    result: Result | None
    history: list[Result]
    times: dict[str, Timestamp]


def as_named_tuple(row):
    seen, results = Timestamp.from_utc_datetime(NOON), [Result([0.5], NOON), Result([], None)]
    result = results[0] if row["id"] else None
    own = (row[name] for name in Event._fields[:4])
    return Event(*own, seen, Decimal("1.10"), result, results, {"a": seen})


def as_beam_row(row):
    seen = Timestamp.from_utc_datetime(NOON)
    result = beam.Row(values=[0.5], at=seen)
    own = {name: row[name] for name in Event._fields[:4]}
    return beam.Row(**own, seen=seen, result=result, history=[result])


RESULT = {"values": [0.5], "at": NOON_TEXT}
KINDS = {
    as_named_tuple: {"price": "1.10", "history": [RESULT, {"values": [], "at": None}]},
    as_beam_row: {"history": [RESULT]},
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_writer_gets_the_values_and_their_names(kind, tmp_path):
    rows = make_rows(400)
    with beam.Pipeline(options=PipelineOptions(FN_API)) as pipeline:
        out = pipeline | beam.Create(map(kind, rows)) | Calibrate(window=WINDOW)
        plain = out.scores | PlainRows()
        _ = plain | beam.io.WriteToParquet(str(tmp_path / "parquet"))
        _ = plain | beam.io.WriteToJson(str(tmp_path / "json"))
        _ = plain | beam.io.WriteToCsv(str(tmp_path / "csv"))

    (parquet,), (json,), (text,) = (tmp_path.glob(f"{n}-*") for n in ("parquet", "json", "csv"))
    table = pq.read_table(parquet)
    assert table.schema.field("label").type == pa.int64()
    for found in (table.to_pylist(), read_rows(json)):
        found.sort(key=lambda row: row["id"])
        assert_as_expected(found, expected(rows))
        assert (found[0]["probability"], found[0]["model_time"]) == (None, None)
        assert found[-1]["calibration_status"] == "ok"
        assert found[-1] == found[-1] | KINDS[kind] | {"seen": NOON_TEXT, "result": RESULT}
        if kind is as_named_tuple:
            assert (found[0]["result"], dict(found[0]["times"])) == (None, {"a": NOON_TEXT})
    with text.open() as file:
        cells = {int(row["id"]): (row["seen"], row["model_time"]) for row in csv.DictReader(file)}
    assert cells == {row["id"]: (NOON_TEXT, row["model_time"] or "") for row in found}


def test_rows_without_a_schema_are_refused():
    scores = beam.Pipeline(options=PipelineOptions(FN_API)) | beam.Create(make_rows(2))
    with pytest.raises(InputError, match="takes schema rows"):
        _ = scores | PlainRows()
