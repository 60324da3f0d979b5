"""A Flink job of the first release is stopped with a savepoint, and resumed by this checkout."""

import shutil
import subprocess
from collections import deque
from functools import partial

import pytest
from command import read_rows, write_rows
from live_jobs import ROOT, SUBMIT, LiveJob, Traffic
from servers import wait_until
from topics import BROKER_TIME

from fdstream.cli import main

RELEASE = "2ef172c"
# A horizon of over 8 windows puts cohorts in a step of their own.
JOIN = ["--window=2s", "--id=id", "--horizon=18s", "--silence=negative"]
# With a lag of several windows, some rows are always held.
LIVE = ["--max-lag=14s", "--id-buckets=2", "--shards=2"]


class TrafficWithLateLabels(Traffic):
    """Scores, and about three seconds later the ids of the positives, on a topic of their own."""

    def __init__(self, topic, labels):
        self.labels, self.labels_sent, self._unsent = labels, 0, deque([[]] * 30)
        super().__init__(topic)

    def send(self, rows, partition):
        self.topic.send([{"id": row["id"], "score": row["score"]} for row in rows], partition)
        self._unsent.append([{"id": row["id"], "label": 1} for row in rows if row["label"]])
        self.labels.send(due := self._unsent.popleft())
        self.labels_sent += len(due)

    def backfill(self, folder):
        """The rows and the metrics of a backfill of what was sent, at the broker's times."""

        def download(topic, count):
            wait_until(lambda: len(topic.rows()) == count, "the input")
            rows = [row | {"timestamp": ms} for row, ms in topic.timed_rows()]
            return write_rows(folder / f"{topic.name}.jsonl", rows)

        scores, labels = download(self.topic, self.sent), download(self.labels, self.labels_sent)
        output, metrics = folder / "backfill.jsonl", folder / "metrics.jsonl"
        flags = [scores, "--labels", labels, "-o", output, "--metrics", metrics, "--time-format=ms"]
        assert main(["calibrate", *map(str, flags), *JOIN]) == 0
        return read_rows(output), read_rows(metrics)


def copy_release(folder):
    folder.mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", RELEASE, "fdstream", SUBMIT], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


def copy_checkout(folder):
    for part in ("fdstream", "pipelines"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    return folder


def assert_imported(folders):
    """Each copy has one user, so its bytecode shows that this user ran it."""
    for folder in folders:
        assert list(folder.glob("fdstream/beam/__pycache__/*.pyc")), f"nothing imported {folder}"


def test_a_savepoint_of_the_first_release_resumes(
    flink, expansion_service, new_topic, tmp_path, monkeypatch
):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.delenv("PYTHONPYCACHEPREFIX", raising=False)
    released = [copy_release(tmp_path / "released" / user) for user in ("launcher", "workers")]
    current = [copy_checkout(tmp_path / "current" / user) for user in ("launcher", "workers")]
    labels, metrics = new_topic(1, BROKER_TIME), new_topic()
    flags = [*JOIN, *LIVE, f"--labels={labels.uri}", f"--metrics={metrics.uri}"]

    def reported():
        """What is written between a savepoint and the cancel comes twice."""
        return {row["window_start"]: row for row in metrics.rows()}

    with LiveJob(flink, expansion_service, new_topic, tmp_path) as job:
        job.use_code(*released)
        job.start(*flags)
        job.feed(partial(TrafficWithLateLabels, labels=labels))
        job.wait(lambda: any(row["probability"] for row in job.output.rows()), "a model")
        read = job.traffic.sent
        job.checkpoint()
        savepoint = job.end(flink.cancel_with_savepoint)
        held = set(range(read)) - {row["id"] for row in job.output.rows()}
        assert held
        assert job.labels_learned() < min(held)  # so served ids are pending too
        assert_imported(released)
        shutil.rmtree(tmp_path / "released")

        saved, reported_before = job.traffic.sent, reported()
        job.use_code(*current)
        job.resume(savepoint, *flags)
        # Go on until every cohort in the savepoint has been learned, and has served some rows.
        job.wait(lambda: job.labels_learned() > saved, "the saved cohorts")
        job.traffic.finish()
        job.catch_up()
        sent = job.traffic.sent
        job.wait(lambda: sum(row["rows"] for row in reported().values()) >= sent, "the metrics")
        assert job.restores() == 1
        assert_imported(current)

    rows, windows = job.traffic.backfill(tmp_path)
    wanted = {row["id"]: row["probability"] for row in rows}
    found = job.output.rows()
    assert {row["id"] for row in found} == set(wanted)
    assert [row["probability"] for row in found] == pytest.approx(
        [wanted[row["id"]] for row in found], abs=1e-9
    )
    assert {row["calibration_status"] for row in found if row["id"] in held} == {"ok"}

    assert sum(row["rows"] for row in reported().values()) == sent
    resumed = [row for row in windows if row["window_start"] not in reported_before]
    assert sum(row["judged"] for row in resumed) > 0
    live = reported()
    for row in resumed:
        for name in ("labelled", "judged", "positives", "brier"):
            assert live[row["window_start"]][name] == pytest.approx(row[name], abs=1e-9), row
