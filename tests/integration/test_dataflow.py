"""Dataflow's own runner builds each job, with --dry_run, where there is no network to submit it."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions
from apache_beam.portability import common_urns
from apache_beam.portability.api import beam_runner_api_pb2 as protos
from apache_beam.runners import pipeline_utils
from apache_beam.runners.dataflow import dataflow_runner
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner
from apache_beam.runners.dataflow.internal import apiclient
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.transforms.environments import EmbeddedPythonEnvironment
from apache_beam.version import __version__ as beam_version
from command import calibrate, read_rows, write_rows
from google.cloud import dataflow_v1beta3 as service
from streams import WINDOW, assert_as_expected, expected, make_rows

import fdstream
from fdstream.beam.shipping import write_wheel
from fdstream.cli import main
from fdstream.io.saves import read_save

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "pipelines" / "dataflow"
IMAGE = "registry.invalid/fdstream:1"
FROM_THE_LAUNCHER = {
    "runner": "DataflowRunner",
    "project": "test-project",
    "region": "europe-west1",
    "temp_location": "gs://bucket/temp",
    "job_name": "calibrate",
}
PUBSUB = {
    "input": "pubsub://test-project/scores",
    "output": "pubsub://test-project/calibrated",
    "timestamp": "none",
}
JOINED = PUBSUB | {
    "labels_input": "pubsub://test-project/labels",
    "id": "id",
    "horizon": "30d",
    "silence": "negative",
    "key": "model",
    "wait": "false",
    "metrics": "pubsub://test-project/metrics",
    "rejected": "pubsub://test-project/rejected",
    "models": "gs://bucket/models",
}


TEMPLATE = runpy.run_path(str(FOLDER / "main.py"))


def flags_of(parameters):
    return [f"--{name}={value}" for name, value in (FROM_THE_LAUNCHER | parameters).items()]


def command_line(parameters):
    return TEMPLATE["command_line"](flags_of(parameters))


@pytest.fixture
def build(server_folder, monkeypatch):
    """The job that the template's entry point would submit for these parameters."""
    jobs, run_pipeline = [], DataflowRunner.run_pipeline

    def recording(runner, *arguments, **options):
        result = run_pipeline(runner, *arguments, **options)
        jobs.append(result.job)
        return result

    monkeypatch.setattr(DataflowRunner, "run_pipeline", recording)

    def job_for(parameters):
        assert main(command_line(parameters | {"dry_run": "true"})) == 0
        pipeline_utils.validate_pipeline_graph(jobs[-1].proto_pipeline)
        return jobs[-1]

    return job_for


def in_image(parameters):
    return parameters | {"sdk_container_image": IMAGE, "sdk_location": "container"}


def leaves(job):
    transforms = job.proto_pipeline.components.transforms.values()
    return [transform for transform in transforms if not transform.subtransforms]


def stateful(job):
    """By name, each stateful step's payload and its input."""
    collections = job.proto_pipeline.components.pcollections
    steps = {
        step.unique_name: (protos.ParDoPayload.FromString(step.spec.payload), step.inputs)
        for step in leaves(job)
        if step.spec.urn == common_urns.primitives.PAR_DO.urn
    }
    return {
        name: (payload, collections[next(iter(inputs.values()))])
        for name, (payload, inputs) in steps.items()
        if payload.state_specs
    }


def coder_urns(job, coder_id):
    coder = job.proto_pipeline.components.coders[coder_id]
    return [coder.spec.urn, *(u for c in coder.component_coder_ids for u in coder_urns(job, c))]


def test_a_live_job_with_state_builds_and_needs_a_bucket(build, tmp_path, monkeypatch, capsys):
    parameters = in_image(JOINED | {"state": str(tmp_path), "save_every": "5m"})
    assert main(command_line(parameters | {"dry_run": "true"})) == 1
    assert "give a gs:// path" in capsys.readouterr().err
    monkeypatch.setattr("fdstream.cli.on_beam.refuse_worker_disks", lambda *_: None)
    job = build(parameters)
    (saver,) = (step for name, step in stateful(job).items() if "Save" in name)
    assert len(saver[0].timer_family_specs) == 2
    assert coder_urns(job, saver[1].coder_id)[1:] == ["beam:coder:bytes:v1"] * 2
    assert not list(tmp_path.iterdir())


def test_a_pubsub_job_uses_only_what_dataflow_supports(build):
    job = build(in_image(JOINED))
    assert job.proto.type_.name == "JOB_TYPE_STREAMING"
    (environment,) = job.proto_pipeline.components.environments.values()
    assert protos.DockerPayload.FromString(environment.payload).container_image == IMAGE
    assert job.proto_pipeline.ByteSize() < 10 * 2**20
    urns = [step.spec.urn for step in job.proto_pipeline.components.transforms.values()]
    assert urns.count(common_urns.composites.PUBSUB_READ.urn) == 2
    assert urns.count(common_urns.composites.PUBSUB_WRITE.urn) == 3

    assert {"Learn", "Serve", "Join"} <= {name.split("/")[1] for name in stateful(job)}
    for name, (payload, source) in stateful(job).items():
        assert source.is_bounded == protos.IsBounded.UNBOUNDED, name
        # An update is refused if a coder changes, as a pickled one may with any release.
        assert coder_urns(job, source.coder_id) == [
            f"beam:coder:{kind}:v1" for kind in ("kv", "bytes", "bytes")
        ], name
        kinds = {spec.WhichOneof("spec") for spec in payload.state_specs.values()}
        assert kinds <= {"bag_spec", "read_modify_write_spec"}, name


def test_a_second_launch_can_update_the_first(build):
    def names(job):
        timers = {n: list(payload.timer_family_specs) for n, (payload, _) in stateful(job).items()}
        return sorted(step.unique_name for step in leaves(job)), timers

    first, second = (build(in_image(JOINED | {"shards": shards})) for shards in (4, 32))
    assert names(first) == names(second)
    # A name with a line number in it would change with the next release.
    assert not [name for name in names(first)[0] if re.search(r"\.py:\d+", name)]


def test_a_kafka_job_reads_and_writes_with_beams_java_transforms(
    build, expansion_service, new_topic
):
    parameters = {"input": new_topic().uri, "output": new_topic().uri, "timestamp": "none"}
    job = build(in_image(parameters | {"expansion-service": expansion_service}))
    names = [step.unique_name for step in leaves(job)]
    assert any(name.startswith("ReadScores/Kafka/KafkaIO.Read") for name in names)
    assert any(name.startswith("WriteScores/Kafka/") and "KafkaWriter" in name for name in names)


def test_without_an_image_the_workers_are_sent_a_wheel(build, tmp_path):
    (environment,) = build(PUBSUB).proto_pipeline.components.environments.values()
    staged = b" ".join(artifact.role_payload for artifact in environment.dependencies)
    assert re.search(rb"fdstream-[\w.]+-py3-none-any\.whl", staged)


def test_the_wheel_installs_and_runs_apart_from_the_checkout(tmp_path):

    pip = [sys.executable, "-m", "pip", "install", "--no-index", "--no-deps", "--no-compile"]
    subprocess.run([*pip, "--target", tmp_path / "site", write_wheel(tmp_path)], check=True)
    code = "import fdstream.beam as module; print(module.__file__)"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path / "site", text=True)
    assert found.startswith(str(tmp_path))


def test_the_templates_files_agree_with_the_package(capsys):
    with pytest.raises(SystemExit):
        main(["calibrate", "--help"])
    flags = set(re.findall(r"--([\w-]+)", capsys.readouterr().out))
    parameters = json.loads((FOLDER / "metadata.json").read_text())["parameters"]
    names = {parameter["name"] for parameter in parameters}
    ours = {TEMPLATE["RENAMED"].get(name, name).replace("_", "-") for name in names}
    assert ours - flags == {"input"}
    assert not names & {*PipelineOptions([]).get_all_options(), "label"}
    assert set(JOINED) <= names

    dockerfile = (FOLDER / "Dockerfile").read_text()
    assert f"_sdk:{beam_version}\n" in dockerfile
    for sources in re.findall(r"^COPY ([^-].*) \S+$", dockerfile, re.M):
        assert all((ROOT / source).exists() for source in sources.split())


@pytest.mark.parametrize(
    "labels", [{"labels": '{"team": "ads"}'}, {"label": "team=ads"}, {"job_label": "team=ads"}]
)
def test_job_labels_go_to_dataflow_and_the_outcomes_labels_do_not(build, labels):
    job = build(in_image(labels | PUBSUB | {"label_column": "clicked"}))
    assert dict(job.proto.labels) == {"team": "ads"}
    assert {"--label=clicked", "--labels=pubsub://test-project/labels"} <= set(
        command_line(labels | JOINED | {"label_column": "clicked"})
    )


def test_the_templates_former_names_and_its_switches():
    given = {
        "input": "a",
        "label": "y",
        "labels": "gs://b/day=1",
        "wait": "False",
        "rerun": "false",
    }
    assert command_line(given)[1:5] == ["a", "--label=y", "--labels=gs://b/day=1", "--no-wait"]
    assert "--rerun" in set(command_line({"rerun": "true"})) - set(command_line(given))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["pubsub://p/s", "-o", "pubsub://p/t", "--label", "team=ads"], "--job_label=team=ads"),
        (["pubsub://p/s", "-o", "pubsub://p/t", "--labels", '{"a": "b"}'], "--job_label={"),
        (["gs://b/in.csv", "-o", "out/"], "--output: a Dataflow worker would write out/"),
        (["in.csv", "-o", "o.csv", "--report=r.html"], "--report needs the job's output"),
    ],
)
def test_what_would_be_lost_on_dataflow_is_refused(flags, message, build, capsys, monkeypatch):
    monkeypatch.setattr("fdstream.cli.path_checks.check_job", lambda *_: None)  # it lists gs://
    assert calibrate(*flags, *flags_of({"dry_run": "true"})) == 1
    assert message in capsys.readouterr().err


# The template's entry point, with the graph kept in a file in place of Cloud Storage.
LAUNCHER = """
import pathlib, runpy, sys
from apache_beam.options.pipeline_options import GoogleCloudOptions
from apache_beam.runners.dataflow.internal import apiclient

class Client:
    def __init__(self, *_): pass
    def create_job(self, job):
        pathlib.Path("graph").write_bytes(job.proto_pipeline.SerializeToString())

apiclient.DataflowApplicationClient = Client
GoogleCloudOptions._warn_if_soft_delete_policy_enabled = lambda *_: None  # it asks Cloud Storage
runpy.run_path(sys.argv.pop(1), run_name="__main__")
"""


def run_stored(graph):
    graph = protos.Pipeline.FromString(graph.SerializeToString())
    for environment in graph.components.environments.values():
        environment.CopyFrom(EmbeddedPythonEnvironment.default().to_runner_api(None))
    FnApiRunner().run_via_runner_api(graph, PipelineOptions([]))


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.fixture
def files(tmp_path):
    """Parameters for a job on files, whose output holds an earlier run's shard."""
    for name in ("in", "out/rows"):
        (tmp_path / name).mkdir(parents=True)
    rows = make_rows()
    write_rows(tmp_path / "in/a.jsonl", [*rows[:400], rows[0] | {"id": -1, "score": "high"}])
    write_rows(tmp_path / "in/b.jsonl", rows[400:])
    (tmp_path / "out/rows/calibrated-00007.jsonl").write_text("earlier")
    paths = {"input": tmp_path / "in", "output": tmp_path / "out/rows"}
    return in_image(paths | {"window": f"{WINDOW}s"})


def test_a_flex_template_job_publishes_after_its_launcher_has_gone(files, server_folder, tmp_path):
    out, rows = tmp_path / "out", make_rows()
    kept = {name: out / name for name in ("state", "models", "save_model")}
    parameters = files | kept | {"metrics": out / "m.jsonl", "template_location": "gs://bucket/job"}
    subprocess.run(
        [sys.executable, "-c", LAUNCHER, FOLDER / "main.py", *flags_of(parameters)],
        cwd=tmp_path,
        env=os.environ | {"FLEX_TEMPLATE_PYTHON_PY_FILE": "main.py"},
        check=True,
    )
    assert [path.name for path in out.rglob("*.*")] == ["calibrated-00007.jsonl"]
    write_rows(tmp_path / "in/arrives-after-the-launch.jsonl", rows[:5])
    run_stored(graph := protos.Pipeline.FromString((tmp_path / "graph").read_bytes()))

    rejected, *shards = sorted((out / "rows").iterdir())
    assert [shard.name for shard in shards] == [f"calibrated-0000{n}.jsonl" for n in (0, 1)]
    assert_as_expected([row for shard in shards for row in read_rows(shard)], expected(rows))
    assert [row["id"] for row in read_rows(rejected)] == [-1]
    assert sum(row["rows"] for row in read_rows(out / "m.jsonl")) == len(rows)
    assert fdstream.load(out / "save_model") == fdstream.LatestModel(out / "models").model
    assert read_save(str(out / "state")).as_of >= rows[-1]["timestamp"] * 1e6
    assert not list(out.rglob(".*"))

    before = contents(out)
    with pytest.raises(Exception, match="a stored job that has already run"):
        run_stored(graph)
    assert contents(out) == before


def test_a_classic_template_runs_again_only_on_the_same_files(files, build, tmp_path):
    graph = build(files).proto_pipeline
    run_stored(graph)
    before = contents(tmp_path / "out")
    run_stored(graph)
    assert contents(tmp_path / "out") == before
    write_rows(tmp_path / "in/c.jsonl", make_rows(5))
    with pytest.raises(Exception, match=r"c\.jsonl has appeared, changed or gone"):
        run_stored(graph)
    assert {path: contents(tmp_path / "out")[path] for path in before} == before


def test_a_stored_job_fails_if_every_row_is_rejected(files, build, tmp_path):
    for path in (tmp_path / "in").iterdir():
        write_rows(path, [row | {"score": None} for row in make_rows(5)])
    before = contents(tmp_path / "out")
    with pytest.raises(Exception, match=r"every row was rejected: score is .*\(10\)"):
        run_stored(build(files | {"metrics": tmp_path / "out/m.csv"}).proto_pipeline)
    assert contents(tmp_path / "out") == before


def traceback_of(error):
    return f'Traceback (most recent call last):\n  File "a.py", line 1\n{error}\n'


@pytest.mark.parametrize(
    ("states", "error", "code", "message"),
    [
        (["UPDATED"], "", 0, "The job was updated"),
        (["DRAINING"] * 200 + ["DRAINED"], "", 0, "The job was drained"),
        (["CANCELLED"], "", 1, "fdstream: error: the job was cancelled"),
        (["CANCELLING"] * 51 + ["CANCELLED"], "", 1, "fdstream: error: the job was cancelled"),
        (["FAILED"], "Workflow failed. Causes: no quota", 1, "Causes: no quota"),
        (["FAILED"], traceback_of("MemoryError: full"), 1, "the job failed: MemoryError: full"),
        (
            ["FAILED"],
            traceback_of("fdstream._base.errors.InputError: why"),
            1,
            "fdstream: error: why",
        ),
    ],
)
def test_the_waiting_command_says_how_the_job_ended(
    states, error, code, message, server_folder, monkeypatch, capsys
):
    """Beam's own waiting, against a stand-in for the service that goes through these states."""
    coming = ["RUNNING"] * 3 + states

    class Client:
        def __init__(self, *_):
            pass

        def get_job(self, _):
            state = coming.pop(0) if len(coming) > 1 else coming[0]
            return service.Job(id="1", current_state=f"JOB_STATE_{state}")

        create_job = get_job

        def list_messages(self, *_, **__):
            found = service.JobMessage(message_text=error, message_importance="JOB_MESSAGE_ERROR")
            return [found] if error else [], None

    monkeypatch.setattr(apiclient, "DataflowApplicationClient", Client)
    monkeypatch.setattr(GoogleCloudOptions, "_warn_if_soft_delete_policy_enabled", lambda *_: None)
    monkeypatch.setattr(dataflow_runner, "time", SimpleNamespace(sleep=lambda _: None))
    assert main(command_line(in_image(PUBSUB))) == code
    assert message in capsys.readouterr().err.splitlines()[-1]
