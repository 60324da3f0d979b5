import json
import os

import pytest

from fdstream.errors import InputError
from fdstream.io.addresses import KafkaAddress
from fdstream.io.jsonl import encode, encode_all
from fdstream.io.live import is_live, open_sink, open_source
from fdstream.io.pipe import PipeSource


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
