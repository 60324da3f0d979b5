"""Live jobs of format 1, stopped by SIGTERM with rows held, continue as if never stopped."""

import json
import signal
import subprocess

import pandas as pd
import pytest
from command import COMMAND, calibrate, lines_of, read_rows, through_pipe, write_rows
from golden import START, golden_rows, golden_state, scores_and_positives
from streams import WINDOW

ROWS = golden_rows(1600, 160)
READ = 920
"""How many rows each job had read."""

PIPE = ["--label-delay=15s"]
PIPE_SERVED = 900

SCORES, LABELS = scores_and_positives(ROWS)
JOIN = ["--id=id", "--horizon=30s", "--silence=negative"]
WATCH = ["watch://scores", "--labels=watch://labels", f"--window={WINDOW}s", *JOIN]
WATCH_SERVED = 800
LABELS_READ = sum(label["timestamp"] < START + 75 for label in LABELS)


def unbroken(folder, rows, *flags):
    """The rows and the metrics of one backfill."""
    output, metrics = folder / "unbroken.jsonl", folder / "unbroken-metrics.jsonl"
    source = write_rows(folder / "all.jsonl", rows)
    assert calibrate(source, "-o", output, "--metrics", metrics, *flags) == 0
    return read_rows(output), read_rows(metrics)


def assert_same(found, wanted):
    assert found == [pytest.approx(row, abs=1e-9) for row in wanted]


@pytest.mark.parametrize("first", [0, READ], ids=["the same log again", "only the rest"])
def test_a_pipe_continues(first, tmp_path):
    state, metrics = golden_state("save-1-pipe", tmp_path), tmp_path / "metrics.jsonl"
    flags = [*PIPE, "--max-lag=4s", "--state", state, "--metrics", metrics]
    found, _ = through_pipe(lines_of(ROWS[first:]), *flags)

    rows, windows = unbroken(tmp_path, ROWS, *PIPE)
    assert {row["calibration_status"] for row in found} == {"ok"}
    assert_same(found, rows[PIPE_SERVED:])
    assert_same(read_rows(metrics), windows[8:])


def write_watched(folder, scores, labels):
    """As the job found them, but with any further rows: one file has grown, and one is new."""
    for name, rows in {"scores": scores, "labels": labels}.items():
        (folder / name).mkdir()
        pd.DataFrame(rows[:100]).to_csv(folder / name / "0.csv", index=False)
        pd.DataFrame(rows[100:200]).to_parquet(folder / name / "1.parquet")
        grown = (READ if name == "scores" else LABELS_READ) + 50
        write_rows(folder / name / "2.jsonl", rows[200:grown])
        if rows[grown:]:
            write_rows(folder / name / "3.jsonl", rows[grown:])


def test_watched_scores_and_labels_continue(tmp_path):
    golden_state("save-1-watch", tmp_path)
    write_watched(tmp_path, SCORES, LABELS)
    # The save names its sources as they were given, relative to the working directory.
    command = [*COMMAND, "calibrate", *WATCH, "-o", "-", "--state=state", "--metrics=m.jsonl"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as job:
        try:
            found = [json.loads(job.stdout.readline())]
            while found[-1]["id"] != SCORES[-1]["id"]:
                found.append(json.loads(job.stdout.readline()))
        finally:
            job.send_signal(signal.SIGTERM)
        found += map(json.loads, job.stdout)
    assert job.returncode == 0

    labels = write_rows(tmp_path / "all-labels.jsonl", LABELS)
    rows, windows = unbroken(tmp_path, SCORES, "--labels", labels, *JOIN)
    assert {row["calibration_status"] for row in found} == {"ok"}
    assert_same(found, rows[WATCH_SERVED:])
    assert_same(read_rows(tmp_path / "m.jsonl"), windows[7:-1])  # the last is still open
