import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fdstream.parse.columns import read_labels
from fdstream.parse.labels import UNKNOWN, to_label, to_signed


@pytest.mark.parametrize(
    ("values", "label"),
    [
        ([1, 1.0, "1", "+1", " 1.0 ", True, np.True_, "TRUE", "Yes", "t", "Y", b"1"], 1),
        ([0, -1, "-1", "-1.0", -0.0, False, "False", "NO", "f", "n", np.int8(-1)], 0),
        ([0.5, "0.5", Decimal("0.5"), "50%"], 0.5),
        ([2, "2", -0.5, math.inf, "spam", "H", "1/2", [1, 0], 10**400, "1_0"], UNKNOWN),
        ([None, "", "  ", math.nan, "NA", "null", "\\N", pd.NA, "None"], math.nan),
    ],
)
def test_vocabulary(values, label):
    np.testing.assert_array_equal(np.maximum(list(map(to_signed, values)), 0), label)


@pytest.mark.parametrize("positive", [1, 1.0, "1", "1.0", True, "true"])
def test_positive_matches_across_types(positive):
    values = [1, 1.0, "1", True, "TRUE", 2, "2", False, "spam", "", None, math.nan]
    expected = [1] * 5 + [0] * 4 + [math.nan] * 3
    np.testing.assert_array_equal([to_label(value, positive) for value in values], expected)


def test_named_classes_are_not_confused_with_the_vocabulary():
    assert [to_label(value, "F") for value in ("F", "f", "N", "0", "no")] == [1, 1, 0, 0, 0]
    assert [to_label(value, "fraud") for value in ("Fraud ", "none")] == [1, 0]


@pytest.mark.parametrize("positive", [None, 0, "2", "H", False, -1])
def test_arrays_agree_with_single_values(positive):
    numbers = np.array([-2, -1, -0.5, 0, 0.25, 1, 2, np.nan, np.inf])
    expected = read_labels(list(numbers), positive, ".")
    np.testing.assert_array_equal(read_labels(pa.array(numbers), positive, "."), expected)
