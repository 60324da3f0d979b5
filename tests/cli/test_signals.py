"""A command that is told to stop leaves no draft behind, and earlier outputs as they were."""

import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from command import COMMAND, calibrate, write_rows
from streams import make_rows

from fdstream.cli import main
from fdstream.io.writers import CsvWriter


@pytest.fixture
def rows(tmp_path):
    return write_rows(tmp_path / "in.jsonl", make_rows())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", ["calibrate", "apply", "on a runner"])
def test_a_signal_while_the_output_is_written(command, number, rows, tmp_path, monkeypatch):
    output, model = tmp_path / "out.csv", tmp_path / "model.json"
    assert calibrate(rows, "-o", output, "--save-model", model) == 0
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    default = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    handler = signal.signal(number, default)

    def write(*_):
        assert list(tmp_path.glob(".fdstream-*.tmp"))
        assert callable(signal.getsignal(number)), "the signal would end the tests"
        signal.raise_signal(number)

    monkeypatch.setattr(CsvWriter, "write", write)
    words = {
        "calibrate": ["calibrate"],
        "apply": ["apply", f"--model={model}"],
        "on a runner": ["calibrate", "--runner=FnApiRunner"],
    }[command]
    try:
        assert main([*words, str(rows), "-o", str(output)]) == 128 + number
        assert signal.getsignal(number) == default
    finally:
        signal.signal(number, handler)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_sigterm_removes_the_copy_of_standard_input(tmp_path):
    words = [*COMMAND, "calibrate", "-", "-o", tmp_path / "out.csv"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(words, stdin=subprocess.PIPE, env=environment) as process:
        while process.poll() is None and not list(tmp_path.glob("*/stdin.jsonl")):
            time.sleep(0.01)
        process.terminate()
        assert process.wait(60) == 143
    assert list(tmp_path.iterdir()) == []


def test_a_signal_that_the_caller_ignores_stays_ignored(rows, tmp_path, monkeypatch):
    write = CsvWriter.write
    monkeypatch.setattr(
        CsvWriter, "write", lambda *given: signal.raise_signal(signal.SIGHUP) or write(*given)
    )
    handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        assert calibrate(rows, "-o", tmp_path / "out.csv") == 0
    finally:
        signal.signal(signal.SIGHUP, handler)


def test_the_command_runs_in_any_thread(rows, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(calibrate, rows, "-o", tmp_path / "out.csv").result() == 0
