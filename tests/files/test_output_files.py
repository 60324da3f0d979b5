import csv
import gzip
import json
import math
import os
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fdstream._base.errors import InputError
from fdstream.io import output, text
from fdstream.io.files import Files
from fdstream.io.jsonl import encode
from fdstream.io.output import open_output
from fdstream.io.parquet_input import ParquetFile
from fdstream.parse.output_columns import ADDED
from fdstream.parse.rows import parse
from fdstream.settings import Settings


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(text, "BLOCK", 40)


def save(path, content):
    with open(path, "w", newline="", encoding="utf-8") as file:
        file.write(content)
    return path


def load(path):
    with open(path, newline="", encoding="utf-8") as file:
        return file.read()


def copy(sources, target, settings=None, **added):
    files = Files(sources)
    with open_output(target, files, settings=settings) as writer:
        for batch in files.batches():
            for name, value in added.items():
                batch = batch.append_column(name, pa.array([value] * len(batch)))
            writer.write(batch)
    return target


def test_csv_to_csv_keeps_every_cell():
    content = (
        " id ,a,a,,note\n"
        '007,1.50,NA,,"say ""hi"", twice"\n'
        '9223372036854775809, 1e5 ,,x,"two\r\nlines"\n'
        "=1+1,+5,null,é,@home\n"
    )
    assert load(copy([save("a.csv", content)], "b.csv")) == content
    with gzip.open(copy(["a.csv"], "b.tsv.gz"), "rt", newline="", encoding="utf-8") as file:
        assert list(csv.reader(file, delimiter="\t")) == list(csv.reader(content.splitlines(True)))


def test_json_lines_to_json_lines_keeps_every_byte():
    lines = [
        '{"id": 123456789012345678901234567890, "x": 1.50}',
        '{"x": "1.50", "at": "2024-01-01 00:00", "deep": {"a": [1, null, {"é": "\\u00e9"}]}}',
        '{"x": null}',
    ]
    copy([save("a.jsonl", "\n".join([*lines, "{ }"]))], "b.jsonl", probability=1.0)
    expected = [line[:-1] + ',"probability":1.0}' for line in lines] + ['{"probability":1.0}']
    assert load("b.jsonl").splitlines() == expected


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("source", ["a.csv", "a.jsonl"])
def test_no_rows_still_give_the_columns(source, ending):
    save("a.csv", "a\n"), save("a.jsonl", "")
    columns = Files([copy([source], f"b.{ending}")]).columns
    assert columns == ([] if ending == "jsonl" else [*Files([source]).columns, *ADDED])


def test_only_a_line_s_own_keys_make_way(monkeypatch):
    monkeypatch.setattr(text, "BLOCK", 1000)
    rows = [
        {"probability": 1, "note": ',"probability": 2'},
        {"deep": {"probability": 1}, "model_time": 2},
        {"input_probability": 1, "probability": 2},
    ]
    copy([save("a.jsonl", "\n".join(map(json.dumps, rows)))], "b.jsonl", probability=0.5)
    assert [json.loads(line) for line in load("b.jsonl").splitlines()] == [
        {"input_probability": 1, "note": ',"probability": 2', "probability": 0.5},
        {"deep": {"probability": 1}, "input_model_time": 2, "probability": 0.5},
        {"input_probability": 1, "input_input_probability": 2, "probability": 0.5},
    ]


TYPED = pa.table(
    {
        "id": pa.array([2**64 - 1, None], pa.uint64()),
        "real": [1.0, math.nan],
        "small": pa.array([0.5, -1e20], pa.float32()),
        "flag": [True, None],
        "text": ['a"\\\n\x01é', None],
        "coded": pa.array(["x", "y"]).dictionary_encode(),
        "money": [Decimal("1.50"), None],
        "at": pa.array([1_500_000, 0], pa.timestamp("us", "Europe/Paris")),
        "naive": pa.array([1, None], pa.timestamp("ns")),
        "day": [date(1920, 9, 26), None],
        "clock": [time(1, 2, 3, 4), None],
        "span": [timedelta(seconds=90), None],
        "raw": [b"\xff", None],
        "nested": [{"a": [1, 2], "on": date(2024, 1, 1)}, None],
        "nothing": [None, None],
    }
)


def test_parquet_keeps_its_types():
    table = TYPED.drop_columns("real")  # NaN is not equal to itself
    pq.write_table(table, "a.parquet")
    assert pq.read_table(copy(["a.parquet"], "b.parquet")).equals(pq.read_table("a.parquet"))


def test_parquet_as_text():
    pq.write_table(TYPED, "a.parquet")
    first, second = map(json.loads, load(copy(["a.parquet"], "b.jsonl")).splitlines())
    assert first == {
        "id": 2**64 - 1,
        "real": 1.0,
        "small": 0.5,
        "flag": True,
        "text": 'a"\\\n\x01é',
        "coded": "x",
        "money": 1.5,
        "at": "1970-01-01T00:00:01.500000Z",
        "naive": "1970-01-01T00:00:00.000000001",
        "day": "1920-09-26",
        "clock": "01:02:03.000004",
        "span": 90.0,
        "raw": "/w==",
        "nested": {"a": [1, 2], "on": "2024-01-01"},
        "nothing": None,
    }
    assert isinstance(first["real"], float)
    filled = {"small": -1e20, "coded": "y", "at": "1970-01-01T00:00:00Z"}
    assert second == dict.fromkeys(first) | filled
    cells = next(csv.DictReader(load(copy(["a.parquet"], "b.csv")).splitlines(True)))
    assert json.loads(cells["nested"]) == first["nested"]
    assert (cells["id"], cells["money"], cells["nothing"]) == (str(2**64 - 1), "1.50", "")
    assert all(cells[name] == first[name] for name in ("text", "at", "day", "raw"))


@pytest.mark.parametrize(
    ("name", "cells", "values"),
    [
        ("other", ["1", "", "-20"], [1, None, -20]),
        ("other", ["1", "2.0", "0.1", "1e-05"], [1.0, 2.0, 0.1, 1e-5]),
        ("other", ["1", "007"], None),
        ("other", ["1.5", "1.50"], None),
        ("other", ["1", "1234567890123456789"], None),
        ("other", ["0.5", "0.12345678901234567890123"], None),
        ("other", ["1", "NA"], None),
        ("other", ["1", "1e5"], None),
        ("other", ["1", "-inf"], None),
        ("other", ["1", "+441234"], None),
        ("other", ["2024-01-01"], None),
        ("score", ["1", " 0.50", "NA"], [1.0, 0.5, None]),
        ("score", ["1", "high"], None),
        ("label", ["True", "", "false"], [True, None, False]),
        ("label", ["1", "yes"], None),
        ("timestamp", ["2024-01-31", ""], [date(2024, 1, 31), None]),
        ("timestamp", ["2024-01-31T01:00:00Z"], [datetime(2024, 1, 31, 1, tzinfo=UTC)]),
        ("timestamp", ["2024-01-31T01:00:00+01:00"], None),
        ("timestamp", ["1706702400000001999"], [1706702400000001999]),
        ("timestamp", ["1706702400000001999", "0.5"], None),
    ],
    ids=str,
)
def test_csv_gets_types_only_where_nothing_is_lost(name, cells, values):
    save("a.csv", f"row,{name}\n" + "".join(f"r,{cell}\n" for cell in cells for _ in range(20)))
    found = pq.read_table(copy(["a.csv"], "b.parquet", Settings()))[name].to_pylist()[::20]
    assert [(type(x), x) for x in found] == [(type(x), x) for x in values or cells]


def test_decimal_commas_become_numbers():
    copy([save("a.csv", "score;x\n0,50;1,5\n")], "b.jsonl", Settings())
    assert json.loads(load("b.jsonl")) == {"score": 0.5, "x": 1.5}


def test_json_lines_get_one_type_for_each_key():
    early = {"whole": 1, "real": 1, "mixed": 1, "long": 2**60 + 1}
    late = {"whole": 2**62, "real": 0.5, "mixed": "a", "long": 0.5, "new": {"a": [1]}}
    save("a.jsonl", "\n".join(map(json.dumps, [early] * 5 + [late])))
    rows = pq.read_table(copy(["a.jsonl"], "b.parquet")).to_pylist()
    assert rows[0] == early | {"mixed": "1", "long": str(2**60 + 1), "new": None}
    assert rows[-1] == late | {"long": "0.5", "new": '{"a": [1]}'}
    assert load(copy(["a.jsonl"], "b.csv")).splitlines()[:2] == [
        "whole,real,mixed,long,new",
        f"1,1,1,{2**60 + 1},",
    ]


def test_files_that_differ_share_one_schema():
    pq.write_table(pa.table({"a": pa.array([1], pa.int8()), "b": [1]}), "1.parquet")
    pq.write_table(pa.table({"c": [True], "b": ["x"], "a": [1000]}), "2.parquet")
    sources = ["1.parquet", "2.parquet", save("3.csv", "a\n5\n"), save("4.jsonl", '{"a":6}')]
    assert pq.read_table(copy(sources, "b.parquet", Settings())).to_pydict() == {
        "a": [1, 1000, 5, 6],
        "b": ["1", "x", None, None],
        "c": [None, True, None, None],
    }


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("source", ["a.csv", "a.jsonl"])
def test_a_malformed_line_comes_out_with_its_text(source, ending):
    save("a.csv", "score,b\n1,1\noops\n2,2\n"), save("a.jsonl", '{"score":1}\noops\n{"score":2}')
    files = Files([source])
    with open_output(f"b.{ending}", files) as writer:
        for batch in files.batches():
            reasons = dict(parse(batch, Settings(timestamp=None), wanted={"scores"}).rejected)
            status = [
                f"rejected: {reasons[i]}" if i in reasons else "ok" for i in range(len(batch))
            ]
            writer.write(batch.append_column("calibration_status", pa.array(status)))
    batches = Files([f"b.{ending}"]).batches(["calibration_status"])
    found = [status for batch in batches for status in batch[0].to_pylist()]
    assert found == ["ok", "rejected: the line is malformed: oops", "ok"]


def test_a_directory_holds_only_the_shards_of_the_last_run(monkeypatch):
    monkeypatch.setattr(output, "_SHARD_ROWS", 10)
    copy([save("a.csv", "a\n" + "".join(f"{i}\n" for i in range(100)))], "out/")
    assert len(os.listdir("out")) > 2
    assert load(copy(["out"], "b.csv")) == load("a.csv")
    save("out/notes.md", "mine")
    copy([save("a.csv", "a\n1\n")], "out")
    assert sorted(os.listdir("out")) == ["calibrated-00000.csv", "notes.md"]


@pytest.mark.parametrize("target", ["b.csv", "b.jsonl.gz", "b.parquet", "out/"])
def test_a_failure_leaves_the_earlier_output(tmp_path, target):
    def contents():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    copy([save("a.csv", "a\n1\n")], target)
    before = contents()
    with pytest.raises(KeyboardInterrupt), open_output(target) as writer:
        writer.write(pa.record_batch({"a": [2]}))
        raise KeyboardInterrupt
    assert contents() == before


@pytest.mark.parametrize("target", ["a.csv", "./a.csv", "soft.csv", "hard.csv", "."])
def test_an_input_is_never_overwritten(target):
    os.symlink(save("a.csv", "a\n1\n"), "soft.csv"), os.link("a.csv", "hard.csv")
    with pytest.raises(InputError, match="input"):
        copy(["a.csv"], target, b=1)
    assert load("a.csv") == "a\n1\n"


@pytest.mark.parametrize("target", ["b.xlsx", "b.parquet.gz", "a.csv/b.csv"])
def test_unusable_targets(target):
    with pytest.raises(InputError, match=target):
        copy([save("a.csv", "a\n1\n")], target)


def test_standard_output(capsys):
    copy([save("a.csv", "a,b\n1,x\n")], "-", Settings())
    assert capsys.readouterr().out == '{"a":1,"b":"x"}\n'


def test_encoding_one_row():
    row = {
        "at": datetime(2024, 1, 1, tzinfo=UTC),
        "numbers": [np.float32("nan"), np.int64(7), math.inf, np.array([1.5]), Decimal("0.1")],
        "text": "é\ud800",
    }
    assert json.loads(encode(row)) == row | {
        "at": "2024-01-01T00:00:00Z",
        "numbers": [None, 7, None, [1.5], 0.1],
    }


def test_categories_are_not_read_just_to_widen_their_codes(monkeypatch):
    kind = pa.dictionary(pa.int8(), pa.string())
    for name in "ab":
        pq.write_table(pa.table({"shop": pa.array([name], kind)}), f"{name}.parquet")
    destination = output.Output("out.parquet", Files(["a.parquet", "b.parquet"]))
    monkeypatch.delattr(ParquetFile, "read")
    assert destination.types.type_of("shop") == pa.dictionary(pa.int32(), pa.string())
