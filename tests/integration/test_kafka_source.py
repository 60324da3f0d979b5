"""The in-process Kafka source and sink, against a real broker."""

import json
import socket
import time
from contextlib import closing
from itertools import pairwise

import pytest
from confluent_kafka import Producer
from servers import wait_until
from topics import numbered, poll_until, read_all

from fdstream._base.durations import SECOND
from fdstream._base.errors import InputError
from fdstream.io import idle_timeout, kafka_client
from fdstream.io.live import open_sink, open_source

OLD_MS = 1_600_000_000_000


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(idle_timeout, "LONGEST", 3 * SECOND)


def test_what_the_sink_writes_arrives_without_a_flush(new_topic):
    topic = new_topic()
    with closing(open_sink(topic.uri)) as sink:
        sink.write(numbered(3))
        wait_until(lambda: len(topic.rows()) == 3, "the rows")
    assert topic.rows() == numbered(3)


def test_a_sink_outlasts_a_full_queue(new_topic):
    topic = new_topic()
    sink = open_sink(f"{topic.uri}?queue.buffering.max.messages=10")
    sink.write(numbered(100))
    sink.flush()
    wait_until(lambda: topic.rows() == numbered(100), "the rows")


def test_one_row_too_large_for_any_message_is_logged_and_passed(new_topic, caplog):
    topic = new_topic()
    with closing(open_sink(topic.uri)) as sink:
        sink.write([{"text": "x" * 2**20}, {"n": 1}])
    assert wait_until(topic.rows, "the next row") == [{"n": 1}]
    assert "x" * 2**20 in caplog.text


def test_a_position_continues_every_partition_where_it_stopped(new_topic):
    topic = new_topic(3)
    topic.send(numbered(10), 0)
    topic.send(numbered(10, 15), 1)
    numbers, position = read_all(topic.uri)
    assert numbers == list(range(15))
    for partition in range(3):
        topic.send([{"n": 15 + partition}], partition)
    assert read_all(topic.uri, position)[0] == [15, 16, 17]
    with pytest.raises(InputError, match=f"was reading the Kafka topic {topic.name}"):
        open_source(new_topic().uri, position)


def test_a_group_starts_from_its_commit_and_latest_from_the_end(new_topic):
    topic = new_topic()
    topic.send(numbered(3))
    assert read_all(f"{topic.uri}?group.id=mine")[0] == [0, 1, 2]
    numbers, position = read_all(f"{topic.uri}?auto.offset.reset=latest")
    assert numbers == []
    topic.send(numbered(3, 5))
    assert read_all(f"{topic.uri}?group.id=mine")[0] == [3, 4]
    assert read_all(f"{topic.uri}?auto.offset.reset=latest", position)[0] == [3, 4]


@pytest.mark.parametrize("options", ["", "group.id=mine", "auto.offset.reset=latest"])
def test_messages_deleted_since_the_save_are_an_error(new_topic, options):
    topic = new_topic()
    topic.send(numbered(3))
    position = read_all(topic.uri)[1]
    topic.send(numbered(3, 9))
    topic.delete_before(7)
    with pytest.raises(InputError, match="no longer has the offset"):
        read_all(f"{topic.uri}?{options}", position)
    assert read_all(f"{topic.uri}?auto.offset.reset=earliest", position)[0] == [7, 8]


def test_messages_deleted_since_a_groups_commit_are_an_error(new_topic):
    topic = new_topic()
    topic.send(numbered(3))
    read_all(f"{topic.uri}?group.id=mine")
    topic.send(numbered(3, 9))
    topic.delete_before(7)
    with pytest.raises(InputError, match="no longer has the offset"):
        read_all(f"{topic.uri}?group.id=mine")


def test_latest_skips_nothing_that_came_after_the_first_start(new_topic):
    topic = new_topic()
    topic.send(numbered(3))
    with closing(open_source(f"{topic.uri}?auto.offset.reset=latest")) as source:
        position = source.position()
    topic.grow(2)
    for partition in range(2):
        topic.send([{"n": 3 + partition}], partition)
    assert read_all(f"{topic.uri}?auto.offset.reset=latest", position)[0] == [3, 4]


def test_no_row_is_behind_the_watermark_during_an_uneven_catch_up(new_topic):
    topic = new_topic(3)
    for partition, step in ((0, 1), (1, 50)):
        times = list(range(OLD_MS, OLD_MS + 60_000, step))
        times[len(times) // 3] += 10**10  # months ahead, yet in the past
        topic.send(numbered(len(times)), partition, times)
    with closing(open_source(f"{topic.uri}?max.partition.fetch.bytes=20000")) as source:
        polls = poll_until(source, lambda polled: polled.idle)
    assert sum(len(polled.rows) for polled in polls) == 61_200
    for before, after in pairwise(polls):
        assert before.watermark is None or (after.times >= before.watermark).all()
    assert 59_999 <= polls[-1].watermark // 1000 - OLD_MS < 10**6


def test_malformed_messages_are_set_aside(new_topic):
    topic = new_topic(settings={"message.timestamp.after.max.ms": str(2**63 - 1)})
    topic.send([b"\xff", b"{", None, {"n": 1}])
    topic.send([{"n": 2}], times_ms=[2**62])
    with closing(open_source(topic.uri)) as source:
        polls = poll_until(source, lambda polled: polled.idle)
    assert [row for polled in polls for row in polled.rows] == [{"n": 1}, {"n": 2}]
    payloads = [payload for polled in polls for payload, _ in polled.malformed]
    assert payloads == [b"\xff", b"{", b""]
    assert polls[-1].watermark <= time.time() * 1e6


def test_a_topic_of_transactions_becomes_idle_and_hides_the_aborted(new_topic, kafka):
    topic = new_topic()
    producer = Producer({"bootstrap.servers": kafka, "transactional.id": topic.name})
    producer.init_transactions()
    for n, end in enumerate((producer.commit_transaction, producer.abort_transaction)):
        producer.begin_transaction()
        producer.produce(topic.name, json.dumps({"n": n}))
        producer.flush()
        end()
    with closing(open_source(topic.uri)) as source:
        polls = poll_until(source, lambda polled: polled.idle)
    assert [row for polled in polls for row in polled.rows] == [{"n": 0}]


def test_a_partition_added_later_is_read(new_topic):
    topic = new_topic()
    with closing(open_source(topic.uri)) as source:
        topic.grow(2)
        topic.send(numbered(1), 1)
        assert wait_until(lambda: source.poll(0.1).rows, "its row") == numbered(1)


@pytest.mark.parametrize("open_topic", [open_source, open_sink])
def test_a_missing_topic_broker_or_option_is_named(kafka, open_topic, monkeypatch):
    with pytest.raises(InputError, match="has no topic missing"):
        open_topic(f"kafka://{kafka}/missing")
    with pytest.raises(InputError, match=r"no\.such\.option"):
        open_topic(f"kafka://{kafka}/missing?no.such.option=1")
    monkeypatch.setattr(kafka_client, "CONNECT_SECONDS", 1)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="cannot reach a Kafka broker"):
            open_topic(f"kafka://127.0.0.1:{held.getsockname()[1]}/scores")
