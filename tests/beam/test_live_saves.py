"""A live pipeline's saves, continued by any job, give what one unbroken backfill gives."""

import itertools
import shutil
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest
from golden import GOLDEN, START, golden_rows
from savepoints import MemoryRunner, live_pipeline, live_source, read_savepoint
from streams import WINDOW, as_expected, assert_as_expected

import fdstream
from fdstream import InputError
from fdstream.beam import Calibrate, saving
from fdstream.io.saves import latest_save, read_save, write_save

pytestmark = pytest.mark.filterwarnings("ignore::fdstream.CalibrationWarning")

END, FOREVER = 200, 10**12
# The key "rare" is idle for most of the time, so its snapshot is older than most saves.
ROWS = [
    {**row, "key": "rare" if row["id"] < 300 or row["id"] > 1500 else "busy"}
    for row in golden_rows(1600, END)
]
SCORES = [{name: row[name] for name in row if name != "label"} for row in ROWS]
WAITS = np.random.default_rng(0).integers(0, 25, len(ROWS)).tolist()
BY_ID = [
    {"id": row["id"], "label": row["label"], "timestamp": row["timestamp"] + wait}
    for row, wait in zip(ROWS, WAITS, strict=True)
]
CARRYING = [row | {"known": label["timestamp"]} for row, label in zip(ROWS, BY_ID, strict=True)]

APART = {"horizon": 30, "silence": "negative"}
JOBS = {
    "inline": (ROWS, None, {"key": "key"}),
    "delayed": (ROWS, None, {"label_delay": 95}),
    "joined": (SCORES, [row for row in BY_ID if row["label"]], {"id": "id", "key": "key", **APART}),
    "every label": (SCORES, BY_ID, {"id": "id", "horizon": 30, "silence": "unknown"}),
    "carrying": (SCORES, [r for r in CARRYING if r["label"]], {"label_time": "known", **APART}),
}


@pytest.fixture(autouse=True)
def quick_wall_clock(monkeypatch):
    """An hour passes whenever it is read, so that `save_every` never holds a save back."""
    monkeypatch.setattr(saving, "wall_clock", itertools.count(2 * 10**15, 3600 * 10**6).__next__)


def time_of(row):
    return row.get("known", row["timestamp"]) - START


def between(rows, start, end):
    return [row for row in rows if start <= time_of(row) < end]


class Job:
    def __init__(self, name, state, *flags, max_lag=2, **more):
        scores, labels, settings = JOBS[name]
        self._inputs = {"Scores": scores} | ({"Labels": labels} if labels else {})
        pipeline = live_pipeline(*flags)
        more = {"window": WINDOW, "save_every": 0, "id_buckets": 3, **settings, **more}
        more["labels"] = live_source(pipeline, "Labels") if labels else None
        out = live_source(pipeline, "Scores") | Calibrate(
            timestamp="timestamp", max_lag=max_lag, state=state, **more
        )
        outputs = out.scores, out.metrics
        self.runner = MemoryRunner(pipeline)
        self._scores, self._metrics = map(self.runner.collect, outputs)
        self.runner.start(0)

    def send(self, start, end):
        for source, rows in self._inputs.items():
            timed = [(row, START + time_of(row)) for row in between(rows, start, end)]
            self.runner.send(source, timed)

    def run(self, start, end, lead=0):
        """The rows run `lead` seconds ahead of the watermark, as a backlog's partition can."""
        self.send(start, start + lead)
        for time in range(start, end, 7):
            self.send(time + lead, min(time + 7, end) + lead)
            self.runner.advance(START + min(time + 7, end))
            for _ in range(2):  # to save the first boundary that has passed, and then the last
                self.runner.pass_real_time()
        return self

    def end(self):
        self.runner.advance(FOREVER)
        self.runner.pass_real_time()
        return self

    @property
    def scores(self):
        return [each.value for each in self._scores]

    @property
    def metrics(self):
        return [each.value for each in self._metrics]


def backfill(name, start=-100, end=FOREVER, **more):
    scores, labels, settings = JOBS[name]
    scores, labels = (
        rows and pa.Table.from_pylist(between(rows, start, end)) for rows in (scores, labels)
    )
    return fdstream.calibrate(
        scores, labels=labels, window=WINDOW, full_output=True, **settings, **more
    )


@pytest.fixture(scope="module")
def unbroken():
    return {name: backfill(name) for name in JOBS}


def as_of(folder):
    return read_save(str(folder)).as_of / 1e6 - START


def assert_goes_on(rows, unbroken, start):
    wanted = between(unbroken.table.to_pylist(), start, END)
    assert {row["calibration_status"] for row in wanted[-20:]} == {"ok"}
    assert_as_expected(between(rows, start, END), as_expected(wanted))


def learned(run):
    return {key: model.rows for key, model in run.models.items()}


@pytest.mark.parametrize("name", JOBS)
@pytest.mark.parametrize(
    ("max_lag", "lead", "every", "last"), [(0, 0, 0, 130), (4, 45, "30s", 120), (25, 0, 0, 110)]
)
def test_a_backfill_continues_a_killed_job(name, max_lag, lead, every, last, unbroken, tmp_path):
    state = tmp_path / "state"
    Job(name, state, max_lag=max_lag, save_every=every).run(-10, 137, lead)
    assert as_of(state) == last
    for start in (last, last - 33):  # from the save's time, and with rows that it has
        run = backfill(name, start, state=shutil.copytree(state, tmp_path / str(start)))
        assert_goes_on(run.table.to_pylist(), unbroken[name], start)
        assert learned(run) == learned(unbroken[name])
        assert_same_metrics(run.metrics.to_pylist(), unbroken[name], last)


def assert_same_metrics(rows, unbroken, start):
    def figures(rows):
        since = datetime.fromtimestamp(START + start, UTC)
        names = ("rows", "labelled", "judged", "positives", "brier")
        return {
            (row["window_start"], row["key"], name): row[name]
            for row in rows
            for name in names
            if since <= row["window_start"] < datetime.fromtimestamp(START + END - WINDOW, UTC)
        }

    assert figures(rows) == pytest.approx(figures(unbroken.metrics.to_pylist()))


@pytest.mark.parametrize("name", JOBS)
def test_live_jobs_continue_each_other(name, unbroken, tmp_path):
    Job(name, tmp_path).run(-10, 75)
    Job(name, tmp_path, id_buckets=2).run(60, 145)
    assert as_of(tmp_path) == 140
    last = Job(name, tmp_path).run(125, END + 30)
    assert_goes_on(last.scores, unbroken[name], 125)
    assert_same_metrics(last.metrics, unbroken[name], 140)


@pytest.mark.parametrize("name", JOBS)
def test_a_live_job_continues_a_backfill(name, unbroken, tmp_path):
    backfill(name, end=109.8, state=tmp_path)
    job = Job(name, tmp_path, id_buckets=16)
    job.send(109.8, 110)
    assert_goes_on(job.run(110, END + 30).scores, unbroken[name], 110)


@pytest.mark.parametrize("name", JOBS)
def test_the_end_of_input_saves_all_that_was_read(name, unbroken, tmp_path):
    Job(name, tmp_path, save_every="1h").run(-10, 124).end()
    assert 123 < as_of(tmp_path) < 124
    run = backfill(name, 124, state=tmp_path)
    assert_goes_on(run.table.to_pylist(), unbroken[name], 124)
    assert learned(run) == learned(unbroken[name])


def test_a_backlog_is_saved_no_more_often_than_asked(monkeypatch, tmp_path):
    now = 10**15
    monkeypatch.setattr(saving, "wall_clock", lambda: now)
    job = Job("inline", tmp_path, save_every="20s").run(-10, 75)
    assert [path.name[:10] for path in tmp_path.iterdir()] == ["0000000001"]
    now += 20 * 10**6
    job.run(75, 76)
    assert (len(list(tmp_path.iterdir())), as_of(tmp_path)) == (2, 60)


def test_a_burst_is_saved_as_of_its_end(monkeypatch, tmp_path):
    monkeypatch.setattr(saving, "wall_clock", lambda: 10**15)
    job = Job("inline", tmp_path, save_every="10s")
    job.send(0, 135)
    job.run(135, 136)
    assert (len(list(tmp_path.iterdir())), as_of(tmp_path)) == (1, 130)


def test_a_late_row_is_learned_once_whichever_side_of_the_save_it_came(tmp_path):
    job = Job("delayed", tmp_path).run(-10, 126)
    before, after = ({**ROWS[500], "score": score} for score in (7.5, 8.5))
    job.runner.send("Scores", [(before, START + 127)])
    job.run(126, 133)
    job.runner.send("Scores", [(after, START + 133)])
    job.run(133, 138)
    assert as_of(tmp_path) == 130
    rest = pa.Table.from_pylist([before, after, *between(ROWS, 130, END)])
    settings = {"window": WINDOW, "label_delay": 95, "full_output": True}
    run = fdstream.calibrate(rest, state=tmp_path, **settings)
    assert run.counts["rows_already_read"] == 1
    assert learned(run) == {None: learned(backfill("delayed"))[None] + 2}


def test_the_first_save_outlives_thinning_and_a_savepoint_keeps_to_it(unbroken, tmp_path):
    Job("inline", tmp_path).run(-10, 55)
    first = latest_save(str(tmp_path))
    job = Job("inline", tmp_path).run(50, 145)
    for _ in range(12):
        write_save(str(tmp_path), read_save(str(tmp_path)))
    assert not tmp_path.joinpath(first).exists()
    resumed = Job("inline", tmp_path, "--savepoint_path=given")
    resumed.runner.restore(read_savepoint(job.runner.savepoint()))
    assert_goes_on(resumed.run(145, END + 30).scores, unbroken["inline"], 145)


def test_a_dry_run_leaves_the_folder_as_it_is(tmp_path):
    Job("inline", tmp_path).run(-10, 25)
    Job("inline", tmp_path).run(20, 45)
    before = sorted(tmp_path.iterdir())
    Job("inline", tmp_path, "--dry_run=true")
    assert sorted(tmp_path.iterdir()) == before


def test_a_key_whose_rows_are_all_late_keeps_a_short_inbox():
    job = Job("inline", None, allowed_lateness=0).run(-10, 25)
    for time in range(30, 300, 5):
        job.runner.send("Scores", [(ROWS[0], START + time)])
        job.runner.advance(START + time)
    state = read_savepoint(job.runner.savepoint())["Calibrate/Learn/ParDo(StatefulFn)"]["state"]
    assert sum(len(values) for name, _, values in state if name == "inbox") < 4


def test_a_stored_savepoint_of_a_job_that_saves_continues(unbroken, tmp_path):
    """The file is the savepoint of `Job("joined", ...).run(-10, 105, lead=20)`."""
    job = Job("joined", tmp_path, "--savepoint_path=given")
    job.runner.restore(read_savepoint((GOLDEN / "savepoint-2-saving.json.xz").read_bytes()))
    job.run(125, 145)
    run = backfill("joined", 140, state=tmp_path)
    assert_goes_on(run.table.to_pylist(), unbroken["joined"], 140)


def test_state_is_not_added_to_a_savepoint(tmp_path):
    savepoint = read_savepoint(Job("inline", None).run(0, 20).runner.savepoint())
    job = Job("inline", tmp_path, "--savepoint_path=given")
    job.runner.restore({step: savepoint[step] for step in savepoint if "Guard" in step})
    with pytest.raises(InputError, match="--state cannot be added"):
        job.run(20, 30)
