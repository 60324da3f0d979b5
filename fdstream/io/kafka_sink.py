"""A Kafka topic as a live sink."""

from collections.abc import Mapping, Sequence
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Producer

from fdstream._base.errors import InputError
from fdstream.io.addresses import KafkaAddress
from fdstream.io.broker_sink import BrokerSink
from fdstream.io.kafka_admin import TopicAdmin
from fdstream.io.kafka_client import connect, reported
from fdstream.io.message_keys import encode_messages, is_compacted, keys_needed

_PRODUCER = {
    "enable.idempotence": True,
    "linger.ms": 1,
    "delivery.report.only.error": True,
    "partitioner": "murmur2_random",  # Java's, so a key has the same partition on every runner
}
_CLIENT_BYTES = 1_000_000  # the client's own limit on a message, and on a batch
_CAUTIOUS_BATCH_BYTES = 16_384  # as Java's client sends, so any topic in use takes it
_BATCH_HEADER_BYTES = 128

_Message = tuple[bytes | None, bytes]


class KafkaSink(BrokerSink):
    """Each row is sent with its key. Unless `keyed`, none will have one."""

    def __init__(self, address: KafkaAddress, keyed: bool) -> None:
        self._address = address
        settings = TopicAdmin(address).settings()
        self._needs_keys = is_compacted(settings)
        if self._needs_keys and not keyed:
            raise keys_needed(address)
        self._failures: list[tuple[KafkaError, _Message]] = []
        failures = self._failures
        report = {
            "on_delivery": lambda error, sent: failures.append((error, (sent.key(), sent.value())))
        }
        self._producer, _ = connect(Producer, address, _PRODUCER | _limits(settings) | report)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        keys, payloads = encode_messages(rows)
        if self._needs_keys and None in keys:
            raise keys_needed(self._address)
        with reported(self._address):
            for key, payload in zip(keys, payloads, strict=True):
                self._produce(key, payload)
            self._producer.poll(0)
        if self._failures:
            self.flush()

    def flush(self) -> None:
        with reported(self._address):
            # A batch is refused as a whole, so each of its rows gets a try of its own.
            for key, payload in self._drain():
                self._produce(key, payload)
                if self._drain():
                    self._log_too_large(self._address, payload)

    def _produce(self, key: bytes | None, payload: bytes) -> None:
        try:
            self._producer.produce(self._address.topic, payload, key)
        except BufferError:
            self.flush()
            self._produce(key, payload)
        except KafkaException as error:
            if error.args[0].code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise
            self._log_too_large(self._address, payload)

    def _drain(self) -> list[_Message]:
        """Wait until all is sent, and give what was refused for its size."""
        while self._producer.flush(1):  # ends by the client's message.timeout.ms at the latest
            self._raise_failure()
        self._raise_failure()
        refused = [message for _, message in self._failures]
        self._failures.clear()
        return refused

    def _raise_failure(self) -> None:
        for error, _ in self._failures:
            if error.code() == KafkaError.INVALID_RECORD:
                raise InputError(f"a row was refused ({error.str()}): {keys_needed(self._address)}")
            if error.code() == KafkaError._MSG_TIMED_OUT:
                raise InputError(
                    f"no broker has confirmed a write to {self._address} in time; start the job "
                    "again when they are back, or raise the URI's message.timeout.ms"
                )
            if error.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                raise KafkaException(error)


def _limits(settings: Mapping[str, str]) -> dict[str, int]:
    """The producer's options that fit an output topic, whose limit applies to a whole batch."""
    if not settings:
        return {"batch.size": _CAUTIOUS_BATCH_BYTES}
    limit = int(settings.get("max.message.bytes", _CLIENT_BYTES))
    return {
        "batch.size": max(1, min(limit - _BATCH_HEADER_BYTES, _CLIENT_BYTES)),
        "message.max.bytes": min(max(limit, _CLIENT_BYTES), 10**9),  # the most that it takes
    }
