"""What the launcher does before Beam's Java transforms run, and what it puts in the job's graph."""

import re
import socket
import time

import apache_beam as beam
import pytest
import servers
from apache_beam.options.pipeline_options import PipelineOptions
from logins import JAAS
from servers import PASSWORD, wait_until
from topics import BROKER_TIME, numbered, read_all

from fdstream._base.errors import InputError
from fdstream.beam import java_kafka
from fdstream.beam.brokers import ReadMessages, WriteMessages
from fdstream.io import kafka_client
from fdstream.io.addresses import KafkaAddress

PORTABLE = ["--runner=PortableRunner"]
DATAFLOW = ["--runner=DataflowRunner", "--dry_run=true", "--no_auth", "--project=test-project"]
DATAFLOW += ["--region=europe-west1", "--temp_location=gs://bucket/temp"]


@pytest.fixture
def graph(expansion_service):
    def build(source, output=None, keyed=True, service=expansion_service, flags=PORTABLE):
        pipeline = beam.Pipeline(options=PipelineOptions(flags))
        rows = (pipeline | ReadMessages(source, service, keys=True)).rows
        if output:
            rows | WriteMessages(output, service, keyed)
        return pipeline.to_runner_api().SerializeToString()

    return build


def test_a_secret_by_reference_is_not_in_the_graph(graph, new_topic, logins):
    def with_password(password):
        login = {"sasl.jaas.config": JAAS.format("plain.Plain", password)}
        return graph(*(logins.plain(new_topic(), login) for _ in range(2)))

    assert b"hunter2" in with_password(PASSWORD)
    assert b"hunter2" not in with_password(logins.reference)


def test_a_wrong_password_is_refused_at_launch(graph, new_topic, logins):
    topic, began = new_topic(), time.monotonic()
    wrong = logins.plain(topic, {"sasl.jaas.config": JAAS.format("plain.Plain", "hunter3")})
    for uris in ([f"{wrong}&message.timestamp.type=CreateTime"], [topic.uri, wrong]):
        with pytest.raises(InputError, match=r"refused the login.*Invalid username or password"):
            graph(*uris)
    assert time.monotonic() - began < 20


def test_a_topic_that_only_the_cluster_can_use_needs_its_time_type(
    graph, new_topic, logins, caplog, monkeypatch
):
    monkeypatch.setattr(kafka_client, "CONNECT_SECONDS", 0.5)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        for uri in (
            f"kafka://127.0.0.1:{held.getsockname()[1]}/scores?client.id=me",
            logins.plain(new_topic(), {}),  # the cluster has a JAAS file
            logins.plain(new_topic(), {"sasl.username": "me", "sasl.password": "${env:NOT_HERE}"}),
        ):
            with pytest.raises(InputError, match=r"add the topic's message\.timestamp\.type"):
                graph(uri)
            caplog.clear()
            graph(f"{uri}&message.timestamp.type=LogAppendTime", uri)
            assert "will skip any messages that retention deletes" in caplog.text


def test_the_reader_gets_a_group_at_its_first_offsets(graph, new_topic):
    topic = new_topic(2, BROKER_TIME)
    topic.send(numbered(5))
    topic.delete_before(2)
    group = re.search(rb"fdstream-topic-\w{8}-\w{8}", graph(topic.uri))[0].decode()
    assert [topic.committed(group, n) for n in range(2)] == [2, 0]
    graph(f"{topic.uri}?group.id=late&auto.offset.reset=latest")
    assert [topic.committed("late", n) for n in range(2)] == [5, 0]


def test_a_groups_lost_offset_is_refused_at_launch(graph, new_topic):
    topic = new_topic(1, BROKER_TIME)
    topic.send(numbered(3))
    read_all(uri := f"{topic.uri}?group.id={topic.name}")
    topic.send(numbered(3, 9))
    graph(uri)
    assert topic.committed(topic.name) == 3
    topic.delete_before(7)
    with pytest.raises(InputError, match="no longer has the offset"):
        graph(uri)
    graph(f"{uri}&auto.offset.reset=earliest")


def test_a_compacted_output_needs_keys_and_a_new_reader_a_group(graph, new_topic):
    source, compacted = new_topic(), new_topic(settings={"cleanup.policy": "compact"})
    with pytest.raises(InputError, match="is compacted"):
        graph(source.uri, compacted.uri, keyed=False)
    with pytest.raises(InputError, match=r"reader\.id needs the group\.id"):
        graph(f"{source.uri}?reader.id=2")


def test_partitions_are_discovered_on_request_and_only_on_dataflow(graph, new_topic, server_folder):
    uri, asked = new_topic().uri, "?partition.discovery.interval.ms=5000"
    with servers.expansion_service(server_folder("expansion"), deprecated_read=False) as service:
        assert b"WatchForKafkaTopicPartitions" not in graph(uri, service=service, flags=DATAFLOW)
        assert b"WatchForKafkaTopicPartitions" in graph(
            uri + asked, service=service, flags=DATAFLOW
        )
    with pytest.raises(InputError, match="works only on Dataflow"):
        graph(uri + asked)


def test_new_partitions_are_reported(new_topic, caplog, monkeypatch):
    monkeypatch.setattr(java_kafka, "_WATCH_SECONDS", 0.1)
    topic = new_topic()
    with java_kafka.watching_partitions(KafkaAddress.parse(topic.uri)):
        time.sleep(2)
        assert not caplog.text
        topic.grow(3)
        wait_until(lambda: "has new partitions [1, 2]" in caplog.text, "the error")
