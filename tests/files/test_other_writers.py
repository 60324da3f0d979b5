"""Files as Spark, DuckDB, pandas and R write them."""

import csv
import gzip
import json
from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import calibrate, read_rows

from fdstream._base.errors import InputError
from fdstream.io import text
from fdstream.io.files import Files
from fdstream.io.jsonl import encode
from fdstream.io.live import open_source
from fdstream.io.options import FileOptions

NOON, LAST_DAY = datetime(2024, 1, 31, 12, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
ROW = {"score": [0.5], "label": [1], "timestamp": [NOON]}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def rows_of(path, **options):
    files = Files([path], FileOptions(**options))
    files.require(["score"])
    return [row for batch in files.batches() for row in batch.to_pylist()]


def test_int96_times_stay_whole_and_become_microseconds():
    table = pa.table(ROW | {"known": [LAST_DAY], "nested": [{"n": 1, "at": [LAST_DAY]}]})
    with pq.ParquetWriter(
        "a.parquet", table.schema, use_deprecated_int96_timestamps=True, store_schema=False
    ) as writer:
        writer.write(table)
        keys = ("version", "sql.parquet.row.metadata")
        writer.add_key_value_metadata({f"org.apache.spark.{key}": "4" for key in keys})
    assert calibrate("a.parquet", "-o", "b.parquet", "--label-time=known") == 0
    assert pq.read_table("b.parquet").select(table.schema.names).to_pylist() == table.to_pylist()
    assert pq.read_schema("b.parquet").field("known").type == pa.timestamp("us", "UTC")
    assert (
        b"org.apache.spark.sql.parquet.row.metadata" not in pq.read_metadata("b.parquet").metadata
    )


@pytest.mark.parametrize("runner", [[], ["--runner=FnApiRunner"]], ids=["own", "Beam"])
def test_infinite_and_far_times_are_kept(tmp_path, runner):
    far = {
        "known": "infinity",
        "first": "-infinity",
        "day": "infinity",
        "later": "12000-01-02T00:00:00",
        "nested": {"at": ["infinity", "2024-01-31T00:00:00"]},
    }
    duckdb.sql(
        """copy (select 0.5 score, 1 as label, timestamp, 'infinity'::timestamptz known,
        '-infinity'::timestamp as first, 'infinity'::date as day, '12000-01-02'::timestamp later,
        {'at': ['infinity', '2024-01-31']::timestamp[]} nested
        from unnest(['2024-01-31', 'infinity']::timestamp[]) t(timestamp)) to 'in/a.parquet'"""
    )
    assert calibrate("in", "-o", "b.jsonl", "--label-time=known", *runner) == 0
    (row,), (rejected,) = (read_rows(tmp_path / f"b.jsonl{end}") for end in ("", ".rejected.jsonl"))
    assert row.items() >= far.items() and rejected.items() >= far.items()
    assert rejected["calibration_status"] == "rejected: timestamp is after the year 9999"
    assert open_source("watch://in").poll(30).rows[0]["known"] == "infinity"


def test_parts_with_other_categories():
    for part in range(3):
        shops = pd.Categorical([f"{part}-{n}" for n in range(100)], ordered=part == 1)
        frame = pd.DataFrame({"score": [0.5] * 100, "label": 1, "timestamp": NOON})
        frame.assign(shop=shops, town=shops.as_unordered()).to_parquet(f"in/{part}.parquet")
    assert calibrate("in", "-o", "b.parquet") == 0
    found = pd.read_parquet("b.parquet")
    wanted = [f"{part}-{n}" for part in range(3) for n in range(100)]
    assert list(found["shop"]) == list(found["town"]) == wanted
    assert found["town"].dtype == "category"


@pytest.mark.parametrize(
    ("other", "value", "unit"),
    [
        (pa.timestamp("ms", "Asia/Tokyo"), NOON, "ns"),
        (pa.timestamp("us"), NOON, "ns"),
        (pa.timestamp("us", "Europe/Paris"), LAST_DAY, "us"),
        (pa.date32(), date(2024, 1, 31), "ns"),
    ],
    ids=str,
)
def test_parts_with_other_zones_and_units(tmp_path, other, value, unit):
    for part, times in enumerate(
        [pa.array([NOON], pa.timestamp("ns", "Europe/Paris")), pa.array([value], other)]
    ):
        nested = pa.StructArray.from_arrays([times], ["at"])
        pq.write_table(pa.table(ROW | {"known": times, "nested": nested}), f"in/{part}.parquet")
    (tmp_path / "in/2.csv").write_text("score,label,timestamp\n0.5,1,2024-01-31 12:00\n")
    assert calibrate("in", "-o", "b.parquet") == 0
    found = pq.read_table("b.parquet")
    wanted = [NOON, value if isinstance(value, datetime) else NOON.replace(hour=0), None]
    assert found["known"].type == pa.timestamp(unit, "UTC")
    assert found["known"].to_pylist() == found["nested"].flatten()[0].to_pylist() == wanted
    assert found["timestamp"].to_pylist() == [NOON] * 3


# What Spark writes for each note, with its defaults.
SPARK = {
    'say "hi", ok': r'"say \"hi\", ok"',
    '5"': r'"5\""',
    'a",b': r'"a\",b"',
    '{"a": "b", "c": 1}': r'"{\"a\": \"b\", \"c\": 1}"',
    'two\n"lines"': '"two\n\\"lines\\""',
    "a\\b": "a\\b",
    "ends\\": "ends\\",
    "x, ends\\": r'"x, ends\\"',
    "": '""',
}


@pytest.mark.parametrize("block", [1, 10_000])
def test_csv_from_spark(tmp_path, monkeypatch, block):
    monkeypatch.setattr(text, "BLOCK", block)
    (tmp_path / "in/a.csv").write_text("note,score\n" + "".join(f"{c},1\n" for c in SPARK.values()))
    wanted = [{"note": note, "score": "1"} for note in SPARK]
    assert rows_of("in", escape="backslash") == wanted
    assert open_source("watch://in", None, FileOptions(escape="backslash")).poll(30).rows == wanted


@pytest.mark.parametrize("note", [note for note in SPARK if '"' in note])
@pytest.mark.parametrize("rows_before", [0, 20_000])
def test_a_backslash_before_a_quote_is_never_misread(tmp_path, note, rows_before):
    (tmp_path / "a.csv").write_text("score,note\n" + "1,a\n" * rows_before + f"1,{SPARK[note]}\n")
    with pytest.raises(InputError, match="--escape backslash"):
        rows_of("a.csv")


def test_standard_csv_with_backslashes_needs_no_flag():
    notes = ["C:\\a,b\\", json.dumps({"a": 'say "hi"'}), 'ends \\"\nand goes on', '\\"']
    for note in notes:
        with open("a.csv", "w", newline="") as file:
            csv.writer(file).writerows([["score", "note"], [1, note], [1, note]])
        assert rows_of("a.csv") == [{"score": "1", "note": note}] * 2


def test_a_header_one_cell_short(tmp_path):
    (tmp_path / "a.csv").write_text('"score","label"\n"1",0.5,\n"2",0.5,\n"3",0.25,1\n')
    with pytest.raises(InputError, match="--unnamed-column first"):
        rows_of("a.csv")
    assert rows_of("a.csv", unnamed_column="first")[2] == {"": "3", "score": "0.25", "label": "1"}
    assert rows_of("a.csv", unnamed_column="last")[2] == {"score": "3", "label": "0.25", "": "1"}


def test_a_path_into_a_delta_table():
    from deltalake import write_deltalake

    write_deltalake("in", pa.table({"result": [{"values": [0.25, 0.75]}]}))
    (batch,) = Files(["in"]).batches(["result.values[1]"])
    assert batch.to_pylist() == [{"result.values[1]": 0.75}]


def test_a_watched_csv_that_is_compressed_under_a_plain_name(tmp_path):
    (tmp_path / "in/a.csv").write_bytes(gzip.compress(b"score\n1\n"))
    source = open_source("watch://in", None, FileOptions(compression="gzip"))
    assert source.poll(30).rows == [{"score": "1"}]


def test_a_short_header_above_a_last_column_that_is_blank_at_first(tmp_path):
    (tmp_path / "a.csv").write_text("score,label\n" + "7,0.5,\n" * 300 + "7,0.5,1\n" * 5)
    with pytest.raises(InputError, match="--unnamed-column first"):
        rows_of("a.csv")
    assert rows_of("a.csv", unnamed_column="first")[-1] == {"": "7", "score": "0.5", "label": "1"}


def test_tensors_intervals_and_short_decimals_pass_through():
    others = {
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(np.ones((1, 3))),
        "interval": pa.array(pd.arrays.IntervalArray.from_breaks([0, 1])),
        "price": pa.array([Decimal("1.50")], pa.decimal32(5, 2)),
    }
    pq.write_table(pa.table(ROW | others), "a.parquet")
    assert calibrate("a.parquet", "-o", "b.parquet", "--weight=price") == 0
    assert pq.read_table("b.parquet", columns=list(others)) == pa.table(others)


def test_nested_categories_in_several_row_groups():
    nested = pl.struct(shop=pl.Series(["a", "b", "c"], dtype=pl.Categorical), eager=True)
    pl.DataFrame({"score": [1, 2, 3], "n": nested}).write_parquet("a.parquet", row_group_size=2)
    assert [row["n"]["shop"] for row in rows_of("a.parquet")] == ["a", "b", "c"]


def test_parts_whose_decimals_differ_stay_within_38_digits():
    for scale in (0, 2):
        price = pa.array([Decimal(10**20 + 1)], pa.decimal128(38, scale))
        pq.write_table(pa.table(ROW | {"price": price}), f"in/{scale}.parquet")
    assert calibrate("in", "-o", "b.parquet") == 0
    found = pq.read_table("b.parquet")["price"]
    assert (found.type, found.to_pylist()) == (pa.decimal128(38, 2), [10**20 + 1] * 2)
    assert (
        encode({"id": Decimal(10**18), "price": Decimal("1.50")})
        == b'{"id":%d,"price":1.5}' % 10**18
    )


def test_a_path_into_a_map_reads_the_output_too():
    scores = pa.array([{"p": 0.25}], pa.map_(pa.string(), pa.float64()))
    pq.write_table(pa.table(ROW | {"scores": scores}), "a.parquet")
    for output in ("b.csv", "b.jsonl"):
        assert calibrate("a.parquet", "-o", output, "--score=scores.p") == 0
        assert next(Files([output]).batches(["scores.p"])).to_pylist() == [{"scores.p": 0.25}]
