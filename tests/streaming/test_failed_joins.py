"""A join that matches almost nothing stops the run, unless that can be ordinary."""

import re
import uuid

import numpy as np
import pyarrow as pa
import pytest
from command import lines_of, through_pipe, write_rows
from nights import DAY, HOUR, START, YEAR_9999

import fdstream
from fdstream.cli import main
from fdstream.local.tables import run_table
from fdstream.settings import Settings

COUNT = 2000
SETTINGS = {"id": "id", "label": "none", "horizon": "2h", "silence": "negative", "window": "1d"}
LONG = np.random.default_rng(0).integers(1.2e18, 1.3e18, COUNT).tolist()


def random_id(number):
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(number)))


def table(numbers=range(COUNT), spell=str, after=0):
    """Event n is at n / COUNT of the first day."""
    times = [START + number * DAY // COUNT + after for number in numbers]
    columns = {"timestamp": pa.array(times, pa.int64()), "score": [0.5] * len(times)}
    return pa.table({"id": pa.array(map(spell, numbers), pa.string()), **columns})


def warnings_of(scores, labels, folder=None, **more):
    settings = Settings(separate_labels=True, late_files=bool(folder), **SETTINGS | more)
    return run_table(scores, settings, labels, folder and str(folder))[1].warnings


@pytest.mark.parametrize("undated", [False, True])
@pytest.mark.parametrize(
    ("of_score", "of_label"),
    [
        ("A-{}".format, "a{}".format),
        ("{:06}".format, str),
        (lambda n: str(LONG[n]), lambda n: f"{LONG[n]:.5E}"),
        (lambda n: str(LONG[n]), lambda n: f"{float(LONG[n]):.0f}"),
        (random_id, lambda n: random_id(n).upper()),
        ("order-{}".format, "user-{}".format),
        (str, lambda n: f"x{n}" if n % 400 else str(n)),
    ],
    ids=["case", "zeros", "spreadsheet", "float", "upper case", "prefix", "a few match"],
)
def test_ids_that_are_written_differently(of_score, of_label, undated):
    scores, labels = table(spell=of_score), table(spell=of_label, after=60)
    more = {"horizon": "30d"} | ({"label_delay": "1m"} if undated else {})
    with pytest.raises(fdstream.InputError, match="do not join") as error:
        warnings_of(scores, labels.select(["id"]) if undated else labels, **more)
    score_id, label_id = re.findall("is '(.*?)'", str(error.value))
    assert score_id in scores["id"].to_pylist() and label_id in labels["id"].to_pylist()


@pytest.mark.parametrize(
    ("of_score", "of_label", "step"),
    [(random_id, lambda n: random_id(-n - 1), 1), (str, lambda n: str(10**6 + n), 10)],
)
def test_the_wrong_column(of_score, of_label, step):
    scores, labels = table(spell=of_score), table(range(0, COUNT, step), of_label)
    with pytest.raises(fdstream.InputError, match="a score's id is"):
        warnings_of(scores, labels)
    # With a longer horizon they can be labels of earlier scores.
    assert "a score's id is" in warnings_of(scores, labels, horizon="30d")[0]


@pytest.mark.parametrize(("after", "advice"), [(3 * HOUR, "lengthen"), (-900 * DAY, "; check")])
def test_ids_that_match_at_the_wrong_times(after, advice):
    with pytest.raises(fdstream.InputError, match=f"ids match.*horizon of 2h.*{advice}"):
        warnings_of(table(), table(range(0, COUNT, 5), after=after))


ORDINARY = {
    "sampled scores": (range(0, COUNT, 100), range(COUNT)),
    "sampled scores and rare positives": (range(0, COUNT, 10), range(0, COUNT, 11)),
    "a few labels for other scores": (range(0, COUNT, 2), range(1, COUNT, 200)),
    "no labels": (range(COUNT), []),
    "labels a night early": (range(COUNT), range(COUNT + 200, 2 * COUNT)),
    "labels twice": (range(COUNT), [*range(0, COUNT, 9)] * 2),
}


@pytest.mark.parametrize("case", ORDINARY)
def test_ordinary_joins_pass(case):
    assert warnings_of(*map(table, ORDINARY[case])) == []


def test_labels_that_are_not_yet_known_pass():
    assert warnings_of(table(), table(after=YEAR_9999 - START), time_format="s") == []


def test_labels_of_many_models_pass():
    labels = table(spell=lambda n: f"other-{n}" if n % 20 else str(n))
    assert warnings_of(table(), labels) == []


def test_zeros_that_only_most_ids_have_warn():
    numbers = range(1200)
    assert "a score's id is" in warnings_of(table(numbers, "{:04}".format), table(numbers))[0]


def test_a_first_night_of_older_labels_only_warns():
    scores, labels = table(spell=lambda n: str(10_000 + n)), table(spell="{:05}".format)
    with pytest.warns(fdstream.CalibrationWarning) as caught:
        fdstream.calibrate(scores, labels=labels, **SETTINGS | {"horizon": "30d"})
    assert any(re.search(r"'1\d{4}'.*'0\d{4}'", str(each.message)) for each in caught)


def test_labels_for_a_late_file_of_scores_only_warn(tmp_path):
    for day, labelled in ((0, 0), (2, 1)):
        scores, labels = (range(at * COUNT, (at + 1) * COUNT) for at in (day, labelled))
        labels = table(labels, random_id, after=(day - labelled) * DAY)
        found = warnings_of(table(scores, random_id), labels, tmp_path, horizon="2d")
        assert len(found) == bool(day)


@pytest.mark.parametrize("runner", [[], ["--runner=FnApiRunner"]])
def test_a_night_that_stops_matching_replaces_nothing(runner, tmp_path, capsys):
    out = tmp_path / "out"

    def run(day, of_label, *flags):
        numbers = range(day * COUNT, (day + 1) * COUNT, 5)
        scores = write_rows(tmp_path / "s.jsonl", table(numbers, random_id).to_pylist())
        labels = write_rows(tmp_path / "l.jsonl", table(numbers[::3], of_label).to_pylist())
        flags += tuple(f"--{name}={value}" for name, value in SETTINGS.items())
        paths = [f"--labels={labels}", f"--output={out}/o.jsonl", f"--state={out}/state"]
        code = main(["calibrate", str(scores), *paths, *flags, "--horizon=30d"])
        return code, {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    code, files = run(0, random_id)
    assert code == 0
    code, after = run(1, lambda n: random_id(-n), *runner)
    assert code != 0 and after == files
    assert "a score's id is" in capsys.readouterr().err


def test_a_live_job_says_so_and_goes_on(tmp_path):
    scores = table(range(60), "A-{}".format).to_pylist()
    labels = write_rows(tmp_path / "l.jsonl", table(range(60), "a{}".format).to_pylist())
    flags = ["--labels", labels, "--id=id", "--label=none", "--horizon=2h", "--silence=negative"]
    rows, errors = through_pipe(lines_of(scores), *flags)
    assert len(rows) == 60
    assert len(re.findall(r"id is 'A-\d+' and a label's is 'a\d+'", errors)) == 2  # log, summary


def test_overdue_labels_only_warn_once_the_join_has_worked(tmp_path):
    first, second = range(COUNT), range(COUNT, 2 * COUNT)
    assert warnings_of(table(first), table(first), tmp_path) == []
    (warning,) = warnings_of(table(second), table(range(300), after=DAY), tmp_path)
    assert "not within the horizon" in warning
