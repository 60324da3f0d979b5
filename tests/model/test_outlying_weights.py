"""A few rows of absurd weight are left out, and every honest use of weights is kept."""

import warnings

import numpy as np
import pytest
from scipy.special import expit

import fdstream
from fdstream import Calibrator
from fdstream.learn.summary import Summary
from fdstream.parse.segment_names import as_segments

GRID = np.linspace(-1.5, 1.5, 7)
LEFT_OUT, AFRESH = "not learned, as their weight", "started afresh"
KINDS = {
    "plain": {},
    "rank": {"energy": "rank"},
    "fixed": {"half_life": "1d"},
    "sampled": {"negative_sample_rate": 0.01},
    "segments": {},
    "ensemble": {},
}


def rows(seed, count=300, kind="plain", shift=0.0):
    rng = np.random.default_rng(seed)
    truth, group = rng.normal(size=count), rng.integers(3, size=count)
    labels = (rng.random(count) < expit(2 * truth - 1 + shift)) * 1.0
    scores = truth[:, None] + rng.normal(size=(count, 2)) / 2 if kind == "ensemble" else truth
    return scores, labels, np.ones(count), group if kind == "segments" else None


def learn(windows, **settings):
    """The calibrator, restored after every window, and what it warned of."""
    calibrator = Calibrator(**settings)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for window in windows:
            calibrator.update(*window)
            calibrator = Calibrator.from_bytes(calibrator.to_bytes())
    return calibrator, [str(warning.message) for warning in caught]


def error(calibrator, shift=0.0):
    return np.abs(calibrator.predict(GRID) - expit(2 * GRID - 1 + shift)).max()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("window", "label", "heavy"),
    [(0, 0, [1e12]), (0, 1, [1e6, 1e12, 1e30]), (2, 1, [1e12]), (2, 0, [1e6] * 5)],
)
def test_absurd_rows_are_as_if_absent(kind, window, label, heavy):
    def stream(first_weights):
        windows = [rows(seed, kind=kind) for seed in range(4)]
        _, labels, weights, _ = windows[window]
        labels[: len(heavy)], weights[: len(heavy)] = label, first_weights
        return learn(windows, **KINDS[kind])

    (found, (note,)), (wanted, notes) = stream(heavy), stream(0)
    assert LEFT_OUT in note and note.endswith(f": {len(heavy)}") and not notes
    assert found.model == wanted.model


def test_a_large_batch_keeps_its_detail():
    scores, labels, weights, _ = rows(0, 20_000)
    weights[0] = 1e12
    with pytest.warns(UserWarning, match=LEFT_OUT):
        (calibrator := fdstream.Calibrator()).update(scores, labels, weights)
    assert calibrator.model == fdstream.fit(scores[1:], labels[1:], weights[1:])


def test_a_batch_fit_takes_a_huge_weight_as_a_count_and_says_so():
    labels, weights = [0] + [0, 1] * 500, [1e6] + [1] * 1000
    with pytest.warns(UserWarning, match="far more than the usual weight: 1"):
        model = fdstream.fit(np.zeros(1001), labels, weights, energy="rank")
    assert model.predict(0) == pytest.approx(500 / 1_001_000, rel=0.01)


def test_one_in_every_window_is_never_taken_for_a_change():
    windows = [rows(seed) for seed in range(25)]
    for _, _, weights, _ in windows:
        weights[0] = 1e12
    calibrator, notes = learn(windows)
    assert len(notes) == 25 and error(calibrator) < 0.04


@pytest.mark.parametrize("count", [1, 300])
def test_a_window_of_nothing_else_is_left_out(count):
    windows = [rows(seed) for seed in range(4)]
    scores, labels, weights, _ = rows(9, count)
    calibrator, (note,) = learn([*windows[:2], (scores, labels, weights * 1e12), *windows[2:]])
    assert LEFT_OUT in note
    assert calibrator.predict(GRID) == pytest.approx(learn(windows)[0].predict(GRID))


@pytest.mark.parametrize("label", [0, 1])
def test_a_stream_that_begins_with_that_row_alone_recovers(label):
    calibrator, (note,) = learn([([0.5], [label], [1e12]), *map(rows, range(12))])
    assert AFRESH in note and error(calibrator) < 0.05


@pytest.mark.parametrize("kind", ["plain", "segments", "ensemble"])
@pytest.mark.parametrize("size", [1, 7, 60])
@pytest.mark.parametrize("silent", [False, True])
def test_batching_and_silence_make_no_difference(kind, size, silent):
    scores, labels, weights, group = rows(0, 120, kind)
    labels[8], weights[8] = 1, 1e12
    segments = None if group is None else as_segments(group, len(group))

    def summary(chosen, labels):
        parts = np.split(chosen, range(size, len(chosen), size))
        each = [
            Summary.of(scores[p], labels[p], weights[p], segments and segments[p]) for p in parts
        ]
        return Summary.from_bytes(Summary.merged(each).to_bytes())

    everyone, found, wanted = np.arange(120), Calibrator(), Calibrator()
    labelled = summary(everyone, labels)
    if silent:
        labelled = summary(everyone, 0 * labels).relabel(summary(labels.nonzero()[0], labels))
    assert (labelled.rows, labelled.positive_rows) == (120, labels.sum())
    assert found.learn_window(0, [(0, labelled)]).outliers == 1
    wanted.update(scores, labels, weights * (weights == 1), group)
    assert found.predict(scores, group) == pytest.approx(wanted.predict(scores, group))


def test_a_label_with_an_absurd_weight_of_its_own_does_not_turn_its_cohort_positive():
    scores, *_ = rows(0)
    cohort = Summary.of(scores, np.zeros(300), np.ones(300))
    labelled = cohort.relabel(Summary.of(scores[:2], np.ones(2), np.array([1, 1e12])))
    assert [band.sketch.positive_weight for band in labelled.bands] == [1, 1e12]


HONEST = {
    "amounts": lambda rng, labels: rng.lognormal(3, 2.5, len(labels)),
    "power law": lambda rng, labels: 1 + rng.pareto(1.1, len(labels)),
    "holdout": lambda rng, labels: np.where(rng.random(len(labels)) < 0.02, 50, 1),
    "rare holdout": lambda rng, labels: np.where(rng.random(len(labels)) < 0.002, 10_000, 1),
    "sampled negatives": lambda rng, labels: np.where(labels, 1, 10_000),
    "slight rows": lambda rng, labels: np.where(rng.random(len(labels)) < 0.05, 1e-9, 1),
}


@pytest.mark.parametrize("name", HONEST)
@pytest.mark.parametrize("count", [3, 300])
def test_honest_weights_are_all_learned_at_their_value(name, count):
    rng, calibrator, totals = np.random.default_rng(0), Calibrator(half_life=None), np.zeros(2)
    for seed in range(60):
        scores, labels, *_ = rows(seed, count)
        weights = HONEST[name](rng, labels) * 1.0
        found = calibrator.learn_window(seed, [(seed, Summary.of(scores, labels, weights))])
        assert not found.outliers and not found.restart
        totals += weights @ labels, weights.sum()
    assert calibrator.model.fermi_dirac.prevalence == pytest.approx(totals[0] / totals[1])


@pytest.mark.parametrize("name", ["power law", "rare holdout", "less sampling"])
@pytest.mark.parametrize("count", [5, 500])
def test_honest_weights_are_not_taken_for_a_new_unit(name, count):
    rng, calibrator = np.random.default_rng(0), Calibrator()
    weigh = HONEST.get(name, lambda _, labels: np.where(labels, 1, 10 if seed else 10_000))
    for seed in range(40):
        scores, labels, *_ = rows(seed, count if seed else 5000)
        summary = Summary.of(scores, labels, weigh(rng, labels) * 1.0)
        assert not calibrator.learn_window(seed, [(seed, summary)]).restart


def test_a_class_may_be_any_amount_heavier_than_the_other():
    model = fdstream.fit(np.zeros(1030), [1] * 1000 + [0] * 30, [1] * 1000 + [1e6] * 30)
    assert model.fermi_dirac.prevalence == pytest.approx(1000 / (1000 + 30e6))


@pytest.mark.parametrize(
    ("unit", "count"), [(1e3, 300), (1e9, 300), (1e-9, 300), (1e9, 10), (0.01, 300)]
)
def test_a_lasting_change_of_unit_is_followed(unit, count):
    before = [rows(seed) for seed in range(5)]
    after = [
        rows(seed, count, shift=1.5)
        for seed in range(5, 5 + (1000 if count < 100 else 4500) // count)
    ]
    calibrator, notes = learn(before + [(s, y, unit * w) for s, y, w, _ in after])
    assert len(notes) <= 2 and error(calibrator, shift=1.5) < 0.06
