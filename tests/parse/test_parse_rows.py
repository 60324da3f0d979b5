import math
import pickle
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from fdstream._base.errors import InputError, MissingColumnError
from fdstream.parse.rows import needed_columns, parse
from fdstream.settings import Settings

EVERYTHING = {"scores", "labels", "weights", "label_time", "keys", "segments", "ids"}
ROW = {"score": 0.5, "label": 1, "timestamp": 100}


JOIN = {"separate_labels": True, "horizon": "1d", "silence": "unknown"}


def read(rows, strict=True, **settings):
    return parse(rows, Settings(**settings), wanted=EVERYTHING, strict=strict)


def outcomes(rows, settings):
    """Each row's reason for rejection, or everything that was read from it."""
    parsed = parse(rows, settings, wanted=EVERYTHING, strict=False)
    events, results = parsed.events, dict(parsed.rejected)
    for i, row in enumerate(range(len(rows)) if parsed.kept is None else parsed.kept):
        numbers = (events.scores[i], events.labels[i], events.weights[i], events.time[i])
        results[row] = (*map(str, numbers), events.keys.names[events.keys.codes[i]], events.ids[i])
    return [results[row] for row in range(len(rows))]


NUMBERS = ["0.5", "1", "-3", "1e-320", "+2", ".5", "5.", " 7 ", "45%", "1e999", "-inf", "nan", ""]
NUMBERS += ["NA", "1,5", "0x10", "1_0", "abc", "\u22122", "\u00a01", "1e", "true", None]
TEXTS = {
    "score": NUMBERS,
    "w": ["1", "0", "2.5", "3", "1", "-1", "", "1e200"],
    "label": ["0", "1", "-1", "yes", "", "0.5", "2", "NA", None],
    "timestamp": ["2024-01-31", "2024-01-31T10:00:00Z", "1700000000", "13/01/2024", "soon", ""],
    "k": ["a", " a", "007", "7", "", None],
    "id": ["x", "007", " 7", "", None],
}
TYPED = {
    "score": [0.5, -1e300, math.nan, math.inf, None, 3],
    "w": [1, 0, 2, -1, None],
    "label": [True, False, None],
    "timestamp": [0, -5, 1700000000, 1700000000123, 1700000000123456789, None],
    "k": [7.0, 7.5, math.nan, None],
    "id": [7, 2**62 + 1, None],
}


@pytest.mark.parametrize("choices", [TEXTS, TYPED], ids=["text", "typed"])
def test_a_row_reads_alike_alone_among_dicts_and_in_a_batch(choices):
    pick = random.Random(0).choice
    rows = [{name: pick(values) for name, values in choices.items()} for _ in range(1000)]
    settings = Settings(weight="w", key="k", id="id", **JOIN)
    alone = [outcomes([row], settings)[0] for row in rows]
    assert outcomes(rows, settings) == alone
    assert outcomes(pa.RecordBatch.from_pylist(rows), settings) == alone
    schema = pa.RecordBatch.from_pylist(rows).schema
    singles = [pa.RecordBatch.from_pylist([row], schema) for row in rows[:200]]
    assert [outcomes(batch, settings)[0] for batch in singles] == alone[:200]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"score": None}, "score is blank or NaN"),
        ({"score": math.nan}, "score is blank or NaN"),
        ({"score": "-Infinity"}, "score is infinite"),
        ({"score": "high"}, "score is not a number"),
        ({"score": True}, "score is not a number"),
        (
            {"score": [0.5, 0.5]},
            "score holds several values (name one, as in score[1] or score.values[1])",
        ),
        ({"score": "0,5"}, "score has another decimal mark (see --decimal)"),
        ({"w": -1}, "w is negative"),
        ({"w": 1e200}, "w is too large"),
        ({"timestamp": ""}, "timestamp is blank"),
        ({"timestamp": "2024-02-30"}, "timestamp is not a readable time (see --time-format)"),
        ({"timestamp": "01/02/2024"}, "timestamp could be day or month first (see --time-format)"),
        ({"label": "spam"}, "label is not a known label (see --positive)"),
    ],
)
def test_reasons(change, reason):
    good = ROW | {"w": 1}
    parsed = read([good, good | change, good], strict=False, weight="w")
    assert parsed.rejected == [(1, reason)]
    assert parsed.kept.tolist() == [0, 2]
    assert len(parsed.events) == 2


def test_bounded_input_stops_at_what_a_flag_would_settle():
    with pytest.raises(InputError, match=r"'2'.*--positive"):
        read([ROW, ROW | {"label": 2}])
    with pytest.raises(InputError, match=r"01/02/2024.*--time-format"):
        read([ROW | {"timestamp": "01/02/2024"}])
    with pytest.raises(InputError, match=r"no column 'Score' \(did you mean 'score'.*'timestamp'"):
        read(pa.RecordBatch.from_pylist([ROW]), score="Score")


def test_a_repeated_header_is_only_a_bad_row():
    assert read([ROW, {name: name for name in ROW}]).rejected == [(1, "score is not a number")]


def test_only_the_label_may_be_missing():
    rows = [{"score": 1, "timestamp": 1}, {"label": 1, "timestamp": 1}]
    parsed = read(rows)
    assert np.isnan(parsed.events.labels).tolist() == [True]
    assert parsed.rejected == [(1, "score is missing")]
    assert np.isnan(read(pa.RecordBatch.from_pylist(rows[:1]), strict=False).events.labels).all()
    live = read(pa.RecordBatch.from_pylist([ROW]), strict=False, key="k")
    assert live.rejected == [(0, "k is missing")]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([3, 1], pa.uint8()),
        pa.array([3, 1], pa.float32()),
        pa.array(np.array([3, 1], np.float16)),
        pa.array([Decimal("3.00"), Decimal("1.00")]),
        pa.array(["3", "1"]).dictionary_encode(),
        pa.array(["3", "1"], pa.large_string()),
        pa.array(["3", "1"], pa.string_view()),
        pa.array([b"3", b"1"]),
        pa.array([9.0, 3.0, 1.0])[1:],
    ],
    ids=lambda column: str(column.type),
)
def test_any_arrow_type_serves_in_any_role(column):
    roles = dict.fromkeys(("score", "label", "timestamp", "weight", "key", "id"), "x")
    events = read(pa.record_batch({"x": column}), positive=3, **roles, **JOIN).events
    assert events.scores.tolist() == events.weights.tolist() == [3, 1]
    assert events.labels.tolist() == [1, 0]
    assert events.time.tolist() == [3_000_000, 1_000_000]
    assert list(events.keys.names) == events.ids.tolist() == ["3", "1"]


def test_keys_agree_across_types():
    keys = read([ROW | {"k": k} for k in (7, 7.0, "7", "007", None, date(2024, 1, 2))], key="k")
    keys = keys.events.keys
    assert [keys.names[code] for code in keys.codes] == ["7", "7", "7", "007", "", "2024-01-02"]
    assert len(keys.names) == 4


def test_a_key_has_a_limit():
    parsed = read([ROW | {"k": "k" * size} for size in (1000, 1001)], key="k")
    assert parsed.rejected == [(1, "k is longer than 1,000 characters")]


def test_an_ensemble_may_lack_some_members_but_not_all():
    rows = [ROW | {"a": 1, "b": 2}, ROW | {"a": 1}, ROW, ROW | {"a": 1, "b": "x"}]
    parsed = read(rows, score=["a", "b"])
    np.testing.assert_array_equal(parsed.events.scores, [[1, 2], [1, np.nan]])
    assert parsed.rejected == [(2, "every score is blank"), (3, "b is not a number")]


def test_label_times():
    rows = [ROW | {"at": 200}, ROW | {"at": 50}, ROW | {"label": None}, ROW, ROW | {"label": 0}]
    parsed = read(rows, label_time="at")
    assert parsed.events.label_time.tolist() == [200e6, 100e6, 100e6]
    assert [reason for _, reason in parsed.rejected] == ["at is blank on a labelled row"] * 2
    silent = read(rows, label_time="at", horizon="1d", silence="negative")
    np.testing.assert_array_equal(silent.events.labels, [1, 1, np.nan, np.nan])


def test_without_a_time_column_the_source_gives_the_time():
    settings = Settings(timestamp=None)
    assert needed_columns(settings, {"scores"}) == ["score"]
    given = parse([ROW], settings, wanted={"scores"}, source_time=np.array([5]))
    assert given.events.time.tolist() == [5]
    assert given.events.labels is None


def test_clean_columns_are_not_copied():
    times = pa.array([datetime(2024, 1, 1, tzinfo=UTC)] * 3)
    batch = pa.record_batch({"score": [0.1, 0.2, 0.3], "label": [0, 1, 0], "timestamp": times})
    parsed = read(batch)
    assert parsed.kept is None
    assert np.shares_memory(parsed.events.scores, batch["score"].to_numpy())


@pytest.mark.parametrize("rows", [[], pa.RecordBatch.from_pylist([ROW])[:0]])
def test_no_rows(rows):
    assert len(read(rows, key="label", id="score", **JOIN).events) == 0


def test_a_missing_column_is_named_by_its_error_even_from_another_process():
    with pytest.raises(MissingColumnError, match="has no column 'timestamp'") as caught:
        read(pa.record_batch({"score": [0.5], "label": [1]}))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.column, str(copy)) == ("timestamp", str(caught.value))
