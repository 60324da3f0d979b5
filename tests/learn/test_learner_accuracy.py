"""Log loss on simulated streams, against the truth and against scikit-learn."""

import numpy as np
import pytest
from learner_loops import final_curve, log_loss, served, simulate, sketch_of
from scipy.special import logit
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression


def excess(stream, probabilities):
    return log_loss(stream, probabilities) / log_loss(stream, stream.truth)


@pytest.mark.parametrize("name", ["small", "calibrated", "inverted", "scores drift", "rare"])
def test_close_to_the_right_model_fitted_in_hindsight(name):
    stream = simulate(name)
    feature = logit(stream.scores)[:, None]
    peer = LogisticRegression(C=np.inf, solver="newton-cholesky").fit(feature, stream.labels)
    best = log_loss(stream, peer.predict_proba(feature)[:, 1])
    assert log_loss(stream, served(stream)) < 1.005 * best


@pytest.mark.parametrize("name", ["fraud", "forest", "stairs", "step"])
def test_a_batch_fit_beats_isotonic_regression_on_awkward_shapes(name):
    training, fresh = simulate(name), simulate(name, seed=1)
    curve = final_curve([sketch_of(training.scores, training.labels)])
    peer = IsotonicRegression(out_of_bounds="clip").fit(training.scores, training.labels)
    fresh = fresh._replace(labels=fresh.truth)  # the expected loss has less noise
    ours = log_loss(fresh, curve.probability(fresh.scores))
    assert ours < log_loss(fresh, peer.predict(fresh.scores))


@pytest.mark.parametrize("name", ["slow drift", "abrupt drift", "seasonal", "sign flip"])
@pytest.mark.parametrize(("delay", "limit"), [(0, 1.03), (3, 1.09)])
def test_drift_is_followed(name, delay, limit):
    stream = simulate(name)
    assert excess(stream, served(stream, delay)) < limit


def test_a_long_memory_gives_way_to_a_new_model():
    stream = simulate("new model", rows=100_000)
    stream = stream._replace(windows=np.arange(100_000) // 100)
    settled = slice(74_000, 80_000)  # from 40 windows after the change
    part = type(stream)(*(column[settled] for column in stream))
    assert excess(part, served(stream)[settled]) < 1.03


def test_downsampled_negatives_lose_little():
    stream = simulate("rare")
    kept = (stream.labels == 1) | (np.arange(len(stream.labels)) % 50 == 0)
    columns = stream.scores[kept], stream.labels[kept], 50 - 49 * stream.labels[kept]
    curve = final_curve(map(sketch_of, *(np.array_split(column, 50) for column in columns)))
    probabilities = curve.probability(stream.scores)
    assert probabilities.mean() == pytest.approx(stream.labels.mean(), rel=0.1)
    assert excess(stream, probabilities) < 1.01


def test_rank_energy_follows_drift_too():
    stream = simulate("abrupt drift")
    assert excess(stream, served(stream, energy="rank")) < 1.04


def test_labels_half_a_season_late_are_not_chased():
    stream = simulate("seasonal", seed=1)
    unchanging = served(stream, 11, energy="rank", half_life=np.inf)
    assert log_loss(stream, served(stream, 11)) < 1.01 * log_loss(stream, unchanging)


# With 15 windows, any method loses about 6% in the one where the change comes.
@pytest.mark.parametrize(("rows", "limit"), [(1, 1.03), (5, 1.03), (200, 1.06 * 1.03)])
def test_any_size_of_window_works(rows, limit):
    stream = simulate("abrupt drift", rows=3000)
    stream = stream._replace(windows=np.arange(3000) // rows)
    assert excess(stream, served(stream)) < limit


def test_the_top_tenth_of_a_percent_at_rare_prevalence():
    stream = simulate("rare", rows=2_000_000)
    top = stream.scores > np.quantile(stream.scores, 0.999)
    batch = final_curve([sketch_of(stream.scores, stream.labels)])
    truth = stream.truth[top].mean()
    assert batch.probability(stream.scores[top]).mean() == pytest.approx(truth, rel=0.1)
    assert np.nanmean(served(stream)[top]) == pytest.approx(truth, rel=0.1)
