"""A job that runs every night, on files that come late, twice or mistyped."""

import json
import time
import warnings

import numpy as np
import pyarrow as pa
import pytest
from command import write_rows
from nights import (
    DAY,
    HOUR,
    JOINED,
    START,
    YEAR,
    YEAR_9999,
    Nights,
    day_of,
    on_day,
    positives_apart,
    predicted_over_true,
    probabilities,
    traffic,
    unbroken,
)

import fdstream
from fdstream.cli import main
from fdstream.io.saves import read_save

ROWS = traffic(4, per_day=1000)
FEW_WINDOWS = {"window": "6h"}
"""For tests in which the number of windows is not the point: each costs a fit."""
every_kind = pytest.mark.parametrize("kind", Nights.KINDS)
on_files = pytest.mark.parametrize("kind", ["python", "beam"])


def assert_same(rows, wanted):
    found = probabilities(rows)
    assert any(found.values())
    assert found == pytest.approx({id: wanted[id] for id in found}, abs=1e-9)


def with_labels_late(nights, kind, days, longest):
    """Half of the labels are in the file of one or two nights after their own date."""
    scores, labels = positives_apart(traffic(days, per_day=600), longest)
    due = [day_of(label) + max(label["id"] % 4 - 1, 0) for label in labels]
    found = []
    for day in range(days):
        tonight = [label for label, at in zip(labels, due, strict=True) if at == day]
        found += nights.run(kind, on_day(scores, day), labels=tonight)
    return found, scores, labels


def test_labels_that_come_nights_late_are_learned(tmp_path):
    nights = Nights(tmp_path, **JOINED, **FEW_WINDOWS)
    found, scores, labels = with_labels_late(nights, "files", 8, longest=DAY)
    assert_same(found, unbroken(scores, labels, **JOINED, **FEW_WINDOWS))


def test_cohorts_wait_for_labels_that_are_delivered_past_the_horizon(tmp_path):
    nights = Nights(tmp_path, **JOINED | {"horizon": "2h", "window": "2h"})
    found, _, _ = with_labels_late(nights, "python", 16, longest=HOUR)
    assert predicted_over_true(found[-2400:]) == pytest.approx(1, abs=0.1)
    last = [row for row in nights.metrics if row["judged"]][-48:]
    assert np.mean([row["prevalence"] for row in last]) > 0.27


@pytest.mark.parametrize("empty_night", Nights.KINDS)
def test_a_label_file_that_is_a_night_late_is_no_outage(empty_night, tmp_path):
    scores, labels = positives_apart(traffic(8, per_day=600))
    nights, found = Nights(tmp_path, **JOINED, **FEW_WINDOWS), []
    for day in range(8):
        days = {2: [], 3: [2, 3]}.get(day, [day])
        tonight = [label for label in labels if day_of(label) in days]
        found += nights.run(
            "python" if tonight else empty_night, on_day(scores, day), labels=tonight
        )
    assert_same(found, unbroken(scores, labels, **JOINED, **FEW_WINDOWS))


@pytest.mark.parametrize("ahead", [YEAR, 75 * YEAR])
@pytest.mark.parametrize("id", ["id", None])
def test_one_label_far_ahead_changes_nothing(id, ahead, tmp_path):
    scores, labels = positives_apart(ROWS, HOUR)
    labels = [scores[label["id"]] | {"known": label["timestamp"]} for label in labels]
    settings = JOINED | FEW_WINDOWS | {"id": id, "horizon": "6h", "label_time": "known"}
    nights, found = Nights(tmp_path, **settings), []
    for day in range(4):
        tonight = [label for label in labels if (label["known"] - START) // DAY == day]
        wrong = [scores[7] | {"known": START + ahead}] * (day == 0)
        found += nights.run("python", on_day(scores, day), labels=tonight + wrong)
    assert_same(found, unbroken(scores, labels, **settings))


@every_kind
def test_rows_with_wrong_times_are_scored_and_move_no_save(kind, tmp_path):
    first = on_day(ROWS, 0)
    times = [START + DAY + 5 * HOUR + 1800] * 3 + [YEAR_9999] * 8 + [START + YEAR] * 6
    wrong = [first[at] | {"id": -at - 1, "timestamp": each} for at, each in enumerate(times)]
    early = [first[0] | {"id": -99, "timestamp": START - YEAR}] * 3
    nights = Nights(tmp_path)
    found = nights.run(kind, wrong[-6:] + early + first + wrong[:-6])
    assert len(found) == len(first) + 20
    assert read_save(str(nights.state)).as_of == first[-1]["timestamp"] * 10**6
    assert_same(found + nights.run(kind, on_day(ROWS, 1)), unbroken(ROWS))
    assert read_save(str(nights.state)).held is None


@on_files
def test_a_whole_file_in_the_wrong_year_is_not_believed(kind, tmp_path):
    nights = Nights(tmp_path)
    nights.run("python", on_day(ROWS, 0))
    nights.run(kind, [row | {"timestamp": row["timestamp"] + YEAR} for row in on_day(ROWS, 1)])
    assert_same(nights.run(kind, on_day(ROWS, 1)), unbroken(ROWS))


@pytest.mark.parametrize("kinds", ["python beam", "beam pipe", "pipe files"])
@pytest.mark.parametrize(("gap", "cut"), [(5 * DAY, 2030), (YEAR, 2030)])
def test_the_first_rows_after_a_real_gap_are_learned_once_more_follow(gap, cut, kinds, tmp_path):
    rows = [row | {"timestamp": row["timestamp"] + gap * (row["id"] >= 2000)} for row in ROWS]
    nights, (first, second) = Nights(tmp_path), kinds.split()
    assert_same(nights.run(first, rows[:cut]) + nights.run(second, rows[cut:]), unbroken(rows))
    assert sum(row["rows"] for row in nights.metrics) == len(rows)


@every_kind
@pytest.mark.parametrize("digits", [6, 0], ids=["exact scores", "rounded scores"])
def test_a_day_of_bare_dates_given_twice_is_learned_once(digits, kind, tmp_path):
    rows = [
        row | {"timestamp": START + day_of(row) * DAY, "score": round(row["score"], digits)}
        for row in ROWS
    ]
    nights, second = Nights(tmp_path, window="1d"), on_day(rows, 1)
    found = nights.run("python", on_day(rows, 0) + second)
    found += nights.run(kind, second[::-1]) + nights.run(
        "python", on_day(rows, 2) + on_day(rows, 3)
    )
    assert_same(found, unbroken(rows, window="1d"))
    assert sum(row["rows"] for row in nights.metrics) == len(rows)


def test_a_table_given_again_is_known_among_rows_that_look_alike(tmp_path):
    rows = [row | {"timestamp": START, "score": round(row["score"])} for row in ROWS]
    nights = Nights(tmp_path, window="1d")
    for part in (rows[:3000], rows[3000:], rows[:3000]):
        nights.run("python", part)
    assert [row["rows"] for row in nights.metrics] == [3000, 1000]


@pytest.mark.parametrize("kind", ["python", "pipe"])
def test_weekly_dates_that_run_past_today_are_believed(kind, tmp_path):
    for start in (int(time.time()) - 30 * DAY, int(time.time()) + 3 * YEAR):
        rows = [row | {"timestamp": start + row["id"] // 200 * 7 * DAY} for row in ROWS]
        (folder := tmp_path / str(start)).mkdir()
        nights = Nights(folder, window="7d")
        assert_same(nights.run(kind, rows), unbroken(rows, window="7d"))
        assert sum(row["rows"] for row in nights.metrics) == len(rows)


@pytest.mark.parametrize("kind", ["files", "beam"])
def test_different_rows_that_look_alike_are_learned_and_copies_of_a_file_are_not(kind, tmp_path):
    rows = [
        row | {"timestamp": START + day_of(row) * DAY, "score": round(row["score"])} for row in ROWS
    ]
    nights, day = Nights(tmp_path, window="1d"), on_day(rows, 0)
    nights.run(kind, day[:600], day[:600])
    nights.run(kind, day[600:], day[:600])
    assert_same(nights.run("python", on_day(rows, 1)), unbroken(rows, window="1d"))
    assert sum(row["rows"] for row in nights.metrics) == len(day) + len(on_day(rows, 1))


def test_repeats_are_found_in_more_rows_than_there_are_fingerprints(tmp_path, monkeypatch):
    monkeypatch.setattr("fdstream.streaming.fingerprints._MOST_HASHES", 300)
    table, state = pa.Table.from_pylist(ROWS), {"state": tmp_path, "full_output": True}

    def repeats(rows):
        with warnings.catch_warnings(action="ignore"):
            return fdstream.calibrate(table.take(rows), **state).counts["rows_already_read"]

    assert repeats(np.arange(0, 3000, 2)) == 0
    assert repeats(np.arange(0, 3000, 2)) == 1500
    assert repeats(np.arange(1, 2000, 2)) == 0
    assert repeats(np.arange(2000, 4000)) == pytest.approx(500, rel=0.2)
    assert sum(len(hour[3]) for hour in read_save(str(tmp_path)).fingerprints["scores"]) < 800


@on_files
def test_a_row_that_comes_again_with_its_label_teaches_just_the_label(kind, tmp_path):
    settings = {"label_time": "known", "horizon": "2d", "silence": "negative", "window": "6h"}
    rows = [row | {"known": row["timestamp"] + 20 * HOUR if row["label"] else None} for row in ROWS]
    nights, found = Nights(tmp_path, **settings), []
    for day in range(4):  # each night exports the last two days, with the labels known by then
        export = on_day(rows, day - 1) + on_day(rows, day)
        unknown, end = {"label": 0, "known": None}, START + (day + 1) * DAY
        export = [row | unknown if (row["known"] or 0) >= end else row for row in export]
        found += nights.run(kind, export)
    assert_same(found, unbroken(rows, **settings))


@on_files
def test_a_late_file_of_scores_is_served_from_its_own_past_and_learned(kind, tmp_path):
    nights = Nights(tmp_path, window="1d")
    for day in (0, 2, 3):
        nights.run("python", on_day(ROWS, day))
    assert_same(nights.run(kind, on_day(ROWS, 1)), unbroken(ROWS, window="1d"))
    last = pa.Table.from_pylist([ROWS[-1] | {"timestamp": START + 4 * DAY, "label": None}] * 9)
    run = fdstream.calibrate(last, state=nights.state, window="1d", full_output=True)
    assert run.models[None].rows == len(ROWS)


def test_a_runner_continues_as_this_process_does_with_a_newer_file_first(tmp_path):
    results = []
    for kind in ("files", "beam"):
        (folder := tmp_path / kind).mkdir()
        nights = Nights(folder, window="6h", label_delay="3h")
        nights.run(kind, ROWS[:2000])
        results.append(nights.run(kind, ROWS[3000:], ROWS[1700:3000]) + nights.metrics)
    assert results[1] == [pytest.approx(row, abs=1e-9) for row in results[0]]
    assert_same(results[1][:2300], unbroken(ROWS, window="6h", label_delay="3h"))


@every_kind
def test_scores_delivered_twice_count_once(kind, tmp_path):
    scores, labels = positives_apart(ROWS, HOUR)
    nights = Nights(tmp_path, **JOINED | FEW_WINDOWS | {"horizon": "6h"})
    again = [row | {"timestamp": row["timestamp"] + 2} for row in scores]
    twice = sorted(scores + again, key=lambda row: row["timestamp"])
    found = nights.run(kind, twice, labels=labels)
    originals = {(row["id"], row["timestamp"]) for row in scores}
    first = [
        out
        for out, row in zip(found, twice, strict=True)
        if (row["id"], row["timestamp"]) in originals
    ]
    assert_same(first, unbroken(scores, labels, **nights.settings))
    assert sum(row["rows"] for row in nights.metrics) == len(scores)


@on_files
def test_a_zero_corrected_to_one_is_positive(kind, tmp_path):
    scores, positives = positives_apart(ROWS, HOUR)
    zeros = [{"id": row["id"], "timestamp": row["timestamp"], "label": 0} for row in scores]
    ones = [label | {"timestamp": label["timestamp"] + DAY, "label": 1} for label in positives]
    settings = JOINED | {"label": "label", "horizon": "2d", "window": "6h"}
    nights, found = Nights(tmp_path, **settings), []
    for day in range(4):
        tonight = on_day(zeros + ones, day)
        found += nights.run(kind, on_day(scores, day), labels=tonight)
    negatives = [zero for zero, row in zip(zeros, ROWS, strict=True) if not row["label"]]
    assert_same(found, unbroken(scores, negatives + ones, **settings))


@on_files
def test_a_day_is_rerun_after_a_fix(kind, tmp_path):
    nights = Nights(tmp_path, **FEW_WINDOWS)
    nights.run("python", on_day(ROWS, 0))
    nights.run("python", [row | {"label": 1 - row["label"]} for row in on_day(ROWS, 1)])
    nights.run("python", on_day(ROWS, 2))
    found = nights.run(kind, on_day(ROWS, 1), rerun=True) + nights.run("python", on_day(ROWS, 2))
    assert_same(found, unbroken(ROWS, **FEW_WINDOWS))
    assert_same(nights.run("python", on_day(ROWS, 0), rerun=True), unbroken(ROWS, **FEW_WINDOWS))


def test_a_rerun_of_part_of_a_run_is_refused(tmp_path):
    nights = Nights(tmp_path)
    nights.run("python", ROWS[:3000])
    with pytest.raises(fdstream.InputError, match="learned from 2024-03-18 00:5"):
        nights.run("python", on_day(ROWS, 2), rerun=True)
    nights.run("python", on_day(ROWS, 3))
    stragglers = [row | {"id": -1, "label": None} for row in on_day(ROWS, 2)[:900:100]]
    assert_same(nights.run("python", stragglers + on_day(ROWS, 3), rerun=True), unbroken(ROWS))


def test_a_rerun_undoes_a_file_that_was_dated_too_early(tmp_path):
    nights = Nights(tmp_path)
    nights.run("python", ROWS[:2000])
    nights.run("python", [row | {"timestamp": row["timestamp"] - DAY} for row in ROWS[2000:3000]])
    assert_same(nights.run("python", ROWS[2000:3000], rerun=True), unbroken(ROWS))


def test_a_rerun_whose_save_is_gone_is_refused(tmp_path):
    nights = Nights(tmp_path)
    for day in range(4):
        nights.run("python", on_day(ROWS, day))
    sorted(nights.state.iterdir())[1].unlink()
    with pytest.raises(fdstream.InputError, match="learned from 2024-03-18 23:5"):
        nights.run("python", on_day(ROWS, 2), rerun=True)
    assert_same(nights.run("python", on_day(ROWS, 1), rerun=True), unbroken(ROWS))


@pytest.mark.parametrize("ahead", [DAY, 9 * DAY])
def test_a_weekend_does_not_make_wrong_times_look_usual(ahead, tmp_path):
    rows = [row for row in traffic(6, 2000) if 9 <= row["timestamp"] % DAY // HOUR < 17]
    rows = [row for row in rows if day_of(row) not in (1, 2)]
    wrong = [
        row | {"id": -1, "timestamp": row["timestamp"] + ahead} for row in on_day(rows, 3)[-13:]
    ]
    nights = Nights(tmp_path)
    found = [
        row
        for day in (0, 3, 4, 5)
        for row in nights.run("python", on_day(rows, day) + wrong * (day == 3))
    ]
    assert_same(found, unbroken(rows))


@on_files
def test_a_file_of_scores_that_comes_after_its_horizon_is_learned_whole(kind, tmp_path):
    scores, labels = positives_apart(ROWS, HOUR)
    nights = Nights(tmp_path, **JOINED | {"horizon": "2h"})
    for day in (0, 2, 1, 3):
        nights.run(kind if day % 2 else "python", on_day(scores, day), labels=on_day(labels, day))
    learned = [row for row in ROWS if row["timestamp"] < START + 4 * DAY - 3 * HOUR]
    ((_, _, models),) = read_save(str(nights.state)).keys
    assert fdstream.Model.from_bytes(models[-1][1]).rows == len(learned)
    positives = sum(row["positives"] or 0 for row in nights.metrics)
    assert positives == pytest.approx(sum(row["label"] for row in learned), rel=0.01)


def test_the_latest_model_goes_back_only_on_a_rerun(tmp_path):
    nights = Nights(tmp_path, models=tmp_path / "models", **FEW_WINDOWS)
    times = []
    for day, rerun in ((0, False), (1, False), (2, False), (1, False), (1, True)):
        nights.run("files", on_day(ROWS, day), rerun=rerun)
        times.append((fdstream.LatestModel(tmp_path / "models").model.time // 10**6 - START) / DAY)
    assert times == [1, 2, 3, 3, 2]


def test_python_warns_of_what_the_summary_would_and_is_otherwise_silent(tmp_path):
    table = pa.Table.from_pylist(ROWS)
    with warnings.catch_warnings(action="error"):
        run = fdstream.calibrate(table.to_pandas(), state=tmp_path, full_output=True)
    assert run.counts["labels_learned"] == run.metrics["rows"].sum() == len(run.table) == len(ROWS)
    again = pa.Table.from_pylist([*ROWS[-50:], {"score": None}])
    with pytest.warns(fdstream.CalibrationWarning) as caught:
        run = fdstream.calibrate(again, state=tmp_path, full_output=True)
    assert run.counts["labels_learned"] == run.counts["positives_learned"] == 0
    assert [str(each.message)[:32] for each in caught] == [
        "Rows: 1 rejected: score is blank",
        "Rows: 50 had been read before, a",
    ]


@every_kind
def test_held_rows_keep_their_labels_when_labels_begin_to_come_apart(kind, tmp_path):
    scores, labels = positives_apart(ROWS, longest=1)
    cut = next(row["id"] for row in ROWS if row["timestamp"] >= START + 2 * DAY) + 2
    nights = Nights(tmp_path, horizon="6h", silence="negative", **FEW_WINDOWS)
    nights.run("python", ROWS[:cut])
    assert len(read_save(str(nights.state)).held_events) == 2
    later = [label for label in labels if label["id"] >= cut]
    found = nights.run(kind, scores[cut:], labels=later, id="id", label="none")
    assert_same(found, unbroken(ROWS, **nights.settings))


def test_too_many_keys_are_refused(monkeypatch):
    monkeypatch.setattr("fdstream.streaming.rules.MOST_KEYS", 100)
    with pytest.raises(fdstream.InputError, match=r"more than 100 values.*--segment"):
        fdstream.calibrate(pa.Table.from_pylist(ROWS), key="id")


def test_inspect_explains_a_save(tmp_path, capsys):
    scores, labels = positives_apart(ROWS, HOUR)
    nights = Nights(tmp_path, **JOINED | {"horizon": "1d"})
    nights.run("files", scores, labels=[*labels, {"id": -1, "timestamp": scores[-1]["timestamp"]}])
    capsys.readouterr()
    assert main(["inspect", str(nights.state), "--json"]) == 0
    facts = json.loads(capsys.readouterr().out)
    assert (facts["pending_ids"], facts["settings"]["horizon"]) == (len(scores), "1d")
    (key,) = facts["keys"]
    assert key["learned"] + key["pending"] == len(scores)
    assert main(["inspect", facts["path"]]) == 0
    assert "as of 2024-03-21 23:5" in capsys.readouterr().out
    assert main(["inspect", str(write_rows(tmp_path / "empty.fdstate", []))]) == 1


def test_each_joined_label_is_counted_by_one_night(tmp_path):
    rows, learned = pa.Table.from_pylist(traffic(4)), 0
    settings = {"id": "id", "horizon": "1h", "silence": "unknown", "window": "6h"}
    for day in (0, 2, 1, 3):
        night = rows.filter([day_of(row) == day for row in rows.to_pylist()])
        with warnings.catch_warnings(action="ignore"):
            run = fdstream.calibrate(
                night, labels=night, state=tmp_path, full_output=True, **settings
            )
        learned += run.counts["labels_learned"]
    assert learned == len(rows)
