"""Connecting librdkafka's clients, with errors that name the cause."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from fdstream._base.errors import InputError
from fdstream.io.addresses import KafkaAddress, RefusedError
from fdstream.io.kafka_options import for_librdkafka

CONNECT_SECONDS = 10.0
# Shares of that time. The client retries a refused login for as long as it is asked to wait.
_ATTEMPTS = (0.05, 0.15, 0.3, 0.5)
# Failures are reported once, as errors, rather than logged at every retry.
_CLIENT = {"log_level": 0, "socket.nagle.disable": True}


def connect(kind: Any, address: KafkaAddress, defaults: Mapping[str, Any]) -> tuple[Any, list[int]]:
    """A client of this class, and the topic's partitions, once a broker has named them."""
    causes: dict[int, str] = {}
    options = {**_CLIENT, **defaults, **for_librdkafka(address)}
    with reported(address):
        client = kind(options | {"error_cb": lambda e: causes.setdefault(e.code(), e.str())})
    for share in _ATTEMPTS:
        try:
            topics = client.list_topics(address.topic, share * CONNECT_SECONDS).topics
            break
        except KafkaException as error:
            client.poll(0)  # delivers the causes
            cause = next(iter(causes.values()), error.args[0].str())
        if login := causes.get(KafkaError._AUTHENTICATION):
            raise RefusedError(f"Kafka at {address.servers} refused the login: {login}")
    else:
        raise InputError(f"cannot reach a Kafka broker at {address.servers}: {cause}")
    topic = topics[address.topic]
    if topic.error and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        raise RefusedError(f"Kafka at {address.servers} has no topic {address.topic}; create it")
    if topic.error:
        raise RefusedError(f"cannot use {address}: {topic.error.str()}")
    return client, list(topic.partitions)


@contextmanager
def reported(address: KafkaAddress) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise InputError(f"{address}: {error.args[0].str()}") from error


def lost_offset(address: KafkaAddress, partition: int | None) -> str:
    return (
        f"{address} no longer has the offset to continue from in partition {partition}; to go on "
        "without the lost messages, add ?auto.offset.reset=earliest"
    )
