"""Live jobs with `--state` on real Prism and Flink, ended badly and continued by other jobs."""

import subprocess
import time
from contextlib import ExitStack, closing, contextmanager

import pyarrow as pa
import pytest
import servers
from command import COMMAND, lines_of, read_rows, write_rows
from golden import START, golden_rows, scores_and_positives
from live_jobs import SETTINGS, LiveJob, Traffic
from servers import portable_options, running, while_alive
from topics import BROKER_TIME

import fdstream
from fdstream.io.live import open_sink
from fdstream.io.saves import latest_save, read_save
from fdstream.report.saves import facts_of

INPUTS = ("scores", "labels")
ROWS = golden_rows(3000, 300)
JOIN = {"id": "id", "horizon": "30s", "silence": "negative"}


def as_of(state):
    """In seconds."""
    return max(read_save(str(state)).as_of / 1e6, 0) if latest_save(str(state)) else 0


def flags_of(settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def assert_as_unbroken(found, wanted):
    """Every row has come out, and each time with the probability that one backfill gives it."""
    wanted = {row["id"]: row["probability"] for row in wanted}
    assert {row["id"] for row in found} == set(wanted)
    assert sum(bool(probability) for probability in wanted.values()) > len(wanted) / 2
    assert [row["probability"] for row in found] == pytest.approx(
        [wanted[row["id"]] for row in found], abs=1e-9
    )


@pytest.fixture
def job(server_folder, tmp_path):
    """Runs the command, on a Prism of its own or in its process, and then kills all of it."""

    @contextmanager
    def run(*flags, on_prism=True):
        with ExitStack() as stack:
            if on_prism:
                endpoint = stack.enter_context(servers.prism(server_folder("prism")))
                flags = [*flags, *portable_options(endpoint)]
            command = [*COMMAND, "calibrate", *flags, "--state", tmp_path / "state"]
            log = tmp_path / "job.log"
            process = stack.enter_context(running([*command, "--save-every=0s"], log))
            yield while_alive(process, log)

    return run


@pytest.mark.parametrize("settings", [{"label_delay": "15s"}, JOIN], ids=["inline", "joined"])
def test_killed_prism_jobs_on_a_directory_continue(job, settings, tmp_path):
    inputs = dict(zip(INPUTS, scores_and_positives(ROWS), strict=True))
    inputs = inputs if "id" in settings else {"scores": ROWS}
    output, state = tmp_path / "out.jsonl", tmp_path / "state"
    flags = [f"watch://{tmp_path}/scores", "-o", output, "--window=10s", "--max-lag=2s"]
    flags += [flag.replace("_", "-") for flag in flags_of(settings)]
    flags += [f"--labels=watch://{tmp_path}/labels"] * ("labels" in inputs)

    def deliver(start, end):
        for name, rows in inputs.items():
            (tmp_path / name).mkdir(exist_ok=True)
            rows = [row for row in rows if start <= row["timestamp"] - START < end]
            write_rows(tmp_path / name / f"{end}.jsonl", rows)

    # Each kind of job takes over from each, with some rows read and not yet saved or served.
    for start, end, on_prism in ((-9, 85, True), (85, 145, True), (145, 201, False)):
        deliver(start, end)
        with job(*flags, on_prism=on_prism) as wait:
            wait(lambda end=end: as_of(state) >= START + (end - 3) // 10 * 10, "a save")
    assert "waiting" in read_save(str(state)).live
    deliver(201, 400)
    with job(*flags) as wait:
        wait(lambda: len({row["id"] for row in read_rows(output)}) == len(ROWS), "the last rows")

    scores, labels = (rows and pa.Table.from_pylist(rows) for rows in map(inputs.get, INPUTS))
    wanted = fdstream.calibrate(scores, labels=labels, window="10s", **settings).to_pylist()
    assert_as_unbroken(read_rows(output), wanted)
    assert len(read_rows(output)) < len(ROWS) + 200  # only what followed a save comes again


def test_a_pipe_on_prism_saves_at_its_end(prism_options, tmp_path):
    command = [*COMMAND, "calibrate", "-", "-o", "-", "--window=10s", f"--state={tmp_path}"]
    subprocess.run([*command, *prism_options], input=lines_of(ROWS[:1234]), text=True, check=True)
    rest = fdstream.calibrate(pa.Table.from_pylist(ROWS[1234:]), window="10s", state=tmp_path)
    wanted = fdstream.calibrate(pa.Table.from_pylist(ROWS), window="10s").to_pylist()
    assert_as_unbroken(rest.to_pylist(), wanted[1234:])


def test_a_killed_prism_job_on_kafka_continues(job, new_topic, tmp_path):
    source, output = new_topic(2, BROKER_TIME), new_topic()
    flags = [source.uri, "-o", output.uri, "--timestamp=none", "--max-lag=1s", *flags_of(SETTINGS)]
    traffic, state = Traffic(source), tmp_path / "state"
    try:
        for on_prism in (True, True, False, True):
            with job(*flags, on_prism=on_prism) as wait:
                wait(lambda: as_of(state), "a save")
                later = as_of(state) + 8
                wait(lambda later=later: as_of(state) >= later, "later saves")
    finally:
        traffic.finish()
    with job(*flags, on_prism=False) as wait:
        wait(lambda: len({row["id"] for row in output.rows()}) == traffic.sent, "the last rows")
    assert_as_unbroken(output.rows(), traffic.expected().values())


def test_a_job_that_dies_before_its_first_window_closes_loses_nothing(job, new_topic, tmp_path):
    source, output = new_topic(2, BROKER_TIME), tmp_path / "out.jsonl"
    flags = [f"{source.uri}?group.id=g", "-o", output, "--timestamp=none", "--window=36500d"]
    source.send(ROWS[:500])
    with job(*flags) as wait:
        wait(lambda: source.committed("g") == 500, "the group's offsets")

    def pending():
        return facts_of(read_save(str(tmp_path / "state")), "")["keys"]

    with job(*flags, on_prism=False) as wait:
        assert wait(pending, "a save")[0]["pending"] == 500


def test_prism_joins_rows_that_come_in_real_time(job, tmp_path):
    """Until labels come, the watermark is far behind the scores and the timers that they set."""
    output, sent = tmp_path / "out.jsonl", 0
    flags = [f"watch://{tmp_path}/scores", f"--labels=watch://{tmp_path}/labels", "-o", output]
    flags += ["--window=2s", "--max-lag=1s", "--id=id", "--horizon=8s", "--silence=unknown"]
    for name in INPUTS:
        (tmp_path / name).mkdir()
    with job(*flags) as wait:
        wait(output.exists, "the job to start")

        def has_served_warm_rows():
            nonlocal sent
            time.sleep(0.4)
            for name, end in (("scores", sent + 20), ("labels", max(sent - 140, 0))):
                rows = [row | {"timestamp": time.time()} for row in ROWS[:end][-20:]]
                write_rows(tmp_path / name / f"{sent}.jsonl", rows)
            sent += 20
            return sum(row["calibration_status"] == "ok" for row in read_rows(output)) > 200

        wait(has_served_warm_rows, "probabilities")
    assert as_of(tmp_path / "state") > time.time() - 30


def test_a_killed_prism_job_on_pubsub_keeps_its_model(job, new_subscription, tmp_path):
    source, output, state = new_subscription(), tmp_path / "out.jsonl", tmp_path / "state"
    flags = [source, "-o", output, "--timestamp=none", "--window=1s", "--max-lag=1s"]

    def learned():
        return as_of(state) and facts_of(read_save(str(state)), "")["keys"][0]

    with closing(open_sink(source)) as sink:
        sink.write(ROWS[:300])
        with job(*flags) as wait:
            wait(lambda: (key := learned()) and key["learned"] + key["pending"] == 300, "a save")
        sink.write(ROWS[300:310])
        with job(*flags) as wait:
            wait(lambda: len(read_rows(output)) >= 310, "the last rows")
    assert {row["calibration_status"] for row in read_rows(output)[300:]} == {"ok"}


def test_flink_stop_costs_no_label(flink, expansion_service, new_topic, tmp_path):
    state = tmp_path / "state"
    flags = [f"--state={state}", "--save-every=0s", f"--metrics={new_topic().uri}"]
    with LiveJob(flink, expansion_service, new_topic, tmp_path) as job:
        job.start(*flags)
        job.feed()
        job.catch_up(600)
        job.wait(lambda: as_of(state) and read_save(str(state)).keys[0][2], "a saved model")
        job.end(flink.stop_with_savepoint)
        stopped, saved = {row["id"] for row in job.output.rows()}, as_of(state)

        job.start(*flags, "--parallelism=3", "--shards=3")
        job.wait(lambda: as_of(state) > saved + 8, "the second job's saves")
        # The runner's own savepoint still resumes, with the save that this job began from.
        job.resume(job.end(flink.cancel_with_savepoint), *flags, "--shards=3")
        saved = as_of(state)
        job.wait(lambda: as_of(state) > saved + 8, "the third job's saves")
        rows = job.finish()
        assert job.labels_learned() == job.traffic.sent

    assert len(stopped) > 500
    assert_as_unbroken(rows, job.traffic.expected().values())
    assert read_save(str(state)).metrics["keepers"]
