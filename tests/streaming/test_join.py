"""The label join, against brute force."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from fdstream.parse.events import Events, Names
from fdstream.settings import Settings
from fdstream.streaming.join import Join

SETTINGS = Settings(
    id="id", horizon=20e-6, silence="unknown", separate_labels=True, allowed_lateness=5e-6
)
HORIZON = 20


def events_of(rows):
    ids, times = np.array(rows).T
    keys = Names((ids % 3).astype(np.int32), ["x", "y", "z"])
    return Events(time=times, digests=ids.astype(np.uint64), scores=ids + times / 1000, keys=keys)


def labels_of(rows):
    ids, times, labels = np.array(rows).T
    return Events(time=times, digests=ids.astype(np.uint64), labels=labels.astype(float))


def brute_force(events, labels, corrects):
    """By event, its labels with the times at which they are known; and the repeated labels."""
    counted, joined, repeated = [], {}, 0
    for id, time in sorted(events):
        if not any(other == id and time - at <= HORIZON for other, at in counted):
            counted.append((id, time))
    for id, time, label in sorted(labels, key=lambda row: (row[1], -row[2])):
        if near := [at for other, at in counted if other == id and abs(at - time) <= HORIZON]:
            had = joined.setdefault((id, min(near)), [])
            if not had or (corrects and label > had[-1][0]):
                had.append((label, max(time, min(near))))
            else:
                repeated += 1
    return counted, joined, repeated


@pytest.mark.parametrize("silence", ["unknown", "negative"])
@pytest.mark.parametrize("seed", range(12))
def test_any_batching_and_any_restart_match_brute_force(seed, silence):
    rng, settings = np.random.default_rng(seed), replace(SETTINGS, silence=silence)
    ids = rng.choice([15, 400])  # few ids are reused often
    events = sorted({(int(rng.integers(ids)), int(rng.integers(300))) for _ in range(250)})
    labels = [tuple(map(int, rng.integers([ids, 300, 2]))) for _ in range(300)]
    join, counts, found = Join(settings), Counter(), {}
    edges = [0, *sorted(rng.integers(300, size=rng.choice([1, 40]))), 300]
    for start, end in zip(edges, edges[1:], strict=False):  # noqa: RUF007
        due = [row for row in events if start <= row[1] < end]
        for _ in range(2 if due else 0):  # every score is delivered twice
            join.add_events(events_of([due[at] for at in rng.permutation(len(due))]), counts)
        due = [row for row in labels if start <= row[1] < end]
        for piece in np.array_split(rng.permutation(len(due)), 3):
            if len(piece):
                join.add_labels(labels_of([due[at] for at in piece]))
        if (out := join.release(end, counts)) is not None:
            for at in range(len(out)):
                id = int(out.scores[at])
                assert out.keys.names[out.keys.codes[at]] == "xyz"[id % 3]
                found.setdefault((id, out.time[at]), []).append(
                    (out.labels[at], out.label_time[at])
                )
        assert join.advance(end, counts) is None
        join = Join.from_bytes(join.to_bytes(), settings)

    counted, wanted, repeated = brute_force(events, labels, corrects=silence == "negative")
    matched = sum(map(len, wanted.values()))
    assert found == wanted
    assert counts["rows_repeated"] == 2 * len(events) - len(counted)
    assert (counts["labels_matched"], counts["labels_repeated"]) == (matched, repeated)
    assert counts["labels_unmatched"] + join.pending_labels == 300 - matched - repeated


def test_pending_ids_expire():
    join, most = Join(SETTINGS), 0
    for time in range(1000):
        join.add_events(events_of([(10 * time + at, time) for at in range(10)]), Counter())
        join.add_labels(labels_of([(10**6 + time, time, 1)]))
        join.advance(time, Counter())
        most = max(most, join.pending_events + join.pending_labels)
    assert most < 2 * 11 * (HORIZON + 5)
