"""-1 is negative among -1/+1 labels. Beside 0 it usually means "unknown", so it is not guessed."""

import numpy as np
import pyarrow as pa
import pytest

import fdstream
from fdstream import Calibrator, InputError
from fdstream.parse.negative_labels import Negatives, NegativeTracker
from fdstream.parse.rows import parse
from fdstream.settings import Settings

ASKS = r"(?s)-1 mean.*blank.*--positive 1"
MIXED = [[0, 1, -1], [0.0, 1.0, -1.0, None], ["0", "1", "-1"], ["0.0", "yes", " -1.0"]]


def read(labels, tracker=None, strict=True, arrow=True, **settings):
    rows = [{"label": label} for label in labels]
    batch = pa.RecordBatch.from_pylist(rows) if arrow else rows
    settings = Settings(timestamp=None, **settings)
    return parse(batch, settings, wanted={"labels"}, strict=strict, tracker=tracker)


def rejected_live(labels, size):
    tracker = NegativeTracker()
    return [
        first + position
        for first in range(0, len(labels), size)
        for position, _ in read(labels[first : first + size], tracker, strict=False).rejected
    ]


@pytest.mark.parametrize("labels", MIXED)
def test_an_array_of_all_three_is_refused(labels):
    with pytest.raises(InputError, match=ASKS):
        fdstream.fit(np.arange(len(labels)), labels)


@pytest.mark.parametrize(("first", "second"), [(0, -1), (-1, 0), (False, "-1"), (-1, 0.0)])
def test_updates_must_agree_even_after_a_restore(first, second):
    calibrator = Calibrator()
    calibrator.update([1, 2], [first, True])
    calibrator = Calibrator.from_bytes(before := calibrator.to_bytes())
    with pytest.raises(InputError, match=ASKS):
        calibrator.update([1, 2], [second, 1])
    assert calibrator.to_bytes() == before


def test_a_failed_update_does_not_settle_how_negatives_are_written():
    calibrator = Calibrator()
    with pytest.raises(InputError, match="weights"):
        calibrator.update([1, 2], [0, 1], [1, -1])
    calibrator.update([1, 2] * 50, [-1, 1] * 50)
    assert calibrator.model.rows == 100


@pytest.mark.parametrize("arrow", [True, False])
@pytest.mark.parametrize("labels", MIXED)
def test_a_bounded_column_of_all_three_is_refused_however_it_is_cut(labels, arrow):
    with pytest.raises(InputError, match=ASKS):
        read(labels * 10, arrow=arrow)
    for ordered in (labels, labels[::-1]):
        tracker = NegativeTracker()
        with pytest.raises(InputError, match=ASKS):
            for label in ordered:
                read([label], tracker, arrow=arrow)


def test_what_separate_workers_saw_adds_up():
    zero, none, minus_one = (read(labels).negatives for labels in ([0, 1], [1, 0.5], [-1, 1]))
    assert (zero, none, minus_one) == (Negatives.ZERO, Negatives.NONE, Negatives.MINUS_ONE)
    with pytest.raises(InputError, match=ASKS):
        (zero | minus_one).check("label")


@pytest.mark.parametrize("labels", [[0, 1, -1], ["0", "1", "-1"]])
def test_naming_the_positive_label_makes_both_negative(labels):
    assert read(labels, positive="1").events.labels.tolist() == [0, 1, 0]


def test_words_may_stand_beside_either():
    assert read(["no", "-1", "+1"]).events.labels.tolist() == [0, 0, 1]
    assert read(["no", "0", "1"]).events.labels.tolist() == [0, 0, 1]


def test_a_row_that_is_rejected_anyway_has_no_say():
    rows = [{"score": None, "label": 0}, {"score": 1, "label": -1}]
    parsed = parse(rows, Settings(timestamp=None), wanted={"scores", "labels"})
    assert parsed.events.labels.tolist() == [0]


@pytest.mark.parametrize("labels", [[-1, 1, 0, -1, 1, 0], ["-1", "1", "0", "-1", "1", "0"]])
def test_live_a_minus_one_after_a_zero_is_rejected(labels):
    parsed = read(labels, NegativeTracker(), strict=False)
    ((position, reason),) = parsed.rejected
    assert position == 3 and "-1" in reason and "--positive 1" in reason
    assert parsed.events.labels.tolist() == [0, 1, 0, 1, 0]


@pytest.mark.parametrize("size", [7, 10_000])
def test_live_a_stray_zero_costs_few_rows_or_none(size):
    assert rejected_live([-1, 1] * 200 + [0] + [-1, 1] * 200, size) == []
    assert rejected_live([0] + [-1] * 400, size) == list(range(1, 100))


@pytest.mark.parametrize("size", [7, 10_000])
def test_live_unknown_labels_are_rejected_though_they_are_most(size):
    labels = ([0] + [-1] * 20) * 30
    assert rejected_live(labels, size) == np.flatnonzero(labels).tolist()


@pytest.mark.parametrize("size", [97, 10_000])
def test_live_a_long_past_of_minus_ones_is_soon_outweighed(size):
    assert rejected_live([-1] * 5000 + [0] * 11 + [-1], size) == [5011]
