"""What directories and patterns read, and what is said of the files that they do not."""

import gzip
import hashlib
import json
import os
from pathlib import Path

import pyarrow as pa
import pytest

from fdstream._base.errors import InputError
from fdstream.io.digests import identify
from fdstream.io.files import Files
from fdstream.io.options import FileOptions
from fdstream.io.watch import WatchSource, source

CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2", ".lz4": "lz4"}


@pytest.fixture(autouse=True)
def in_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def lines(*numbers):
    return "".join(f'{{"n": {n}}}\n' for n in numbers).encode()


def write(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def packed(data, codec):
    sink = pa.BufferOutputStream()
    with pa.CompressedOutputStream(sink, codec) as stream:
        stream.write(data)
    return sink.getvalue().to_pybytes()


def read(paths, column="n", **options):
    batches = Files(paths, FileOptions(**options)).batches([column])
    return [value for batch in batches for value in batch[column].to_pylist()]


@pytest.fixture
def days():
    write("run=1/t/day=1/a.jsonl", lines(1))
    write("run=1/t/day=2/a.jsonl", lines(2))
    for hidden in ("_temporary/0/day=1", "day=2/_temporary", ".staging/day=1"):
        write(f"run=1/t/{hidden}/a.jsonl", lines(0))


@pytest.mark.parametrize(
    "paths",
    ["", "**/*.jsonl", "**", "*", "*/", "day=*", "day=*/*.jsonl", "*/*", "day=1 day=2/a.jsonl"],
)
def test_patterns_keep_partitions_and_skip_hidden_folders(days, paths):
    named = [f"run=1/t/{path}" for path in paths.split(" ")]
    assert (read(named), read(named, "day")) == ([1, 2], ["1", "2"])
    assert Files(named).columns == ["n", "day"]


def test_a_hidden_folder_is_read_if_it_is_named(days):
    assert read(["run=1/t/_temporary/**/*.jsonl"]) == read(["run=1/t/*/_temporary"]) == [0]
    with pytest.raises(InputError, match=r"unfinished .* quote the pattern"):
        read(["run=1/t/day=1/a.jsonl", "run=1/t/day=2/_temporary/a.jsonl"])
    write("u/_day=1/a.jsonl", lines(1))
    assert read(["u"], "_day") == ["1"]


def test_a_matched_folder_does_not_override_a_column():
    write("t/day=1/a.csv", b"day\n1 12:00\n")
    assert read(["t/day=*/a.csv"], "day") == ["1 12:00"]


@pytest.mark.parametrize(("path", "partition"), [("t", {"day": "1"}), ("t/*", {}), ("t/*/*", {})])
def test_digests_are_those_of_earlier_saves(path, partition):
    write("t/day=1/a.jsonl", lines(1))
    digest = hashlib.sha256(json.dumps(["scores", partition]).encode() + lines(1))
    assert identify(Files([path]), "scores", [], ["n"]).digests == (digest.hexdigest()[:24],)


def test_equal_files_differ_by_a_partition_that_is_read():
    write("t/day=1/a.jsonl", lines(1)), write("t/day=2/a.jsonl", lines(1))
    assert not identify(Files(["t/day=*"]), "scores", [], ["n", "day"]).repeated


@pytest.mark.parametrize(("ending", "codec"), CODECS.items())
def test_compressed_files(ending, codec):
    data = packed(lines(1), codec) + packed(lines(2), codec)
    write(f"d/a.jsonl{ending}", data), write("d/b.jsonl", lines(3))
    assert read(["d"]) == [1, 2, 3]
    steps = []
    list((files := Files(["d"])).batches(progress=steps.append))
    assert sum(steps) == files.size
    write("e/a.json", data)
    with pytest.raises(
        InputError, match=f"end its name in {ending}, or give --compression {codec}"
    ):
        read(["e"], encoding="latin-1")
    assert read(["e"], compression=codec) == [1, 2]
    write(f"d/a.jsonl{ending}", data[:-3])
    with pytest.raises(InputError, match=f"truncated, damaged or not {codec}"):
        read(["d"])


def test_padding_after_gzip():
    write("a.jsonl.gz", gzip.compress(lines(1)) + bytes(20))
    assert read(["a.jsonl.gz"]) == [1]


@pytest.mark.parametrize(
    "name", ["000000_0", "logs-1-2026-03-01-12-00-00-9f3a", "a.jsonl.1", "a.jsonl-00000-of-00002"]
)
def test_data_without_an_ending_asks_for_the_format(name):
    write("d/z.jsonl", lines(2)), write(f"d/{name}", lines(1)), write("d/README.md", b"# Logs\n")
    with pytest.raises(InputError, match=f"d/{name}.*--format"):
        read(["d"])
    assert read(["d"], format="jsonl") == [1, 2]
    assert read(["d/*.jsonl"]) == [2]


@pytest.mark.parametrize("name", ["b.avro", "b.snappy.orc", "b.jsonl.xz", "b.json.snappy"])
@pytest.mark.parametrize("format", [None, "jsonl"])
def test_data_with_no_reader_is_refused(name, format):
    write("d/a.jsonl", lines(1)), write(f"d/{name}", b"rows")
    with pytest.raises(InputError, match=f"d/{name}, as there is no reader"):
        read(["d"], format=format)


def test_incidental_files_are_passed_over_and_doubtful_ones_are_named(capsys):
    write("d/a.jsonl", lines(1)), write("d/000001_0", b"")
    for name in (
        "README",
        "SHA256SUMS",
        "a.jsonl.crc",
        "0001_manifest",
        "report.html",
        "o.csv.rejected.jsonl",
    ):
        write(f"d/{name}", b"text\n")
    assert (read(["d"]), capsys.readouterr().err) == ([1], "")
    write("d/b.log", lines(2)), write("d/rows", lines(3)), write("d/checkpoint/offsets/0", b"v1")
    write("far/a.jsonl", lines(4)), os.symlink("../far", "d/link")
    assert read(["d"]) == [1]
    errors = capsys.readouterr().err
    assert "not reading d/b.log and 2 more" in errors and "not reading d/link" in errors


@pytest.mark.parametrize("ending", [".zst", ".bz2", ".lz4"])
def test_a_watched_compressed_file_that_arrives_in_pieces(ending, monkeypatch):
    monkeypatch.setattr(source, "_SCAN_SECONDS", 0.001)
    monkeypatch.setattr(source, "_PAUSE_PER_SECOND", 0)
    monkeypatch.setattr(source, "SETTLED_SECONDS", 0)
    frames = [packed(lines(*range(at, at + 3000)), CODECS[ending]) for at in (0, 3000)]
    os.mkdir("d")
    watch, rows = WatchSource("d", None, None), []
    for piece in (frames[0][:-9], frames[0][-9:], frames[1][:40], frames[1][40:]):
        with open(f"d/a.jsonl{ending}", "ab") as file:
            file.write(piece)
        while polled := watch.poll(0.01).rows:
            rows += polled
    assert [row["n"] for row in rows] == list(range(6000))


def test_a_watch_names_files_that_it_does_not_read(tmp_path, capsys):
    write("d/000000_0", lines(1)), write("d/000001_0", lines(2)), write("d/README.md", b"text")
    watch = WatchSource(str(tmp_path / "d"), None, None)
    assert not watch.poll(0).rows
    (warning,) = capsys.readouterr().err.splitlines()
    assert "000000_0" in warning and "--format" in warning
