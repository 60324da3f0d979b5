"""A curve is exactly monotone, and gives the same bits by search, by table and for one float."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
from scipy.special import expit

from fdstream import InputError, fit
from fdstream.curve import Curve, to_probability

pytestmark = pytest.mark.filterwarnings("error")

LARGEST = np.finfo(float).max
SCORES = {
    "uniform": lambda z, rng: rng.random(len(z)),
    "normal": lambda z, rng: z,
    "skewed": lambda z, rng: expit(2 * z - 6),
    "saturated": lambda z, rng: expit(25 * z),
    "underflowing": lambda z, rng: expit(400 * z),
    "tied": lambda z, rng: z.round(1),
    "near ties": lambda z, rng: rng.choice([0.1, 0.3, 0.1 + 0.2, 0.9], len(z)),
    "offset": lambda z, rng: 1e9 + z * 1e-5,
    "subnormal": lambda z, rng: z * 1e-318,
    "huge": lambda z, rng: np.sign(z) * 10 ** rng.uniform(-300, 300, len(z)),
    "widest": lambda z, rng: np.sign(z) * (1.7e308 - 1e307 * rng.random(len(z))),
    "constant": lambda z, rng: np.zeros(len(z)),
}


@pytest.mark.parametrize("reach", [5, -33, 3000])
@pytest.mark.parametrize("shape", SCORES)
def test_monotone_and_the_same_on_every_path(shape, reach):
    rng = np.random.default_rng(0)
    scores = SCORES[shape](rng.normal(size=70_000), rng)
    knots = np.unique(scores[:300])
    values = np.sort(rng.uniform(-1, 1, len(knots)).round(2)) * reach
    curve = Curve(knots, values)
    edges = [knots, np.nextafter(knots, np.inf), np.nextafter(knots, -np.inf)]
    edges = np.concatenate([*edges, [-LARGEST, -0.0, 0.0, 5e-324, LARGEST]])
    scores = np.concatenate([edges, scores])
    order = scores.argsort()
    for batch, one in ((curve, curve.at), (curve.probability, curve.probability_at)):
        results = batch(scores)
        assert (np.diff(results[order]) * reach >= 0).all()
        small = np.concatenate([batch(part) for part in np.array_split(scores, 40)])
        np.testing.assert_array_equal(results, small)
        assert [one(score) for score in scores[:2000].tolist()] == results[:2000].tolist()
    assert 0 < results.min() <= results.max() < 1
    np.testing.assert_array_equal(curve(knots), values)
    np.testing.assert_allclose(results, expit(curve(scores).clip(-36, 36)), rtol=abs(reach) * 1e-13)


def test_it_interpolates_as_numpy_does():
    rng = np.random.default_rng(1)
    knots, values, scores = np.sort(rng.normal(size=(3, 40_000)))
    expected = np.interp(scores * 2, knots, values)
    np.testing.assert_allclose(Curve(knots, values)(scores * 2), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize(
    ("low", "score", "high"),
    [
        (-1.7e308, 1e308, 1.7e308),
        (-LARGEST, -1.0, 1e300),
        (1e-320, 1e-317, 1e-314),
        (0, 1e299, 1e300),
    ],
)
def test_extreme_knots_interpolate_as_exact_arithmetic_does(low, score, high):
    share = (Fraction(score) - Fraction(low)) / (Fraction(high) - Fraction(low))
    assert Curve([low, high], [0, 1]).at(score) == pytest.approx(float(share), rel=1e-14)


@pytest.mark.parametrize("shape", ["uniform", "saturated", "tied"])
def test_what_is_not_finite_gives_nan(shape):
    rng = np.random.default_rng(2)
    scores = SCORES[shape](rng.normal(size=20_000), rng)
    knots = np.unique(scores[:500])
    curve = Curve(knots, np.linspace(-1, 1, len(knots)))
    scores[:3] = np.nan, -np.inf, np.inf
    for batch, one in ((curve, curve.at), (curve.probability, curve.probability_at)):
        for some in (scores, scores[:50]):
            assert np.isnan(batch(some)).nonzero()[0].tolist() == [0, 1, 2]
        assert np.isnan([one(score) for score in scores[:3].tolist()]).all()


def test_to_probability_is_monotone_between_adjacent_floats():
    starts = np.random.default_rng(3).uniform(-40, 40, (300, 1))
    log_odds = np.sort((starts + np.arange(600) * np.spacing(starts)).ravel())
    probabilities = to_probability(log_odds)
    assert (np.diff(probabilities) >= 0).all()
    assert [to_probability(one) for one in log_odds[::90].tolist()] == probabilities[::90].tolist()
    assert 0 < to_probability(-np.inf) < to_probability(0.0) == 0.5 < to_probability(np.inf) < 1


def test_a_curve_pickles_and_does_not_share_its_inputs():
    knots = np.array([0.0, 2.0])
    curve = Curve(knots, [0, 1])
    knots[1] = 9
    assert pickle.loads(pickle.dumps(curve)).at(1.0) == 0.5


@pytest.mark.parametrize(
    ("knots", "values"),
    [([], []), ([0, 1], [0]), ([1, 1], [0, 1]), ([0, np.inf], [0, 1]), ([0, 1], [0, np.nan])],
)
def test_bad_knots_are_refused(knots, values):
    with pytest.raises(InputError):
        Curve(knots, values)


@pytest.mark.parametrize("shape", ["uniform", "skewed", "saturated", "tied", "offset"])
def test_threads_change_no_result(shape, monkeypatch):
    rng = np.random.default_rng(4)
    scores = SCORES[shape](rng.normal(size=1_200_000), rng)
    labels, weights = rng.random(len(scores)) < expit(scores), rng.random(len(scores))
    results = []
    for threads in ("1", "2"):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        model = fit(scores, labels, weights)
        results.append((model.to_bytes(), model.predict(scores).tobytes()))
    assert results[0] == results[1]
    alone = [model.predict(score) for score in scores[::600].tolist()]
    assert alone == np.frombuffer(results[1][1])[::600].tolist()


@pytest.mark.parametrize("seed", range(20))
def test_monotone_through_every_knot(seed):
    rng = np.random.default_rng(seed)
    knots = np.unique(rng.normal(rng.choice([0, 3, 1500]), 10 ** rng.uniform(-3, 3), 3000))
    # Rises of every size, down to less than one rounding.
    values = np.cumsum(10 ** rng.uniform(-15, -1.5, len(knots))) * rng.choice([-1, 1])
    around = np.sort((knots + np.arange(-3, 4)[:, None] * np.abs(np.spacing(knots))).ravel())
    curve = Curve(knots, values)
    for results in (curve(around), curve.probability(around)):
        assert (np.diff(results) * values[-1] >= 0).all()
    np.testing.assert_array_equal(curve.probability(knots), to_probability(values))
