"""The state, timers and messages of live pipelines continue as if never stopped.

Each golden file is what `Job.run_to_savepoint` gave in the release that brought its format.
"""

from operator import itemgetter

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pytest
from golden import GOLDEN, START, golden_rows, scores_and_positives
from pandas.testing import assert_frame_equal
from savepoints import MemoryRunner, live_pipeline, live_source, read_savepoint
from streams import WINDOW, as_expected, assert_as_expected

import fdstream
from fdstream._base.errors import InputError
from fdstream.beam import Calibrate, PublishModels

END, FIRST_HELD = 260, 150
"""Seconds after `START`. A job stops when the model for `FIRST_HELD` is only just fitted."""

ROWS = [
    {**row, "key": "ab"[row["id"] % 2], "segment": row["id"] % 3, "weight": 1 + row["id"] % 4 / 2}
    | {"other": row["score"] + row["id"] % 2}
    for row in golden_rows(2080, END)
]
SCORES, POSITIVES = scores_and_positives(ROWS)
POSITIVES = [label for label in POSITIVES if label["timestamp"] >= START]

# Labels due over 8 windows ahead wait apart from the learner. A lag of over a window leaves rows
# waiting for their model; a shorter one leaves served rows waiting for their labels.
JOIN = {"key": "key", "id": "id", "horizon": 90, "silence": "negative"}
JOBS = {
    "joined": {**JOIN, "max_lag": 12},
    "joined-short-lag": {**JOIN, "max_lag": 2},
    "arrow": {"score": ["score", "other"], "weight": "weight", "label_delay": 95, "max_lag": 12},
    "schema-rows": {"segment": "segment", "max_lag": 12},
}
FORMS = {
    "arrow": lambda rows: [pa.RecordBatch.from_pylist(rows)],
    "schema-rows": lambda rows: [beam.Row(**row) for row in rows],
}


class Job:
    def __init__(self, name, models, savepoint=None, **changed):
        self._form = FORMS.get(name, list)
        self._stop = FIRST_HELD + JOBS[name]["max_lag"] + 3
        self._start = self._stop if savepoint else 0
        self._inputs = {"Scores": ROWS}
        pipeline = live_pipeline(*["--savepoint_path=given"] * bool(savepoint))
        settings = {"window": WINDOW, "timestamp": "timestamp", **JOBS[name]}
        if "id" in settings:
            self._inputs = {"Scores": SCORES, "Labels": POSITIVES}
            settings |= {"labels": live_source(pipeline, "Labels"), "id_buckets": 2}
        out = live_source(pipeline, "Scores") | Calibrate(**{"shards": 2, **settings, **changed})
        _ = (out.models, live_source(pipeline, "Models")) | beam.Flatten() | PublishModels(models)
        outputs = out.scores, out.metrics
        self.runner = MemoryRunner(pipeline)
        self._scores, self._metrics = map(self.runner.collect, outputs)
        self.runner.restore(savepoint or {})

    def send(self, start, end):
        for source, rows in self._inputs.items():
            rows = [row for row in rows if start <= row["timestamp"] - START < end]
            elements = self._form(rows)
            self.runner.send(source, [(element, START + start) for element in elements])

    def run(self, start, end):
        for time in range(start, end, 5):
            self.send(time, time + 5)
            self.runner.advance(START + time + 5)

    def run_to_savepoint(self):
        """Stop with something in every inbox, and with messages on their way to every step."""
        self.run(0, self._stop - 5)
        for time in (self._stop - 5, self._stop - 3):
            self.send(time, time + 2)
            self.runner.advance(START + time + 2, last="Calibrate/Learn/ParDo(StatefulFn)")
        self.send(self._stop - 1, self._stop)
        return self.runner.savepoint()

    def finish(self):
        """The rows and the metrics that come out."""
        self.run(self._start, END)
        self.runner.advance(START + 10**6)
        rows = [row for each in self._scores for row in _dicts(each.value)]
        metrics = [each.value for each in self._metrics]
        return rows, sorted(metrics, key=itemgetter("window_start", "key"))


def _dicts(element):
    if isinstance(element, pa.RecordBatch):
        return element.to_pylist()
    if isinstance(element, dict):
        return [element]
    time = element.model_time
    return [element._asdict() | {"model_time": time and time.to_utc_datetime(has_tz=True)}]


def backfill(name):
    rows, labels = (SCORES, pa.Table.from_pylist(POSITIVES)) if "id" in JOBS[name] else (ROWS, None)
    table = pa.Table.from_pylist(rows)
    return fdstream.calibrate(table, labels=labels, window=WINDOW, **JOBS[name]).to_pylist()


def golden(name, version=1):
    return read_savepoint((GOLDEN / f"savepoint-{version}-{name}.json.xz").read_bytes())


def assert_continues(name, savepoint, folder):
    rows, metrics = Job(name, folder / "resumed", savepoint).finish()
    wanted = [row for row in backfill(name) if row["timestamp"] >= START + FIRST_HELD]
    assert {row["calibration_status"] for row in rows} == {"ok"}
    assert_as_expected(rows, as_expected(wanted))
    for row in rows:
        assert row["other"] == ROWS[row["id"]]["other"]

    _, unbroken = Job(name, folder / "unbroken").finish()
    unreported = [row for row in unbroken if row["window_end"].timestamp() >= START + FIRST_HELD]
    assert sum(row["judged"] for row in unreported) > 0
    assert_frame_equal(pd.DataFrame(metrics), pd.DataFrame(unreported), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("name", "version"), [*((name, 1) for name in JOBS), ("joined", 2)])
def test_a_stored_savepoint_continues(name, version, tmp_path):
    assert_continues(name, golden(name, version), tmp_path)


def test_a_savepoint_of_this_release_continues(tmp_path):
    savepoint = Job("joined", tmp_path / "first").run_to_savepoint()
    assert_continues("joined", read_savepoint(savepoint), tmp_path)


def test_late_rows_get_their_windows_model_from_old_cells_and_new(tmp_path):
    job = Job("arrow", tmp_path, golden("arrow"), shards=4)
    # Four rows in a row go to the four shards. The last are of the newest model's window.
    late = [row for first in (1000, 1200) for row in backfill("arrow")[first : first + 4]]
    for row in late:
        repeat = ROWS[row["id"]] | {"weight": 0.0}
        job.runner.send("Scores", [(pa.RecordBatch.from_pylist([repeat]), row["timestamp"])])
    rows, _ = job.finish()
    assert_as_expected([row for row in rows if row["weight"] == 0], as_expected(late))


@pytest.mark.parametrize("changed", [{"key": None}, {"id_buckets": 3}], ids=str)
def test_its_settings_are_still_guarded(changed, tmp_path):
    job = Job("joined", tmp_path, golden("joined"), **changed)
    with pytest.raises(InputError, match=f"{next(iter(changed))} was"):
        job.finish()


def test_its_latest_model_does_not_go_back(tmp_path):
    Job("schema-rows", tmp_path / "early").run(0, 60)
    old = fdstream.LatestModel(tmp_path / "early").model
    state = golden("schema-rows")["PublishModels/Write"] | {"messages": []}
    job = Job("schema-rows", tmp_path / "resumed", {"PublishModels/Write": state})
    job.runner.send("Models", [(old, START + END)])
    job.runner.advance(START + END)
    written = [path.name for path in (tmp_path / "resumed").rglob("*.json")]
    assert len(written) == 1
    assert written != ["latest.json"]
