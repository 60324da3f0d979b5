"""`fdstream.calibrate`, against a plain loop."""

import pandas as pd
import pyarrow as pa
import pytest
from streams import WINDOW, as_expected, assert_as_expected, expected, make_rows, shuffled

import fdstream
from fdstream._base import external_sort


def calibrate(rows, labels=None, **settings):
    labels = labels and pa.Table.from_pylist(labels)
    table = pa.Table.from_pylist(rows)
    return fdstream.calibrate(table, labels=labels, window=WINDOW, **settings).to_pylist()


@pytest.mark.parametrize("order", [list, shuffled, lambda rows: rows[::-1]])
def test_any_order_gives_the_loops_result_in_that_order(order, monkeypatch):
    monkeypatch.setattr(external_sort, "_RUN_ROWS", 256)
    monkeypatch.setattr(external_sort, "_BLOCK_ROWS", 32)
    monkeypatch.setattr("fdstream.parse.tables._BATCH_ROWS", 100)
    rows = make_rows(2000, 12, keys=("a", "b"), gaps=(5, 6))
    found = calibrate(order(rows), key="key")
    assert [row["id"] for row in found] == [row["id"] for row in order(rows)]
    assert_as_expected(found, expected(rows, keyed=True))


def test_label_times_and_a_horizon():
    rows = [{**row, "known": row["timestamp"] + row["id"] % 50 - 5} for row in make_rows(1500, 12)]

    def known(row):
        return max(row["known"], row["timestamp"])

    assert_as_expected(calibrate(rows, label_time="known"), expected(rows, known))
    in_time = [{**row, "label": None} if row["id"] % 50 > 25 else row for row in rows]
    found = calibrate(rows, label_time="known", horizon=20.5, silence="unknown")
    assert_as_expected(found, expected(in_time, known))


@pytest.mark.parametrize("silence", ["unknown", "negative"])
def test_labels_inline_joined_and_self_contained_agree(silence):
    rows = [{**row, "known": row["timestamp"] + row["id"] % 19} for row in make_rows(2000, 14)]
    labels = [row for row in rows if row["label"] or silence == "unknown"]
    scores = [{name: row[name] for name in ("id", "score", "timestamp")} for row in rows]
    settings = {"label_time": "known", "horizon": 20, "silence": silence}
    # A silent cohort is learned whole, in the window in which its last row's horizon ends.
    known = (
        (lambda row: row["known"]) if silence == "unknown" else lambda row: row["timestamp"] + 20
    )
    wanted = expected(rows, known)
    assert_as_expected(calibrate(rows, **settings), wanted)
    assert_as_expected(
        calibrate(scores, shuffled(labels + labels[:50]), id="id", **settings), wanted
    )
    assert_as_expected(calibrate(scores, labels, **settings), wanted)


def test_ignored_labels_teach_nothing():
    rows = make_rows(start=0, windows=12)
    poisoned = [{**row, "label": 1} if 30 <= row["timestamp"] < 60 else row for row in rows]
    blank = [{**row, "label": None} if 30 <= row["timestamp"] < 60 else row for row in rows]
    found = calibrate(
        poisoned, ignore_labels="1970-01-01T00:00:30/1970-01-01T00:01", time_format="s"
    )
    assert_as_expected(found, expected(blank))


def test_cold_rows_pass_through_only_if_asked():
    rows = make_rows()
    cold = [
        row for row in calibrate(rows, cold="passthrough") if row["calibration_status"] == "cold"
    ]
    assert cold and all(
        row["probability"] == row["score"] and not row["model_time"] for row in cold
    )


def test_a_frame_keeps_its_index_and_columns_named_as_ours():
    rows = make_rows()
    frame = pd.DataFrame(rows, index=[f"r{at % 7}" for at in range(len(rows))])
    frame = frame.rename(columns={"score": "probability"})
    before = frame.copy()
    found = fdstream.calibrate(frame, score="probability", window=WINDOW)
    pd.testing.assert_frame_equal(frame, before)
    assert found.index.equals(frame.index)
    assert found["input_probability"].equals(frame["probability"])
    wanted = [each or -1 for each, _ in as_expected(calibrate(rows)).values()]
    assert found["probability"].fillna(-1).tolist() == wanted


def test_no_rows_give_no_rows():
    table = pa.Table.from_pylist(make_rows(5))[:0]
    assert fdstream.calibrate(table).schema.names[-3] == "probability"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"window": "soon"}, "window must be a length of time"),
        ({"window": "1M"}, "window must be a length of time"),
        ({"window": 0}, "window must be 1ms"),
        ({"label_delay": "-1h"}, "label_delay must be"),
        ({"label_delay": "1h", "label_time": "id"}, "give one"),
        ({"horizon": "1d"}, "give both horizon"),
        ({"id": "id"}, "needs labels"),
        ({"energy": "free"}, "learned or rank"),
        ({"negative_sample_rate": 0}, "above 0"),
        ({"ignore_labels": "2026-02-01/2026-01-01"}, "the earlier first"),
        ({"score": ["score", "score"]}, "different columns"),
    ],
)
def test_bad_settings_name_their_cause(settings, cause):
    with pytest.raises(fdstream.InputError, match=cause):
        fdstream.calibrate(pa.Table.from_pylist(make_rows(5)), **settings)


@pytest.mark.parametrize("held_as", ["mixed objects", "periods", "the index"])
def test_times_as_pandas_holds_them(held_as):
    rows = make_rows()
    frame = pd.DataFrame(rows)
    moments = pd.to_datetime(frame["timestamp"] // 1, unit="s")
    if held_as == "mixed objects":
        frame["timestamp"] = [*moments[:450], *map(int, frame["timestamp"][450:])]
    elif held_as == "periods":
        frame["timestamp"] = moments.dt.to_period("s")
    else:
        frame = frame.drop(columns="timestamp").set_index(moments)
    wanted = [row["probability"] or -1 for row in calibrate(rows)]
    found = fdstream.calibrate(frame, window=WINDOW)["probability"].fillna(-1)
    assert found.tolist() == pytest.approx(wanted, abs=1e-9)
