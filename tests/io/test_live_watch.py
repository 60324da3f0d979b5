import itertools
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fdstream._base.errors import InputError
from fdstream.io.live import open_source
from fdstream.io.watch import source as watch

LONG_AGO = itertools.count(1_000_000_000)


def write(path, data, settled=True):
    with path.open("ab") as file:
        file.write(data)
    if settled:
        os.utime(path, (next(LONG_AGO),) * 2)


def drain(folder, position=None):
    """The rows, malformed items and position of a run that starts now and reads what is ready."""
    source = open_source(f"watch://{folder}", position)
    rows, malformed = [], []
    while (polled := source.poll(0)).rows or polled.malformed:
        rows += polled.rows
        malformed += polled.malformed
    return rows, malformed, json.loads(json.dumps(source.position()))


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def test_files_of_each_format_are_read_once_in_name_order(tmp_path):
    write(tmp_path / "part-10.parquet", parquet(n=[3]))
    write(tmp_path / "part-2.csv", b"n,id\n2,007\n1,2,3\n")
    write(tmp_path / "part-1.jsonl", b'{"n": 1}\nbroken\n')
    for ignored in (".part-0.csv", "part-0.csv.tmp", "_SUCCESS"):
        write(tmp_path / ignored, b"n\n0\n")
    rows, malformed, position = drain(tmp_path)
    assert rows == [{"n": 1}, {"n": "2", "id": "007"}, {"n": 3}]
    assert [line for line, _ in malformed] == [b"broken", b"1,2,3"]
    write(tmp_path / "part-0.jsonl", b'{"n": 0}\n')
    assert drain(tmp_path, position)[:2] == ([{"n": 0}], [])


def test_a_running_source_notices_a_new_file(tmp_path):
    source = open_source(f"watch://{tmp_path}")
    assert source.poll(0).caught_up
    write(tmp_path / "a.jsonl", b'{"n": 1}\n', settled=False)
    assert source.poll(30).rows == [{"n": 1}]


def test_a_restart_continues_in_the_middle_of_a_file(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "MOST_MESSAGES", 4)
    write(tmp_path / "a.parquet", parquet(n=range(10)))
    rows, position = [], None
    for _ in range(4):
        source = open_source(f"watch://{tmp_path}", position)
        rows += source.poll(0).rows
        position = json.loads(json.dumps(source.position()))
    assert rows == [{"n": n} for n in range(10)]


def test_a_file_being_written_holds_back_only_its_last_line(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "ABANDONED_SECONDS", 3600)
    write(tmp_path / "a.csv", b"n\n1\n2", settled=False)
    write(tmp_path / "b.csv", b"n\n3\n")
    rows, _, position = drain(tmp_path)
    assert rows == [{"n": "1"}, {"n": "3"}]
    write(tmp_path / "a.csv", b"5\n", settled=False)
    assert drain(tmp_path, position)[:2] == ([{"n": "25"}], [])


@pytest.mark.parametrize(
    ("name", "data"),
    [("a.jsonl", b'{"n": 1}\n{"n": 2}\n{"n": 3}\n'), ("a.parquet", parquet(n=[1, 2, 3]))],
    ids=["jsonl", "parquet"],
)
def test_no_row_is_lost_or_repeated_wherever_a_writer_stalls(tmp_path, name, data):
    for cut in range(0, len(data), len(data) // 30 + 1):
        (folder := tmp_path / str(cut)).mkdir()
        write(folder / name, data[:cut])
        before, _, position = drain(folder)
        write(folder / name, data[cut:])
        after, malformed, _ = drain(folder, position)
        assert (before + after, malformed) == ([{"n": 1}, {"n": 2}, {"n": 3}], [])


def test_a_damaged_file_is_reported_once_and_passed(tmp_path):
    write(tmp_path / "a.parquet", b"no Parquet")
    write(tmp_path / "b.jsonl", b'{"n": 1}\n')
    rows, malformed, position = drain(tmp_path)
    assert rows == [{"n": 1}]
    assert [name for name, _ in malformed] == [bytes(tmp_path / "a.parquet")]
    assert drain(tmp_path, position)[:2] == ([], [])


def test_a_replaced_file_is_new_and_a_deleted_one_is_not_named(tmp_path):
    write(tmp_path / "latest.csv", b"n\n1\n2\n")
    position = drain(tmp_path)[2]
    (tmp_path / "latest.csv").unlink()
    assert "latest.csv" not in json.dumps(drain(tmp_path, position)[2])
    write(tmp_path / "latest.csv", b"n\n3\n")
    assert drain(tmp_path, position)[0] == [{"n": "3"}]


def test_a_missing_directory_and_another_sources_position_are_refused(tmp_path):
    with pytest.raises(InputError, match="no local directory"):
        drain(tmp_path / "missing")
    with pytest.raises(InputError, match="was reading the Kafka topic a"):
        drain(tmp_path, {"the Kafka topic a": {}})
