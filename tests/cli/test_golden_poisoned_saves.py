"""Format 1 let a few wrong times move a save's clock. Such a save must be usable again.

Each golden save is of a backfill of the first two days, with the wrong times of `POISONS`.
"""

from datetime import UTC, datetime

import numpy as np
import pytest
from command import read_rows, write_rows
from golden import START, golden_rows, golden_state
from sklearn.metrics import log_loss

from fdstream.cli import main

HOUR, DAY, YEAR = 3600, 86_400, 365 * 86_400
THIRD_DAY = START + 2 * DAY
YEAR_2099, YEAR_9999 = (datetime(year, 1, 1, tzinfo=UTC).timestamp() for year in (2099, 9999))

# The rate rises on the third day, so a job that no longer learns is far off.
ROWS = golden_rows(7200, 3 * DAY, lambda elapsed: np.where(elapsed < 2 * DAY, -1.5, 0.5))
SCORES = [{name: row[name] for name in row if name != "label"} for row in ROWS]
LABELS = [{**row, "known": row["timestamp"] + row["id"] % 90 * 60} for row in ROWS if row["label"]]


def redated(rows, every, time):
    return [
        {**row, "timestamp": time(row["timestamp"])} if row["id"] % every == every // 2 else row
        for row in rows
    ]


POISONS = {
    "three-a-year-ahead": lambda rows, _: (redated(rows, 1600, lambda _: THIRD_DAY + YEAR), None),
    "1-percent-a-year-ahead": lambda rows, _: (redated(rows, 100, lambda time: time + YEAR), None),
    "2-percent-in-9999": lambda rows, _: (redated(rows, 50, lambda _: YEAR_9999), None),
    "a-label-in-2099": lambda rows, labels: (rows, [*labels, {**labels[9], "known": YEAR_2099}]),
}


def days(name, first, end):
    """The scores of these days, and the labels that came in them if those are apart."""
    start, stop = START + first * DAY, START + end * DAY
    if name != "a-label-in-2099":
        return [row for row in ROWS if start <= row["timestamp"] < stop], None
    return (
        [row for row in SCORES if start <= row["timestamp"] < stop],
        [label for label in LABELS if start <= label["known"] < stop],
    )


def write_dated(path, rows):
    def dated(row):
        times = row.keys() & {"timestamp", "known"}
        return row | {name: datetime.fromtimestamp(row[name], UTC).isoformat() for name in times}

    return write_rows(path, map(dated, rows))


def backfill(folder, rows, labels, *flags):
    folder.mkdir()
    if labels is not None:
        flags += ("--labels", write_dated(folder / "labels.jsonl", labels), "--label-time=known")
        flags += ("--horizon=2h", "--silence=negative")
    source, output = write_dated(folder / "scores.jsonl", rows), folder / "out.jsonl"
    assert main(["calibrate", *map(str, (source, "-o", output, "--window=1h", *flags))]) == 0
    return read_rows(output)


def assert_third_day_is_as_in_a_clean_run(name, state, folder):
    found = backfill(folder / "third", *days(name, 2, 3), "--state", state)
    wanted = backfill(folder / "clean", *days(name, 0, 3))[-len(found) :]
    assert {row["calibration_status"] for row in found} == {"ok"}
    assert all(row["model_time"][:19] <= row["timestamp"][:19] for row in found)
    assert found[-1]["model_time"] == wanted[-1]["model_time"]
    probabilities = [[row["probability"] for row in rows] for rows in (found, wanted)]
    losses = [
        log_loss([row["label"] for row in ROWS[-len(found) :]], each) for each in probabilities
    ]
    assert losses[0] < 1.01 * losses[1]
    # How soon a model follows the rise depends on all that it has had, wrong rows included.
    assert np.abs(np.subtract(*probabilities))[len(found) // 12 :].mean() < 0.02


@pytest.mark.parametrize("name", POISONS)
def test_the_next_day_is_served_and_learned(name, tmp_path):
    state = golden_state(f"save-1-poisoned-{name}", tmp_path)
    assert_third_day_is_as_in_a_clean_run(name, state, tmp_path)
