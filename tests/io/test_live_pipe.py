import json
import os
import tempfile
import tracemalloc

import pytest

from fdstream._base.errors import InputError
from fdstream.io.addresses import KafkaAddress
from fdstream.io.jsonl import encode, encode_all
from fdstream.io.live import is_live, open_sink, open_source
from fdstream.io.pipe import PipeSource
from fdstream.io.text import LONGEST_ROW


@pytest.fixture
def pipe():
    reading, writing = os.pipe()
    with open(writing, "wb", buffering=0) as writer:
        yield PipeSource(reading), writer
    os.close(reading)


def test_a_line_is_read_once_it_is_whole(pipe):
    source, writer = pipe
    writer.write(b'\xef\xbb\xbf{"n": 1}\r\n\n{"n": "caf\xc3')
    first = source.poll(1)
    assert (first.rows, first.malformed, first.ended) == ([{"n": 1}], [], False)
    assert source.poll(0).rows == []
    writer.write(b'\xa9"}\n{"n": 3}')
    writer.close()
    last = source.poll(1)
    assert (last.rows, last.ended) == ([{"n": "café"}, {"n": 3}], True)


@pytest.mark.parametrize("line", [b"{", b"[1]", b"7", b"null", b"\xff\xfe", b"\0", b"[" * 9000])
def test_a_malformed_line_keeps_its_bytes(pipe, line):
    source, writer = pipe
    writer.write(line + b'\n{"n": 1}\n')
    polled = source.poll(1)
    assert polled.rows == [{"n": 1}]
    assert [payload for payload, _ in polled.malformed] == [line]


def test_a_long_input_comes_in_pieces_and_is_caught_up_only_at_its_end(tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(f'{{"n": {n}, "pad": "{"x" * 90}"}}\n' for n in range(30_000)))
    with path.open("rb") as file:
        source = PipeSource(file.fileno())
        polls = [source.poll(0)]
        while not polls[-1].ended:
            polls.append(source.poll(0))
    assert [row["n"] for polled in polls for row in polled.rows] == list(range(30_000))
    assert len(polls) > 2
    assert not any(polled.caught_up for polled in polls[:-1])


def test_a_file_sink_appends_after_a_line_that_was_cut_short(tmp_path):
    path = tmp_path / "out.jsonl"
    path.write_bytes(b'{"n":1}\n{"n"')
    sink = open_sink(str(path))
    sink.write([{"n": 2}])
    assert json.loads(path.read_text().splitlines()[2]) == {"n": 2}
    sink.close()


@pytest.mark.parametrize("uri", ["out.csv", "out.jsonl.gz", "gs://b/out.jsonl", "watch://out"])
def test_other_sinks_are_refused(uri):
    with pytest.raises(InputError, match="a live run writes to"):
        open_sink(uri)


@pytest.mark.parametrize("uri", ["kafka://host", "kafka:///t", "kafka://h/t?flag", "pubsub://p"])
def test_a_bad_uri_is_shown_the_right_form(uri):
    assert is_live(uri)
    with pytest.raises(InputError, match="written"):
        open_source(uri)


def test_a_kafka_address_keeps_its_password_out_of_messages():
    address = KafkaAddress.parse("kafka://localhost:1/t?sasl.password=a%26b+c=")
    assert address.options == {"sasl.password": "a&b+c="}
    assert "a&b" not in f"{address} {address!r}"


@pytest.mark.parametrize(
    "lines",
    [
        [b'{"a": [{}', b"{}]}"],
        [b'{"a": 1}, {"b": [{}', b"{}]}"],
        [b'{"a": "', b'"}'],
        [b"{}, 0, {}"],
    ],
)
def test_broken_lines_never_combine_into_rows(pipe, lines):
    source, writer = pipe
    writer.write(b"\n".join([b'{"n": 1}', *lines, b'{"n": 2}\n']))
    polled = source.poll(1)
    assert polled.rows == [{"n": 1}, {"n": 2}]
    assert [payload for payload, _ in polled.malformed] == lines


@pytest.mark.parametrize("count", range(5))
def test_many_rows_are_spelt_as_each_is_alone(count):
    rows = [{"a": [{}, {}], "b": "},{"}, {}, {"c": float("nan"), 7: b"x"}, {"d": "\ud800\n"}]
    assert encode_all(rows[:count]) == list(map(encode, rows[:count]))


def lines(numbers):
    return b"".join(b'{"n": %d}\n' % n for n in numbers)


def run(data, position=None):
    """The numbers that a whole input gives, how many lines are skipped, and the position."""
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.seek(0)
        source = PipeSource(file.fileno(), position)
        polls = [source.poll(0)]
        while not polls[-1].ended:
            polls.append(source.poll(0))
    numbers = [row["n"] for polled in polls for row in polled.rows]
    skipped = sum(polled.skipped for polled in polls)
    return numbers, skipped, json.loads(json.dumps(source.position()))


@pytest.mark.parametrize("size", [2, 15, 16, 1001, 200_001])
def test_a_replayed_log_is_read_on_from_where_it_ended(size):
    position = run(lines(range(size)))[2]
    assert len(json.dumps(position)) < 10_000
    numbers, skipped, position = run(lines(range(size + 2)), position)
    assert (numbers, skipped) == ([size, size + 1], size)
    assert run(lines(range(size + 3)), position)[:2] == ([size + 2], size + 2)


@pytest.mark.parametrize(("size", "shared"), [(1, 1), (5, 1), (5, 4), (900, 1), (900, 15)])
def test_the_same_first_lines_are_no_proof_of_a_replay(size, shared):
    new = [*range(shared), *range(5000, 5100)]
    numbers, skipped, position = run(lines(new), run(lines(range(size)))[2])
    assert (numbers, skipped) == (new, 0)
    assert run(lines([*new, 7]), position)[0] == [7]


@pytest.mark.parametrize("rest", [[], [-1], range(-5000, 0)], ids=["ends", "one", "many"])
def test_a_log_that_parts_from_the_saved_one_loses_nothing(rest):
    new = [*range(3003), *rest]
    numbers, skipped, _ = run(lines(new), run(lines(range(5000)))[2])
    assert numbers == new[skipped:]
    assert 2950 < skipped <= 3003


def test_a_log_whose_last_line_was_cut_is_read_on_from_that_line():
    position = run(lines(range(5003))[:-3])[2]
    assert run(lines(range(5004)), position)[0] == [5002, 5003]


def resumed(position):
    reading, writing = os.pipe()
    return PipeSource(reading, position), open(reading, "rb"), open(writing, "wb", buffering=0)


def test_a_new_stream_is_held_only_while_it_repeats_the_old_one():
    source, reader, writer = resumed(run(lines(range(1000)))[2])
    with reader, writer:
        for sent, wanted in (0, []), (-1, [0, -1]), (2, [2]):
            writer.write(lines([sent]))
            assert [row["n"] for row in source.poll(1).rows] == wanted


def test_a_stop_in_a_replay_gives_the_undecided_lines_and_keeps_the_position():
    position = run(lines(range(1000)))[2]
    assert run(b"", position)[2] == position
    source, reader, writer = resumed(position)
    with reader, writer:
        writer.write(lines(range(102)))
        polled = source.poll(1)
    assert (polled.rows, polled.skipped) == ([], 100)
    assert (source.drain().rows, source.drain().rows) == ([{"n": 100}, {"n": 101}], [])
    assert source.position() == position


def test_a_line_over_the_limit_is_refused_before_it_ends(tmp_path):
    with (tmp_path / "long").open("w+b") as file:
        file.write(lines([1]) + b"x" * 2000)
        file.seek(3 * LONGEST_ROW)
        file.write(b"\n" + lines([2]))
        file.seek(0)
        source = PipeSource(file.fileno())
        tracemalloc.start()
        polls = [source.poll(0)]
        while not polls[-1].ended:
            polls.append(source.poll(0))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert [row["n"] for polled in polls for row in polled.rows] == [1, 2]
    refusal = (b"x" * 1024, "the line is longer than 32 MB; this is its start")
    assert [each for polled in polls for each in polled.malformed] == [refusal]
    assert any(polled.malformed for polled in polls[: len(polls) // 2])
    assert peak < 1.5 * LONGEST_ROW
