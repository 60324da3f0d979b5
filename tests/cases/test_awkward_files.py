"""What only the command line has: files that pass through, and paths that it writes."""

import csv
import gzip
import json
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from awkward import assert_close, clean, expected

import fdstream
from fdstream.cli import main
from fdstream.io import text

CLEAN = clean()
FRAME = pd.DataFrame(CLEAN)
ENDINGS = ["csv", "jsonl", "parquet"]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "BLOCK", 4000)


def run(source, target, *flags):
    return main(["calibrate", source, "-o", target, "--window", "1d", *flags])


def save(frame, path):
    if path.endswith(".jsonl"):
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    else:
        (frame.to_csv if path.endswith(".csv") else frame.to_parquet)(path, index=False)
    return path


def load(path):
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pydict()
    with open(path, newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file) if path.endswith(".csv") else map(json.loads, file))
    return {name: [row[name] for row in rows] for name in rows[0]}


def probabilities(path):
    return [float(value or "nan") for value in load(path)["probability"]]


@pytest.mark.parametrize("target", ENDINGS)
@pytest.mark.parametrize("source", ENDINGS)
def test_ids_pass_through(source, target):
    ids = {
        "code": [f"{i:03}" for i in FRAME.index],
        "long": [2**63 - 1 - i for i in FRAME.index],
        "note": ['=1+1, "or"\nNA'] * len(FRAME),
    }
    assert run(save(FRAME.assign(**ids), f"in.{source}"), f"out.{target}") == 0
    found = load(f"out.{target}")
    assert list(found) == [*FRAME, *ids, "probability", "calibration_status", "model_time"]
    if target == "csv" != source:
        ids["note"] = [f"'{note}" for note in ids["note"]]
    for name, values in ids.items():
        assert list(map(str, found[name])) == list(map(str, values))
    assert_close(probabilities(f"out.{target}"), expected(CLEAN))


@pytest.mark.parametrize("target", ENDINGS)
@pytest.mark.parametrize("source", ENDINGS)
def test_a_score_called_probability_is_kept(source, target):
    save(FRAME.rename(columns={"score": "probability"}), f"in.{source}")
    assert run(f"in.{source}", f"once.{target}", "--score", "probability") == 0
    assert run(f"once.{target}", f"twice.{target}", "--score", "input_probability") == 0
    found = load(f"twice.{target}")
    assert list(map(float, found["input_probability"])) == CLEAN["score"].tolist()
    assert found["input_input_probability"] == found["probability"]
    assert_close(probabilities(f"twice.{target}"), expected(CLEAN))


def test_parquet_as_data_frames_write_it():
    frame = FRAME.rename(columns={"score": "probability"}).astype({"probability": "Float32"})
    frame.loc[len(frame) - 1, "probability"] = None
    notes = pa.array(["a"] * len(frame), pa.string_view())
    pq.write_table(pa.table(frame).append_column("note", notes), "in.parquet")
    assert run("in.parquet", "out.parquet", "--score", "probability") == 0
    assert_close(pd.read_parquet("out.parquet")["probability"], expected(CLEAN)[:-1])


def test_the_plain_function_passes_columns_through():
    table = pa.table(CLEAN | {"code": ["007"] * len(FRAME), "long": [2**63 - 1] * len(FRAME)})
    assert fdstream.calibrate(table, window="1d").select(table.schema.names).equals(table)


def test_a_spreadsheet_export():
    lines = FRAME.to_csv(index=False, sep=";", decimal=",").replace(";", " ; ").splitlines()
    lines[100:100] = ["", ";;"]
    with open("in.csv", "w", newline="", encoding="utf-8-sig") as file:
        file.write("\r\n".join(lines))
    assert run("in.csv", "out.parquet") == 0
    assert load("out.parquet")["score"] == CLEAN["score"].tolist()
    assert_close(probabilities("out.parquet"), expected(CLEAN))


def test_a_directory_of_unlike_files():
    os.mkdir("in")
    save(FRAME[:100], "in/1.csv")
    save(FRAME[100:300][["timestamp", "label", "score"]], "in/2.parquet")
    save(FRAME[300:].drop(columns="label"), "in/3.jsonl")
    save(FRAME[:0], "in/4.csv")
    open("in/_SUCCESS", "w").close()
    assert run("in", "out.parquet") == 0
    assert_close(probabilities("out.parquet"), expected(CLEAN))


@pytest.mark.parametrize("source", ["in.csv", "in.jsonl"])
def test_a_malformed_line_is_set_aside_with_its_text(source):
    with open(save(FRAME, source), "a") as file:
        file.write("0.5,cut sh")
    assert run(source, "out.csv", "--rejected", "rejected.csv") == 0
    assert_close(probabilities("out.csv"), expected(CLEAN))
    status = load("rejected.csv")["calibration_status"]
    assert status == ["rejected: the line is malformed: 0.5,cut sh"]


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_a_header_alone_gives_a_header(source):
    assert run(save(FRAME[:0], source), "out.parquet") == 0
    names = [*FRAME, "probability", "calibration_status", "model_time"]
    assert load("out.parquet") == {name: [] for name in names}


@pytest.mark.parametrize("target", ["in.csv", "./in.csv", "link.csv", "."])
def test_the_output_is_the_input(tmp_path, capsys, target):
    os.symlink(save(FRAME, "in.csv"), "link.csv")
    before = (tmp_path / "in.csv").read_bytes()
    assert run("in.csv", target) == 1
    assert "input" in capsys.readouterr().err
    assert (tmp_path / "in.csv").read_bytes() == before


@pytest.mark.parametrize("target", ["out.csv", "out.parquet", "out/"])
def test_a_failed_run_leaves_the_earlier_output(tmp_path, capsys, target):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    whole = pd.concat([FRAME] * 20).to_csv(index=False).encode()
    (tmp_path / "cut.csv.gz").write_bytes(gzip.compress(whole)[:-20])
    assert run(save(FRAME, "in.csv"), target) == 0
    before = contents()
    assert run("cut.csv.gz", target) == 1
    assert "truncated" in capsys.readouterr().err
    assert contents() == before
