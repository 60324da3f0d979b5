"""A Kafka topic as a live source."""

import logging
import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import compress
from typing import Any

import numpy as np
from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    KafkaError,
    KafkaException,
    Message,
    TopicPartition,
)

from fdstream._base.durations import SECOND, from_datetime
from fdstream._base.errors import InputError
from fdstream.io import idle_timeout, kafka_clock
from fdstream.io.addresses import KafkaAddress
from fdstream.io.kafka_admin import position_name
from fdstream.io.kafka_client import CONNECT_SECONDS, connect, lost_offset, reported
from fdstream.io.kafka_options import RESET, reset_policy
from fdstream.io.message_keys import put_keys
from fdstream.io.messages import MOST_MESSAGES, Polled, Source, decode_all, saved, wall_clock
from fdstream.streaming.rules import NEVER

_CHECK_EVERY = 5 * SECOND  # for new partitions, and that the brokers are still there
_CHECK_SECONDS = 2.0
_LAST_TIME = from_datetime(datetime.max)

_LOG = logging.getLogger(__name__)

_CONSUMER = {
    "group.id": "fdstream",  # the client insists on one; it is used only if the URI names it
    "enable.auto.commit": False,
    "enable.partition.eof": True,
    RESET: "error",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,  # the default second would starve a catch-up
}
_HOPELESS = (
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
    KafkaError._UNKNOWN_PARTITION,
)


class KafkaSource(Source):
    """Every partition of a topic, from the saved offsets or else from its beginning."""

    def __init__(self, address: KafkaAddress, position: Any = None, keys: bool = False) -> None:
        self._address, self._keeps_keys = address, keys
        places = saved(position, position_name(address), [])
        self._offsets: dict[int, int] = {number: offset for number, offset, *_ in places}
        self._partitions: dict[int, kafka_clock.Partition] = {}
        self._watermark: int | None = None
        self._checked, self._reachable = wall_clock(), True
        self._group = address.options.get("group.id")
        self._commits = _Commits()
        starts_at_end = reset_policy(address) == "latest"
        if starts_at_end:  # the client would also go there whenever an offset is lost
            address = replace(address, options=address.options | {RESET: "error"})
        defaults = _CONSUMER | {"on_commit": self._commits.on_answer}
        self._consumer, numbers = connect(Consumer, address, defaults)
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
        return {position_name(self._address): places}

    def commit(self) -> None:
        """Does not wait for the answer. A commit that fails is made up for by the next."""
        if self._group is None:
            return
        if self._commits.is_forbidden:
            raise self._no_right_to_group()
        if self._offsets and self._offsets != self._commits.sent:
            self._commits.sent = dict(self._offsets)
            offsets = [TopicPartition(self._address.topic, *at) for at in self._offsets.items()]
            with reported(self._address):
                self._consumer.commit(offsets=offsets, asynchronous=True)

    def close(self) -> None:
        # The client waits for its last commit, and for ever if the broker died with it in hand.
        closing = threading.Thread(target=self._consumer.close, daemon=True)
        closing.start()
        closing.join(CONNECT_SECONDS)
        if closing.is_alive():
            _LOG.warning("%s does not answer, so its last commit may be lost", self._address)

    def _first_offsets(self, numbers: Sequence[int], at_end: bool) -> dict[int, int]:
        """With no save: the group's offsets, or else the end if that was asked for."""
        places = [TopicPartition(self._address.topic, number) for number in numbers]
        with reported(self._address):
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
        keys, payloads, times, by_partition = [], [], [], defaultdict(list)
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
            keys.append(message.key())
            payloads.append(message.value() or b"")
            times.append(sent)
        for number, of_partition in by_partition.items():
            self._partitions[number].observe(of_partition, now)
        if not self._keeps_keys:
            return decode_all(payloads, times)
        return _decode_with_keys(keys, payloads, times)

    def _on_event(self, message: Message, error: KafkaError) -> None:
        if error.code() == KafkaError._PARTITION_EOF:
            number, offset = _place(message)
            self._offsets[number] = offset
            self._partitions[number].at_end = self._partitions[number].caught_up_once = True
        elif error.code() == KafkaError._AUTO_OFFSET_RESET:
            raise InputError(lost_offset(self._address, message.partition()))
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
        was_suspended = now - self._checked > idle_timeout.LONGEST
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


def _decode_with_keys(keys: list[bytes | None], payloads: list[bytes], times: list[int]) -> Polled:
    polled = decode_all(payloads, times)
    if polled.malformed:
        malformed = {payload for payload, _ in polled.malformed}
        is_malformed = np.array([payload in malformed for payload in payloads])
        polled = replace(polled, malformed_keys=list(compress(keys, is_malformed)))
        keys = list(compress(keys, ~is_malformed))
    put_keys(polled.rows, keys)
    return polled


def _place(message: Any) -> tuple[int, int]:
    return message.partition(), message.offset()
