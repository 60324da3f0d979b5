"""Whatever holds the rows, the array API reads them alike or says what is wrong."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fdstream import InputError, ScoreSketch
from fdstream.parse.array_inputs import as_labels, as_scores, labelled_rows


@pytest.mark.parametrize(
    "scores",
    [
        [1, 2, 3],
        range(1, 4),
        [Decimal(1), 2.0, "3"],
        np.array([1, 2, 3], dtype=np.uint8),
        np.array([1, 2, 3], dtype=">f4"),
        np.array([3.0, 0, 2, 0, 1])[::-2],
        np.array([[1], [2], [3]]),
        pd.Series([1, 2, 3], index=[9, 8, 7], dtype="Int64"),
        pd.DataFrame({"score": [1, 2, 3]}),
        pa.chunked_array([[1], [2, 3]]),
    ],
)
def test_scores_of_any_type(scores):
    np.testing.assert_array_equal(as_scores(scores), np.array([1.0, 2, 3]), strict=True)


@pytest.mark.parametrize(
    "labels",
    [
        [0, 1, None],
        [-1, 1, np.nan],
        ["No", "YES", ""],
        ["false", True, np.nan],
        np.array([b"0", b"1", b""]),
        np.ma.array([0, 1, 1], mask=[0, 0, 1]),
        pd.Series([False, True, None], dtype="boolean"),
        pd.Series(["no", "yes", None], dtype="category"),
        pd.Series(["no", "yes", None], dtype="string"),
        pa.array([False, True, None]),
    ],
)
def test_labels_of_any_spelling(labels):
    np.testing.assert_array_equal(as_labels(labels), [0, 1, np.nan])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (([1, np.nan], [0, 1]), "finite numbers; row 1"),
        (([np.inf], [0]), "finite numbers; row 0"),
        (([1, pd.NA], [0, 1]), "finite numbers; row 1"),
        ((["high"], [0]), "scores must be numbers"),
        (([1j], [0]), "real numbers"),
        (([[0.2, 0.8]], [0]), "one column"),
        (([[1], [1, 2]], [0, 1]), "same shape"),
        (([1, 2], ["spam", "ham"]), "'spam', 'ham'.*--positive"),
        (([1, 2], [1, 2]), "got 2"),
        (([1, 2], [0]), "2 scores but 1 labels"),
        (([1], [0], [1, 1]), "1 scores but 2 weights"),
        (([1], [0], [-1]), "weights must be"),
        (([1], [0], [np.nan]), "weights must be"),
        (([1], [0], [1e200]), "weights must be"),
    ],
)
def test_faults_name_their_cause(rows, message):
    with pytest.raises(InputError, match=message):
        labelled_rows(*rows)


@pytest.mark.parametrize("count", [10, 10_000, 300_000])
@pytest.mark.parametrize("label_type", [bool, np.uint8, np.float32])
def test_narrow_read_only_inputs_equal_float64(count, label_type):
    rng = np.random.default_rng(0)
    rows = rng.random(count, np.float32), (rng.random(count) < 0.6).astype(label_type)
    wide = [column.astype(float) for column in rows]
    for column in (*rows, *wide):
        column.flags.writeable = False
    for weights in (None, np.broadcast_to(2.0, count)):
        one, other = ScoreSketch(), ScoreSketch()
        one.add(*rows, weights)
        other.add(*wide, weights)
        assert one.to_bytes() == other.to_bytes()
