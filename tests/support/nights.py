"""Days of traffic, and one run of each kind of job on a part of it."""

import pickle
import secrets
import warnings
from functools import cache

import numpy as np
import pyarrow as pa
from command import lines_of, read_rows, with_stdin, write_rows

import fdstream
from fdstream.cli import main

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
START = 19_800 * DAY
YEAR_9999 = 253_370_764_800
JOINED = {"id": "id", "label": "none", "horizon": "4d", "silence": "negative"}


def traffic(days, per_day=400, seed=0):
    """Rows in order of time. `truth` is each one's probability, and drifts."""
    rng, count = np.random.default_rng(seed), days * per_day
    times = START + np.sort(rng.integers(days * DAY, size=count))
    scores = rng.normal(size=count).round(6)
    truth = 1 / (1 + np.exp(np.linspace(1.4, 1, count) - 1.5 * scores))
    columns = {"id": np.arange(count), "timestamp": times, "score": scores, "truth": truth}
    return pa.table(columns | {"label": (rng.random(count) < truth).astype(int)}).to_pylist()


def positives_apart(rows, longest=DAY, seed=0):
    """The rows without labels, and a label for each positive, up to `longest` seconds later."""
    waits = np.random.default_rng(seed).integers(longest, size=len(rows)).tolist()
    labels = [
        {"id": row["id"], "timestamp": row["timestamp"] + wait}
        for row, wait in zip(rows, waits, strict=True)
        if row["label"]
    ]
    return [{name: row[name] for name in row if name != "label"} for row in rows], labels


def day_of(row):
    return (row["timestamp"] - START) // DAY


def on_day(rows, day):
    return [row for row in rows if day_of(row) == day]


def flags_of(settings):
    return [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]


def probabilities(rows):
    return {row["id"]: row["probability"] for row in rows if row["id"] >= 0}


def unbroken(rows, labels=None, **settings):
    """The probabilities from one run on all the rows. Tests that ask for the same one share it."""
    return dict(_unbroken(pickle.dumps((rows, labels, settings))))


@cache
def _unbroken(arguments):
    rows, labels, settings = pickle.loads(arguments)
    labels = None if labels is None else pa.Table.from_pylist(labels)
    with warnings.catch_warnings(action="ignore"):
        found = fdstream.calibrate(pa.Table.from_pylist(rows), labels=labels, **settings)
    return probabilities(found.to_pylist())


def predicted_over_true(rows):
    return sum(row["probability"] for row in rows) / sum(row["truth"] for row in rows)


class Nights:
    """Runs jobs that share a state folder. `metrics` gathers all that they report."""

    KINDS = ("python", "files", "beam", "pipe")

    def __init__(self, folder, runner=("--runner=FnApiRunner",), **settings):
        self.folder, self.state, self.settings = folder, folder / "state", settings
        self.metrics, self._runner = [], runner

    def run(self, kind, *files, labels=None, **more):
        """Gives the rows that come out for these lists of rows."""
        settings, rows = {"time_format": "s"} | self.settings | more, sum(files, [])  # noqa: RUF017
        if kind == "python":
            return self._in_python(rows, labels, settings)
        flags = ["--rerun"] * settings.pop("rerun", False) + flags_of(settings)
        metrics, output = self._new_path(), self._new_path()
        flags += [f"--state={self.state}", f"--metrics={metrics}", f"--output={output}"]
        if labels is not None:
            flags.append(f"--labels={write_rows(self._new_path(), labels)}")
        if kind == "pipe":
            print(with_stdin(lines_of(rows), "calibrate", "-", *flags)[0])
        else:
            paths = [str(write_rows(self._new_path(), each)) for each in files]
            assert main(["calibrate", *paths, *flags, *self._runner * (kind == "beam")]) == 0
        self.metrics += read_rows(metrics)
        return read_rows(output)

    def _in_python(self, rows, labels, settings):
        if labels is not None:
            labels = (
                pa.Table.from_pylist(labels) if labels else pa.table({"id": [], "timestamp": []})
            )
        table = pa.Table.from_pylist(rows)
        with warnings.catch_warnings(action="ignore"):
            run = fdstream.calibrate(
                table, labels=labels, state=self.state, full_output=True, **settings
            )
        print(run.summary)
        self.metrics += run.metrics.to_pylist()
        return run.table.to_pylist()

    def _new_path(self):
        return self.folder / f"{secrets.token_hex(4)}.jsonl"
