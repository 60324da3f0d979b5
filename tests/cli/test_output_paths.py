"""Outputs that cannot be written, or that would be read back, are refused before any work."""

import os
import stat
import sys
import tempfile
from pathlib import Path

import pytest
from command import calibrate, read_rows, write_rows
from streams import make_rows

import fdstream
from fdstream import storage
from fdstream.cli import calibrate as command
from fdstream.cli import main
from fdstream.io.files import Files

ON_BEAM = ["--runner", "FnApiRunner"]
RUNNERS = pytest.mark.parametrize("runner", [[], ON_BEAM], ids=["own", "Beam"])
BAD_ROW = {"score": "high", "label": 1, "timestamp": 1_700_000_000}
SECRET = "?sasl.password=hunter2"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("in", "taken.jsonl"):
        os.mkdir(name)
    write_rows(Path("in/a.jsonl"), make_rows(20))
    Path("file").write_text("mine")
    os.symlink("loop", "loop")
    os.symlink("in", "linked")
    fdstream.fit([1, 2, 3, 4], [0, 1, 0, 1]).save("model.json")


@pytest.fixture
def jobs(monkeypatch):
    """The jobs that passed the checks. None is run."""
    started = []
    monkeypatch.setattr(command, "_run", lambda job, *_: started.append(job))
    return started


@pytest.fixture
def refusal(jobs, capsys):
    def message(*words):
        before = contents()
        assert main(list(words)) == 1
        assert not jobs and contents() == before
        error = capsys.readouterr().err
        assert "hunter2" not in error
        return error

    return message


@pytest.fixture
def redirect(monkeypatch):
    files = []

    def to_file(stream, path):
        files.append(open(path, "r" if stream == "stdin" else "a"))  # noqa: SIM115
        monkeypatch.setattr(sys, stream, files[-1])

    yield to_file
    for file in files:
        file.close()


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


JOBS = {
    "backfill": ["in/a.jsonl"],
    "live": ["watch://in"],
    "backfill on Beam": ["in/a.jsonl", *ON_BEAM],
    "live on Beam": ["watch://in", "--runner", "PrismRunner"],
}
NOWHERE = ["file/x.jsonl", "loop/x.jsonl", f"new/{'x' * 300}.jsonl", "", f"no://h/x.jsonl{SECRET}"]
if sys.platform == "linux":
    NOWHERE.append("/proc/new/x.jsonl")  # unwritable even for root
NO_ROWS = [*NOWHERE, "taken.jsonl", "x.xlsx", "file", "watch://in", "kafka://h"]
NO_FILE = [*NOWHERE, "taken.jsonl", "new/", "-", f"kafka://h/t{SECRET}"]
NO_FOLDER = [*NOWHERE, "file", "-", f"kafka://h/t{SECRET}"]


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    ("flag", "paths"),
    [
        *((flag, NO_ROWS) for flag in ("-o", "--metrics", "--rejected")),
        ("--save-model", NO_FILE),
        *((flag, NO_FOLDER) for flag in ("--state", "--models")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_path_is_refused_by_its_flag(job, flag, paths, refusal):
    others = ["-o", "new/o.jsonl", "--models", "new/models"]
    for path in paths:
        assert f" {flag}: " in refusal("calibrate", *JOBS[job], *others, flag, path), path


@pytest.mark.parametrize("path", NO_FILE, ids=range(len(NO_FILE)))
def test_the_other_commands_check_their_paths(path, refusal):
    assert " --report: " in refusal("calibrate", "in", "-o", "o.csv", "--report", path)
    assert " -o: " in refusal("report", "in", "-o", path)
    if path in NOWHERE:
        apply = ["apply", "in", "--model", "model.json", "-o", "o.csv"]
        assert " --rejected: " in refusal(*apply, "--rejected", path)


def test_standard_input_is_not_read_before_the_checks(refusal, redirect):
    redirect("stdin", "in/a.jsonl")
    refusal("calibrate", "-", "-o", "o.parquet", "--state", "file")
    refusal("apply", "-", "-o", "o.xlsx", "--model", "model.json")
    assert sys.stdin.buffer.tell() == 0


def test_a_path_that_only_a_cluster_writes_is_not_tried_here(jobs):
    words = ["kafka://h:1/in", "-o", "-", "--runner", "PortableRunner", "--models", "/proc/new"]
    assert calibrate(*words) == 0
    assert calibrate(*words, "--environment_type=LOOPBACK") == 1


def test_a_live_job_makes_its_folder_of_models_at_once(jobs):
    assert calibrate("watch://in", "-o", "-", "--models", "new/models") == 0
    assert os.listdir("new/models") == []


@pytest.mark.parametrize(
    "flags",
    [
        "--metrics ./o.csv",
        "--metrics o.csv.rejected.jsonl",
        "--state o.csv",
        "--models o.csv/models",
        "--save-model new --metrics new/m.csv",
        "--save-model new/latest.json --models new",
    ],
)
def test_outputs_may_not_collide(flags, refusal):
    assert "two outputs" in refusal("calibrate", "in", "-o", "o.csv", *flags.split())


@pytest.mark.parametrize(
    "words",
    [
        "watch://in -o in/o.jsonl",
        "watch://in/ -o linked/new/o.jsonl",
        "watch://linked -o - --rejected in/r.jsonl",
        "watch://in -o - --metrics in/m.jsonl --runner PrismRunner",
        "watch://in -o - --models in/models",
        "watch://in -o - --state in/state --format jsonl",
        "- --labels watch://in --id id --horizon 1h --silence unknown -o in/o.jsonl",
        "in -o in/o.csv",
        "in -o in/out/",
        "in -o o.csv --save-model in/model.json",
        "in/*.jsonl -o in/o.jsonl",
        "i? -o in/new/o.csv",
        "l*d/*.jsonl -o o.csv --rejected in/r.jsonl",
        "in/**/*.jsonl -o in/new/out/",
        "in/* -o o.csv --report in/r.html",
        "in/a.jsonl -o o.csv --save-model model.json --warm-start model.json",
        f"kafka://a:1,b:2/t{SECRET} -o kafka://b:2,a:1/t",
        f"kafka://LOCALHOST/t -o - --rejected kafka://127.0.0.1:9092/t{SECRET}",
        f"kafka://a:1/t{SECRET} -o kafka://a:1/t{SECRET}",
        "kafka://a:1/t?bootstrap.servers=b:2 -o kafka://b:2/t",
    ],
)
def test_an_output_that_would_be_read_is_refused(words, refusal):
    assert "also an input" in refusal("calibrate", *words.split())


@pytest.mark.parametrize(
    "words",
    [
        "watch://in -o in/_out/o.jsonl --metrics in/.m.jsonl --state in/state",
        "watch://in -o in-out/o.jsonl",
        "in/*.jsonl -o in/o.csv --metrics in/new/m.jsonl --rejected in/_r.jsonl",
        "in -o o.csv --report in/r.html",
        "in/a.jsonl -o out --state out --models out --metrics out/_m.csv",
        "in/a.jsonl --labels in/a.jsonl --id id --horizon 1h --silence unknown -o o.csv",
        "kafka://a:1/t -o kafka://b:1/t --rejected kafka://a:1/u",
    ],
)
def test_an_output_that_would_be_passed_over_is_allowed(words, jobs):
    assert calibrate(*words.split()) == 0
    assert len(jobs) == 1


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_in_a_watched_folder_counts(link, refusal):
    Path("o.jsonl").touch()
    link(os.path.abspath("o.jsonl"), "in/b.jsonl")
    assert "also an input" in refusal("calibrate", "watch://in", "-o", "o.jsonl")


@pytest.mark.parametrize(
    ("words", "streams"),
    [
        ("calibrate - -o in/a.jsonl", {"stdin": "in/a.jsonl"}),
        ("calibrate - -o linked/a.jsonl --format csv", {"stdin": "in/a.jsonl"}),
        ("calibrate - -o -", {"stdin": "in/a.jsonl", "stdout": "in/a.jsonl"}),
        ("calibrate in/a.jsonl -o -", {"stdout": "in/a.jsonl"}),
        ("calibrate watch://in -o -", {"stdout": "in/o.jsonl"}),
        ("apply - -o in/a.jsonl --model model.json", {"stdin": "in/a.jsonl"}),
        ("apply in -o o.csv --rejected model.json --model model.json", {}),
    ],
)
def test_a_redirected_stream_is_known_by_its_file(words, streams, refusal, redirect):
    for stream, path in streams.items():
        redirect(stream, path)
    assert "also an input" in refusal(*words.split())


def test_dead_letters_on_standard_error_may_not_be_watched(jobs, redirect):
    redirect("stderr", "in/log.jsonl")
    assert calibrate("watch://in", "-o", "o.jsonl") == 1
    assert calibrate("watch://in", "-o", "o.jsonl", "--rejected", "r.jsonl") == 0


def test_one_device_may_be_both_streams(jobs, redirect):
    redirect("stdin", os.devnull), redirect("stdout", os.devnull)
    assert calibrate("-", "-o", "-") == 0


@pytest.mark.parametrize(
    ("scores", "labels"),
    [
        ("watch://in", "watch://./linked/"),
        ("watch://.", "watch://in"),
        ("watch://in", "watch://."),
        ("watch://in", "in/*.jsonl"),
        (f"kafka://a:1,b:2/t{SECRET}", "kafka://b:2/t"),
    ],
)
def test_live_scores_and_labels_need_different_sources(scores, labels, refusal):
    flags = ["--labels", labels, "--id", "id", "--horizon", "1h", "--silence", "unknown"]
    assert "different sources" in refusal("calibrate", scores, "-o", "-", *flags)


def test_a_pattern_does_not_read_the_last_runs_rejected_rows(capsys):
    write_rows(Path("in/b.jsonl"), [BAD_ROW])
    for _ in range(2):
        assert calibrate("in/*.jsonl", "-o", "in/o.csv") == 0
        assert "21 in, 20 out" in capsys.readouterr().out
    assert Files(["in/*.rejected.jsonl"]).paths == ["in/o.csv.rejected.jsonl"]


def run(kind, *words):
    if kind == "apply":
        return main(["apply", *words, "--model", "model.json"])
    return calibrate(*words, *(ON_BEAM if kind == "Beam" else ()))


@pytest.mark.parametrize("kind", ["own", "Beam", "apply"])
def test_with_no_rejected_rows_only_the_default_file_is_removed(kind):
    stale = Path("o.csv.rejected.jsonl")
    stale.write_text("earlier")
    assert run(kind, "in", "-o", "o.csv", "--rejected", str(stale)) == 0
    assert stale.read_text() == "earlier"
    assert run(kind, "in", "-o", "o.csv") == 0
    assert not stale.exists()


@pytest.mark.parametrize("kind", ["own", "Beam", "apply"])
def test_rejected_rows_in_the_temporary_directory_are_private(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    write_rows(Path("in/b.jsonl"), [BAD_ROW])
    assert run(kind, "in", "-o", "-") == 0
    (path,) = tmp_path.glob("fdstream-*.rejected.jsonl")
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert read_rows(path)[0]["score"] == "high"


def test_checking_a_path_makes_nothing():
    before = contents()
    storage.check_writable("new/deep/state", folder=True)
    storage.check_writable("file", folder=False)
    assert contents() == before
