"""Driving the `fdstream` command."""

import json
import logging
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from tempfile import TemporaryFile
from unittest.mock import patch

from streams import WINDOW

from fdstream.cli import main

COMMAND = [sys.executable, "-m", "fdstream"]


def lines_of(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def write_rows(path, rows):
    path.write_text(lines_of(rows))
    return path


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def calibrate(*arguments):
    """In this process. Gives the exit code."""
    return main(["calibrate", *map(str, arguments), "--window", f"{WINDOW}s"])


def start_pipe(*flags):
    command = [*COMMAND, "calibrate", "-", "-o", "-", "--window", f"{WINDOW}s", *map(str, flags)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, bufsize=1)


def through_pipe(text, *flags):
    """The rows that come out, and standard error."""
    out, errors = with_stdin(text, "calibrate", "-", "-o", "-", "--window", f"{WINDOW}s", *flags)
    return [json.loads(line) for line in out.splitlines() if line.startswith("{")], errors


def with_stdin(text, *words):
    """Standard output and error of a command that reads a real pipe, but runs in this process."""
    with ExitStack() as stack:
        out, errors = (stack.enter_context(TemporaryFile("a+", 1)) for _ in range(2))
        reading, writing = os.pipe()
        sent = stack.enter_context(ThreadPoolExecutor(1)).submit(_send, text, writing)
        stdin = stack.enter_context(open(reading))
        logging.root.addHandler(log := logging.StreamHandler(errors))
        stack.callback(logging.root.removeHandler, log)
        with patch.multiple(sys, stdin=stdin, stdout=out, stderr=errors):
            code = main(list(map(str, words)))
        for file in (out, errors):
            file.seek(0)
        assert code == 0, errors.read()
        sent.result()
        return out.read(), errors.read()


def _send(text, descriptor):
    with open(descriptor, "w") as pipe:
        pipe.write(text)
