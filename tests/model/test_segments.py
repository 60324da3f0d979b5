import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from labelled import draw, log_loss, segment_rows, streamed
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import LogisticRegression

from fdstream import Calibrator, InputError, fit
from fdstream.learn import calibrator
from fdstream.learn.segments import shrinkage
from fdstream.learn.segments.layer_weights import MAX_SNAPSHOTS, LayerWeights
from fdstream.parse.events import Names

GRID = np.linspace(-4, 4, 200)


def test_with_many_rows_each_segment_gets_its_own_logistic_regression():
    scores, labels, segments, _ = segment_rows(30_000, offsets=(-1, 0, 1), slopes=(0.5, 1, 2))
    model = fit(scores, labels, segments=segments)
    for segment in range(3):
        shared, own = (
            model.log_odds(scores[segments == segment])[:, None],
            labels[segments == segment],
        )
        expected = LogisticRegression(C=np.inf).fit(shared, own).predict_proba(shared)[:, 1]
        assert_allclose(model.predict(scores[segments == segment], segment), expected, atol=0.01)


def test_identical_segments_stay_on_the_shared_curve():
    scores, labels, segments, _ = segment_rows(10_000, offsets=np.zeros(50))
    model = fit(scores, labels, segments=segments)
    assert np.abs(model.predict(scores, segments) - model.predict(scores)).mean() < 0.005


def test_a_long_tail_of_tiny_segments_beats_pooling_on_new_rows():
    offsets = np.random.default_rng(5).normal(0, 0.8, 1000)
    model = fit(*segment_rows(8000, offsets)[:2], segments=segment_rows(8000, offsets)[2])
    scores, labels, segments, _ = segment_rows(20_000, offsets, seed=7)
    pooled = log_loss(model.log_odds(scores), labels)
    assert log_loss(model.log_odds(scores, segments), labels) < 0.97 * pooled


@pytest.mark.parametrize("delay", [0, 3])
@pytest.mark.parametrize("case", ["identical", "offset", "drifting apart"])
def test_a_stream_does_as_well_as_the_better_of_pooled_and_separate(case, delay):
    scores, segments = np.random.default_rng(0).normal(size=18_000), np.arange(18_000) % 3
    apart = {"identical": 0, "offset": 0.7, "drifting apart": np.linspace(0, 2, 18_000)}[case]
    labels = draw(1.3 * scores - 0.5 + apart * (segments - 1))
    separate = np.empty(18_000)
    for segment in range(3):
        separate[segment::3] = streamed(
            scores[segment::3], labels[segment::3], size=200, delay=delay
        )
    pooled, ours = (streamed(scores, labels, by, size=600, delay=delay) for by in (None, segments))
    ours, *others = (log_loss(served[3000:], labels[3000:]) for served in (ours, pooled, separate))
    assert ours < 1.002 * min(others)


def test_a_new_blank_or_unnamed_segment_gets_the_shared_curve():
    scores, labels, segments, _ = segment_rows()
    model = fit(scores, labels, segments=np.array(["a", "b", None])[segments])
    assert list(model.segments.names) == ["a", "b"]
    for segment in ("new", "", [None] * 200, float("nan")):
        assert_array_equal(model.predict(GRID, segment), model.predict(GRID))
    assert_allclose(model.predict(GRID), fit(scores, labels).predict(GRID), atol=1e-12)
    assert not fit(scores, labels, segments="").has_segments


def test_noise_never_reverses_a_segment_but_evidence_does():
    slopes = np.append([-1, 3, 0.1], np.exp(np.linspace(-2, 1, 200)))
    scores, labels, segments, _ = segment_rows(2000, np.zeros(203), slopes)
    busy = segment_rows(6000, (0, 0, 0), slopes[:3], seed=3)
    scores, labels, segments = map(np.append, (scores, labels, segments), busy)
    model = fit(scores, labels, segments=segments)
    steps = np.diff([model.predict(GRID, segment) for segment in range(203)])
    assert (steps[0] <= 0).all() and steps[0].sum() < -0.5
    assert (steps[1:] >= 0).all()


@pytest.mark.parametrize(
    "column",
    [
        lambda codes: codes.astype(float),
        lambda codes: codes.astype(str),
        lambda codes: [f" {code}" for code in codes],
        lambda codes: pd.Series(codes, dtype="category"),
        lambda codes: pa.array(codes.astype(str)).dictionary_encode(),
        lambda codes: pa.chunked_array([codes]),
        lambda codes: Names(3 - codes, ["unused", "2", "1", "0"]),
        lambda codes: codes[:, None],
        iter,
    ],
)
def test_every_kind_of_column_names_the_same_segments(column):
    scores, labels, segments, _ = segment_rows(300)
    model = fit(scores, labels, segments=segments)
    assert fit(scores, labels, segments=column(segments)) == model
    assert_array_equal(model.predict(scores, column(segments)), model.predict(scores, segments))


def test_values_that_python_calls_equal_can_be_different_segments():
    model = fit([0.1, 0.2, 0.3, 0.4], [0, 1, 0, 1], segments=[1, True, 1.0, "001"])
    assert sorted(model.segments.names) == ["001", "1", "true"]
    with pytest.raises(InputError, match="2 scores but 3 segments"):
        model.predict([0.1, 0.2], ["a", "b", "c"])


def test_beyond_the_cap_the_busiest_are_kept_whatever_the_order():
    segments = np.append(np.arange(12_000), np.full(500, 11_999))
    scores = np.random.default_rng(0).integers(-200, 200, 12_500) / 100
    labels = draw(scores + 2 * (segments == 11_999))
    order = np.random.default_rng(1).permutation(12_500)
    model = fit(scores, labels, segments=segments)
    assert model == fit(scores[order], labels[order], segments=segments[order])
    assert len(model.segments.names) == 10_000
    assert model.predict(0.0, 11_999) > 0.8
    dropped = list(set(map(str, range(12_000))) - set(model.segments.names))
    assert (model.predict(np.zeros(2000), dropped) == model.predict(0.0)).all()


def test_at_the_cap_a_quiet_segment_gives_way_to_a_new_one():
    scores, labels, _, _ = segment_rows(10_000)
    learner = Calibrator()
    learner.update(scores.round(2), labels, segments=np.arange(10_000))
    learner.update(scores[:1], labels[:1], segments="new")
    assert "new" in learner.model.segments.names
    assert len(learner.model.segments.names) == 10_000


@pytest.mark.parametrize("others", ["b", ""])
def test_an_idle_segment_expires(monkeypatch, others):
    monkeypatch.setattr(calibrator, "IDLE_WINDOWS", 3)
    scores, labels, _, _ = segment_rows(200)
    learner = Calibrator(window="7d")
    learner.update(scores, labels, segments="a")
    for _ in range(3):
        assert "a" in learner.model.segments.names
        learner.update(scores, labels, segments=others)
    assert learner.predict(0.3, "a") == learner.predict(0.3)


def test_a_stated_half_life_applies_to_segments():
    scores, labels, segments, _ = segment_rows(2000, offsets=(-1, 1))
    gaps = {}
    for half_life in ("1h", None):
        learner = Calibrator(half_life=half_life)
        for order in [segments] * 10 + [1 - segments] * 10:
            learner.update(scores, labels, segments=order)
        gaps[half_life] = learner.model.log_odds(0.0, 0) - learner.model.log_odds(0.0, 1)
    assert gaps == pytest.approx({"1h": 2, None: 0}, abs=0.4)


def test_snapshots_stay_few_and_cover_any_delay():
    snapshots = LayerWeights.initial(layers=2).snapshots
    for window in range(3000):
        snapshots.add(window, None, now=window + 1, delay=1000)
        assert len(snapshots.windows) <= MAX_SNAPSHOTS
    assert 1000 <= 3000 - snapshots.windows[0] < 3000
    assert snapshots.windows[-1] == 2999


def test_rebased_sums_describe_the_same_loss():
    shared, labels, _, _ = segment_rows(500)
    segment, weight = np.zeros(500, int), np.ones(500)
    before = shrinkage.sums_at(np.zeros((2, 1)), segment, shared, weight, labels)
    back = np.array([[-0.3 / 1.25], [1 / 1.25 - 1]])
    after = shrinkage.sums_at(back, segment, 0.3 + 1.25 * shared, weight, labels)
    assert_allclose(shrinkage.rebased(before, 0.3, 1.25), after)
