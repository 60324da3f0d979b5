"""JSON that is nested too deep, or that has too many keys to be columns."""

import json
import math

import pyarrow.parquet as pq
import pytest
from command import calibrate, lines_of, read_rows, through_pipe, write_rows
from streams import make_rows

from fdstream.io import jsonl_input, writers
from fdstream.io.jsonl import encode
from fdstream.io.live import open_source
from fdstream.parse.json_lines import MAX_DEPTH, to_object


def nested_line(depth, opening="[", closing="]"):
    """A good row but for its depth, which counts the row itself."""
    deep = opening * (depth - 1) + "1" + closing * (depth - 1)
    return f'{{"score": 0.5, "label": NaN, "timestamp": 1700000001, "deep": {deep}}}\n'


@pytest.mark.parametrize("ending", ["jsonl", "csv", "parquet"])
@pytest.mark.parametrize("depth", [MAX_DEPTH + 1, 520, 990, 100_000])
def test_a_deep_line_in_a_file_is_one_rejected_row(depth, ending, tmp_path, capsys):
    rows, source = make_rows(100), tmp_path / "a.jsonl"
    deepest = nested_line(MAX_DEPTH, '{"a":', "}")
    source.write_text(lines_of(rows[:50]) + nested_line(depth) + deepest + lines_of(rows[50:]))
    assert calibrate(source, "-o", tmp_path / f"o.{ending}") == 0
    assert "102 in, 101 out" in capsys.readouterr().out
    (rejected,) = read_rows(tmp_path / f"o.{ending}.rejected.jsonl")
    assert rejected["calibration_status"].endswith(nested_line(depth).strip())


def test_a_deep_line_in_a_watched_file_is_malformed(tmp_path):
    (tmp_path / "a.jsonl").write_text(nested_line(520, '{"a":', "}") + nested_line(MAX_DEPTH))
    polled = open_source(f"watch://{tmp_path}").poll(30)
    assert (len(polled.rows), len(polled.malformed)) == (1, 1)


def test_a_deep_message_is_one_dead_letter_beside_rows_that_are_held(tmp_path):
    rows, deepest = make_rows(100), nested_line(MAX_DEPTH, '{"a":', "}")
    text = deepest + nested_line(520, '{"a":', "}") + deepest.replace("0.5", "[]") + lines_of(rows)
    found, errors = through_pipe(text, "--state", tmp_path, "--save-every", "0s", "--max-lag", "1h")
    letters = [json.loads(line) for line in errors.splitlines() if line.startswith("{")]
    assert len(found) == 101
    assert [letter["reason"] for letter in letters] == [
        f"the message is nested more than {MAX_DEPTH} deep",
        "score is not a number",
    ]


def test_only_real_nesting_counts():
    wide = {"list": [{"a": [1]}] * 500, "text": '\\"[{' * 500, "end": "\\"}
    assert to_object(json.dumps(wide)) == wide
    closers = json.dumps('\\"]' * 500 + "\\")
    assert to_object(nested_line(520).replace("0.5", closers)) is None


def test_a_deep_row_from_python_can_be_written_beside_a_nan():
    row = json.loads(nested_line(520, '{"a":', "}"))
    assert math.isnan(row["label"])
    assert json.loads(encode(row)) == row | {"label": None}


def with_own_keys(count, first=0):
    return [row | {f"k{first + at}": at} for at, row in enumerate(make_rows(count))]


@pytest.mark.parametrize("runner", [[], ["--runner", "FnApiRunner"]], ids=["own", "Beam"])
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_new_key_on_every_row_is_refused(ending, runner, tmp_path, capsys):
    source = write_rows(tmp_path / "a.jsonl", with_own_keys(6000))
    assert calibrate(source, "-o", tmp_path / f"o.{ending}", *runner) == 1
    assert "more than 5,000 different keys" in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [source]


def test_the_keys_of_all_files_count_but_only_as_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(jsonl_input, "MAX_KEYS", 50)
    sources = [write_rows(tmp_path / f"{at}.jsonl", with_own_keys(30, at)) for at in (0, 30)]
    assert calibrate(*sources, "-o", tmp_path / "o.csv") == 1
    assert "more than 50 different keys" in capsys.readouterr().err
    assert calibrate(*sources, "-o", tmp_path / "o.jsonl") == 0


def test_sparse_rows_become_columns_a_few_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "_MAX_CELLS", 300)
    rows = with_own_keys(40)
    assert calibrate(write_rows(tmp_path / "a.jsonl", rows), "-o", tmp_path / "o.parquet") == 0
    found = pq.read_table(tmp_path / "o.parquet").drop_columns("calibration_status").to_pylist()
    assert [{k: v for k, v in row.items() if v is not None} for row in found] == rows
