import pickle

import numpy as np
import pytest
from labelled import member_rows, plain_rows, segment_rows, streamed
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

from fdstream import Calibrator, FormatError, InputError, fit
from fdstream.learn.summary import Summary
from fdstream.settings import Settings

SCORES, LABELS = plain_rows(1000)


def test_it_is_cold_until_100_rows_and_5_of_each_class():
    calibrator = Calibrator()
    calibrator.update(SCORES[:99], np.arange(99) < 50)
    assert calibrator.model is None
    assert np.isnan(calibrator.predict(0.5))
    assert np.isnan(calibrator.predict([0.5, 0.6])).tolist() == [True, True]
    calibrator.update([0.5], [1])
    assert calibrator.model.rows == 100

    for rare in (0, 1):
        calibrator = Calibrator()
        calibrator.update(SCORES, np.where(np.arange(1000) < 4, rare, 1 - rare), np.full(1000, 50))
        assert calibrator.model is None
        calibrator.update([0.5], [rare])
        assert 0 < calibrator.predict(0.5) < 1


def test_a_cold_ensemble_gives_one_nan_a_row():
    calibrator = Calibrator()
    assert calibrator.predict(np.zeros((4, 3))).shape == (4,)
    calibrator.update(np.eye(3), [0, 1, 0])
    assert np.isnan(calibrator.predict([0.1, 0.2, 0.3]))


def test_one_update_is_the_batch_fit():
    calibrator = Calibrator()
    calibrator.update(SCORES, LABELS)
    assert calibrator.model == fit(SCORES, LABELS)


def test_with_no_forgetting_the_papers_model_is_the_fit_on_all_rows():
    calibrator = Calibrator(energy="rank", half_life=None)
    for rows in np.split(np.arange(1000), 10):
        calibrator.update(SCORES[rows], LABELS[rows])
    assert_allclose(calibrator.predict(SCORES), fit(SCORES, LABELS, None, "rank").predict(SCORES))


def test_empty_windows_keep_the_model_and_let_time_pass():
    calibrator = Calibrator(window="1d", energy="rank", half_life="2d")
    calibrator.update(SCORES, LABELS)
    before = calibrator.model
    calibrator.update([], [])
    calibrator.update([0.5], [None])
    calibrator.update(np.zeros((0, 3)), [], segments=[])
    assert calibrator.model is before
    calibrator.update(SCORES, SCORES > 1)
    oracle = fit(np.tile(SCORES, 2), np.append(LABELS, SCORES > 1), np.repeat([1, 4], 1000), "rank")
    assert_allclose(calibrator.predict(SCORES), oracle.predict(SCORES), atol=1e-8)


def test_a_refused_update_changes_nothing():
    calibrator = Calibrator()
    calibrator.update(SCORES, LABELS)
    before = calibrator.to_bytes()
    for columns in [([np.nan], [1]), (np.eye(2), [0, 1]), ([0.1], [1], None, ["a", "b"])]:
        with pytest.raises(InputError):
            calibrator.update(*columns)
    assert calibrator.to_bytes() == before


@pytest.mark.parametrize(
    "setting",
    [{"energy": "fast"}, {"window": "soon"}, {"ensemble": "vote"}, {"negative_sample_rate": 0}],
)
def test_a_wrong_setting_is_named(setting):
    with pytest.raises(InputError, match=next(iter(setting))):
        Calibrator(**setting)


def test_settings_name_the_members():
    calibrator = Calibrator.from_settings(Settings(score=["a", "b", "c"]))
    calibrator.learn_window(-7, [(-9, Summary.of(*member_rows(300)[:2]))])
    assert calibrator.model.members == ("a", "b", "c")


def test_state_pickles_and_refuses_other_bytes():
    calibrator = Calibrator()
    calibrator.update(SCORES, LABELS)
    assert pickle.loads(pickle.dumps(calibrator)).model == calibrator.model
    for data in (calibrator.to_bytes()[:-1], calibrator.model.to_bytes(), b""):
        with pytest.raises(FormatError):
            Calibrator.from_bytes(data)


@pytest.fixture(params=["plain", "segments", "ensemble with segments"])
def columns(request):
    scores, labels, segments, _ = segment_rows(1600)
    if request.param == "ensemble with segments":
        scores = np.column_stack([scores, np.where(segments, scores.round(), np.nan)])
    return scores, labels, None if request.param == "plain" else segments


@pytest.mark.parametrize("settings", [{"delay": 2}, {"half_life": "3h"}])
def test_saving_after_every_window_changes_nothing(columns, settings):
    expected = streamed(*columns, **settings)
    assert np.isfinite(expected[-800:]).all()
    assert_array_equal(streamed(*columns, restore=True, **settings), expected)


def test_rounding_and_the_unit_of_weight_move_no_probability(columns):
    rng = np.random.default_rng(0)
    weights = rng.uniform(0.5, 2, 1600)
    expected = expit(streamed(*columns, weights=weights, delay=1))
    disturbed = weights * 1000 * (1 + 1e-15 * rng.normal(size=1600))
    assert_allclose(expit(streamed(*columns, weights=disturbed, delay=1)), expected, 0, 1e-9)


def test_gaps_between_labels_do_not_matter_when_the_memory_is_automatic(columns):
    steady, halting = Calibrator(), Calibrator()
    scores, labels, segments = columns
    for rows in np.split(np.arange(1600), 4):
        halting.update([], [])
        for calibrator in (steady, halting):
            calibrator.update(
                scores[rows], labels[rows], None, segments if segments is None else segments[rows]
            )
    assert steady.model == halting.model


@pytest.mark.parametrize("usual", [1, 1e-19, 1e-200])
@pytest.mark.parametrize("seed", range(4))
def test_one_absurd_weight_does_not_stop_the_learning(usual, seed):
    rng, calibrator = np.random.default_rng(seed), Calibrator()
    for window in range(8):
        scores, weights = rng.normal(size=200), np.full(200, usual, float)
        weights[:2] = (1e30 * usual, 1e-200) if window == 3 else usual
        calibrator.update(scores, rng.random(200) < 1 / (1 + np.exp(-scores)), weights)
        assert 0 < calibrator.predict(0.5) < 1
