"""Kafka topics as live sources and sinks."""

import logging
import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from typing import Any

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from fdstream.durations import SECOND, from_datetime
from fdstream.engine.rules import NEVER
from fdstream.errors import InputError
from fdstream.io import kafka_clock, pauses
from fdstream.io.addresses import KafkaAddress
from fdstream.io.broker_sink import BrokerSink
from fdstream.io.jsonl import encode_all
from fdstream.io.messages import MOST_MESSAGES, Polled, Source, decode_all, saved, wall_clock

CONNECT_SECONDS = 10.0
_CHECK_EVERY = 5 * SECOND  # for new partitions, and that the brokers are still there
_CHECK_SECONDS = 2.0
_LAST_TIME = from_datetime(datetime.max)

_RESET = "auto.offset.reset"
_LATEST = ("latest", "largest", "end")

_LOG = logging.getLogger(__name__)

# Failures are reported once, as errors, rather than logged at every retry.
_CLIENT = {"log_level": 0, "socket.nagle.disable": True}
_CONSUMER = {
    "group.id": "fdstream",  # the client insists on one; it is used only if the URI names it
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    _RESET: "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # the default second would starve a catch-up
}
_HOPELESS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
)
_PRODUCER = {"enable.idempotence": True, "linger.ms": 1, "delivery.report.only.error": True}
_CLIENT_BYTES = 1_000_000  # the client's own limit on a message, and on a batch
_CAUTIOUS_BATCH_BYTES = 16_384  # as Java's client sends, so any topic in use takes it
_BATCH_HEADER_BYTES = 128
_NO_KEYS = "rows have no key, so the topic needs cleanup.policy=delete rather than compact"


class KafkaSource(Source):
    """Every partition of a topic, from the saved offsets or else from its beginning."""

    def __init__(self, address: KafkaAddress, position: Any = None) -> None:
        self._address = address
        places = saved(position, self._name, [])
        self._offsets: dict[int, int] = {number: offset for number, offset, *_ in places}
        self._partitions: dict[int, kafka_clock.Partition] = {}
        self._watermark: int | None = None
        self._checked, self._reachable = wall_clock(), True
        self._group = address.options.get("group.id")
        self._commits = _Commits()
        starts_at_end = address.options.get(_RESET, "").lower() in _LATEST
        if starts_at_end:  # the client would also go there whenever an offset is lost
            address = replace(address, options=address.options | {_RESET: "error"})
        defaults = _CONSUMER | {"on_commit": self._commits.on_answer}
        self._consumer, numbers = _connect(Consumer, address, defaults)
        if not self._offsets:
            self._offsets = self._first_offsets(numbers, starts_at_end)
        self._assign(numbers)
        for number, _, last, reached in places:
            if partition := self._partitions.get(number):
                partition.last = last
                partition.watermark.value = NEVER if reached is None else reached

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
            idle=self._reachable and not kafka_clock.busy(partitions, now),
        )

    def position(self) -> Any:
        places = [
            [number, self._offsets[number], partition.last, partition.reached]
            for number, partition in self._partitions.items()
            if number in self._offsets
        ]
        return {self._name: places}

    def commit(self) -> None:
        """Does not wait for the answer. A commit that fails is made up for by the next."""
        if self._group is None:
            return
        if self._commits.is_forbidden:
            raise self._no_right_to_group()
        if self._offsets and self._offsets != self._commits.sent:
            self._commits.sent = dict(self._offsets)
            offsets = [TopicPartition(self._address.topic, *at) for at in self._offsets.items()]
            with _reported(self._address):
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        # The client waits for its last commit, and for ever if the broker died with it in hand.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(CONNECT_SECONDS)
        if closing.is_alive():
            _LOG.warning("%s does not answer, so its last commit may be lost", self._address)

    @property
    def _name(self) -> str:
        return f"the Kafka topic {self._address.topic}"

    def _first_offsets(self, numbers: Sequence[int], at_end: bool) -> dict[int, int]:
        """With no save: the group's offsets, or else the end if that was asked for."""
        places = [TopicPartition(self._address.topic, number) for number in numbers]
        with _reported(self._address):
            offsets = {} if self._group is None else self._committed(places)
            if at_end and not offsets:
                ends = [self._consumer.get_watermark_offsets(at, CONNECT_SECONDS) for at in places]
                offsets = {number: end for number, (_, end) in zip(numbers, ends, strict=True)}
        return offsets

    def _committed(self, places: list[TopicPartition]) -> dict[int, int]:
        try:
            stored = self._consumer.committed(places, CONNECT_SECONDS)
        except KafkaException:
            self._read(self._consumer.consume(MOST_MESSAGES, 0), wall_clock())  # raises the cause
            raise
        return {at.partition: at.offset for at in stored if at.offset >= 0}

    def _no_right_to_group(self) -> InputError:
        return InputError(
            f"Kafka at {self._address.servers} gives this user no right to the group "
            f"{self._group}; allow it to read the group, or leave out group.id and use --state"
        )

    def _assign(self, numbers: Sequence[int]) -> None:
        topic, new = self._address.topic, [n for n in numbers if n not in self._partitions]
        self._partitions |= {number: kafka_clock.Partition(wall_clock()) for number in new}
        self._consumer.incremental_assign(
            [TopicPartition(topic, n, self._offsets.get(n, OFFSET_BEGINNING)) for n in new]
        )

    def _read(self, messages: Sequence[Message], now: int) -> Polled:
        payloads, times, by_partition = [], [], defaultdict(list)
        for message in messages:
            if error := message.error():
                self._on_event(message, error)
                continue
            number, offset = _place(message)
            self._offsets[number] = offset + 1
            milliseconds = message.timestamp()[1]
            sent = min(milliseconds * 1000, _LAST_TIME) if milliseconds >= 0 else now
            self._partitions[number].at_end = False
            by_partition[number].append(sent)
            payloads.append(message.value() or b"")
            times.append(sent)
        for number, of_partition in by_partition.items():
            self._partitions[number].observe(of_partition, now)
        return decode_all(payloads, times)

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            number, offset = _place(message)
            self._offsets[number] = offset
            self._partitions[number].at_end = self._partitions[number].caught_up_once = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise InputError(
                f"{self._address} no longer has the offset to continue from in partition "
                f"{message.partition()}; to go on without the lost messages, add "
                "?auto.offset.reset=earliest"
            )
        elif error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            if self._group is not None:  # the client also looks up the group that is never used
                raise self._no_right_to_group()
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
        partitions = {}
        with suppress(KafkaException):
            topics = self._consumer.list_topics(self._address.topic, _CHECK_SECONDS).topics
            partitions = topics[self._address.topic].partitions
        reachable = bool(partitions) and all(each.leader >= 0 for each in partitions.values())
        now = wall_clock()
        was_suspended = now - self._checked > pauses.LONGEST
        if self._reachable and not reachable:
            _LOG.warning("%s does not answer; waiting for it", self._address)
        if reachable and (was_suspended or not self._reachable):
            for partition in self._partitions.values():
                partition.heard = now + _CHECK_EVERY  # time to fetch what was missed
        self._assign(list(partitions))
        self._checked, self._reachable = now, reachable


class _Commits:
    """What has become of a group's commits."""

    def __init__(self) -> None:
        self.sent: dict[int, int] = {}
        self.is_forbidden = self._is_failing = False

    def on_answer(self, error: KafkaError | None, places: list[TopicPartition]) -> None:
        error = error or next((at.error for at in places if at.error), None)
        if error:
            self.sent = {}
            self.is_forbidden = error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED
            if not self._is_failing:
                _LOG.warning("the Kafka group's offsets are not committed yet: %s", error.str())
        self._is_failing = bool(error)


class KafkaSink(BrokerSink):
    def __init__(self, address: KafkaAddress) -> None:
        self._address = address
        self._failures: list[tuple[KafkaError, bytes]] = []
        failures = self._failures
        report = {"on_delivery": lambda error, message: failures.append((error, message.value()))}
        self._producer, _ = _connect(Producer, address, _PRODUCER | _limits(address) | report)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with _reported(self._address):
            for payload in encode_all(rows):
                self._produce(payload)
            self._producer.poll(0)
        if self._failures:
            self.flush()

    def flush(self) -> None:
        with _reported(self._address):
            # A batch is refused as a whole, so each of its rows gets a try of its own.
            for payload in self._drain():
                self._produce(payload)
                if self._drain():
                    self._log_too_large(self._address, payload)

    def _produce(self, payload: bytes) -> None:
        try:
            self._producer.produce(self._address.topic, payload)
        except BufferError:
            self.flush()
            self._produce(payload)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            self._log_too_large(self._address, payload)

    def _drain(self) -> list[bytes]:
        """Wait until all is sent, and give what was refused for its size."""
        while self._producer.flush(1):  # ends by the client's message.timeout.ms at the latest
            self._raise_failure()
        self._raise_failure()
        refused = [payload for _, payload in self._failures]
        self._failures.clear()
        return refused

    def _raise_failure(self) -> None:
        for error, _ in self._failures:
            if error.code() == KafkaError.INVALID_RECORD:
                raise InputError(f"{self._address} refused a row ({error.str()}); {_NO_KEYS}")
            if error.code() == KafkaError._MSG_TIMED_OUT:
                raise InputError(
                    f"no broker has confirmed a write to {self._address} in time; start the job "
                    "again when they are back, or raise the URI's message.timeout.ms"
                )
            if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise KafkaException(error)


def _limits(address: KafkaAddress) -> dict[str, int]:
    """The producer's options that fit an output topic, whose limit applies to a whole batch."""
    admin, _ = _connect(AdminClient, address, {})
    try:
        settings = _settings(admin, address)
    except KafkaException:  # the right to write does not include the right to look
        return {"batch.size": _CAUTIOUS_BATCH_BYTES}
    if "compact" in settings.get("cleanup.policy", ""):
        raise InputError(f"cannot write to {address}: {_NO_KEYS}")
    limit = int(settings.get("max.message.bytes", _CLIENT_BYTES))
    return {
        "batch.size": max(1, min(limit - _BATCH_HEADER_BYTES, _CLIENT_BYTES)),
        "message.max.bytes": min(max(limit, _CLIENT_BYTES), 10**9),  # the most that it takes
    }


def _settings(admin: AdminClient, address: KafkaAddress) -> dict[str, str]:
    topic = ConfigResource("topic", address.topic)
    (answer,) = admin.describe_configs([topic], request_timeout=CONNECT_SECONDS).values()
    return {name: entry.value for name, entry in answer.result().items() if entry.value}


def describe(address: KafkaAddress, setting: str) -> tuple[str, list[int]]:
    """The value of one of the topic's settings, and its partitions that hold no message."""
    admin, numbers = _connect(AdminClient, address, {})
    places = [TopicPartition(address.topic, number) for number in numbers]
    with _reported(address):
        first, end = (
            admin.list_offsets(dict.fromkeys(places, edge))
            for edge in (OffsetSpec.earliest(), OffsetSpec.latest())
        )
        empty = [
            at.partition for at in places if first[at].result().offset == end[at].result().offset
        ]
        return _settings(admin, address)[setting], empty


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
