"""`fdstream calibrate` and `apply` on files, in this process and on a runner."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from backfills import Backfills
from command import calibrate, read_rows, write_rows
from conformance import apart
from streams import assert_as_expected, expected, make_rows, shuffled

import fdstream
from fdstream.beam import message_combiner
from fdstream.cli import main
from fdstream.io.files import Files

RUNNERS = pytest.mark.parametrize("runner", [[], ["--runner", "FnApiRunner"]], ids=["own", "Beam"])


@RUNNERS
def test_rows_rejects_metrics_models_and_the_summary(runner, tmp_path, capsys):
    rows = shuffled(make_rows())
    bad = {**rows[0], "id": -1, "score": "high"}
    write_rows(tmp_path / "a.jsonl", [*rows[:400], bad])
    write_rows(tmp_path / "b.jsonl", rows[400:])
    out = tmp_path / "out"
    flags = [
        "--metrics",
        out / "m.parquet",
        "--models",
        out / "all",
        "--save-model",
        out / "m.json",
    ]
    assert (
        calibrate(
            tmp_path / "*.jsonl", "-o", out / "o.jsonl", "--label-delay", "10s", *flags, *runner
        )
        == 0
    )

    found = read_rows(out / "o.jsonl")
    assert [row["id"] for row in found] == [row["id"] for row in rows]
    assert_as_expected(found, expected(rows, lambda row: row["timestamp"] + 10))
    (rejected,) = read_rows(out / "o.jsonl.rejected.jsonl")
    assert rejected["score"] == "high" and "not a number" in rejected["calibration_status"]
    assert sum(pq.read_table(out / "m.parquet")["rows"].to_pylist()) == len(rows)
    assert fdstream.load(out / "m.json") == fdstream.LatestModel(out / "all").model
    assert not list(out.glob(".*"))
    served = [row for row in found if row["probability"]]
    brier = sum((row["probability"] - row["label"]) ** 2 for row in served) / len(served)
    summary = capsys.readouterr().out
    assert f"901 in, 900 out ({900 - len(served)} cold), 1 rejected" in summary
    assert "label delay assumed: 10s" in summary and f"{brier:.4f}" in summary


@RUNNERS
def test_a_directory_gets_shards(runner, tmp_path):
    rows = make_rows()
    paths = [write_rows(tmp_path / f"{at}.jsonl", rows[at::2]) for at in range(2)]
    assert calibrate(*paths, "-o", f"{tmp_path}/out/", *runner) == 0
    found = [row for shard in (tmp_path / "out").iterdir() for row in read_rows(shard)]
    assert_as_expected(found, expected(rows))


@RUNNERS
@pytest.mark.parametrize(
    ("change", "cause"),
    [({"score": None}, "every row was rejected"), ({"label": "H"}, "--positive")],
)
def test_unusable_input_leaves_the_earlier_output(runner, change, cause, tmp_path, capsys):
    source = write_rows(tmp_path / "in.jsonl", [{**row, **change} for row in make_rows(20)])
    (tmp_path / "out.csv").write_text("earlier")
    assert calibrate(source, "-o", tmp_path / "out.csv", *runner) == 1
    assert cause in capsys.readouterr().err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.jsonl", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "earlier"


def test_the_summary_counts_each_kind_of_label(tmp_path, capsys):
    scores, _ = apart(make_rows(200))
    time = scores[100]["timestamp"]
    labels = [
        {"id": id, "label": label, "timestamp": time + wait}
        for id, label, wait in [(100, 1, 1), (100, 0, 2), (101, 0, -3), (-5, 1, 0), (7, None, 0)]
    ]
    flags = ["--labels", write_rows(tmp_path / "l.jsonl", labels), "--id", "id", "--horizon", "20s"]
    source = write_rows(tmp_path / "s.jsonl", scores)
    assert calibrate(source, "-o", tmp_path / "o.csv", *flags, "--silence", "unknown") == 0
    wanted = "2 matched, 1 of them before their score, 1 repeated, 1 not yet matched, 1 rejected"
    assert wanted in capsys.readouterr().out
    assert read_rows(tmp_path / "o.csv.rejected-labels.jsonl")[0]["id"] == 7
    assert calibrate(source, "-o", tmp_path / "o.csv", *flags) == 1
    assert "silence" in capsys.readouterr().err


def test_apply_scores_each_key_with_its_own_latest_model(tmp_path):
    keys = ("a", "A", "../../up", "é/\n*")
    rows = make_rows(1500, 3, keys)
    source, models = write_rows(tmp_path / "in.jsonl", rows), tmp_path / "deep" / "models"
    assert calibrate(source, "-o", tmp_path / "o.csv", "--key", "key", "--models", models) == 0
    assert len(list(models.iterdir())) == 4 and len(list(models.parent.iterdir())) == 1
    write_rows(source, [*rows, {"key": "new", "score": 0.5}])
    command = ["apply", str(source), "-o", str(tmp_path / "o.jsonl"), "--model", str(models)]
    assert main(command) == 1
    assert main([*command, "--key", "key"]) == 0
    *found, new = read_rows(tmp_path / "o.jsonl")
    latest = {key: fdstream.LatestModel(models, key) for key in keys}
    assert [each.model.key for each in latest.values()] == list(keys)
    assert all(row["probability"] == latest[row["key"]].predict(row["score"]) for row in found)
    assert (new["probability"], new["calibration_status"]) == (None, "cold")


def test_a_misspelt_flag_is_never_passed_over(tmp_path, capsys):
    command = [write_rows(tmp_path / "in.jsonl", make_rows(5)), "-o", tmp_path / "o.csv"]
    with pytest.raises(SystemExit):
        calibrate(*command, "--lable-delay", "1d")
    assert calibrate(*command, "--label_delay", "1d", "--runner", "FnApiRunner") == 1
    assert "did you mean --label-delay" in capsys.readouterr().err


def test_only_a_runner_imports_beam_and_help_imports_no_numpy(tmp_path):
    source = write_rows(tmp_path / "in.jsonl", make_rows(5))
    program = f"""
import sys, fdstream.cli
assert "numpy" not in sys.modules
assert fdstream.cli.main(["calibrate", {str(source)!r}, "-o", "-"]) == 0
[getattr(fdstream, name) for name in fdstream.__all__]
assert "apache_beam" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) == 5


@RUNNERS
@pytest.mark.parametrize("flag", ["--metrics", "--report", "--save-model", "--rejected"])
def test_no_output_replaces_a_file_that_a_pattern_reads(flag, runner, tmp_path, capsys):
    source = write_rows(tmp_path / "a.jsonl", make_rows())
    before = source.read_bytes()
    assert calibrate(tmp_path / "*.jsonl", "-o", tmp_path / "o.csv", flag, source, *runner) == 1
    assert "is also an input" in capsys.readouterr().err
    assert source.read_bytes() == before


@RUNNERS
def test_csv_headers_may_be_in_any_case(runner, tmp_path, capsys):
    rows = make_rows()
    table = pd.DataFrame(rows)
    table.to_csv(tmp_path / "clean.csv", index=False)
    table[:400].rename(columns=str.title).to_csv(tmp_path / "a1.csv", index=False)
    table[400:].rename(columns={"id": "Id", "label": "LABEL"}).to_csv(
        tmp_path / "a2.csv", index=False
    )
    flags = ["--report", tmp_path / "r.html", *runner]
    assert calibrate(tmp_path / "a?.csv", "-o", tmp_path / "o.csv", *flags) == 0
    found = pd.read_csv(tmp_path / "o.csv")
    assert {"Score", "Label", "Timestamp"} <= set(found) and "LABEL" not in found
    assert calibrate(tmp_path / "clean.csv", "-o", tmp_path / "o.csv") == 0
    clean = pd.read_csv(tmp_path / "o.csv")["probability"]
    assert clean.notna().any()
    np.testing.assert_allclose(found["probability"], clean, rtol=1e-9)

    reports = []
    for source in ("a?.csv", "clean.csv"):
        capsys.readouterr()
        assert main(["evaluate", str(tmp_path / source), "--window", "10s"]) == 0
        reports.append(capsys.readouterr().out)
    assert reports[0] == reports[1]


class TestOnFnApiRunner(Backfills):
    @pytest.fixture(params=["roomy", "cramped"])
    def runner_flags(self, request, monkeypatch):
        if request.param == "cramped":
            monkeypatch.setattr(message_combiner, "_MOST_HELD", 6000)
            monkeypatch.setattr(message_combiner, "_MOST_IN_A_MESSAGE", 500)
        return ["--runner", "FnApiRunner"]


@RUNNERS
def test_input_that_changes_between_its_readings_is_refused(runner, tmp_path, capsys, monkeypatch):
    rows, read = make_rows(), Files.read
    source = write_rows(tmp_path / "in.jsonl", rows)

    def grows(files, part, columns=None, *more):
        if columns is None:
            write_rows(source, rows + rows[:1])
        return read(files, part, columns, *more)

    monkeypatch.setattr(Files, "read", grows)
    assert calibrate(source, "-o", tmp_path / "o.jsonl", *runner) == 1
    assert "the input changed" in capsys.readouterr().err
    assert not (tmp_path / "o.jsonl").exists()
