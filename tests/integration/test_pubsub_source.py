"""Pub/Sub in and out, against Google's in-memory server."""

import json
import sys
import time
from contextlib import closing

import grpc
import pytest
from google.cloud import pubsub_v1
from pubsub_faults import Proxy
from servers import running, wait_until, while_alive

from fdstream._base.durations import SECOND
from fdstream._base.errors import InputError
from fdstream.io import idle_timeout, pubsub_clock
from fdstream.io.live import open_sink, open_source


@pytest.fixture
def uri(new_subscription):
    return new_subscription()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(pubsub_clock, "LATELY", SECOND)
    monkeypatch.setattr(idle_timeout, "LONGEST", 3 * SECOND)


@pytest.fixture
def proxy(pubsub, monkeypatch):
    with closing(Proxy(pubsub)) as proxy:
        monkeypatch.setenv("PUBSUB_EMULATOR_HOST", proxy.address)
        yield proxy


def path(uri, kind):
    return f"projects/test-project/{kind}/{uri.rpartition('/')[2]}"


def publish(uri, rows, attributes):
    options = pubsub_v1.types.PublisherOptions(enable_message_ordering=True)
    client = pubsub_v1.PublisherClient(publisher_options=options)
    topic = path(uri, "topics")
    for sent in [client.publish(topic, json.dumps(r).encode(), **attributes(r)) for r in rows]:
        sent.result()


def send(uri, numbers):
    with closing(open_sink(uri)) as sink:
        sink.write([{"n": n} for n in numbers])


def receive(source, until):
    """The numbers read by the time that the source is idle and has given all of `until`."""
    numbers = []

    def step():
        polled = source.poll(0.1)
        numbers.extend(row["n"] for row in polled.rows)
        return polled.idle and set(until) <= set(numbers)

    wait_until(step, "the messages")
    return sorted(numbers)


def test_only_what_was_not_committed_comes_again(uri):
    send(uri, range(1200))
    with closing(open_source(uri)) as source:
        assert receive(source, range(1200)) == list(range(1200))
        source.commit()
        send(uri, [-1])
        assert receive(source, [-1]) == [-1]
    with closing(open_source(uri)) as source:
        assert receive(source, [-1]) == [-1]


def test_a_save_that_was_never_committed_repeats_nothing(uri):
    send(uri, range(20))
    with closing(open_source(uri)) as source:
        receive(source, range(20))
        position = json.loads(json.dumps(source.position()))
    send(uri, [20])
    with closing(open_source(uri, position)) as source:
        assert receive(source, [20]) == [20]


def test_rows_have_their_publish_time_and_the_watermark_passes_them(uri):
    start = time.time()
    pubsub_v1.PublisherClient().publish(path(uri, "topics"), b"broken").result()
    send(uri, [1])
    polls = []
    with closing(open_source(uri)) as source:

        def passed():
            polls.append(source.poll(0.1))
            times = [time for polled in polls for time in polled.times]
            return times if times and polls[-1].idle and polls[-1].watermark >= times[0] else None

        (published,) = wait_until(passed, "the watermark")
    assert start <= published / 1e6 <= time.time()
    assert [payload for polled in polls for payload, _ in polled.malformed] == [b"broken"]


@pytest.mark.parametrize("open_uri", [open_source, open_sink])
def test_a_missing_name_is_an_error(pubsub, open_uri):
    with pytest.raises(InputError, match=r"Pub/Sub has no projects/test-project/\w+/missing"):
        open_uri("pubsub://test-project/missing")


def test_a_pause_in_a_backlog_expires_no_row(uri, proxy, tmp_path):
    rows = [{"n": n, "score": n % 10, "label": n % 3 == 0} for n in range(600)]
    output, log = tmp_path / "out.jsonl", tmp_path / "log"
    output.touch()

    def send_aged(rows):
        publish(uri, rows, lambda row: {"age": str(6 * 3600 - 36 * row["n"])})

    send_aged(rows[:200])
    words = [sys.executable, "-m", "fdstream", "calibrate", uri, "-o", output, "--no-wait"]
    with running([*words, "--timestamp=none", "--window=10m"], log) as process:
        wait = while_alive(process, log)
        wait(lambda: output.read_text().count("\n") == 200, "the first part")
        time.sleep(10)
        send_aged(rows[200:])
        wait(lambda: output.read_text().count("\n") == 600, "the rest")
        process.terminate()
        assert process.wait(60) == 0
    assert "600 out" in log.read_text()
    assert "expired" not in log.read_text() + output.read_text()


def test_an_outage_stops_time_and_only_delays_a_commit(uri, proxy):
    send(uri, [1])
    with closing(open_source(uri)) as source:
        receive(source, [1])
        proxy.errors = dict.fromkeys(
            ["Acknowledge", "GetSubscription"], grpc.StatusCode.UNAVAILABLE
        )
        source.commit()
        before = wait_until(lambda: not (polled := source.poll(0.1)).idle and polled, "the outage")
        assert [source.poll(0.1).watermark for _ in range(5)] == [before.watermark] * 5
        proxy.errors = {}
        source.commit()
        receive(source, [])
    with closing(open_source(uri)) as source:
        assert receive(source, []) == []


def test_a_message_whose_ack_had_expired_is_not_read_twice(uri, proxy):
    send(uri, [1])
    with closing(open_source(uri)) as source:
        receive(source, [1])
        proxy.errors = {"Acknowledge": grpc.StatusCode.INVALID_ARGUMENT}
        source.commit()
        proxy.errors = {}
        for n in (2, 3):
            send(uri, [n])
            assert receive(source, [n]) == [n]
            source.commit()
        position = json.loads(json.dumps(source.position()))
    expired = pubsub_v1.types.AcknowledgeRequest.deserialize(proxy.refused[0]).ack_ids
    with pubsub_v1.SubscriberClient() as client:
        client.modify_ack_deadline(
            subscription=path(uri, "subscriptions"), ack_ids=expired, ack_deadline_seconds=0
        )
    with closing(open_source(uri)) as source:
        assert receive(source, [1]) == [1]  # it does come again
    with closing(open_source(uri, position)) as source:
        send(uri, [4])
        assert receive(source, [4]) == [4]


def test_a_position_outlasts_commits_until_a_killed_jobs_lease_runs_out(uri):
    send(uri, [1])
    name = path(uri, "subscriptions")
    with pubsub_v1.SubscriberClient() as killed:
        (leased,) = killed.pull(subscription=name, max_messages=1).received_messages
        with closing(open_source(uri, {name: [leased.message.message_id]})) as source:
            send(uri, [2])
            assert wait_until(lambda: source.poll(0.1).rows, "the row") == [{"n": 2}]
            source.commit()
            killed.modify_ack_deadline(
                subscription=name, ack_ids=[leased.ack_id], ack_deadline_seconds=0
            )
            send(uri, [3])
            assert receive(source, [3]) == [3]


def test_ordering_keys_hold_nothing_up(uri):
    publish(uri, [{"n": n} for n in range(50)], lambda _: {"ordering_key": "one"})
    with closing(open_source(uri)) as source:
        assert receive(source, [0]) == list(range(50))


def test_ordered_delivery_is_refused_only_if_there_are_keys(uri):
    ordered = f"{uri}-ordered"
    names = {"name": path(ordered, "subscriptions"), "topic": path(uri, "topics")}
    with pubsub_v1.SubscriberClient() as client:
        client.create_subscription(names | {"enable_message_ordering": True})
    send(uri, range(3))
    with closing(open_source(ordered)) as source:
        assert receive(source, range(3)) == [0, 1, 2]
        publish(uri, [{"n": 3}], lambda _: {"ordering_key": "one"})
        with pytest.raises(InputError, match="without message ordering"):
            receive(source, [3])


def test_a_row_too_large_is_logged_and_the_others_are_written(uri, caplog):
    with closing(open_sink(uri)) as sink:
        sink.write([{"n": 1}, {"text": "x" * 10**7}, {"n": 2}])
    assert sink.too_large == 1
    assert "x" * 10**7 in caplog.text
    with closing(open_source(uri)) as source:
        assert receive(source, [1, 2]) == [1, 2]


@pytest.mark.timeout(30)
def test_a_poll_of_an_idle_source_returns_even_if_its_timeout_passes_before_it_waits(uri):
    with closing(open_source(uri)) as source:
        for _ in range(200_000):
            source._arrived = type(source._arrived)()  # only a queue that has not waited yet hangs
            assert not source._take(1e-9)
