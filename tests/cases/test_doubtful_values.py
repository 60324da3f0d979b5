"""Labels of 0, 1 and -1, and a row of absurd weight, through every interface."""

import numpy as np
import pytest
from command import calibrate as run
from command import lines_of, through_pipe, write_rows
from scipy.special import expit

from fdstream import InputError

DAY, START = 86_400, 1_700_006_400


def columns(days=4, per_day=200):
    rng, count = np.random.default_rng(0), days * per_day
    scores = rng.normal(size=count)
    return {
        "score": scores,
        "label": (rng.random(count) < expit(2 * scores - 1)) * 1,
        "weight": np.ones(count),
        "timestamp": START + np.arange(count) * DAY // per_day,
    }


def rows_of(table):
    values = zip(*(column.tolist() for column in table.values()), strict=True)
    return [dict(zip(table, row, strict=True)) for row in values]


def test_minus_one_beside_zero_is_asked_about(calibrate_anywhere):
    table = columns()
    table["label"][-1] = -1
    with pytest.raises((InputError, RuntimeError), match="What does -1 mean"):
        calibrate_anywhere(table)


def test_so_it_is_when_they_are_in_different_files(tmp_path, capsys):
    rows = rows_of(columns())
    signed = [row | {"label": 2 * row["label"] - 1} for row in rows[400:]]
    files = write_rows(tmp_path / "a.jsonl", rows[:400]), write_rows(tmp_path / "b.jsonl", signed)
    assert run(*files, "-o", tmp_path / "out.jsonl") != 0
    assert "What does -1 mean" in capsys.readouterr().err
    assert run(*files, "-o", tmp_path / "out.jsonl", "--positive", "1") == 0


def test_a_live_job_rejects_the_row_and_goes_on():
    rows = rows_of(columns(days=1))
    rows[100]["label"] = -1
    _, errors = through_pipe(lines_of(rows))
    assert "199 out" in errors and "1 rejected: label is -1 where others are 0" in errors


@pytest.mark.filterwarnings("ignore:.*their weight")
@pytest.mark.parametrize("settings", [{}, {"silence": "negative", "horizon": "1d"}])
def test_an_absurd_weight_changes_no_probability(calibrate_anywhere, settings):
    def served(weight):
        table = columns(days=5)
        table["weight"][250], table["label"][250] = weight, 1
        return calibrate_anywhere(table, weight="weight", **settings).probability

    np.testing.assert_allclose(found := served(1e12), served(0))
    assert not np.isnan(found[-1])


@pytest.mark.parametrize("row", [0, 400, -1])
def test_the_summary_counts_it(row, tmp_path, capsys):
    table = columns(days=1, per_day=800) | {"timestamp": START + np.arange(800) // 20}
    table["weight"][row] = 1e12
    source = write_rows(tmp_path / "in.jsonl", rows_of(table))
    assert run(source, "-o", tmp_path / "out.jsonl", "--weight", "weight") == 0
    printed = capsys.readouterr().out
    assert "799 learned" in printed and "65,536 times the usual: 1\n" in printed
