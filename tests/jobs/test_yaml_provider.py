"""`Calibrate` in Beam YAML, through Beam's own launcher and the provider file."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.utils.timestamp import MIN_TIMESTAMP
from apache_beam.yaml import main
from command import read_rows
from runners import FN_API
from streams import WINDOW, assert_as_expected, expected, make_rows

import fdstream
from fdstream.monitor import SCHEMA


def run(*transforms, kind="composite"):
    spec = {
        "pipeline": {"type": kind, "transforms": transforms},
        "providers": [{"include": str(Path("pipelines/beam_yaml/provider.yaml").absolute())}],
    }
    main.run([f"--yaml_pipeline={json.dumps(spec)}", *FN_API])


def read(name, rows):
    pq.write_table(pa.Table.from_pylist(rows), name)
    return {"type": "ReadFromParquet", "name": name, "config": {"path": name}}


def calibrate(source=None, **config):
    spec = {"type": "Calibrate", "config": {"window": f"{WINDOW}s", **config}}
    return spec | {"input": source} if source else spec


def write(name, source=None, form="Json"):
    spec = {"type": f"WriteTo{form}", "name": f"Write{name}", "config": {"path": f"out/{name}"}}
    return spec | {"input": source} if source else spec


def written(prefix):
    return [row for path in sorted(Path().glob(f"{prefix}-*")) for row in read_rows(path)]


def test_the_example_pipeline():
    flights = pd.read_parquet("demo/flights.parquet").head(4000).reset_index(names="id")
    flights.loc[7, "score"] = None
    flights.to_csv("flights.csv", index=False)
    main.run(["--yaml_pipeline_file=pipelines/beam_yaml/flights.yaml"])

    wanted = fdstream.calibrate(flights.drop(7), window="7d", label_delay="6h")
    rows = pd.DataFrame(written("build/yaml/scores.jsonl")).sort_values("id")
    assert list(rows) == list(wanted)
    assert (rows.calibration_status == "ok").mean() > 0.5
    np.testing.assert_allclose(rows.probability, wanted.probability.astype(float), atol=1e-9)
    (error,) = written("build/yaml/rejected.jsonl")
    assert (error["element"]["id"], error["msg"]) == (7, "score is blank or NaN")
    assert sum(row["rows"] for row in written("build/yaml/metrics.jsonl")) == len(rows)
    assert fdstream.LatestModel("build/yaml/models").model.rows > 3000


def test_the_first_pipeline_of_the_docs():
    page = (Path(__file__).parents[2] / "docs" / "guides" / "yaml.md").read_text()
    pd.read_parquet("demo/flights.parquet").head(500).to_csv("flights.csv", index=False)
    main.run([f"--yaml_pipeline={re.findall('(?s)```yaml(.*?)```', page)[0]}", *FN_API])
    rows = written("calibrated.jsonl")
    assert len(rows) == 500
    assert {row["calibration_status"] for row in rows} == {"cold", "ok"}


def test_in_a_chain_rows_keep_a_schema_that_parquet_can_hold():
    rows = make_rows()
    run(read("rows", rows), calibrate(), write("scores", form="Parquet"), kind="chain")
    table = pq.read_table("out")
    assert_as_expected(table.to_pylist(), expected(rows))
    assert table.schema.types[-3:] == [pa.float64(), pa.string(), pa.string()]


def test_timestamps_and_nested_rows_are_written_after_plain_rows():
    rows = [row | {"result": {"values": [row["score"]]}} for row in make_rows(20)]
    python = {"language": "python"}
    assign = {"type": "AssignTimestamps", "config": python | {"timestamp": "1700000000"}}
    extract = {"type": "ExtractWindowingInfo", "config": {"fields": {"at": "timestamp"}}}
    create = {"type": "Create", "config": {"elements": rows}}
    steps = [create, assign, extract, calibrate(), {"type": "PlainRows"}]
    run(
        {"type": "chain", "name": "Plain", "transforms": steps},
        *(write(form, "Plain", form) for form in ("Json", "Parquet")),
    )
    for found in (written("out/Json"), pq.read_table(*Path("out").glob("Parquet-*")).to_pylist()):
        first = min(found, key=lambda row: row["id"])
        assert (len(found), first["at"]) == (20, "2023-11-14T22:13:20Z")
        assert first["result"] == {"values": [pytest.approx(rows[0]["score"])]}


@pytest.mark.parametrize("assigned", [False, True])
def test_rows_keep_their_event_time_and_every_column(assigned):
    rows = [row | {"probability": row["score"]} for row in make_rows(50)]
    python = {"language": "python"}
    assign = {"type": "AssignTimestamps", "config": python | {"timestamp": "timestamp + 1"}}
    extract = {"type": "ExtractWindowingInfo", "config": {"fields": {"at": "timestamp"}}}
    fields = {"id": "id", "given": "input_probability", "micros": "at.micros"}
    keep = {"type": "MapToFields", "config": python | {"fields": fields}}
    steps = [assign] * assigned + [calibrate(score="probability"), extract, keep]
    run(read("rows", rows), *steps, write("scores"), kind="chain")

    found = sorted(written("out/scores"), key=lambda row: row["id"])
    for row, given in zip(found, rows, strict=True):
        micros = (given["timestamp"] + 1) * 1e6 if assigned else MIN_TIMESTAMP.micros
        assert row["micros"] == pytest.approx(micros, abs=1000)
        assert row["given"] == pytest.approx(given["probability"], abs=1e-9)


def test_labels_as_a_second_input_with_errors_and_metrics():
    rows = make_rows()
    scores = [{name: row[name] for name in ("id", "timestamp", "score")} for row in rows]
    labels = [{"id": r["id"], "timestamp": r["timestamp"] + 15, "label": r["label"]} for r in rows]
    bad_score, bad_label = scores[0] | {"id": -1, "score": None}, labels[0] | {"timestamp": None}
    join = {"id": "id", "horizon": "1m", "silence": "unknown"}
    run(
        read("Scores", [*scores, bad_score]),
        read("Labels", [*labels, bad_label]),
        calibrate(
            {"scores": "Scores", "labels": "Labels"},
            **join,
            metrics=True,
            error_handling={"output": "errors"},
        ),
        write("scores", "Calibrate.good", "Parquet"),
        write("metrics", "Calibrate.metrics", "Parquet"),
        write("errors", "Calibrate.errors"),
    )
    found = pq.read_table(list(map(str, Path("out").glob("scores-*")))).to_pylist()
    assert_as_expected(found, expected(rows, known=lambda row: row["timestamp"] + 15))

    metrics = pq.read_table(list(map(str, Path("out").glob("metrics-*"))))
    assert metrics.column_names == SCHEMA.names
    assert sum(metrics["rows"].to_pylist()) == len(rows)
    assert min(metrics["window_start"].to_pylist()) == "2023-11-14T22:13:20Z"

    of_score, of_label = sorted(written("out/errors"), key=lambda error: error["msg"])
    assert (of_score["element"]["id"], of_score["label_element"]) == (-1, None)
    assert (of_label["element"], of_label["label_element"]) == (None, bad_label)


def test_without_error_handling_a_bad_row_fails_the_pipeline():
    rows = make_rows(20)
    with pytest.raises(Exception, match=r"score is blank.*add error_handling"):
        run(read("rows", [*rows, rows[0] | {"score": None}]), calibrate("rows"))


@pytest.mark.parametrize(
    ("source", "config", "message"),
    [
        ("rows", {"windw": "1h"}, "windw"),
        ("rows", {"labels": "rows"}, "labels is an input"),
        ("rows", {"metrics": "out/metrics"}, "true or false"),
        ("rows", {"error_handling": {"output": "bad", "threshold": 0.1}}, "only an output"),
        ({"left": "rows", "right": "rows"}, {}, "named scores and labels"),
    ],
)
def test_mistakes_are_refused_while_the_pipeline_is_built(source, config, message):
    errors = [write("bad", "Calibrate.bad")] if "error_handling" in config else []
    with pytest.raises(ValueError, match=message):
        run(read("rows", make_rows(20)), calibrate(source, **config), *errors)
