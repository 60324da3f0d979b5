"""However a stream is cut, delayed, repeated and misdated, its rows get what one clean run gives.

Labels take three days or more to be due, so a file that is one run late is still in time.
"""

import os

import numpy as np
import pytest
from nights import (
    DAY,
    HOUR,
    JOINED,
    START,
    YEAR,
    YEAR_9999,
    Nights,
    positives_apart,
    probabilities,
    traffic,
    unbroken,
)

DAYS, RUNS = 10, 9
SET_UPS = {
    "inline": {"window": "2h", "label_delay": "3d"},
    "joined": {"window": "6h", **JOINED, "horizon": "5d"},
    "carried": {"window": "6h", "label_time": "known", **JOINED, "horizon": "5d", "id": None},
}
SEEDS = range(int(os.environ.get("FDSTREAM_SEEDS", "2")))


def deliveries(rows, edges, rng, time="timestamp"):
    """For each run, its files: one for each of two hosts, some a run late and some sent again."""
    runs = [[] for _ in range(RUNS)]
    for run in range(RUNS):
        due = [row for row in rows if edges[run] <= row[time] < edges[run + 1]]
        for host in (0, 1):
            file = [row for row in due if row["id"] % 2 == host]
            at = min(run + bool(host and rng.random() < 0.4), RUNS - 1)
            runs[at].insert(0, file) if at > run else runs[at].append(file)
            if rng.random() < 0.3 and at + 1 < RUNS:
                runs[at + 1].insert(0, file[::-1] if rng.random() < 0.5 else file)
    return [[file for file in files if file] for files in runs]


def with_wrong_times(file, rng, fresh_ids):
    """Up to 2% more rows, anywhere in the file."""
    right, file = file, list(file)
    for _ in range(rng.integers(len(file) // 50 + 1)):
        row = right[at := rng.integers(len(right))]
        time = rng.choice([row["timestamp"] + YEAR, row["timestamp"] - YEAR, YEAR_9999, 86_400])
        file.insert(at, row | {"id": next(fresh_ids), "timestamp": int(time)})
    return file


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", SET_UPS)
def test_any_delivery_through_any_jobs_equals_one_clean_run(name, seed, tmp_path):
    rng = np.random.default_rng([seed, len(name), ord(name[0])])
    rows, labels = traffic(DAYS, seed=seed), None
    settings = {key: value for key, value in SET_UPS[name].items() if value}
    if name != "inline":
        rows, labels = positives_apart(rows, longest=DAY)
    if name == "carried":
        labels = [rows[label["id"]] | {"known": label["timestamp"]} for label in labels]
    cuts = np.linspace(0, DAYS * DAY, RUNS + 1) + rng.integers(-4 * HOUR, 4 * HOUR, RUNS + 1)
    edges = [START, *(START + cuts[1:-1]), np.inf]
    label_time = "known" if name == "carried" else "timestamp"
    label_files = deliveries(labels, edges, rng, label_time) if labels else [None] * RUNS

    nights, found, fresh_ids = Nights(tmp_path, **settings), {}, iter(range(-1, -(10**6), -1))
    for files, of_labels in zip(deliveries(rows, edges, rng), label_files, strict=True):
        kind = rng.choice(Nights.KINDS, p=[0.4, 0.3, 0.15, 0.15])
        if kind == "pipe":  # which takes rows in the order of time
            files = [sorted(sum(files, []), key=lambda row: row["timestamp"])]  # noqa: RUF017
        files = [with_wrong_times(file, rng, fresh_ids) for file in files]
        print(kind)
        out = nights.run(kind, *files, labels=of_labels and sum(of_labels, []))  # noqa: RUF017
        assert len(out) == sum(map(len, files)) or kind == "pipe"  # which skips a replayed start
        found = probabilities(out) | found

    wanted = unbroken(rows, labels, **settings)
    assert sum(probability is not None for probability in wanted.values()) > len(rows) // 3
    assert found == pytest.approx(wanted, abs=1e-9)
    assert sum(row["rows"] for row in nights.metrics) == pytest.approx(len(rows), rel=0.005)
