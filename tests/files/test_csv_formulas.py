"""Text that we put into CSV stays text in a spreadsheet."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import calibrate, write_rows
from streams import make_rows

FORMULAS = ["=1+1", "+1+1", "-1+1", "+1-1", "@SUM(A1)", " \t=1", "\uff1d1", '=A("b,c")', "-A1"]
HARMLESS = [
    *("-1", "+1.5e3", "-.5", "-1,5", "-1.234,5", "-5%", "-Infinity", "-", "", "a=1", "'=1", " é"),
    *("+44 20 7946 0958", "+1 (555) 010-9999 x12", "+(49) 30/123456"),
]
TEXTS = FORMULAS + HARMLESS
ROWS = [{"score": -1.5, "label": 1, "timestamp": 5, "=note": text} for text in TEXTS]


def read_csv(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.mark.parametrize(("source", "target"), [("a.jsonl", "b.csv"), ("a.parquet", "b.tsv")])
def test_converted_text_and_names_are_escaped(source, target, tmp_path):
    write_rows(tmp_path / "a.jsonl", ROWS)
    table = pa.Table.from_pylist(ROWS)
    coded = table.set_column(3, "=note", table["=note"].dictionary_encode())
    pq.write_table(coded, tmp_path / "a.parquet")
    assert calibrate(tmp_path / source, "-o", tmp_path / target) == 0
    found = read_csv(tmp_path / target)
    assert [row["'=note"] for row in found] == [f"'{text}" for text in FORMULAS] + HARMLESS
    assert {row["score"] for row in found} == {"-1.5"}


def test_cells_from_csv_are_copied_even_beside_converted_ones(tmp_path):
    with (tmp_path / "a.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([ROWS[0], *(row.values() for row in ROWS)])
    write_rows(tmp_path / "b.jsonl", ROWS[:1])
    assert calibrate(tmp_path / "a.csv", tmp_path / "b.jsonl", "-o", tmp_path / "c.csv") == 0
    assert [row["=note"] for row in read_csv(tmp_path / "c.csv")] == [*TEXTS, "'=1+1"]


@pytest.mark.parametrize("runner", [[], ["--runner", "FnApiRunner"]], ids=["own", "Beam"])
def test_a_key_in_the_metrics_is_escaped(runner, tmp_path):
    source = write_rows(tmp_path / "a.jsonl", make_rows(20, keys=("=1+1", "-7")))
    flags = ["--key", "key", "--metrics", tmp_path / "m.csv", *runner]
    assert calibrate(source, "-o", tmp_path / "o.jsonl", *flags) == 0
    assert {row["key"] for row in read_csv(tmp_path / "m.csv")} == {"'=1+1", "-7"}


def test_an_escaped_name_is_read_back(tmp_path):
    rows = [{"@timestamp": row.pop("timestamp"), **row} for row in make_rows(20)]
    source, flags = write_rows(tmp_path / "a.jsonl", rows), ["--timestamp", "@timestamp"]
    assert calibrate(source, "-o", tmp_path / "b.csv", *flags) == 0
    assert calibrate(tmp_path / "b.csv", "-o", tmp_path / "c.csv", *flags) == 0
    assert "'@timestamp" in read_csv(tmp_path / "c.csv")[0]
