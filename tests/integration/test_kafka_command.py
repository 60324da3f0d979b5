"""`fdstream calibrate` on Kafka topics of scores and labels, in its own process and on Prism."""

import base64
import os
import signal
import sys
import time
from contextlib import contextmanager

import pytest
from backlog import JOIN, START_MS, Backlog
from servers import PRISM, running, while_alive

from fdstream.io.saves import latest_save


@pytest.fixture
def events(new_topic):
    return Backlog(new_topic)


@pytest.fixture
def command(events, tmp_path):
    @contextmanager
    def start(*flags):
        words = [sys.executable, "-m", "fdstream", "calibrate", events.scores.uri, *JOIN, *flags]
        words += ["-o", events.output.uri, "--labels", events.labels.uri]
        log = tmp_path / "command.log"
        with running([*words, "--rejected", events.rejected.uri], log) as process:
            yield process, while_alive(process, log)

    return start


def test_kill_9_loses_no_event_and_learns_no_label_twice(events, command, tmp_path):
    state = tmp_path / "state"
    flags = [f"--state={state}", "--save-every=200ms"]
    ids = events.send(0, 20.5)
    with command(*flags) as (_, wait):
        wait(lambda: events.written() == ids and latest_save(str(state)), "the first part")
    before, ids = len(ids), events.send(20.5, 60)
    with command(*flags) as (_, wait):
        wait(lambda: len(events.written()) > before, "the second part to begin")
    with command(*flags) as (process, wait):
        wait(lambda: events.written() == ids, "the rest")
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 0
    events.assert_as_the_plain_function()


@pytest.mark.parametrize("on_prism", [False, True], ids=["in-process", "Prism"])
def test_each_row_comes_out_once_or_as_a_dead_letter(events, command, on_prism):
    events.scores.send([b"\xff", {"id": -1, "score": "high"}], 0, [START_MS] * 2)
    events.labels.send([b"{"], 0, [START_MS])
    ids = events.send(0, 60)
    flags = ["--runner=PrismRunner", f"--prism_location={PRISM}"] if on_prism else []
    with command(*flags) as (_, wait):
        wait(lambda: events.written() == ids and len(events.rejected.rows()) == 3, "the output")
    assert len(events.output.rows()) == len(ids)
    events.assert_as_the_plain_function()
    letters = events.rejected.rows()
    messages = {base64.b64decode(letter["message"]) for letter in letters if "message" in letter}
    assert messages == {b"\xff", b"{"}


def test_a_pause_in_a_backlog_expires_nothing(events, command):
    ids = events.send(0, 20.5)
    with command() as (_, wait):
        wait(lambda: events.written() == ids, "the first part")
        time.sleep(7)
        ids = events.send(20.5, 60, label_delay_seconds=3)
        wait(lambda: events.written() == ids, "the rest")
    events.assert_as_the_plain_function()


def test_a_password_is_in_no_summary_and_no_save(events, tmp_path):
    state, log = tmp_path / "state", tmp_path / "command.log"
    uris = [f"{topic.uri}?sasl.password=hunter2" for topic in (events.scores, events.output)]
    words = [sys.executable, "-m", "fdstream", "calibrate", uris[0], "-o", uris[1], *JOIN[:2]]
    events.scores.send([{"score": 0.5, "label": 1}] * 2)
    with running([*words, f"--state={state}"], log) as process:
        while_alive(process, log)(events.output.rows, "the output")
        process.terminate()
        assert process.wait(120) == 0
    assert "2 out" in log.read_text()
    assert latest_save(str(state))
    assert not [path for path in (log, *state.iterdir()) if b"hunter2" in path.read_bytes()]


def test_sigterm_stops_a_job_on_prism_as_ctrl_c_does(events, command):
    events.send(0, 3)
    with command("--runner=PrismRunner", f"--prism_location={PRISM}") as (process, wait):
        wait(events.written, "the output")
        process.terminate()
        assert process.wait(120) == 0
        with pytest.raises(ProcessLookupError):
            os.killpg(process.pid, 0)  # Prism has gone too


@pytest.mark.parametrize("mode", ["--wait", "--no-wait"])
def test_a_label_topic_with_nothing_in_it_holds_no_score_back(events, command, mode):
    with command(mode) as (_, wait):
        for id in range(3):
            events.scores.send([{"id": id, "score": 0.5}])
            wait(lambda id=id: id in events.written(), "the score")
    assert {row["calibration_status"] for row in events.output.rows()} == {"cold"}
