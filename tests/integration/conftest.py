"""Real servers, each started when a test first needs it. Their logs are in pytest's tmp folder."""

import socket
import uuid

import pytest
import servers
from cluster import Flink
from logins import Logins
from servers import portable_options
from topics import Topic


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "integration":
            item.add_marker(pytest.mark.timeout(900))


@pytest.fixture(scope="session")
def server_folder(tmp_path_factory):
    """Makes a folder for a server, if it is safe to start one."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.fail("these servers listen on every interface; run make test-integration")
    return tmp_path_factory.mktemp


@pytest.fixture(scope="session")
def prism_options(server_folder):
    """Beam's arguments for a job on Prism."""
    with servers.prism(server_folder("prism")) as job_endpoint:
        yield portable_options(job_endpoint)


@pytest.fixture(scope="session")
def flink(server_folder):
    with servers.flink(server_folder("flink")) as addresses:
        yield Flink(*addresses)


@pytest.fixture(scope="session")
def flink_options(flink):
    """Beam's arguments for a job on Flink."""
    return [*portable_options(flink.job_endpoint), "--parallelism=2"]


@pytest.fixture(scope="session")
def expansion_service(server_folder):
    """The address of the service that expands Beam's Kafka transforms."""
    with servers.expansion_service(server_folder("expansion")) as address:
        yield address


@pytest.fixture(scope="session")
def logins(server_folder):
    return Logins(server_folder("kafka"))


@pytest.fixture(scope="session")
def kafka(logins):
    """The broker's bootstrap address."""
    with servers.kafka(logins.folder, **logins.ports) as address:
        yield address


@pytest.fixture
def new_topic(kafka):
    """Makes an empty Kafka topic."""
    topics = []

    def create(partitions=1, settings=None):
        topics.append(Topic(kafka, f"topic-{uuid.uuid4().hex[:8]}", partitions, settings or {}))
        return topics[-1]

    yield create
    for topic in topics:
        topic.close()


@pytest.fixture(scope="session")
def pubsub(server_folder):
    """Points Google's clients, here and in child processes, at an in-memory server."""
    with servers.pubsub(server_folder("pubsub")) as address, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUBSUB_EMULATOR_HOST", address)
        yield address


@pytest.fixture
def new_subscription(pubsub):
    """Makes a Pub/Sub topic and a subscription to it, both with the URI that it returns."""
    from google.cloud import pubsub_v1

    def create():
        name = f"topic-{uuid.uuid4().hex[:8]}"
        topic = pubsub_v1.PublisherClient().create_topic(
            name=f"projects/test-project/topics/{name}"
        )
        with pubsub_v1.SubscriberClient() as client:
            client.create_subscription(
                name=f"projects/test-project/subscriptions/{name}", topic=topic.name
            )
        return f"pubsub://test-project/{name}"

    return create
