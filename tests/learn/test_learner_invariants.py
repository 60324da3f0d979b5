"""What must hold for every stream, under every setting."""

import numpy as np
import pytest
from learner_loops import SETTINGS, drifting, final_curve, learners_after, sketch_of
from scipy.special import expit
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from fdstream import FormatError, ScoreSketch
from fdstream.learn.single.score_learner import ScoreLearner

every_setting = pytest.mark.parametrize("settings", SETTINGS, ids=str)


def awkward_window(rng):
    rows = rng.choice([1, 3, 40, 300])
    scores = rng.normal(rng.choice([0, 0, 5]), size=rows).round(rng.choice([0, 1, 12]))
    chance = rng.choice([0, 1, 0.01, 0.5]) + rng.choice([0, 1, -1, 100]) * scores
    weights = 10.0 ** (rng.choice([0, 0, 2, 9]) * rng.normal(size=rows).clip(-2, 2))
    return sketch_of(scores, rng.random(rows) < chance, weights)


@every_setting
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("error")
def test_every_curve_is_monotone_and_strictly_inside(settings, seed):
    rng = np.random.default_rng(seed)
    for learner in learners_after((awkward_window(rng) for _ in range(20)), *settings, delay=seed):
        curve = learner.curve()
        steps = np.diff(curve.values)
        assert (steps >= 0).all() or (steps <= 0).all()
        probabilities = curve.probability(np.array([-1e300, 0, 1e300]))
        assert ((probabilities > 0) & (probabilities < 1)).all()


@pytest.mark.parametrize(("half_life", "windows"), [(np.inf, 7), (np.inf, 1), (None, 1), (2.0, 1)])
def test_rank_energy_is_logistic_regression_on_mid_ranks(half_life, windows):
    scores, labels = drifting(windows, 700 // windows)
    scores = scores.round(1)
    curve = final_curve(map(sketch_of, scores, labels), "rank", half_life)
    ranks = (rankdata(-scores.ravel())[:, None] - 0.5) / scores.size
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12)
    expected = peer.fit(ranks, labels.ravel()).predict_proba(ranks)[:, 1]
    np.testing.assert_allclose(curve.probability(scores.ravel()), expected, atol=1e-8)


@pytest.mark.parametrize("half_life", [None, 3.0, np.inf])
def test_no_forgetting_equals_one_batch(half_life):
    scores, labels = drifting(8)
    batch = final_curve([sketch_of(scores.ravel(), labels.ravel())], "learned", half_life)
    stream = final_curve(map(sketch_of, scores, labels), "learned", np.inf)
    np.testing.assert_allclose(stream.values, batch.values, atol=1e-9)


@pytest.mark.parametrize("energy", ["learned", "rank"])
@pytest.mark.parametrize(("half_life", "share"), [(10.0, 1 / 5), (20.0, 1 / 3), (np.inf, 1 / 2)])
def test_a_half_life_counts_elapsed_windows(energy, half_life, share):
    learner = ScoreLearner(energy, half_life)
    for window, label in [(-5, 1), (15, 0)]:
        learner.learn_window(window, [(window, sketch_of(np.zeros(5000), np.full(5000, label)))])
    assert learner.curve().probability_at(0.0) == pytest.approx(share, abs=1e-3)


@every_setting
def test_only_the_order_of_scores_and_the_ratios_of_weights_matter(settings):
    scores, labels = drifting()
    weights = np.random.default_rng(1).choice([1.0, 2.0, 7.0], scores.shape)

    def probabilities(scores, weights):
        curve = final_curve(map(sketch_of, scores, labels, weights), *settings)
        return curve.probability(scores.ravel())

    expected = probabilities(scores, weights)
    for changed in [(scores * 1e10, weights), (expit(scores), weights), (scores, weights * 1000)]:
        np.testing.assert_allclose(probabilities(*changed), expected, atol=1e-9)
    np.testing.assert_allclose(probabilities(-scores, weights), expected, atol=0.03)


@every_setting
@pytest.mark.parametrize(
    ("labels", "weights", "expected"),
    [([1, 0], [1, 100], 1 / 101), ([0.5, 0.5], [1, 1], 0.5), ([0.5, 0], [1, 1], 0.25)],
)
def test_a_constant_score_gets_the_weighted_rate(settings, labels, weights, expected):
    sketch = sketch_of(np.zeros(2000), labels * 1000, weights * 1000)
    for learner in learners_after([sketch] * 4, *settings):
        assert learner.curve().probability_at(0.0) == pytest.approx(expected, rel=0.002)


@pytest.mark.parametrize("sign", [1, -1])
def test_separated_classes_are_sure_but_not_certain(sign):
    scores, _ = drifting(10)
    curve = final_curve(map(sketch_of, sign * scores, scores > 0.5))
    assert 1e-6 < curve.probability_at(sign * -1.0) < 0.01
    assert 1e-6 < 1 - curve.probability_at(sign * 2.0) < 0.01


@every_setting
@pytest.mark.parametrize("rows", [15, 700])
def test_saving_and_asking_change_nothing(settings, rows):
    sketches = list(map(sketch_of, *drifting(14, rows)))
    before = [sketch.to_bytes() for sketch in sketches]
    restored = ScoreLearner(*settings)
    for window, plain in enumerate(learners_after(sketches, *settings, delay=2)):  # noqa: B007
        restored.learn_window(window + 2, [(window, sketches[window])])
        restored.curve()
        restored = ScoreLearner.from_bytes(restored.to_bytes())
    assert restored.to_bytes() == plain.to_bytes()
    assert restored.curve().values.tolist() == plain.curve().values.tolist()
    assert restored.fermi_dirac() == plain.fermi_dirac()
    assert [sketch.to_bytes() for sketch in sketches] == before


def test_foreign_bytes_are_refused():
    with pytest.raises(FormatError, match="not a learner"):
        ScoreLearner.from_bytes(ScoreSketch().to_bytes())


@pytest.mark.parametrize("half_life", [None, np.inf])
def test_gaps_between_windows_do_not_matter(half_life):
    sketches = list(map(sketch_of, *drifting()))
    learner = ScoreLearner("learned", half_life)
    for count, sketch in enumerate(sketches):
        learner.learn_window(count**3 - 50, [(count**3 - 50, sketch)])
    expected = final_curve(sketches, "learned", half_life)
    assert learner.curve().values.tolist() == expected.values.tolist()


def test_rounding_errors_do_not_grow():
    scores, labels = drifting(1000, 30)
    scores = scores.round(2)
    noise = 1 + 1e-15 * np.random.default_rng(1).normal(size=scores.shape)
    plain = learners_after(map(sketch_of, scores, labels), delay=1)
    shaken = learners_after(map(sketch_of, scores, labels, noise), delay=1)
    for one, other in zip(plain, shaken, strict=True):
        assert np.abs(one.curve().values - other.curve().values).max() < 1e-9


def test_merge_order_hardly_matters_once_inexact():
    scores, labels = drifting(6, 24_000)
    whole = map(sketch_of, scores, labels)
    pieces = (
        ScoreSketch.merged(map(sketch_of, np.split(s, 3), np.split(y, 3)))
        for s, y in zip(scores, labels, strict=True)
    )
    one, other = final_curve(whole), final_curve(pieces)
    assert len(one.scores) < 400
    assert np.abs(one.probability(scores[-1]) - other.probability(scores[-1])).mean() < 5e-4


def test_an_inexact_curve_keeps_heavy_ties_and_follows_the_fit():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=50_000).clip(-0.5, 1.5) ** 5
    sketch = sketch_of(scores, rng.random(len(scores)) < expit(scores))
    (learner,) = learners_after([sketch], "rank")
    expected = learner.fermi_dirac().probability(sketch.rank(scores))
    errors = np.abs(learner.curve().probability(scores) - expected)
    assert errors[[scores.argmin(), scores.argmax()]].max() < 1e-9
    # Rows between a heavy tie and the next level, half a cell of the sketch, lean toward the tie.
    assert np.quantile(errors, 0.999) < 0.005


def test_state_stays_small_under_long_and_mixed_delays():
    rng = np.random.default_rng(0)
    sketches = list(map(sketch_of, *drifting(50, 30)))
    learner = ScoreLearner("learned", None)
    for window in range(300):
        delays = rng.integers(2160, size=300 if window % 100 == 99 else 2).tolist()
        learner.learn_window(window, [(window - delay, sketches[delay % 50]) for delay in delays])
    assert len(learner.to_bytes()) < 100_000
