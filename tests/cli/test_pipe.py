"""The live job, on real pipes."""

import base64
import json
import signal
import time
from datetime import datetime

import pyarrow.parquet as pq
import pytest
from command import lines_of, start_pipe, through_pipe, write_rows
from conformance import apart
from streams import assert_as_expected, expected, make_rows, window_of

import fdstream


def exchange(process, rows):
    process.stdin.write(lines_of(rows))
    return [json.loads(process.stdout.readline()) for _ in rows]


def test_each_row_is_answered_before_the_next_is_sent_and_ctrl_c_is_clean(tmp_path):
    rows = make_rows(400, 40, gaps=range(15, 30))
    process = start_pipe("--models", tmp_path)
    found = [row for sent in rows for row in exchange(process, [sent])]
    assert fdstream.LatestModel(tmp_path).model is not None
    process.send_signal(signal.SIGINT)
    assert process.wait(60) == 0
    assert "400 in, 400 out" in process.stderr.read()
    assert_as_expected(found, expected(rows))


@pytest.mark.parametrize("absurd", [9e10, 1_750_000_000, 0], ids=["4821", "2025", "1970"])
def test_bad_lines_and_an_absurd_time_change_nothing_else(absurd):
    rows = make_rows()
    stray = {**rows[0], "id": -1, "timestamp": absurd, "label": None}
    text = lines_of([stray, *rows[:450], stray]) + '{"score": \n[1]\n{"score": "x"}\n'
    found, errors = through_pipe(text + lines_of(rows[450:]))
    assert_as_expected([row for row in found if row["id"] >= 0], expected(rows))
    assert len(found) == len(rows) + 2
    letters = [json.loads(line) for line in errors.splitlines() if line.startswith("{")]
    assert [base64.b64decode(each["message"]) for each in letters[:2]] == [b'{"score": ', b"[1]"]
    assert letters[2]["row"] == {"score": "x"}


def test_late_rows_get_their_windows_model_until_they_expire():
    rows = make_rows()
    wanted = expected(rows)
    process = start_pipe("--allowed-lateness", "30s")
    exchange(process, rows)
    (late,), (lost,) = exchange(process, [rows[700]]), exchange(process, [rows[300]])
    errors = process.communicate(timeout=60)[1]
    assert_as_expected([late], {700: wanted[700]})
    assert (lost["probability"], lost["calibration_status"]) == (None, "expired")
    assert "1 late, 1 expired" in errors


def test_max_lag_absorbs_disorder():
    rows = make_rows(300, 6)
    process = start_pipe("--max-lag", "5s")
    for row in sorted(rows, key=lambda row: row["timestamp"] + row["id"] % 5):
        process.stdin.write(lines_of([row]))
        time.sleep(0.002)
    out = process.communicate(timeout=60)[0]
    assert_as_expected([json.loads(line) for line in out.splitlines()], expected(rows))


def test_without_waiting_an_idle_label_source_holds_nothing_back(tmp_path):
    scores, labels = apart(make_rows())
    write_rows(tmp_path / "first.jsonl", sorted(labels, key=lambda row: row["timestamp"])[:400])
    flags = ["--id", "id", "--horizon", "30s", "--silence", "unknown", "--no-wait"]
    process = start_pipe("--labels", f"watch://{tmp_path}", *flags)
    found = [row for at in range(0, 900, 30) for row in exchange(process, scores[at : at + 30])]
    last = scores[-1]
    while found[-1]["probability"] is None:  # until the folder has been read
        last = {**last, "timestamp": last["timestamp"] + 1}
        found += exchange(process, [last])
        time.sleep(0.1)
    process.communicate(timeout=60)
    assert process.returncode == 0
    for row in filter(lambda row: row["model_time"], found):
        model_time = datetime.fromisoformat(row["model_time"]).timestamp()
        assert window_of(model_time) <= window_of(row["timestamp"])


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_a_killed_job_loses_no_row_and_learns_no_label_twice(stop, tmp_path):
    rows, found = make_rows(), {}
    flags = ["--state", tmp_path, "--save-every", "0s", "--label-delay", "15s", "--max-lag", "3s"]
    for sent in (330, 610):
        process = start_pipe(*flags)
        for first in range(0, sent, 10):  # the same log from its start, as a supervisor would
            process.stdin.write(lines_of(rows[first : first + 10]))
        while max(found, default=0) < sent - 50:
            row = json.loads(process.stdout.readline())
            found[row["id"]] = row
        process.send_signal(stop)
        whole = [line for line in process.stdout if line.endswith("\n")]
        found |= {row["id"]: row for row in map(json.loads, whole)}
        process.wait(60)
    found |= {row["id"]: row for row in through_pipe(lines_of(rows), *flags)[0]}
    assert_as_expected(list(found.values()), expected(rows, lambda row: row["timestamp"] + 15))


def test_a_pipe_into_a_whole_file_is_a_backfill(tmp_path):
    rows = make_rows()
    through_pipe(lines_of(rows[::-1]), "-o", tmp_path / "out.parquet")
    assert_as_expected(pq.read_table(tmp_path / "out.parquet").to_pylist(), expected(rows))
