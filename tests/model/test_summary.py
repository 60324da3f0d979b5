from functools import reduce

import numpy as np
import pandas as pd
import pytest
from labelled import draw, member_rows, named, segment_rows
from numpy.testing import assert_allclose, assert_array_equal

from fdstream import Calibrator, InputError
from fdstream.learn.ensemble import sample
from fdstream.learn.segments import grouped_rows
from fdstream.learn.summary import Summary
from fdstream.parse.events import Names


def model_of(summary):
    calibrator = Calibrator()
    calibrator.learn_window(0, [(0, summary)])
    return calibrator.model


def in_parts(scores, labels, weights, segments, parts, seed=0):
    order = np.random.default_rng(seed).permutation(len(labels))
    names = named(segments)
    return [
        Summary.of(scores[rows], labels[rows], weights[rows], names[rows])
        for rows in np.array_split(order, parts)
    ]


def chained(summaries):
    return reduce(lambda left, right: Summary.merged([left, right]), summaries)


@pytest.fixture(params=["one score", "ensemble"])
def columns(request):
    scores, labels, segments, _ = segment_rows(900)
    scores = scores.round(1) + 0.0
    if request.param == "ensemble":
        scores = np.column_stack([scores, np.where(segments, scores.round() + 0.0, np.nan)])
    return scores, np.where(np.arange(900) % 7, labels, 0.5), 1.0 + np.arange(900) % 4, segments


def test_the_order_of_rows_and_merges_does_not_matter(columns):
    (whole,) = in_parts(*columns, 1)
    parts = [*in_parts(*columns, 9, seed=1), Summary.merged([])]
    for merged in (Summary.merged(parts), chained(parts[::-1])):
        assert merged.to_bytes() == whole.to_bytes()
    assert (whole.rows, whole.positive_rows) == (900, columns[1].sum())


def test_relabelling_a_cohort_equals_having_its_labels(columns):
    scores, labels, weights, segments = columns
    names, heard = named(segments), (labels > 0) | (np.arange(900) % 10 == 0)
    cohort = Summary.of(scores, np.zeros(900), weights, names)
    before = cohort.to_bytes()
    relabelled = cohort.relabel(
        Summary.of(scores[heard], labels[heard], weights[heard], names[heard])
    )
    expected = model_of(Summary.of(scores, labels, weights, names)).predict(scores, segments)
    assert_allclose(model_of(relabelled).predict(scores, segments), expected, atol=1e-9)
    assert cohort.to_bytes() == before == cohort.relabel(Summary.merged([])).to_bytes()


def test_a_summary_keeps_no_view_of_its_rows(columns):
    scores, labels, weights, segments = columns
    names = named(segments)
    summary = Summary.of(scores[:1], labels[:1], weights[:1], names[:1])
    before = summary.to_bytes()
    for column in (scores, labels, weights, names.codes):
        column[0] += 1
    assert summary.to_bytes() == before


def test_different_numbers_of_members_do_not_merge():
    with pytest.raises(InputError, match="score columns"):
        Summary.merged([Summary.of(np.eye(n), np.ones(n)) for n in (2, 3)])


def test_many_rows_of_many_segments_stay_bounded_with_exact_totals():
    scores, labels, segments, _ = segment_rows(400_000, offsets=np.zeros(10_000))
    names = Names(segments, [f"{code:05}" for code in range(10_000)])
    parts = np.array_split(np.arange(400_000), 2)
    summary = Summary.merged([Summary.of(scores[at], labels[at], None, names[at]) for at in parts])
    assert len(summary.by_segment.scores) <= grouped_rows.MAX_GROUPS
    weight, positive, _ = summary.by_segment.sums
    assert_array_equal(
        np.bincount(summary.by_segment.segments.codes, weight), np.bincount(segments)
    )
    assert_array_equal(
        np.bincount(summary.by_segment.segments.codes, positive), np.bincount(segments, labels)
    )


def test_joined_groups_give_nearly_the_same_model_however_they_were_made(monkeypatch):
    scores, labels, segments, _ = segment_rows(40_000, offsets=(-4, -3, -2), slopes=(1, 0.6, 1.5))
    columns = (scores, labels, np.ones(40_000), segments)
    merged = chained(in_parts(*columns, 20))
    cohort = chained(in_parts(scores, 0 * labels, *columns[2:], 20))
    relabelled = cohort.relabel(*in_parts(*(column[labels > 0] for column in columns), 1))
    assert len(merged.by_segment.scores) < 10_000
    monkeypatch.setattr(grouped_rows, "GROUPS_PER_SEGMENT", 40_000)
    exact = model_of(*in_parts(*columns, 1)).predict(scores, segments)
    for summary in (merged, relabelled):
        assert np.abs(model_of(summary).predict(scores, segments) - exact).mean() < 0.001


def test_names_beyond_the_cap_are_dropped_whatever_the_order(monkeypatch):
    monkeypatch.setattr(grouped_rows, "MAX_NAMES", 20)
    scores, labels, segments, _ = segment_rows(600, offsets=np.zeros(100))
    (whole,) = in_parts(scores, labels, np.ones(600), segments, 1)
    assert (len(whole.by_segment.segments.names), whole.rows) == (20, 600)
    assert (
        chained(in_parts(scores, labels, np.ones(600), segments, 9, 1)).to_bytes()
        == whole.to_bytes()
    )


class TestSample:
    @pytest.fixture(autouse=True)
    def small(self, monkeypatch):
        monkeypatch.setattr(sample, "ROWS_PER_CLASS", 1000)

    def test_it_is_bounded_and_the_same_in_any_order(self):
        scores, labels, _ = member_rows(10_000)
        columns = (scores, labels, 1.0 + np.arange(10_000) % 5, np.arange(10_000) % 3)
        (whole,) = in_parts(*columns, 1)
        assert np.count_nonzero(whole.sample.weights, axis=1).tolist() == [1000, 1000]
        for parts in (2, 30):
            merged = chained(in_parts(*columns, parts, seed=parts))
            assert_array_equal(merged.joint_rows(1).scores, whole.joint_rows(1).scores)
            assert_allclose(merged.joint_rows(1).sums, whole.joint_rows(1).sums)

    @pytest.mark.parametrize("parts", [1, 40])
    def test_weights_duplicates_and_fractions_keep_their_shares(self, parts, monkeypatch):
        monkeypatch.setattr(sample, "ROWS_PER_CLASS", 3000)
        rng = np.random.default_rng(0)
        kind = rng.integers(4, size=40_000)
        scores = np.column_stack([kind, rng.random(40_000)])
        scores[kind == 0, 1] = 0  # one row, 10,000 times
        scores[kind == 1, 1] = scores[kind == 1, 1].round(3)  # each row about 10 times
        weights, labels = np.where(kind == 2, 3.0, 1.0), np.where(kind == 3, 0.25, draw(0.0 * kind))
        rows = chained(in_parts(scores, labels, weights, 0 * kind, parts)).joint_rows(1)
        for found, given in zip(rows.sums[:2], (weights, weights * labels), strict=True):
            shares = pd.Series(found).groupby(rows.scores[:, 0]).sum() / found.sum()
            assert_allclose(shares, np.bincount(kind, given) / given.sum(), atol=0.02)

    def test_relabelling_a_trimmed_cohort_leaves_no_positive_among_the_negatives(self):
        scores, labels, _ = member_rows(20_000)
        confirmed = Summary.of(scores[labels > 0], labels[labels > 0])
        summary = Summary.of(scores, 0 * labels).relabel(confirmed)
        assert not (summary.sample.weights > 0).all(axis=0).any()
        expected = model_of(Summary.of(scores, labels)).predict(scores)
        assert np.abs(model_of(summary).predict(scores) - expected).mean() < 0.01

    def test_the_noise_of_sampling_is_not_taken_for_segments(self):
        scores, labels, _ = member_rows(40_000)
        model = model_of(Summary.of(scores, labels, None, named(np.arange(40_000) % 100)))
        assert np.abs(model.segments.offsets).mean() < 0.05
