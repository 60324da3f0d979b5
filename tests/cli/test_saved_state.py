"""Stopping and continuing must equal one unbroken run."""

import struct
from datetime import UTC, datetime, timedelta

import pytest
from command import calibrate, lines_of, read_rows, through_pipe, write_rows
from conformance import apart
from streams import assert_as_expected, expected, make_rows

import fdstream
from fdstream.io.saves import latest_save, read_save, write_save

BEAM = ["--runner", "FnApiRunner"]


def run(folder, rows, *flags):
    assert calibrate(write_rows(folder / "in.jsonl", rows), "-o", folder / "out.jsonl", *flags) == 0
    return read_rows(folder / "out.jsonl")


@pytest.mark.parametrize("kinds", ["file file pipe", "pipe beam file", "beam pipe beam"])
def test_any_job_continues_from_any_save(kinds, tmp_path):
    rows = make_rows(1500, 12, keys=("a", "b"))
    rows = [row for row in rows if row["key"] == "a" or not 500 <= row["id"] < 1000]
    flags, found = ["--state", tmp_path / "state", "--label-delay", "25s", "--key", "key"], []
    for third, kind in enumerate(kinds.split()):
        part = [row for row in rows if row["id"] // 500 == third]
        if kind == "pipe":
            found += through_pipe(lines_of(part), *flags)[0]
        else:
            found += run(tmp_path, part, *flags, *(BEAM if kind == "beam" else []))
    assert_as_expected(found, expected(rows, lambda row: row["timestamp"] + 25, keyed=True))


@pytest.mark.parametrize("runner", [[], BEAM], ids=["own", "Beam"])
@pytest.mark.parametrize("silence", ["unknown", "negative"])
def test_pending_ids_and_cohorts_survive_and_do_not_mature_early(silence, runner, tmp_path):
    scores, labels = apart(make_rows(1500, 12))
    labels = [label for label in labels if label["label"] or silence == "unknown"]
    file = tmp_path / "labels.jsonl"
    flags = [
        "--labels",
        write_rows(file, labels),
        "--id",
        "id",
        "--horizon",
        "30s",
        "--silence",
        silence,
    ]
    unbroken, found = run(tmp_path, scores, *flags), []
    for is_early in (True, False):
        cut = scores[800]["timestamp"]
        write_rows(file, [row for row in labels if (row["timestamp"] < cut) == is_early])
        part = [row for row in scores if (row["timestamp"] < cut) == is_early]
        found += run(tmp_path, part, *flags, "--state", tmp_path / "state", *runner)
    assert len(found) == len(unbroken)
    for row, wanted in zip(found, unbroken, strict=True):
        assert row == pytest.approx(wanted, abs=1e-9)


def test_rows_that_a_save_holds_are_scored_again_but_not_learned_again(tmp_path):
    rows, state = make_rows(), ["--state", tmp_path / "state"]
    run(tmp_path, rows[:500], *state)
    wanted = expected(rows)
    assert_as_expected(
        run(tmp_path, rows[300:], *state), {at: wanted[at] for at in range(300, 900)}
    )


def test_a_poisoned_stretch_is_undone_from_an_earlier_save(tmp_path, capsys):
    rows, state = make_rows(1200, 12, start=0), tmp_path / "state"
    bad = [row["id"] for row in rows if 60 <= row["timestamp"] < 80]
    poisoned = [{**row, "label": 1} if row["id"] in bad else row for row in rows]
    run(tmp_path, poisoned, "--state", state, "--save-every", "0s", "--time-format", "s")
    flags = ["--ignore-labels", "1970-01-01T00:01/1970-01-01T00:01:20", "--time-format", "s"]
    assert calibrate(tmp_path / "in.jsonl", "-o", tmp_path / "o.csv", "--state", state, *flags) == 1
    assert "start from an earlier save" in capsys.readouterr().err
    (earlier,) = state.glob("*as-of_19700101T000050Z.partial.fdstate")
    clean = [{**row, "label": None} if row["id"] in bad else row for row in rows]
    assert_as_expected(run(tmp_path, poisoned, "--warm-start", earlier, *flags), expected(clean))


def test_one_absurd_time_does_not_spoil_the_save(tmp_path):
    rows, state = make_rows(), ["--state", tmp_path / "state"]
    first = run(tmp_path, [*rows[:500], {**rows[0], "id": -1, "timestamp": 9e10}], *state)
    assert_as_expected(first[:-1] + run(tmp_path, rows[500:], *state), expected(rows))


def test_input_from_long_before_the_save_is_refused(tmp_path, capsys):
    run(tmp_path, make_rows(), "--state", tmp_path / "state")
    old = write_rows(tmp_path / "old.jsonl", make_rows(start=1_600_000_000))
    assert calibrate(old, "-o", tmp_path / "o.csv", "--state", tmp_path / "state") == 1
    assert "most of the input is older" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("spoil", "flags", "cause"),
    [
        (lambda data: data[:-9], [], "truncated"),
        (lambda data: b"", [], "not an fdstream save"),
        (lambda data: b"\x80\x04cos\nsystem\n.", [], "not an fdstream save"),
        (lambda data: fdstream.ScoreSketch().to_bytes(), [], "not a save"),
        (lambda data: data[:4] + struct.pack("<H", 99) + data[6:], [], "upgrade fdstream"),
        (bytes, ["--key", "key"], "key was None and is now key"),
        (bytes, ["--score", "id"], "the score column was score and is now id"),
        (bytes, ["--positive", "0"], "positive was 1 and is now 0"),
        (bytes, ["--energy", "rank"], "energy was learned and is now rank"),
    ],
)
def test_a_save_that_cannot_be_used_says_why(spoil, flags, cause, tmp_path, capsys):
    run(tmp_path, make_rows(50), "--state", tmp_path / "state")
    (save,) = (tmp_path / "state").iterdir()
    save.write_bytes(spoil(save.read_bytes()))
    assert (
        calibrate(tmp_path / "in.jsonl", "-o", tmp_path / "o.csv", "--state", save.parent, *flags)
        == 1
    )
    assert cause in capsys.readouterr().err


def test_old_saves_are_thinned_and_other_files_left(tmp_path):
    run(tmp_path, make_rows(20), "--state", tmp_path / "first")
    save, start = read_save(str(tmp_path / "first")), datetime(2026, 1, 1, tzinfo=UTC)
    for step in range(5 * 48):
        newest = write_save(str(tmp_path), save, start + step * timedelta(minutes=30))
    assert latest_save(str(tmp_path)) == newest
    assert len(list(tmp_path.glob("*.fdstate"))) in range(3 + 48, 3 + 48 + 12)
    assert len(list(tmp_path.glob("0000000001_*"))) == len(list(tmp_path.glob("first/*"))) == 1
    assert (tmp_path / "in.jsonl").exists()
