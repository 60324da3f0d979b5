"""The figures of one window, against scikit-learn and brute force."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score

import fdstream
from fdstream.monitor import SCHEMA, MetricsAccumulator, Monitor, Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings

HOUR = 3600 * 10**6


def events(rows, seed=0, weighted=False, shift=-1.0):
    rng = np.random.default_rng(seed)
    margin = np.round(rng.normal(shift, 1.5, rows), 2)
    return Events(
        time=np.zeros(rows, np.int64),
        scores=expit(0.5 * margin + 1),
        labels=(rng.random(rows) < expit(margin)).astype(float),
        weights=rng.integers(0, 4, rows).astype(float) if weighted else None,
        probabilities=expit(margin),
    )


def row_of(accumulator, **settings):
    row = Monitor(Settings(**settings)).row(None, 0, accumulator, None)
    return {name: value for name, value in row.items() if not name.startswith("window")}


def binned_error(probabilities, labels, weights):
    odds = np.sort(np.concatenate([2.0 ** np.arange(-21, 21), 1.5 * 2.0 ** np.arange(-21, 21)]))
    bins = np.digitize(probabilities / (1 - probabilities), odds)
    gaps = [((probabilities - labels) * weights)[bins == each].sum() for each in set(bins)]
    return np.abs(gaps).sum() / weights.sum()


@pytest.mark.parametrize("rows", [40, 40_000])
@pytest.mark.parametrize("weighted", [False, True])
def test_figures_match_scikit_learn(rows, weighted):
    data = events(rows, weighted=weighted)
    labels, weights = data.labels, data.weights if weighted else np.ones(rows)
    row = row_of(MetricsAccumulator.of(data))
    for side, values in (("", data.probabilities), ("_before", data.scores)):
        expected = {
            "log_loss": log_loss(labels, values, sample_weight=weights),
            "brier": brier_score_loss(labels, values, sample_weight=weights),
            "calibration_error": binned_error(values, labels, weights),
            "predicted_over_observed": (values @ weights) / (labels @ weights),
        }
        assert {name: row[name + side] for name in expected} == pytest.approx(expected)
    assert row["auc"] == pytest.approx(roc_auc_score(labels, data.scores, sample_weight=weights))
    assert row["prevalence"] == pytest.approx(np.average(labels, weights=weights))
    assert (row["rows"], row["served"]) == (rows, rows)
    assert row["labelled"] == row["judged"] == np.count_nonzero(weights)


@pytest.mark.parametrize("rows", [60, 1500])
def test_auc_interval_is_delongs(rows):
    data = events(rows)
    positives, negatives = data.scores[data.labels == 1], data.scores[data.labels == 0]
    wins = (np.sign(positives[:, None] - negatives) + 1) / 2
    variance = wins.mean(1).var(ddof=1) / len(positives) + wins.mean(0).var(ddof=1) / len(negatives)
    expected = wins.mean() + np.array([-1, 1]) * 1.959964 * np.sqrt(variance)
    row = row_of(MetricsAccumulator.of(data))
    assert [row["auc_low"], row["auc_high"]] == pytest.approx(expected)

    # Weights that only undo downsampling add no evidence.
    row = row_of(
        MetricsAccumulator.of(replace(data, weights=np.where(data.labels == 1, 1.0, 100.0)))
    )
    assert [row["auc_low"], row["auc_high"]] == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(4))
def test_any_split_and_order_of_merging_gives_the_same_row(seed):
    data, rng = events(3000, seed, weighted=True), np.random.default_rng(seed)
    pieces = np.split(rng.permutation(3000), np.sort(rng.integers(0, 2000, 30)))
    accumulators = [MetricsAccumulator.of(data[rows]) for rows in pieces]
    while len(accumulators) > 1:
        rng.shuffle(accumulators)
        accumulators[:3] = [
            MetricsAccumulator.from_bytes(MetricsAccumulator.merged(accumulators[:3]).to_bytes())
        ]
    assert row_of(accumulators[0]) == pytest.approx(row_of(MetricsAccumulator.of(data)))
    assert accumulators[0].totals.after.log_loss == pytest.approx(
        row_of(accumulators[0])["log_loss"]
    )


def test_a_draw_is_half_a_positive_and_half_a_negative():
    data = events(200)
    draws = replace(data, labels=np.where(np.arange(200) < 50, 0.5, data.labels))
    twice = data[np.r_[:50, :200]]
    twice.labels[:100] = np.repeat([0, 1], 50)
    expected = row_of(
        MetricsAccumulator.of(replace(twice, weights=np.repeat([0.5, 1.0], [100, 150])))
    )
    row = row_of(MetricsAccumulator.of(draws))
    for name in ("log_loss", "brier", "calibration_error", "auc", "prevalence", "brier_before"):
        assert row[name] == pytest.approx(expected[name])


def test_calibration_error_sees_faults_among_tiny_probabilities():
    truth = np.repeat([0.0005, 0.0015], 20_000)
    labels = np.zeros(40_000)
    labels[:10] = labels[-30:] = 1
    data = Events(time=np.zeros(40_000, np.int64), scores=truth[::-1], labels=labels)
    row = row_of(MetricsAccumulator.of(replace(data, probabilities=truth)))
    assert row["predicted_over_observed_before"] == pytest.approx(1)
    assert row["calibration_error_before"] == pytest.approx(0.001)
    assert row["calibration_error"] == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("rows", [100, 2000])
def test_before_and_after_use_only_rows_with_a_label_and_a_probability(rows):
    data = events(rows)
    data.probabilities[:30] = np.nan
    data.labels[20:40] = np.nan
    row = row_of(MetricsAccumulator.of(data))
    assert (row["served"], row["labelled"], row["judged"]) == (rows - 30, rows - 20, rows - 40)
    assert row["log_loss_before"] == pytest.approx(log_loss(data.labels[40:], data.scores[40:]))
    known = ~np.isnan(data.labels)
    assert row["auc"] == pytest.approx(roc_auc_score(data.labels[known], data.scores[known]))


@pytest.mark.parametrize("rows", [100, 2000])
def test_labels_that_come_apart_from_their_scores_are_not_counted_as_rows(rows):
    data = events(rows)
    apart = MetricsAccumulator.merged(
        [
            MetricsAccumulator.of(replace(data, labels=None)),
            MetricsAccumulator.of(data, scored=False),
        ]
    )
    assert row_of(apart) == pytest.approx(row_of(MetricsAccumulator.of(data)))


@pytest.mark.parametrize("rows", [100, 3000])
@pytest.mark.parametrize("rate", [1.0, 0.1])
def test_relabelling_a_cohort_equals_knowing_its_labels(rows, rate):
    data = events(rows, weighted=True)
    cohort = MetricsAccumulator.of(replace(data, labels=np.zeros(rows)))
    confirmed = MetricsAccumulator.of(
        data[(data.labels == 1) | (np.arange(rows) < 20)], scored=False
    )
    known = replace(data, weights=data.weights / np.where(data.labels == 1, 1, rate))
    assert row_of(cohort.relabel(confirmed, rate)) == pytest.approx(
        row_of(MetricsAccumulator.of(known))
    )
    assert row_of(cohort.relabel(MetricsAccumulator())) == pytest.approx(row_of(cohort))


def test_undefined_figures_are_null():
    empty = row_of(MetricsAccumulator())
    assert set(empty.values()) == {None, 0}
    negatives = row_of(MetricsAccumulator.of(replace(events(50), labels=np.zeros(50))))
    assert negatives["prevalence"] == 0
    assert negatives["auc"] is negatives["predicted_over_observed"] is None
    json.dumps(negatives, allow_nan=False)


def test_a_margin_has_no_before_even_in_a_window_where_it_looks_like_a_probability():
    data, monitor = events(50), Monitor(Settings())
    first = monitor.row(
        None, 0, MetricsAccumulator.of(replace(data, scores=data.scores * 10)), None
    )
    second = monitor.row(None, 1, MetricsAccumulator.of(data), None)
    assert first["log_loss_before"] is second["log_loss_before"] is None
    assert second["log_loss"] > 0


@pytest.mark.parametrize("rows", [100, 2000])
def test_an_ensemble_is_ranked_by_what_it_served(rows):
    data = events(rows)
    members = np.random.default_rng(1).random((rows, 2))
    members[::3, 0] = data.probabilities[:10] = np.nan
    row = row_of(MetricsAccumulator.of(replace(data, scores=members)), score=["a", "b"])
    assert row["auc"] == pytest.approx(roc_auc_score(data.labels[10:], data.probabilities[10:]))
    assert row["log_loss_before"] is None


@pytest.mark.parametrize("rows", [400, 20_000])
def test_score_drift_is_the_kolmogorov_smirnov_distance(rows):
    past, present, monitor = events(rows), events(rows, 1, shift=0), Monitor(Settings())
    assert monitor.row(None, 0, MetricsAccumulator.of(past), None)["score_drift"] is None
    drift = monitor.row(None, 1, MetricsAccumulator.of(present), None)["score_drift"]
    assert drift == pytest.approx(ks_2samp(past.scores, present.scores).statistic, abs=0.01)


def test_small_windows_are_pooled_for_drift():
    monitor = Monitor(Settings())
    accumulators = [
        MetricsAccumulator.of(events(50, seed, shift=-1 if seed < 4 else 5)) for seed in range(8)
    ]
    drifts = [
        monitor.row(None, k, accumulator, None)["score_drift"]
        for k, accumulator in enumerate(accumulators)
    ]
    assert drifts[:7] == [None] * 7
    assert drifts[7] > 0.9


def test_a_row_describes_its_model_and_fits_the_schema():
    data = events(500)
    model = replace(fdstream.fit(data.scores, data.labels), time=-3 * HOUR)
    row = Monitor(Settings()).row("a", -1, MetricsAccumulator.of(data), model, feed_dead=True)
    fit = model.fermi_dirac
    assert (row["alpha"], row["beta"], row["mu"]) == (fit.alpha, fit.beta, fit.mu)
    assert (row["temperature"], row["threshold"]) == (1 / fit.beta, model.score_threshold)
    assert (row["model_age_seconds"], row["feed_dead"]) == (7200, True)
    assert pa.Table.from_pylist([row], SCHEMA).to_pylist() == [row]


def test_totals_merge_and_survive_bytes():
    data, whole, merged = events(50_000), Totals(), Totals()
    whole.add(data)
    for rows in (slice(0), slice(1), slice(1, None)):
        part = Totals()
        part.add(data[rows])
        merged.merge(Totals.from_bytes(part.to_bytes()))
    assert merged.rows == whole.rows == 50_000
    assert merged.before.sums == pytest.approx(whole.before.sums)
    assert merged.after.sums == pytest.approx(whole.after.sums)

    margins = Totals()
    margins.add(replace(data, scores=data.scores - 1))
    merged.merge(margins)
    assert merged.before is None


def test_a_certain_and_wrong_score_has_a_finite_loss():
    totals, sure = Totals(), np.array([0.0, 1.0])
    totals.add(Events(time=np.zeros(2, np.int64), scores=sure, labels=1 - sure, probabilities=sure))
    assert totals.before.log_loss == pytest.approx(-np.log(1e-6))
