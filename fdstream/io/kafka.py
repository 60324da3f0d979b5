"""Kafka topics as live sources and sinks."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_STORED,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from fdstream.durations import DAY, SECOND
from fdstream.errors import InputError
from fdstream.io import kafka_clock
from fdstream.io.addresses import KafkaAddress
from fdstream.io.jsonl import encode_all
from fdstream.io.messages import MOST_MESSAGES, Polled, Sink, Source, decode_all, saved, wall_clock

CONNECT_SECONDS = 10.0
_CHECK_EVERY = 5 * SECOND  # for new partitions, and that the brokers are still there
_CHECK_SECONDS = 2.0
_FURTHEST_AHEAD = DAY  # more than any wrong time zone

_LOG = logging.getLogger(__name__)

# Failures are reported once, as errors, rather than logged at every retry.
_CLIENT = {"log_level": 0, "socket.nagle.disable": True}
_CONSUMER = {
    "group.id": "fdstream",  # the client insists on one; it is used only if the URI names it
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    "auto.offset.reset": "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # the default second would starve a catch-up
}
_HOPELESS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
)
_PRODUCER = {"enable.idempotence": True, "linger.ms": 1}


class KafkaSource(Source):
    """Every partition of a topic, from the saved offsets or else from its beginning."""

    def __init__(self, address: KafkaAddress, position: Any = None) -> None:
        self._address = address
        places = saved(position, self._name, [])
        self._offsets: dict[int, int] = {number: offset for number, offset, *_ in places}
        self._partitions: dict[int, kafka_clock.Partition] = {}
        self._watermark: int | None = None
        self._checked, self._reachable = wall_clock(), True
        self._has_group = "group.id" in address.options
        asks_kafka = self._has_group or "auto.offset.reset" in address.options
        is_new_group = self._has_group and not self._offsets
        reset = {"auto.offset.reset": "earliest"} if is_new_group else {}
        self._consumer, numbers = _connect(Consumer, address, _CONSUMER | reset)
        self._assign(numbers, OFFSET_STORED if asks_kafka else OFFSET_BEGINNING)
        for number, _, last, reached in places:
            if partition := self._partitions.get(number):
                partition.last, partition.reached = last, reached

    def poll(self, timeout: float) -> Polled:
        messages = self._consumer.consume(MOST_MESSAGES, 0)
        # Asked to wait, `consume` would wait for a full batch.
        if not messages and (first := self._consumer.poll(timeout)) is not None:
            messages = [first, *self._consumer.consume(MOST_MESSAGES - 1, 0)]
        now = wall_clock()
        polled = self._read(messages, now)
        self._notice_unread()
        if not 0 <= now - self._checked < _CHECK_EVERY:
            self._check_brokers()
        partitions = list(self._partitions.values())
        estimate = kafka_clock.estimate(partitions, now) if self._reachable else None
        if estimate is not None and (self._watermark is None or estimate > self._watermark):
            self._watermark = estimate
        return replace(
            polled,
            watermark=self._watermark,
            caught_up=all(partition.at_end for partition in partitions),
            idle=self._reachable and all(partition.is_idle(now) for partition in partitions),
        )

    def position(self) -> Any:
        places = [
            [number, self._offsets[number], partition.last, partition.reached]
            for number, partition in self._partitions.items()
            if number in self._offsets
        ]
        return {self._name: places}

    def commit(self) -> None:
        if self._has_group and self._offsets:
            offsets = [TopicPartition(self._address.topic, *at) for at in self._offsets.items()]
            with _reported(self._address):
                self._consumer.commit(offsets=offsets, asynchronous=False)

    def close(self) -> None:
        self._consumer.close()

    @property
    def _name(self) -> str:
        return f"the Kafka topic {self._address.topic}"

    def _assign(self, numbers: Sequence[int], start: int) -> None:
        new = [number for number in numbers if number not in self._partitions]
        self._partitions |= {number: kafka_clock.Partition(wall_clock()) for number in new}
        self._consumer.incremental_assign(
            [TopicPartition(self._address.topic, n, self._offsets.get(n, start)) for n in new]
        )

    def _read(self, messages: Sequence[Message], now: int) -> Polled:
        payloads, times, absurd = [], [], []
        for message in messages:
            if error := message.error():
                self._on_event(message, error)
                continue
            number, offset = _place(message)
            self._offsets[number] = offset + 1
            milliseconds = message.timestamp()[1]
            sent = milliseconds * 1000 if milliseconds >= 0 else now
            self._partitions[number].observe(sent, now)
            payload = message.value() or b""
            if sent > now + _FURTHEST_AHEAD:
                absurd.append((payload, "the message's time is more than a day in the future"))
            else:
                payloads.append(payload)
                times.append(sent)
        polled = decode_all(payloads, times)
        polled.malformed.extend(absurd)
        return polled

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            number, offset = _place(message)
            self._offsets[number] = offset
            self._partitions[number].at_end = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise InputError(
                f"{self._address} no longer has the offset to continue from in partition "
                f"{message.partition()}; to go on without the lost messages, add "
                "?auto.offset.reset=earliest"
            )
        elif error.fatal() or error.code() in _HOPELESS:
            raise InputError(f"cannot read {self._address}: {error.str()}")
        else:
            _LOG.warning("%s: %s", self._address, error.str())

    def _notice_unread(self) -> None:
        """A partition is not at its end if its new messages are queued behind another's."""
        for number, partition in self._partitions.items():
            if partition.at_end:
                place = TopicPartition(self._address.topic, number)
                _, end = self._consumer.get_watermark_offsets(place, cached=True)
                partition.at_end = end <= self._offsets[number]

    def _check_brokers(self) -> None:
        """Silence from brokers that are down does not mean that nothing was sent."""
        try:
            topics = self._consumer.list_topics(self._address.topic, _CHECK_SECONDS).topics
        except KafkaException:
            if self._reachable:
                _LOG.warning("%s does not answer; waiting for it", self._address)
            self._reachable = False
        else:
            self._assign(list(topics[self._address.topic].partitions), OFFSET_BEGINNING)
            if not self._reachable:
                for partition in self._partitions.values():
                    partition.heard = wall_clock() + _CHECK_EVERY  # time to fetch what was missed
            self._reachable = True
        self._checked = wall_clock()


class KafkaSink(Sink):
    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._failures: list[KafkaError] = []
        failures = self._failures
        reports = {
            "delivery.report.only.error": True,
            "on_delivery": lambda error, _: failures.append(error),
        }
        self._producer, _ = _connect(Producer, address, _PRODUCER | reports)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with _reported(self._address):
            for payload in encode_all(rows):
                self._produce(payload)
            self._producer.poll(0)
            self._raise_failure()

    def flush(self) -> None:
        with _reported(self._address):
            while self._producer.flush(1):  # ends by the client's message.timeout.ms at the latest
                self._raise_failure()
            self._raise_failure()

    def _produce(self, payload: bytes) -> None:
        try:
            self._producer.produce(self._address.topic, payload)
        except BufferError:
            self.flush()
            self._produce(payload)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            # Failing would only meet the same row again after every restart.
            _LOG.error("too large for %s, so not written: %s", self._address, payload.decode())

    def _raise_failure(self) -> None:
        if self._failures:
            raise KafkaException(self._failures[0])


def describe(address: KafkaAddress, setting: str) -> tuple[str, list[int]]:
    """The value of one of the topic's settings, and its partitions that hold no message."""
    admin, numbers = _connect(AdminClient, address, {})
    places = [TopicPartition(address.topic, number) for number in numbers]
    with _reported(address):
        (settings,) = admin.describe_configs([ConfigResource("topic", address.topic)]).values()
        first, end = (
            admin.list_offsets(dict.fromkeys(places, edge))
            for edge in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        empty = [
            at.partition for at in places if first[at].result().offset == end[at].result().offset
        ]
        return settings.result()[setting].value, empty


def _connect(
    kind: Any, address: KafkaAddress, defaults: Mapping[str, Any]
) -> tuple[Any, list[int]]:
    """A client of this class, and the topic's partitions, once a broker has named them."""
    causes: dict[int, str] = {}
    options = {**_CLIENT, **defaults, **address.client_options}
    with _reported(address):
        client = kind(options | {"error_cb": lambda e: causes.setdefault(e.code(), e.str())})
    try:
        topic = client.list_topics(address.topic, CONNECT_SECONDS).topics[address.topic]
    except KafkaException as error:
        client.poll(0)  # delivers the causes
        cause = next(iter(causes.values()), error.args[0].str())
        raise InputError(f"cannot reach a Kafka broker at {address.servers}: {cause}") from error
    if topic.error and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        raise InputError(f"Kafka at {address.servers} has no topic {address.topic}; create it")
    if topic.error:
        raise InputError(f"cannot use {address}: {topic.error.str()}")
    return client, list(topic.partitions)


@contextmanager
def _reported(address: KafkaAddress) -> Iterator[None]:
    try:
        yield
    except KafkaException as error:
        raise InputError(f"{address}: {error.args[0].str()}") from error


def _place(message: Any) -> tuple[int, int]:
    return message.partition(), message.offset()
