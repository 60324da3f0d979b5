"""Directories that are tables: Delta, Iceberg, Hudi and Spark Structured Streaming's."""

import base64
import glob
import json
import struct
import sys
from datetime import date
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from command import calibrate
from deltalake import DeltaTable, write_deltalake

from fdstream._base.errors import InputError
from fdstream.io import parquet_input
from fdstream.io.files import Files
from fdstream.io.watch import WatchSource

DAYS = [date(2026, 3, 1), date(2026, 3, 2)]
MAPPED = {"delta.columnMapping.mode": "name"}
Z85 = bytes.maketrans(
    b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~",
    b"0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#",
)


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(*paths, columns=None):
    rows = [row for batch in Files(paths).batches(columns) for row in batch.to_pylist()]
    return sorted(rows, key=lambda row: row["n"])


def numbers(*paths):
    return [row["n"] for row in read(*paths, columns=["n"])]


def write(path, *values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"n": values}), path)


def commit(table, action):
    version = DeltaTable(table).version() + 1
    Path(f"{table}/_delta_log/{version:020}.json").write_text(
        "\n".join(json.dumps({kind: fields}) for kind, fields in action.items())
    )


def first_action(table, kind):
    log = Path(f"{table}/_delta_log/{0:020}.json").read_text().splitlines()
    return next(action[kind] for action in map(json.loads, log) if kind in action)


@pytest.mark.parametrize("configuration", [{}, MAPPED], ids=["plain", "mapped"])
def test_live_rows_with_typed_partitions(configuration):
    rows = pa.table({"n": [1, 2, 3, 4], "day": DAYS * 2, "place": ["a b/c%", None] * 2})
    write_deltalake("a b", rows, partition_by=["day", "place"], configuration=configuration)
    DeltaTable("a b").delete("n = 3")
    assert read("a b") == rows.take([0, 1, 3]).to_pylist()


def test_any_way_into_a_table_gives_live_rows(capsys):
    rows = pa.table({"n": [1, 2, 3, 4], "day": DAYS * 2})
    write_deltalake("lake/area=eu", rows, partition_by="day")
    DeltaTable("lake/area=eu").delete("n = 3")
    for path in ("lake", "lake/*", "lake/**/*.parquet", "lake/area=eu/day=*"):
        assert numbers(path) == [1, 2, 4]
    assert read("lake")[0] == {"n": 1, "day": DAYS[0], "area": "eu"}
    assert read("lake/area=eu/day=2026-03-01") == [{"n": 1, "day": DAYS[0]}]
    assert capsys.readouterr().err == ""
    assert numbers(*glob.glob("lake/*/day=*/*.parquet")) == [1, 2, 4]
    assert "not a live file of the Delta table" in capsys.readouterr().err


def test_added_columns_are_null_in_older_files():
    write_deltalake("t", pa.table({"n": [1]}))
    write_deltalake("t", pa.table({"n": [2], "new": ["x"]}), mode="append", schema_mode="merge")
    assert read("t") == [{"n": 1, "new": None}, {"n": 2, "new": "x"}]


def test_deletion_vectors(monkeypatch):
    monkeypatch.setattr(parquet_input, "_PIECE_ROWS", 4)
    monkeypatch.setattr(parquet_input, "_BATCH_ROWS", 3)
    configuration = {"delta.enableDeletionVectors": "true"}
    rows = pa.table({"n": range(10), "p": ["a %"] * 10})
    write_deltalake("t t", rows, partition_by="p", configuration=configuration)
    (file,) = DeltaTable("t t").file_uris()
    pq.write_table(rows.select(["n"]), file, row_group_size=4)
    # The protocol's portable roaring bitmap, with one container of the rows 0, 3, 4 and 8.
    bitmap = struct.pack("<IQIIIHHI4H", 1681511377, 1, 0, 12346, 1, 0, 3, 16, 0, 3, 4, 8)
    text = base64.b85encode(bitmap).translate(Z85).decode()
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": 40, "cardinality": 4}
    add = first_action("t t", "add")
    remove = {"path": add["path"], "dataChange": True}
    commit("t t", {"remove": remove, "add": add | {"deletionVector": vector}})
    assert numbers("t t") == [1, 2, 5, 6, 7, 9]
    assert sum(map(len, Files(["t t"]).batches(["p"]))) == 6


def test_an_empty_table(capsys):
    write_deltalake("t", pa.table({"score": [0.5], "label": [1], "timestamp": [0]}))
    DeltaTable("t").delete()
    DeltaTable.create("new", pa.schema({"score": pa.float64()}))
    for table in ("t", "new"):
        assert calibrate(table, "-o", "out/") == 1
        assert f"{table} is empty" in capsys.readouterr().err


def test_tables_that_cannot_be_read_rightly(monkeypatch):
    write_deltalake("nested", pa.table({"n": [{"a": 1}]}), configuration=MAPPED)
    with pytest.raises(InputError, match="column mapping within the column n"):
        read("nested")
    write_deltalake("t", pa.table({"n": [1]}))
    commit("t", {"add": first_action("t", "add") | {"path": "lost.parquet"}})
    with pytest.raises(InputError, match=r"lost\.parquet is in the log .* missing"):
        read("t")
    commit("t", {"add": first_action("t", "add") | {"path": "file:///other/a.parquet"}})
    with pytest.raises(InputError, match="shallow clone"):
        read("t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(InputError, match=r"Delta table .*fdstream\[delta\]"):
        read("t")


@pytest.mark.parametrize(
    ("format", "marker"),
    [("Iceberg", "metadata/00001-9f3a.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
@pytest.mark.parametrize("path", [".", "t", "t/data/day=1", "t/**/*.parquet"])
def test_other_tables_are_refused_by_name(format, marker, path):
    write("t/data/day=1/a.parquet", 1), write(f"t/{marker}", 0)
    with pytest.raises(InputError, match=f"{format} table .*Export"):
        read(path)


def test_a_folder_named_metadata_makes_no_table():
    write("t/data/a.parquet", 1), write("t/metadata/a.parquet", 2)
    assert numbers("t") == [1, 2]


def test_only_files_that_spark_committed_are_read(capsys):
    for n in range(4):
        write(f"t/day=a b/part-{n}.parquet", n)
    Path("t/_spark_metadata").mkdir()
    for batch, listed in {"0": [0], "1.compact": [0, 1], "2": [2], ".3.tmp": [3]}.items():
        entries = [json.dumps({"path": f"hdfs:///old/day=a%20b/part-{n}.parquet"}) for n in listed]
        Path("t/_spark_metadata", batch).write_text("\n".join(["v1", *entries]))
    assert numbers("t") == numbers("t/*/*.parquet") == [0, 1, 2]
    assert "part-3.parquet (not committed" in capsys.readouterr().err
    assert [row["n"] for row in WatchSource("t", None, None).poll(1).rows] == [0, 1, 2]


def test_a_table_is_neither_watched_nor_written_into(capsys):
    write_deltalake("lake/t", pa.table({"score": [0.5], "label": [1], "timestamp": [0]}))
    for folder in ("lake", "lake/t"):
        with pytest.raises(InputError, match="cannot watch the Delta table"):
            WatchSource(folder, None, None).poll(0)
    write("a.parquet", 1)
    for output in ("lake/t", "lake/t/day=1/a.parquet"):
        assert calibrate("a.parquet", "-o", output) == 1
        assert "is inside the Delta table" in capsys.readouterr().err
    assert calibrate("lake/t", "-o", "lake/t/_out/") == 0
    assert Files(["lake/t/_out"]).has("probability")
