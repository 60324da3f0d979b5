"""A watched file is known by its content, and followed like a log."""

import gzip
import itertools
import json
import os
import random
import shutil
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from fdstream.io.live import open_source
from fdstream.io.options import FileOptions
from fdstream.io.text import LONGEST_ROW
from fdstream.io.watch import content, history
from fdstream.io.watch import source as watch
from fdstream.streaming.rules import NEVER

LONG_AGO = itertools.count(1_000_000_000)
DAY = 86_400


@pytest.fixture(autouse=True)
def scan_at_every_poll(monkeypatch):
    monkeypatch.setattr(watch, "_SCAN_SECONDS", 0)
    monkeypatch.setattr(watch, "_PAUSE_PER_SECOND", 0)


def lines(numbers):
    return b"".join(b'{"n": %d}\n' % n for n in numbers)


def append(path, data, settled=True):
    with path.open("ab") as file:
        file.write(data)
    if settled:
        os.utime(path, (next(LONG_AGO),) * 2)


class Follower:
    """One job. With `restarts`, it is stopped and continued before each reading."""

    def __init__(self, folder, restarts=False, position=None, **how):
        self.uri, self.restarts, self.how = f"watch://{folder}", restarts, how
        self.source = open_source(self.uri, position, **how)
        self.malformed, self.skipped = [], 0

    @property
    def position(self):
        return json.loads(json.dumps(self.source.position()))

    def rows(self, polls=10**6):
        if self.restarts:
            self.source = open_source(self.uri, self.position, **self.how)
        rows = []
        for _ in range(polls):
            polled = self.source.poll(0)
            rows += polled.rows
            self.malformed += polled.malformed
            self.skipped += polled.skipped
            if not polled.rows and not polled.malformed:
                break
        return rows

    def read(self, polls=10**6):
        return [int(row["n"]) for row in self.rows(polls)]


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def job(request, tmp_path):
    return Follower(tmp_path, restarts=request.param)


def rotate(log, how, name):
    target = log.with_name(name)
    if how == "rename":
        log.rename(target)
        return
    append(target, gzip.compress(log.read_bytes()) if name.endswith(".gz") else log.read_bytes())
    if how == "copytruncate":
        os.truncate(log, 0)
    else:
        log.unlink()


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("rename", "app.1.jsonl"),
        ("rename", "app.jsonl.1"),
        ("rename", "app.jsonl-20260301"),
        ("rename", "app.jsonl.old"),
        ("copytruncate", "app.jsonl.1"),
        ("compress", "app.jsonl.1.gz"),
        ("compress", "app.1.jsonl.gz"),
    ],
)
def test_a_rotated_log_gives_each_row_once(job, tmp_path, how, name, size):
    append(log := tmp_path / "app.jsonl", lines(range(size)))
    assert job.read() == list(range(size))
    append(log, lines([100, 101]))
    rotate(log, how, name)
    append(log, lines(range(200, 260)))
    assert job.read() == [100, 101, *range(200, 260)]
    assert (job.read(), job.malformed, job.skipped) == ([], [], size)


@pytest.mark.parametrize("kept", [1, 3, 37, 100])
def test_a_copy_of_a_file_or_of_its_start_is_skipped_and_counted(job, tmp_path, kept):
    append(tmp_path / "b.jsonl", lines(range(100)))
    job.read()
    append(tmp_path / "a.jsonl", lines(range(kept)))
    assert (job.read(), job.read(), job.skipped) == ([], [], kept)


def test_a_backup_of_other_rows_is_passed_over(job, tmp_path):
    append(tmp_path / "a.jsonl.bak", lines([1]))
    assert (job.read(), job.read()) == ([], [])


@pytest.mark.parametrize("name", ["a.jsonl", "copy.jsonl", "a.jsonl.1.gz"])
def test_a_file_that_is_slowly_written_again_repeats_nothing(tmp_path, monkeypatch, name):
    monkeypatch.setattr(watch, "SETTLED_SECONDS", 3600)
    monkeypatch.setattr(watch, "ABANDONED_SECONDS", 3600)
    append(tmp_path / "a.jsonl", lines(range(50)))
    (job := Follower(tmp_path)).read()
    data, found = lines(range(52)), []
    data = gzip.compress(data) if name.endswith(".gz") else data
    (tmp_path / name).write_bytes(b"")
    for start in range(0, len(data), 4):
        append(tmp_path / name, data[start : start + 4], settled=False)
        found += job.read()
    assert (found, job.malformed) == ([50, 51], [])


def test_copies_that_are_unread_or_grow_alike_give_each_row_once(job, tmp_path):
    for name, size in ("a", 50), ("b", 70), ("c", 70), ("d", 5):
        append(tmp_path / f"{name}.jsonl", lines(range(size)))
    assert job.read() == list(range(70))
    append(tmp_path / "c.jsonl", lines([70]))
    assert job.read() == [70]
    append(tmp_path / "b.jsonl", lines([70, 71]))
    assert job.read() == [71]


def test_the_same_cells_in_another_partition_or_under_another_header_are_new(job, tmp_path):
    for day in "12":
        (tmp_path / f"day={day}").mkdir()
        append(tmp_path / f"day={day}" / "part.csv", b"n\n7\n")
    append(tmp_path / "day=2" / "rest.csv", b"m\n7\n")
    wanted = [{"day": "1", "n": "7"}, {"day": "2", "n": "7"}, {"day": "2", "m": "7"}]
    assert job.rows() == wanted


def test_a_folder_that_is_briefly_missing_or_empty_forgets_nothing(job, tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_REMOVED", 2)
    for n in range(9):
        append(tmp_path / f"{n}.jsonl", lines([n]))
    job.read()
    away = tmp_path.rename(f"{tmp_path}-away")
    assert job.read() == []
    tmp_path.mkdir()
    assert job.read() == []
    shutil.copytree(away, tmp_path, dirs_exist_ok=True)
    append(tmp_path / "0.jsonl", lines([9]))
    assert job.read() == [9]


def test_the_folder_may_be_spelt_another_way(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path.parent)
    append(tmp_path / "a.jsonl", lines([1]))
    (first := Follower(tmp_path.name)).read()
    append(tmp_path / "a.jsonl", lines([2]))
    for spelling in f"{tmp_path.name}/", f"./{tmp_path.name}", tmp_path:
        assert Follower(spelling, position=first.position).read() == [2]


@pytest.mark.parametrize("new", [2, 50, 500])
@pytest.mark.parametrize("shared", [1, 5, 64])
def test_a_file_replaced_by_one_with_the_same_start_gives_every_new_row(job, tmp_path, shared, new):
    append(path := tmp_path / "a.jsonl", lines(range(1000, 1114)))
    job.read()
    os.truncate(path, 0)
    append(path, lines([*range(1000, 1000 + shared), *range(2000, 2000 + new)]))
    again = range(1000, 1000 + shared) if shared < 16 else ()
    assert job.read() == [*again, *range(2000, 2000 + new)]


def test_a_parquet_file_that_is_written_again_with_more_rows_is_read_on(job, tmp_path):
    for start, end in (0, 3), (3, 30_000):
        pq.write_table(pa.table({"n": range(end)}), tmp_path / "a.parquet", row_group_size=7000)
        assert job.read() == list(range(start, end))


def test_a_growing_file_is_read_from_where_it_ended_and_starves_no_other(tmp_path, monkeypatch):
    append(log := tmp_path / "a.jsonl", lines(range(20_000)), settled=False)
    (job := Follower(tmp_path)).read()
    sizes, read = [], content.Content.read

    def counted(self, size):
        sizes.append(len(data := read(self, size)))
        return data

    monkeypatch.setattr(content.Content, "read", counted)
    for n in range(-1, -9, -1):
        append(log, lines([n]), settled=False)
        append(tmp_path / f"b{n}.jsonl", lines([10 * n]), settled=False)
        assert job.read() == [n, 10 * n]
    assert sum(sizes) < 1000


@pytest.mark.parametrize(
    ("name", "encoding", "text"),
    [
        ("a.jsonl", "utf-8-sig", 'title\n{"n": "1"}\r\n\n{"n": "é\\n2"}\n{"n": "35"}\n'),
        ("a.csv", "utf-8", 'title\r\nn\r\n1\r\n\r\n"é\n2"\r\n35\r\n'),
        ("a.csv", "utf-16", 'title\nn\n1\n"é\n2"\n35\n'),
        ("a.csv.gz", "cp1252", 'title\nn\n1\n"é\n2"\n35\n'),
    ],
)
def test_a_half_written_line_is_never_served(tmp_path, name, encoding, text):
    data = text.encode(encoding)
    data = gzip.compress(data[:12]) + gzip.compress(data[12:]) if name.endswith("gz") else data
    job, rows = Follower(tmp_path, options=FileOptions(encoding=encoding, skip_lines=1)), []
    for byte in data:
        append(tmp_path / name, bytes([byte]), settled=False)
        rows += job.rows()
    assert (rows, job.malformed) == ([{"n": "1"}, {"n": "é\n2"}, {"n": "35"}], [])


def test_a_csv_log_whose_writer_pauses_in_a_line_serves_it_only_whole(job, tmp_path):
    append(log := tmp_path / "a.csv", b"n\n1\n")
    assert job.read() == [1]
    append(log, b"2")
    assert (job.read(), job.read(), [line for line, _ in job.malformed]) == ([], [], [b"2"])
    append(log, b"5\n")
    assert job.read() == [25]


@pytest.mark.parametrize(
    ("name", "first", "more"), [("a.csv", b"n\n1", b"\n2"), ("a.jsonl", b'{"n":1}', b'\n{"n":2}')]
)
def test_a_finished_file_needs_no_last_line_ending(job, tmp_path, name, first, more):
    append(tmp_path / name, first)
    append(tmp_path / f"copy-{name}", first)
    assert job.read() == [1]
    append(tmp_path / name, more)
    assert (job.read(), job.read(), job.malformed) == ([2], [], [])


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_growth_rotation_copies_and_restarts_gives_each_row_once(
    tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(watch, "MOST_MESSAGES", 25)
    rng, job, found, written = random.Random(seed), Follower(tmp_path), [], 0
    for step in range(40):
        log = tmp_path / f"{rng.choice('ab')}.jsonl"
        data = lines(range(written, written := written + rng.choice([1, 3, 60])))
        append(log, data[: (cut := rng.randrange(len(data)))], settled=False)
        found += job.read(polls=rng.randrange(2))
        append(log, data[cut:], settled=False)
        if (how := rng.choice(["rename", "copytruncate", "compress", *"....."])) != ".":
            rotate(log, how, f"{log.name}.{step}" + ".gz" * (how == "compress"))
        elif rng.random() < 0.2:
            shutil.copy(log, tmp_path / f"copy-{step}.jsonl")
        job.restarts = rng.random() < 0.3
        found += job.read(polls=rng.randrange(3))
    monkeypatch.setattr(watch, "SETTLED_SECONDS", 0)
    assert (sorted(found + job.read()), job.malformed) == (list(range(written)), [])


def test_the_position_does_not_grow_with_files_that_are_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "MOST_REMOVED", 5)
    job, sizes = Follower(tmp_path), []
    for n in range(60):
        append(path := tmp_path / f"{n}.jsonl", lines([n]))
        assert job.read() == [n]
        path.unlink()
        sizes.append(len(json.dumps(job.position)))
    assert sizes[-1] < 1.2 * sizes[10]


@pytest.mark.parametrize(
    ("name", "rows"), [("a.jsonl", lines), ("a.csv", lambda n: b"%d\n" % n[0])]
)
def test_a_line_over_the_limit_is_refused_and_passed(job, tmp_path, name, rows):
    append(path := tmp_path / name, b"n\n" * (name == "a.csv") + rows([1]))
    append(path, b"x" * (LONGEST_ROW + 1), settled=False)
    assert job.read() == [1]
    assert job.malformed == [(b"x" * 1024, "the line is longer than 32 MB; this is its start")]
    append(path, b"yyy\n" + rows([2]))
    assert (job.read(), len(job.malformed)) == ([2], 1)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_byte_outside_the_encoding_spoils_only_its_line(tmp_path, encoding):
    append(tmp_path / "a.csv", b"n\n1\n\x81\n2\n")
    job = Follower(tmp_path, options=FileOptions(encoding=encoding))
    assert (job.read(), len(job.malformed)) == ([1, 2], 1)


@pytest.mark.parametrize(
    ("name", "data", "rows", "reason"),
    [
        ("a.jsonl.gz", gzip.compress(lines([1]))[:-3], [1], "truncated"),
        ("a.jsonl.gz", lines([1]), [], "not gzip"),
        ("a.json", b'[\n{"n": 1}\n]\n', [], "not JSON Lines"),
        ("a.csv", "n\n1\n".encode("utf-16"), [], "--encoding"),
        ("a.csv", b'n\n1\n"2\n3\n', [1], "ends in the middle"),
    ],
    ids=["cut-gzip", "not-gzip", "array", "utf-16", "open-quote"],
)
def test_what_cannot_be_read_is_reported_once(job, tmp_path, name, data, rows, reason):
    append(tmp_path / name, data)
    assert (job.read(), job.read()) == (rows, [])
    assert [reason in why for _, why in job.malformed] == [True]


def seconds(rows):
    return np.array([int(row["t"]) * 10**6 if row.get("t") else NEVER for row in rows], np.int64)


def write_hosts(folder, hosts, days, size, ending="jsonl", wrong=lambda at: None):
    """Returns how many rows there are. Each has its right time as `n`."""
    for host, day in itertools.product(range(hosts), range(days)):
        right = [1_700_000_000 + day * DAY + at * DAY // size + host for at in range(size)]
        times = [n + (wrong(at) or 0) for at, n in enumerate(right)]
        path = folder / f"host{host}-day{day}.{ending}"
        if ending == "parquet":
            pq.write_table(pa.table({"t": times, "n": right}), path)
            append(path, b"")
            continue
        form, top = (b"%d,%d\n", b"t,n\n") if ending == "csv" else (b'{"t":%d,"n":%d}\n', b"")
        data = top + b"".join(form % row for row in zip(times, right, strict=True))
        append(path, gzip.compress(data) if ending.endswith("gz") else data)
    return hosts * days * size


@pytest.mark.parametrize("ending", ["jsonl", "jsonl.gz", "csv", "parquet"])
def test_files_are_merged_by_time_across_restarts(tmp_path, monkeypatch, ending):
    monkeypatch.setattr(watch, "_READ_AHEAD", 0)
    monkeypatch.setattr(watch, "MOST_MESSAGES", 2500)
    total = write_hosts(tmp_path, 3, 2, 1500, ending)
    job = Follower(tmp_path, restarts=True, times=seconds)
    found = [n for _ in range(5) for n in job.read(polls=1)]
    assert (found, len(found), job.skipped) == (sorted(set(found)), total, 0)


@pytest.mark.parametrize("error", [18_000, -18_000, 365 * DAY, -365 * DAY, 200_000_000_000])
@pytest.mark.parametrize(
    "places", [range(7, 500, 50), *(range(at, at + 10) for at in (0, 3, 250, 487, 490))]
)
def test_a_few_wrong_times_do_not_disturb_the_merge(tmp_path, monkeypatch, error, places):
    monkeypatch.setattr(watch, "_READ_AHEAD", 2**15)
    total = write_hosts(tmp_path, 3, 2, 500, wrong=lambda at: error * (at in places))
    rows = Follower(tmp_path, times=seconds).rows()
    right = [row["n"] for row in rows if row["t"] == row["n"]]
    assert (right, len(rows)) == (sorted(right), total)
    # Bunched at an end of the input, they would look like the passing of time.
    assert sum(row["t"] != row["n"] for row in rows[:60]) <= 30
    assert sum(row["t"] != row["n"] for row in rows[-60:]) <= 30


def test_a_backlog_of_many_files_keeps_none_open_and_little_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "_READ_AHEAD", 0)
    monkeypatch.setattr(watch, "MOST_MESSAGES", 500)
    write_hosts(tmp_path, 20, 5, 2000)
    job, before = Follower(tmp_path, times=seconds), len(os.listdir("/dev/fd"))
    tracemalloc.start()
    found = job.read(polls=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (found, len(found)) == (sorted(found), 1000)
    assert len(os.listdir("/dev/fd")) == before
    assert peak < 10 * 2**20  # all the rows would take 60 MB


def test_files_that_arrive_together_are_merged(tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "SETTLED_SECONDS", 3600)
    job = Follower(tmp_path, times=seconds)
    append(tmp_path / "a.jsonl", b'{"t": 2, "n": 2}\n', settled=False)
    assert job.read() == []
    assert not job.source.poll(0).caught_up
    append(tmp_path / "b.jsonl", b'{"t": 1, "n": 1}\n', settled=False)
    monkeypatch.setattr(watch, "SETTLED_SECONDS", 0)
    assert job.read() == [1, 2]


FORMAT_1 = {
    "a watched directory": {
        "app.jsonl": ["27 bytes at 1000000000000000", 3, 3561700222, 3866974716],
        "cut.csv": ["7 bytes at 1000000000000000", 2, 4119821943, 4098692160],
        "cut.jsonl": ["16 bytes at 1000000000000000", 2, 2601168313, 583289850],
        "done.jsonl.gz": ["36 bytes at 1000000000000000", 2, 92897335, 3404630677],
        "latest.jsonl": ["19 bytes at 1000000000000000", 2, 479375734, 235455556],
        "part-read.parquet": ["", 4, 387183877, 1784938816],
    }
}


def write_as_format_1_saw(folder):
    for name, data in {
        "app.jsonl.1": lines([90]),
        "app.jsonl": lines([1, 2, 3]),
        "cut.csv": b"n\n4\n,\n5",
        "cut.jsonl": lines([6]) + b'{"n": 7',
        "done.jsonl.gz": gzip.compress(lines([8]) + b"broken\n"),
        "latest.jsonl": lines([9, 10]),
    }.items():
        append(folder / name, data)
        os.utime(folder / name, (1_000_000,) * 2)
    pq.write_table(pa.table({"n": [11, 12, 13, 14, 15, 16]}), folder / "part-read.parquet")


def test_a_position_of_format_1_continues(tmp_path):
    write_as_format_1_saw(tmp_path)
    job = Follower(tmp_path, restarts=True, position=FORMAT_1)
    assert (job.read(), job.read(), job.malformed) == ([15, 16], [], [])
    append(tmp_path / "cut.jsonl", b"0}\n")
    assert job.read() == [70]


def test_a_position_of_format_1_continues_after_its_files_have_changed(tmp_path):
    (tmp_path / "empty").mkdir()
    (early := Follower(tmp_path / "empty", position=FORMAT_1)).read()
    write_as_format_1_saw(tmp_path)
    append(tmp_path / "app.jsonl", lines([20]))
    (tmp_path / "app.jsonl.1").rename(tmp_path / "app.jsonl.2")
    rotate(tmp_path / "app.jsonl", "rename", "app.jsonl.1")
    append(tmp_path / "app.jsonl", lines([21]))
    append(tmp_path / "cut.csv", b"0\n")
    append(tmp_path / "cut.jsonl", b"0}\n")
    (tmp_path / "done.jsonl.gz").rename(tmp_path / "moved.jsonl.gz")
    (tmp_path / "latest.jsonl").write_bytes(lines([9, 22, 23]))
    job = Follower(tmp_path, restarts=True, position=early.position)
    assert sorted(job.read()) == [9, 15, 16, 20, 21, 22, 23, 50, 70]
    assert (job.read(), job.malformed) == ([], [])
