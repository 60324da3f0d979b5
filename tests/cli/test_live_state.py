"""A live job that is stopped, doubled, resumed or left waiting, as a real process."""

import json
import signal
import subprocess
import time

import pytest
from command import (
    COMMAND,
    calibrate,
    lines_of,
    read_rows,
    start_pipe,
    through_pipe,
    with_stdin,
    write_rows,
)
from conformance import apart
from nights import DAY, HOUR, JOINED, flags_of, on_day, probabilities, traffic, unbroken
from streams import assert_as_expected, expected, make_rows

from fdstream._base.errors import InputError
from fdstream.io.saves import latest_save, read_save, write_save
from fdstream.local.options import RunOptions
from fdstream.local.state import RunState
from fdstream.model import load
from fdstream.settings import Settings


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def waiting_rows(folder):
    saved = latest_save(str(folder)) and read_save(str(folder)).live.get("waiting")
    return len(saved["events"]["time"]) if saved else 0


def test_rows_held_before_any_window_closes_survive_a_stop(tmp_path):
    rows, flags = make_rows(), ["--state", tmp_path, "--max-lag", "30s", "--save-every", "50ms"]
    process = start_pipe(*flags)
    process.stdin.write(lines_of(rows[:2]))
    wait_until(lambda: waiting_rows(tmp_path) == 2)
    process.send_signal(signal.SIGTERM)
    assert process.wait(60) == 0
    assert (process.stdout.read(), waiting_rows(tmp_path)) == ("", 2)
    assert_as_expected(through_pipe(lines_of(rows[2:]), *flags)[0], expected(rows))


def test_a_job_on_the_wall_clock_learns_the_rows_that_a_save_held(tmp_path):
    rows, state = traffic(2), ["--state", tmp_path / "state", "--window=1h"]
    rows = rows[: len(on_day(rows, 0)) + 1]
    with_stdin(lines_of(rows), "calibrate", "-", "-o", tmp_path / "out.csv", *state)
    assert len(read_save(str(tmp_path / "state")).held_events) == 1
    flags = ["--timestamp=none", "--save-model", tmp_path / "model.json", *state]
    with_stdin(lines_of([{"score": 0.5}]), "calibrate", "-", "-o", "-", *flags)
    assert read_save(str(tmp_path / "state")).held is None
    assert load(str(tmp_path / "model.json")).rows == len(rows)


def test_a_second_job_is_refused_and_a_killed_one_leaves_no_lock(tmp_path, capsys):
    rows, state = make_rows(), ["--state", tmp_path / "state"]
    second = [write_rows(tmp_path / "in.jsonl", rows), "-o", tmp_path / "out.csv", *state]
    process = start_pipe(*state)
    process.stdin.write(lines_of(rows[:1]))
    process.stdout.readline()
    assert calibrate(*second) == 1
    assert "another job is using the state" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()
    process.kill()
    process.wait(60)
    assert calibrate(*second) == 0


def test_where_there_are_no_locks_a_second_job_is_noticed_by_its_saves(tmp_path, monkeypatch):
    source = write_rows(tmp_path / "in.jsonl", make_rows(20))
    assert calibrate(source, "-o", tmp_path / "out.csv", "--state", tmp_path / "state") == 0
    monkeypatch.setattr("fdstream.local.state._lock", lambda *_: None)
    state = RunState(RunOptions(state=str(tmp_path / "state")), Settings(window=10), None)
    state.write(state.save)
    write_save(state.folder.path, state.save)
    with pytest.raises(InputError, match="another job"):
        state.write(state.save)


@pytest.mark.parametrize("banner", ["model server 2.1 starting", "the first row"])
def test_a_resumed_pipe_that_starts_alike_serves_every_new_row(banner, tmp_path):
    rows = make_rows()
    first = lines_of(rows[:1]) if banner == "the first row" else banner + "\n"
    found = {}
    for part in (rows[:500], rows[500:]):
        out, _ = through_pipe(
            first + lines_of(part[part[0]["id"] == 0 and "row" in banner :]), "--state", tmp_path
        )
        found |= {row["id"]: row for row in out}
    assert_as_expected(list(found.values()), expected(rows))


def test_wrong_times_in_a_pipe_that_is_answered_row_by_row_change_nothing():
    rows = make_rows(400, 20)
    ahead = [row | {"id": -1, "timestamp": row["timestamp"] + 5.5 * HOUR} for row in rows[:3]]
    process, found = start_pipe(), []
    for row in [*ahead, *rows[:250], *ahead, *rows[250:], *ahead]:
        process.stdin.write(lines_of([row]))
        found.append(json.loads(process.stdout.readline()))
    errors = process.communicate(timeout=60)[1]
    assert_as_expected([row for row in found if row["id"] >= 0], expected(rows))
    assert "6 had times far from" in errors
    assert "3 are dated past" in errors


def test_a_row_far_ahead_does_not_wait_for_its_window():
    rows = make_rows(300, 6)
    process = start_pipe("--max-lag", "1s")
    process.stdin.write(lines_of([*rows, rows[0] | {"id": -1, "timestamp": 9e10}]))
    while json.loads(process.stdout.readline())["id"] != -1:
        pass
    process.communicate(timeout=60)
    assert process.returncode == 0


def test_a_quiet_label_source_holds_scores_only_for_the_stated_wait(tmp_path):
    scores, _ = apart(make_rows())
    shorter = (
        "import fdstream.streaming.rules as r; r.LABEL_WAIT_SECONDS = 1; import fdstream.__main__"
    )
    flags = ["--labels", f"watch://{tmp_path}", "--window=10s", *flags_of(JOINED)]
    command = [COMMAND[0], "-c", shorter, "calibrate", "-", "-o", "-", *flags]
    pipe = subprocess.PIPE
    process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1)
    process.stdin.write(lines_of(scores[:300]))
    assert [json.loads(process.stdout.readline())["id"] for _ in range(300)] == list(range(300))
    errors = process.communicate(timeout=60)[1]
    assert "no label has come for 1 s" in errors
    assert "the label source went quiet once" in errors


def test_a_watched_file_for_each_host_and_day_is_served_as_one_stream(tmp_path):
    rows, folder, output = traffic(4), tmp_path / "in", tmp_path / "out.jsonl"
    folder.mkdir()

    def deliver(host, day):
        file = [row for row in on_day(rows, day) if row["id"] % 2 == host]
        write_rows(folder / "_draft", file).rename(folder / f"host{host}-day{day}.jsonl")

    for host, day in [(0, 0), (0, 1), (0, 2), (0, 3), (1, 0), (1, 1), (1, 2)]:
        deliver(host, day)
    flags = ["--label-delay", f"{2 * DAY}s", "--state", tmp_path / "state"]
    command = [*COMMAND, "calibrate", f"watch://{folder}", "-o", output, *flags]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    def lines():
        return output.read_text().count("\n") if output.exists() else 0

    wait_until(lambda: lines() > 1300)
    deliver(1, 3)
    wait_until(lambda: lines() == len(rows))
    time.sleep(0.5)
    write_rows(folder / "export.jsonl", rows[-300:])
    wait_until(lambda: lines() == len(rows) + 300)
    process.terminate()
    summary = process.communicate(timeout=60)[0]
    assert "1,900 in, 1,900 out" in summary
    assert "300 had been read before" in summary
    wanted = unbroken(rows, label_delay="2d")
    assert probabilities(read_rows(output)) == pytest.approx(wanted, abs=1e-9)
