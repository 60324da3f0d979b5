"""Labels with only an id, against the same labels as a column of the scores, or with times."""

from collections import Counter

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from command import calibrate, lines_of, through_pipe, write_rows
from golden import golden_rows, golden_state
from nights import DAY, Nights, day_of, on_day, probabilities, traffic, unbroken
from runners import FN_API, Runner, script_of
from streams import WINDOW, assert_as_expected, expected, make_rows, shuffled

import fdstream
from fdstream._base import external_sort
from fdstream.beam import Calibrate
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import backfill, rules, undated
from fdstream.streaming.join import Join

ROWS = make_rows()


def scores_of(rows):
    return [{name: row[name] for name in row if name != "label"} for row in rows]


def labels_of(rows, after=None):
    """With `after`, each has a time: that long after its score."""
    return [
        {"id": row["id"], "label": row["label"]}
        | ({} if after is None else {"timestamp": row["timestamp"] + after(row)})
        for row in shuffled(rows)
    ]


def joined(scores, labels, **settings):
    table, labels = pa.Table.from_pylist(scores), pa.Table.from_pylist(labels)
    return fdstream.calibrate(table, labels=labels, id="id", window=WINDOW, **settings).to_pylist()


@pytest.mark.parametrize("delay", [0, 15])
def test_they_are_as_a_column_of_the_scores(delay, monkeypatch):
    monkeypatch.setattr(backfill, "_BUCKET_ROWS", 500)
    monkeypatch.setattr(external_sort, "_RUN_ROWS", 256)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 64)
    rows = [row | {"label": None} if row["id"] % 7 == 0 else row for row in ROWS]
    labels = labels_of([row for row in rows if row["label"] is not None])
    found = joined(shuffled(scores_of(rows)), labels, label_delay=delay)
    assert_as_expected(found, expected(rows, lambda row: row["timestamp"] + delay))


def test_a_list_of_positive_ids():
    settings = {"id": "id", "label": None, "horizon": 20, "silence": "negative", "window": WINDOW}
    positives = labels_of([row for row in ROWS if row["label"]], lambda _: 15)
    ids = [{"id": label["id"]} for label in positives]
    wanted = unbroken(scores_of(ROWS), positives, **settings)
    assert any(wanted.values())
    assert unbroken(scores_of(ROWS), ids, label_delay=15, **settings) == wanted


def test_a_label_is_not_known_before_a_time_that_it_states():
    labels = labels_of(ROWS, lambda row: row["id"] % 30)
    found = joined(scores_of(ROWS), labels, label_delay=15, horizon=40)
    wanted = expected(ROWS, lambda row: row["timestamp"] + max(15, row["id"] % 30))
    assert_as_expected(found, wanted)
    labels[0]["timestamp"] = -float("inf")
    with pytest.raises(fdstream.InputError, match="timestamp is not a readable time"):
        joined(scores_of(ROWS), labels, label_delay=15)


def test_labels_that_wait_in_a_golden_save_find_their_scores(tmp_path):
    """The save is of the first half of these scores, with the labels of all of them."""
    rows, settings = golden_rows(800, 80), {"label_delay": 5, "horizon": 60}
    state = golden_state("save-2-undated", tmp_path)
    found = joined(scores_of(rows[400:]), labels_of(rows[:1]), state=state, **settings)
    wanted = joined(scores_of(rows), labels_of(rows), **settings)[400:]
    assert len({row["model_time"] for row in wanted}) > 2
    assert [row["probability"] for row in found] == pytest.approx(
        [r["probability"] for r in wanted]
    )


def test_an_id_that_comes_again_past_the_horizon_has_the_label_again():
    rows = [row | {"label": ROWS[row["id"] % 450]["label"]} for row in ROWS]
    scores = [row | {"id": row["id"] % 450} for row in scores_of(rows)]
    found = joined(scores, labels_of(rows[:450]), label_delay=5)
    found = [row | {"id": at} for at, row in enumerate(found)]
    assert_as_expected(found, expected(rows, lambda row: row["timestamp"] + 5))


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        ({}, "if the labels have no time, label_delay"),
        ({"horizon": 20, "silence": "unknown"}, "no column 'timestamp'.*--label-delay"),
        ({"label_delay": 20, "label": None}, "add silence=negative and a horizon such as 30s"),
        ({"label_delay": 20, "silence": "negative"}, "add a horizon such as 30s"),
    ],
)
def test_an_error_says_what_to_add(settings, advice):
    with pytest.raises(fdstream.InputError, match=advice):
        joined(scores_of(ROWS), labels_of(ROWS), **settings)


def test_the_command_suggests_the_delay(tmp_path, capsys):
    scores = write_rows(tmp_path / "s.jsonl", scores_of(ROWS))
    labels = write_rows(tmp_path / "l.jsonl", labels_of(ROWS))
    flags = ["--labels", labels, "--id=id", "--horizon=1m", "--silence=unknown"]
    assert calibrate(scores, "-o", tmp_path / "o.jsonl", *flags) != 0
    assert "--label-delay" in capsys.readouterr().err


DELIVERIES = {
    "a night late": (["files"] * 3, [[], [0], [1]]),
    "all so far": (["files"] * 3, [[0], [0, 1], [0, 1, 2]]),
    "early, and on a runner": (["files", "beam", "python"], [[0, 1], [2], [2]]),
}


@pytest.mark.parametrize("delivery", DELIVERIES)
def test_nightly_runs_are_as_one(delivery, tmp_path):
    rows, settings = traffic(3, 200), {"label_delay": DAY, "window": "12h"}
    nights, found = Nights(tmp_path, id="id", **settings | {"label_delay": "1d"}), []
    for night, (kind, days) in enumerate(zip(*DELIVERIES[delivery], strict=True)):
        labels = labels_of([row for row in rows if day_of(row) in days])
        found += nights.run(kind, scores_of(on_day(rows, night)), labels=labels)
    wanted = unbroken(rows, **settings)
    assert any(wanted.values())
    assert probabilities(found) == pytest.approx(wanted, abs=1e-9)


def test_labels_without_scores_wait_within_limits(monkeypatch):
    monkeypatch.setattr(undated, "MOST_WAITING", 50)
    settings = Settings(id="id", label_delay=0, separate_labels=True, window=1, allowed_lateness=0)
    join, counts = Join(settings), Counter()

    def waiting_after(ids, time):
        ones = np.ones(len(ids), np.int64)
        times = {"time": time * ones, "label_time": rules.NEVER * ones}
        join.add_labels(Events(digests=np.array(ids, np.uint64), labels=1.0 * ones, **times))
        join.advance(time, counts)
        return Join.from_bytes(join.to_bytes(), settings).pending_labels

    assert [waiting_after(range(end), end) for end in (20, 30, 80)] == [20, 30, 50]
    assert waiting_after([99], 2_000_000) == 1
    assert (counts["labels_repeated"], counts["labels_unmatched"]) == (50, 80)


def test_a_pipe_with_a_watched_folder_of_labels(tmp_path):
    write_rows(tmp_path / "l.jsonl", labels_of(ROWS))
    flags = ["--labels", f"watch://{tmp_path}", "--id=id", "--label-delay=15s"]
    found, _ = through_pipe(lines_of(scores_of(ROWS)), *flags)
    assert_as_expected(found, expected(ROWS, lambda row: row["timestamp"] + 15))


def test_live_on_a_runner(tmp_path):
    """The labels are delivered before their scores, and the last are never known."""
    labels = [label | {"at": ROWS[label["id"]]["timestamp"] - 5} for label in labels_of(ROWS)]

    def build(p):
        is_label = p | "Labels" >> beam.Filter(lambda row: "label" in row)
        is_score = p | "Scores" >> beam.Filter(lambda row: "score" in row)
        settings = {"id": "id", "label_delay": 25, "window": WINDOW, "id_buckets": 2, "shards": 1}
        out = is_score | Calibrate(labels=is_label, timestamp=None, **settings)
        return {"scores": out.scores, "models": out.models}

    script = script_of(scores_of(ROWS) + labels, 900, lambda row: row.get("at") or row["timestamp"])
    found = Runner(FN_API, tmp_path, live=True).run(script, build)
    assert_as_expected(found["scores"], expected(ROWS, lambda row: row["timestamp"] + 25))
    assert max(model.time for model in found["models"]) <= (ROWS[-1]["timestamp"] + WINDOW) * 1e6
