"""The stored saves of live jobs continue as if never stopped.

Those of format 1 were stopped by SIGTERM, with rows held.
"""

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


def watched_until(last, folder, *flags):
    """The rows that a job writes if it is stopped once it has written this one."""
    command = [*COMMAND, "calibrate", *flags, "-o", "-", "--state=state"]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as job:
        try:
            found = [json.loads(job.stdout.readline())]
            while found[-1]["id"] != last["id"]:
                found.append(json.loads(job.stdout.readline()))
        finally:
            job.send_signal(signal.SIGTERM)
        found += map(json.loads, job.stdout)
    assert job.returncode == 0
    return found


def test_watched_scores_and_labels_continue(tmp_path):
    golden_state("save-1-watch", tmp_path)
    write_watched(tmp_path, SCORES, LABELS)
    # The save names its sources as they were given, relative to the working directory.
    found = watched_until(SCORES[-1], tmp_path, *WATCH, "--metrics=m.jsonl")

    labels = write_rows(tmp_path / "all-labels.jsonl", LABELS)
    rows, windows = unbroken(tmp_path, SCORES, "--labels", labels, *JOIN)
    assert {row["calibration_status"] for row in found} == {"ok"}
    assert_same(found, rows[WATCH_SERVED:])
    assert_same(read_rows(tmp_path / "m.jsonl"), windows[7:-1])  # the last is still open


def test_a_directory_continues_from_a_killed_prism_job(tmp_path):
    """It had read 85 seconds of rows, and the save is as of 80, so it holds the rest as text."""
    golden_state("save-2-prism", tmp_path)
    (folder := tmp_path / "scores").mkdir()
    rows = golden_rows(3000, 300)[:1200]
    write_rows(folder / "85.jsonl", rows[:850])
    write_rows(folder / "120.jsonl", rows[850:])
    found = watched_until(rows[-1], tmp_path, "watch://scores", f"--window={WINDOW}s", *PIPE)
    assert_same(found, unbroken(tmp_path, rows, *PIPE)[0][800:])
