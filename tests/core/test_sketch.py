"""The sketch's contract while it is exact: totals, ranks, merging, decay and storage."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import rankdata

from fdstream import FormatError, InputError, ScoreSketch
from fdstream._base import codec

GOLDEN = Path(__file__).parents[1] / "golden" / "sketch-1.bin"


def sketch_of(*rows):
    sketch = ScoreSketch()
    sketch.add(*rows)
    return sketch


def assert_same(one, other):
    np.testing.assert_array_equal(one.levels.score, other.levels.score)
    np.testing.assert_allclose(one.levels.negative, other.levels.negative, rtol=1e-11, atol=1e-11)
    np.testing.assert_allclose(one.levels.positive, other.levels.positive, rtol=1e-11, atol=1e-11)


@pytest.mark.parametrize("rows", [1, 500, 30_000, 300_000])
def test_ranks_are_exact_mid_ranks_up_to_capacity(rows):
    rng = np.random.default_rng(rows)
    scores = rng.choice(rng.normal(size=5300), rows)
    labels = rng.random(rows) < 0.3
    sketch = sketch_of(scores, labels)
    assert sketch.exact
    assert len(sketch.to_bytes()) <= 128_000
    np.testing.assert_array_equal(sketch.levels.score, np.unique(scores))
    np.testing.assert_allclose(sketch.rank(scores), (rankdata(-scores) - 0.5) / rows, rtol=1e-14)
    assert sketch.total_energy == pytest.approx(((rankdata(-scores) - 0.5) / rows)[labels].sum())
    assert (sketch.rows, sketch.positive_rows) == (rows, labels.sum())


def test_one_more_distinct_score_ends_exactness():
    assert sketch_of(np.arange(5300), np.zeros(5300)).exact
    assert not sketch_of(np.arange(5301), np.zeros(5301)).exact


def test_a_large_batch_keeps_scores_seen_only_once():
    scores = np.random.default_rng(0).integers(0, 10, 400_000).astype(float)
    scores[:5] = -1e300, -0.0, 5e-324, np.nextafter(3, 4), 1e300
    sketch = sketch_of(scores, scores > 3)
    distinct, counts = np.unique(scores, return_counts=True)
    assert sketch.exact
    assert_same(sketch, sketch_of(distinct, distinct > 3, counts))


def test_totals_skip_blank_labels_and_zero_weights():
    sketch = sketch_of([1, 2, 3, 4, 5], [1, 0.5, 0, None, 1], [2, 4, 3, 9, 0])
    assert sketch.levels.score.tolist() == [1, 2, 3]
    assert (sketch.rows, sketch.positive_rows, sketch.negative_rows) == (3, 1.5, 1.5)
    assert (sketch.weight, sketch.positive_weight, sketch.negative_weight) == (9, 4, 5)
    assert (sketch.positive_square, sketch.negative_square) == (12, 17)
    assert sketch.effective_rows == pytest.approx(81 / 29)


def test_weights_equal_repeated_rows():
    rng = np.random.default_rng(1)
    scores, labels, counts = rng.random(900), rng.integers(0, 2, 900), rng.integers(0, 9, 900)
    repeated = sketch_of(scores.repeat(counts), labels.repeat(counts))
    assert_same(sketch_of(scores, labels, counts), repeated)


def test_row_and_merge_order_do_not_matter():
    rng = np.random.default_rng(2)
    rows = rng.integers(0, 3000, 9000), rng.choice([0, 0.5, 1], 9000), rng.random(9000)
    parts = [sketch_of(*(c[at] for c in rows)) for at in np.split(rng.permutation(9000), 30)]
    chained = ScoreSketch()
    for part in reversed(parts):
        chained.merge(part)
    whole = sketch_of(*rows)
    for sketch in (chained, ScoreSketch.merged(iter(parts))):
        assert_same(sketch, whole)
        assert sketch.rows == 9000
        assert sketch.effective_rows == pytest.approx(whole.effective_rows)


def test_copies_merges_and_inputs_stay_independent():
    scores = np.array([1.0, 2.0])
    original = sketch_of(scores, [0, 1])
    stored = original.to_bytes()
    scores[:] = 0
    for twin in (original.copy(), ScoreSketch.merged([original])):
        twin.scale(3, 5)
        twin.add([7], [1])
        twin.merge(twin)
        assert (twin.rows, twin.weight) == (6, 18)
    assert original.to_bytes() == stored


def test_unseen_scores_interpolate_and_zeros_tie():
    sketch = sketch_of([-0.0, 0.0, 1e-320, 1e-314, 1], [0, 1, 0, 1, 1])
    assert len(sketch.levels) == 4
    assert sketch.rank(-0.0) == sketch.rank(0.0) == sketch.rank(-5) == 0.8
    assert 0.3 < sketch.rank(1e-317) < 0.5
    assert sketch.rank([0.5, 1e308]).tolist() == pytest.approx([0.2, 0.1])
    assert sketch_of([-1.7e308, 1.7e308], [0, 1]).rank(0.85e308) == pytest.approx(0.375)


def test_scale_changes_weights_but_not_counts():
    sketch = sketch_of([1, 2, 2], [0, 0, 1])
    sketch.scale(positive=0.5, negative=10)
    assert_same(sketch, sketch_of([1, 2, 2], [0, 0, 1], [10, 10, 0.5]))
    assert (sketch.rows, sketch.positive_square, sketch.negative_square) == (3, 0.25, 200)
    sketch.scale(negative=0)
    assert sketch.levels.score.tolist() == [2]
    with pytest.raises(InputError, match="at least 0"):
        sketch.scale(-1)


def test_an_empty_sketch_merges_and_stores_but_has_no_ranks():
    empty = ScoreSketch.from_bytes(sketch_of([], []).to_bytes())
    empty.merge(ScoreSketch.merged([]))
    empty.scale(0.5, 0.5)
    assert (empty.rows, empty.weight, empty.effective_rows, empty.total_energy) == (0, 0, 0, 0)
    with pytest.raises(InputError, match="empty"):
        empty.rank(0.5)


def test_relabel_equals_a_sketch_of_the_true_labels():
    rng = np.random.default_rng(3)
    scores, weights = rng.integers(0, 400, 3000), rng.random(3000)
    reported = rng.random(3000) < 0.4
    labels = reported * rng.choice([0, 0.5, 1], 3000)
    cohort = sketch_of(scores, np.zeros(3000), weights)
    cohort.relabel(sketch_of(scores[reported], labels[reported], weights[reported]))
    truth = sketch_of(scores, labels, weights)
    assert_same(cohort, truth)
    for total in ("rows", "positive_rows", "positive_square", "negative_square"):
        assert getattr(cohort, total) == pytest.approx(getattr(truth, total))


def test_relabel_keeps_totals_when_the_cohort_is_compacted():
    rng = np.random.default_rng(4)
    scores = np.where(rng.random(100_000) < 0.2, 0.0, rng.normal(size=100_000))
    labels = (scores > 1) | ((scores != 0) & (rng.random(100_000) < 0.05))
    cohort = sketch_of(scores, np.zeros(100_000))
    cohort.relabel(sketch_of(scores[labels], labels[labels]))
    assert cohort.positive_weight == pytest.approx(labels.sum(), rel=1e-12)
    assert cohort.weight == pytest.approx(100_000, rel=1e-12)
    assert min(cohort.levels.negative.min(), cohort.levels.positive.min()) >= 0
    mean_rank = (rankdata(-scores)[labels].mean() - 0.5) / 100_000
    assert cohort.total_energy / labels.sum() == pytest.approx(mean_rank, abs=1e-4)
    assert cohort.levels.positive[cohort.levels.score == 0] < 5


def test_relabel_cannot_confirm_more_than_the_cohort_holds():
    cohort = sketch_of([1, 2], [0, 0])
    cohort.relabel(sketch_of([2, 2, 2], [1, 1, 1]))
    assert cohort.levels.positive.tolist() == [1, 1]
    assert (cohort.negative_weight, cohort.negative_rows) == (0, 0)


def test_bytes_and_pickle_round_trip_exactly():
    rng = np.random.default_rng(5)
    sketch = sketch_of(rng.random(9000), rng.random(9000), rng.random(9000))
    for twin in (ScoreSketch.from_bytes(sketch.to_bytes()), pickle.loads(pickle.dumps(sketch))):
        assert twin.to_bytes() == sketch.to_bytes()
        assert not twin.exact


def test_the_golden_sketch_of_format_1_still_opens():
    sketch = ScoreSketch.from_bytes(GOLDEN.read_bytes())
    assert_same(sketch, sketch_of([-1e300, 0.25, 0.25, 7], [0, 0.5, 1, 1], [1, 2, 3, 4]))
    assert (sketch.exact, sketch.rows, sketch.positive_rows) == (True, 4, 2.5)
    assert (sketch.positive_square, sketch.negative_square) == (27, 3)


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"score,label",
        sketch_of([1], [1]).to_bytes()[:-1],
        codec.Format("sketch", "x").pack(x=1),
        codec.Format("sketch", "levels", "exact", "totals").pack(levels=1, exact=True, totals=[]),
    ],
)
def test_damaged_bytes_are_refused(data):
    with pytest.raises(FormatError):
        ScoreSketch.from_bytes(data)


def test_many_small_batches_equal_one_and_do_not_share_their_inputs():
    rng = np.random.default_rng(0)
    scores, labels = rng.integers(0, 3000, 300_000) / 7, rng.choice([0, 0.5, 1], 300_000)
    weights = rng.integers(1, 4, 300_000).astype(float)
    weights[:150_000], labels[:100_000] = 1, labels[:100_000].round()
    whole, pieces, buffer = ScoreSketch(), ScoreSketch(), np.empty((3, 1000))
    whole.add(scores, labels, weights)
    for start in range(0, len(scores), 1000):
        buffer[:] = [column[start : start + 1000] for column in (scores, labels, weights)]
        label = buffer[1].astype(bool) if start < 100_000 else buffer[1]
        pieces.add(buffer[0], label, buffer[2] if start >= 150_000 else None)
        if start == 5000:
            early = pieces.copy()
            early.add([-1.0], [1])
    assert pieces.to_bytes() == whole.to_bytes()
    assert (early.rows, early.weight) == (6001, 6001)
