"""The last steps of a run over files on a runner: their order, their retries and their failures."""

import stat

import apache_beam as beam
import pyarrow as pa
import pytest
from command import calibrate, read_rows, write_rows
from conformance import apart
from streams import make_rows

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.cli import beam_publish, on_beam
from fdstream.io.drafts import Drafts
from fdstream.io.options import FileOptions
from fdstream.io.output import Output

BEAM = ["--runner", "FnApiRunner"]


@pytest.fixture
def run(tmp_path):
    """Runs a job that writes one of everything, over an earlier run's output."""
    rows = make_rows(300)
    source = write_rows(tmp_path / "in.jsonl", [*rows, rows[0] | {"score": "high"}])
    (tmp_path / "o.jsonl").write_text("earlier")
    flags = [f"--{name}={tmp_path / name}" for name in ("state", "models", "save-model")]
    flags += ["-o", tmp_path / "o.jsonl", "--metrics", tmp_path / "m.csv"]
    return lambda *more: calibrate(source, *flags, *BEAM, *more)


def names(folder):
    return {path.name for path in folder.iterdir() if path.is_file() or list(path.iterdir())}


def test_nothing_is_published_if_any_other_step_fails(run, tmp_path, monkeypatch, capsys):
    def refuse(_):
        raise InputError("a late check")

    def publish(out, written, *more):
        late = written
        for step in range(3):  # further from the source than the publishing would be
            late |= f"Delay{step}" >> beam.Reshuffle()
        _ = late | beam.Map(refuse)
        beam_publish.publish(out, written, *more)

    monkeypatch.setattr("fdstream.cli.beam_files.publish", publish)
    assert run() == 1
    assert "error: a late check" in capsys.readouterr().err
    assert names(tmp_path) == {"in.jsonl", "o.jsonl"}
    assert (tmp_path / "o.jsonl").read_text() == "earlier"


def test_models_and_the_save_wait_for_the_output(run, tmp_path, monkeypatch, capsys):
    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(storage, "rename", full)
    assert run() == 1
    assert "No space left" in capsys.readouterr().err
    assert names(tmp_path) == {"in.jsonl", "o.jsonl"}


def test_each_step_may_be_retried(run, tmp_path, monkeypatch):
    def twice(step):
        return lambda *given, **named: [step(*given, **named) for _ in range(2)][-1]

    for name in ("_publish_output", "_finish"):
        monkeypatch.setattr(beam_publish, name, twice(getattr(beam_publish, name)))
    assert run() == 0
    assert len(read_rows(tmp_path / "o.jsonl")) == 300
    assert len(list((tmp_path / "state").iterdir())) == 1
    assert not list(tmp_path.glob(".*"))


def test_a_file_keeps_its_link_and_its_permissions(tmp_path):
    (target := tmp_path / "target").touch(0o600)
    (tmp_path / "o.jsonl").symlink_to(target)
    drafts = Drafts(Output(str(tmp_path / "o.jsonl")), parts=3)
    with drafts.open(0) as writer:
        writer.write(batch_of(1))
    drafts.publish()
    assert (read_rows(target), stat.S_IMODE(target.stat().st_mode)) == ([{"n": 1}], 0o600)


def batch_of(number):
    return pa.record_batch({"n": [number]})


def written(folder):
    drafts = Drafts(Output(f"{folder}/", options=FileOptions(format="jsonl")), parts=3)
    for number in range(3):
        with drafts.open(number) as writer:
            writer.write(batch_of(number))
    return drafts


def test_publishing_goes_on_from_a_failure_and_clears_abandoned_drafts(tmp_path, monkeypatch):
    abandoned, drafts, rename = written(tmp_path), written(tmp_path), storage.rename
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "rename", lambda a, b: 1 / 0 if "00002" in b else rename(a, b))
        drafts.publish()
    drafts.publish()
    drafts.remove(of_every_run=True)
    assert [read_rows(path) for path in sorted(tmp_path.iterdir())] == [
        [{"n": n}] for n in range(3)
    ]
    with pytest.raises(InputError, match="are missing"):
        abandoned.publish()


def test_a_file_on_a_disk_that_only_the_workers_have_is_noticed(run, tmp_path, monkeypatch, capsys):
    def elsewhere(*given, run=on_beam.run, **named):
        counts = run(*given, **named)
        (tmp_path / "save-model").write_text("an earlier model")
        return counts

    monkeypatch.setattr(on_beam, "run", elsewhere)
    assert run() == 1
    assert "--save-model must be on storage that both" in capsys.readouterr().err


def test_a_run_fails_if_every_label_is_rejected(tmp_path, capsys):
    scores, labels = apart(make_rows(20))
    labels = write_rows(tmp_path / "l.jsonl", [label | {"label": None} for label in labels])
    join = ["--labels", labels, "--id=id", "--horizon=1m", "--silence=unknown"]
    source = write_rows(tmp_path / "s.jsonl", scores)
    assert calibrate(source, "-o", tmp_path / "o.csv", *join, *BEAM) == 1
    assert "every label was rejected" in capsys.readouterr().err
    assert names(tmp_path) == {"l.jsonl", "s.jsonl"}


def test_a_dry_run_writes_nothing_on_a_runner_that_has_none(run, tmp_path):
    assert run("--dry_run=true") == 0
    assert names(tmp_path) == {"in.jsonl", "o.jsonl"}


@pytest.mark.parametrize(
    ("runner", "flags", "version"),
    [("FlinkRunner", [], "1.20"), ("flink", [], "1.20"), ("flink", ["--flink_version=2.0"], "2.0")],
)
def test_flink_is_the_tested_version_unless_another_is_named(runner, flags, version):
    assert on_beam.new_pipeline(runner, flags).options.get_all_options()["flink_version"] == version


def test_a_join_s_save_on_the_bundle_based_runner_can_be_continued(tmp_path):
    rows = make_rows(600)
    join = ["--id=id", "--label-delay=0s", "--labels", write_rows(tmp_path / "labels.jsonl", rows)]
    for night, runner in enumerate([["--runner=BundleBasedDirectRunner"], []]):
        source = write_rows(tmp_path / "in.jsonl", rows[300 * night : 300 * (night + 1)])
        flags = ["-o", tmp_path / "o.jsonl", "--state", tmp_path / "state", *join, *runner]
        assert calibrate(source, *flags) == 0
    assert calibrate(write_rows(tmp_path / "in.jsonl", rows), "-o", tmp_path / "whole.jsonl") == 0
    found, wanted = (read_rows(tmp_path / name)[-300:] for name in ("o.jsonl", "whole.jsonl"))
    assert wanted[-1]["probability"] is not None
    assert [row["probability"] for row in found] == pytest.approx(
        [r["probability"] for r in wanted]
    )
