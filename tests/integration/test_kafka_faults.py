"""The Kafka source and sink on a broker that checks rights, sets limits and goes down."""

import signal
import subprocess
import sys
import time
import uuid
from contextlib import ExitStack, closing, contextmanager

import apache_beam as beam
import pytest
import servers
from confluent_kafka import admin
from servers import wait_until
from topics import BROKER_TIME, numbered, poll_until, read_all

from fdstream._base.errors import InputError
from fdstream.beam.brokers import ReadMessages
from fdstream.io import kafka as kafka_io
from fdstream.io.live import open_sink, open_source

RIGHTS = """
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
"""


class Broker(ExitStack):
    """Closing it kills it, and it can be started again."""

    def __init__(self, folder):
        super().__init__()
        self._port, self._settings = servers.free_port(), folder / "server.properties"
        self.address = f"127.0.0.1:{self._port}"
        places = {"port": self._port, "controller_port": servers.free_port(), "folder": folder}
        # A killed broker may register again only when its session has run out.
        quick = "broker.session.timeout.ms=6000\n"
        self._settings.write_text(servers.KAFKA_SETTINGS.format(**places) + RIGHTS + quick)
        words = ["format", "-t", uuid.uuid4().hex[:22], "-c", self._settings]
        command = servers.java("kafka", "kafka.tools.StorageTool", *words)
        subprocess.run(command, check=True, capture_output=True)

    def start(self):
        command = servers.java("kafka", "kafka.Kafka", self._settings)
        log = self._settings.with_name("log")
        self.process = self.enter_context(servers.running(command, log, self._port))


@pytest.fixture(scope="module")
def broker(server_folder):
    with Broker(server_folder("faulty-kafka")) as broker:
        broker.start()
        yield broker


@pytest.fixture
def kafka(broker):
    return broker.address


@contextmanager
def allowing_only(topic, kind, name, operations):
    """Once a resource has a rule, whatever no rule allows is denied."""
    rules = [
        admin.AclBinding(kind, name, "LITERAL", "User:*", "*", operation, "ALLOW")
        for operation in operations
    ]
    found = admin.AclBindingFilter(kind, name, "LITERAL", None, None, "ANY", "ANY")
    for created in topic.admin.create_acls(rules).values():
        created.result()
    wait_until(lambda: len(topic.admin.describe_acls(found).result()) == len(rules), "the rules")
    try:
        yield
    finally:
        topic.admin.delete_acls([found])[found].result()
        wait_until(lambda: not topic.admin.describe_acls(found).result(), "the rules to go")


@pytest.fixture(params=[["ALL"], ["READ", "WRITE"]], ids=["may describe", "may only write"])
def new_output(request, new_topic):
    with ExitStack() as stack:

        def create(settings):
            topic = new_topic(settings=settings)
            stack.enter_context(allowing_only(topic, "TOPIC", topic.name, request.param))
            return topic

        yield create


def test_only_a_named_group_needs_rights(new_topic, caplog, monkeypatch):
    topic = new_topic()
    topic.send(numbered(3))
    with allowing_only(topic, "GROUP", "*", ["DESCRIBE_CONFIGS"]):
        assert read_all(topic.uri)[0] == [0, 1, 2]
        assert read_all(f"{topic.uri}?auto.offset.reset=earliest")[0] == [0, 1, 2]
        with closing(open_source(f"{topic.uri}?auto.offset.reset=latest")) as source:
            topic.send(numbered(3, 4))
            assert wait_until(lambda: source.poll(0.1).rows, "the new row") == numbered(3, 4)
        assert not caplog.records
        monkeypatch.setattr(kafka_io, "CONNECT_SECONDS", 3)
        with pytest.raises(InputError, match="no right to the group mine"):
            read_all(f"{topic.uri}?group.id=mine")


def test_javas_reader_is_launched_with_no_right_to_a_group(new_topic, expansion_service, caplog):
    topic = new_topic(settings=BROKER_TIME)
    with allowing_only(topic, "GROUP", "*", ["DESCRIBE_CONFIGS"]):
        pipeline = beam.Pipeline("PortableRunner")
        pipeline | ReadMessages(topic.uri, expansion_service)
    assert b"fdstream-topic" not in pipeline.to_runner_api().SerializeToString()
    assert "will skip any messages that retention deletes" in caplog.text


def test_a_group_that_may_not_commit_is_named(new_topic):
    topic = new_topic()
    topic.send(numbered(3))
    with (
        allowing_only(topic, "GROUP", "watched", ["DESCRIBE"]),
        pytest.raises(InputError, match="no right to the group watched"),
        closing(open_source(f"{topic.uri}?group.id=watched")) as source,
    ):
        poll_until(source, lambda _: source.commit())


def test_small_rows_fit_a_topic_with_a_low_limit(new_output):
    topic = new_output({"max.message.bytes": "20000"})
    with closing(open_sink(topic.uri)) as sink:
        sink.write(numbered(20_000))
    wait_until(lambda: len(topic.rows()) >= 20_000, "the rows")
    assert topic.rows() == numbered(20_000)


@pytest.mark.parametrize("limit", [2000, 20_000])
def test_a_row_over_the_limit_is_logged_and_the_others_are_written(new_output, limit, caplog):
    topic = new_output({"max.message.bytes": str(limit)})
    large = [{"text": "x" * size} for size in (limit - 30, limit + 1, 2**21)]
    with closing(open_sink(topic.uri)) as sink:
        sink.write([*numbered(300), *large, *numbered(300, 600)])
    wait_until(lambda: len(topic.rows()) >= 600, "the rows")
    assert sorted(row["n"] for row in topic.rows()) == list(range(600))
    assert sink.too_large == 3
    assert all(f'"{row["text"]}"' in caplog.text for row in large)


def test_a_topic_with_a_high_limit_takes_large_rows(new_topic):
    topic = new_topic(settings={"max.message.bytes": str(2**22)})
    with closing(open_sink(topic.uri)) as sink:
        sink.write([{"text": "x" * 2**21}])
    assert wait_until(topic.rows, "the row") == [{"text": "x" * 2**21}]


def test_a_compacted_output_is_named(new_output):
    topic = new_output({"cleanup.policy": "compact,delete"})
    with (
        pytest.raises(InputError, match=r"cleanup\.policy=delete"),
        closing(open_sink(topic.uri)) as sink,
    ):
        sink.write(numbered(1))


def test_a_group_waits_out_an_outage_while_time_stands_still(broker, new_topic, monkeypatch):
    monkeypatch.setattr(kafka_io, "_CHECK_EVERY", 500_000)
    topic, output = new_topic(), new_topic()
    uri = f"{topic.uri}?group.id=patient&session.timeout.ms=2000&heartbeat.interval.ms=500"
    topic.send(numbered(3))
    sink = open_sink(f"{output.uri}?message.timeout.ms=1000")
    with closing(open_source(uri)) as source:
        poll_until(source, lambda polled: polled.idle)
        broker.close()
        try:
            source.commit()
            before = poll_until(source, lambda polled: not polled.idle)[-1]
            with pytest.raises(InputError, match="no broker has confirmed a write"):
                sink.write(numbered(1))
                sink.flush()
            time.sleep(2)  # the client has now given up on the commit
            source.commit()
            after = source.poll(0)
            assert (after.watermark, after.idle) == (before.watermark, False)
        finally:
            broker.start()
        topic.send(numbered(3, 5))
        rows = []
        wait_until(lambda: rows.extend(source.poll(0.1).rows) or len(rows) >= 2, "the new rows")
        assert rows == numbered(3, 5)
        wait_until(
            lambda: source.poll(0.1) and (source.commit() or topic.committed("patient") == 5),
            "the commit",
        )


def test_a_job_stops_though_the_broker_died_during_its_commit(broker, new_topic, tmp_path):
    topic, output, log = new_topic(), tmp_path / "out.jsonl", tmp_path / "log"
    topic.send([{"score": 0.5, "label": 1}] * 2)
    output.touch()
    words = [sys.executable, "-m", "fdstream", "calibrate", f"{topic.uri}?group.id=stopped"]
    words += ["-o", output, "--timestamp=none", "--no-wait", f"--state={tmp_path / 'state'}"]
    with servers.running(words, log) as job:
        servers.while_alive(job, log)(output.read_text, "the output")
        broker.process.send_signal(signal.SIGSTOP)
        try:
            job.terminate()
            time.sleep(3)  # for the commit to be sent
            broker.close()
            assert job.wait(60) == 0
        finally:
            broker.close()
            broker.start()
    assert "2 out" in log.read_text()
    assert "its last commit may be lost" in log.read_text()
