"""Kafka through Beam's Java transforms, which Flink and Dataflow use.

The launcher first asks the brokers with librdkafka, as Java reports a mistake only from a running
job, and a cluster restarts that for ever. Where it cannot ask, the job is launched all the same.
"""

import logging
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

import apache_beam as beam
from apache_beam.io.kafka import ReadFromKafka, WriteToKafka
from apache_beam.pvalue import PBegin, PCollection

from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import UserRows
from fdstream.io.addresses import KafkaAddress, RefusedError
from fdstream.io.jsonl import encode
from fdstream.io.kafka_options import DISCOVERY, READER_ID, RESET, TIME_TYPE, for_java, reset_policy
from fdstream.io.live import topic_admin
from fdstream.io.message_keys import is_compacted, keys_needed, split_key

if TYPE_CHECKING:
    from fdstream.io.kafka_admin import TopicAdmin

_GROUP = "group.id"
# As the Python client does: nothing from aborted transactions, and no commit ahead of the state.
_CONSUMER = {RESET: "earliest", "isolation.level": "read_committed", "enable.auto.commit": "false"}
_WATCH_SECONDS = 60.0

_LOG = logging.getLogger(__name__)


def read(
    begin: PBegin, address: KafkaAddress, expansion_service: str | None, position: object
) -> PCollection[tuple[bytes, bytes | None]]:
    """Each message as (value, key), from the `position` of a save if one is given."""
    options, time_type = _CONSUMER | for_java(address), address.options.get(TIME_TYPE)
    if (reader_id := address.options.get(READER_ID)) and _GROUP not in options:
        raise InputError(f"{address}: {READER_ID} needs the {_GROUP} whose offsets it starts from")
    discovery_seconds = _discovery_seconds(address, _runners.runner_of(begin.pipeline))
    try:
        admin = topic_admin(address)
        time_type = time_type or _time_type(admin, address)
        options |= _start_group(admin, address, begin.pipeline, position)
    except RefusedError:
        raise
    except InputError as error:
        if position is not None:
            raise InputError(f"cannot give the reader the save's offsets: {error}") from error
        if time_type is None:
            raise InputError(
                f"{error}. If only the cluster can connect, or this user may not see the topic's "
                f"settings, add the topic's {TIME_TYPE} to the URI: CreateTime or LogAppendTime"
            ) from error
        if RESET not in address.options:
            _LOG.warning(
                f"the job will skip any messages that retention deletes from {address} unread. To "
                f"stop instead, it needs a {_GROUP} that this launcher can use: {error}"
            )
    transform = ReadFromKafka(
        options,
        [address.topic],
        commit_offset_in_finalize=_GROUP in options,
        timestamp_policy=time_type,
        dynamic_read_poll_interval_seconds=discovery_seconds,
        expansion_service=expansion_service,
    )
    # Flink restores a step by its label, and with it the reader's old partitions and options.
    label = f"Kafka {reader_id}" if reader_id else "Kafka"
    return _runners.apply(begin | label >> transform, "Values", beam.MapTuple(_value_and_key))


def write(
    rows: UserRows, address: KafkaAddress, expansion_service: str | None, keyed: bool
) -> None:
    options = for_java(address)
    try:
        needs_keys = is_compacted(topic_admin(address).settings())
    except RefusedError:
        raise
    except InputError:
        needs_keys = False
    if needs_keys and not keyed:
        raise keys_needed(address)
    transform = WriteToKafka(options, address.topic, expansion_service=expansion_service)
    encoded = beam.Map(_key_and_value, str(address) if needs_keys else None)
    _ = rows | "Encode" >> encoded | "Kafka" >> transform


@contextmanager
def watching_partitions(address: KafkaAddress) -> Iterator[None]:
    """Meanwhile, log an error for as long as the topic has partitions that the reader lacks."""
    done = threading.Event()

    def watch() -> None:
        first = None
        while DISCOVERY not in address.options and not done.is_set():
            with suppress(InputError):
                partitions = set(topic_admin(address).partitions)
                first = first or partitions
                if added := sorted(partitions - first):
                    _LOG.error(
                        f"{address} has new partitions {added}, which this job does not read; "
                        "docs/guides/flink.md says how to replace its reader"
                    )
            done.wait(_WATCH_SECONDS)

    (thread := threading.Thread(target=watch)).start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _discovery_seconds(address: KafkaAddress, runner: str) -> int | None:
    """Not the default: a discovered partition's watermark starts at now, so a backlog is late."""
    if (interval := address.options.get(DISCOVERY)) is None:
        return None
    if runner != _runners.DATAFLOW:
        raise InputError(f"{DISCOVERY} works only on Dataflow; on Flink, resume with a {READER_ID}")
    if not interval.isdecimal() or int(interval) < 1000:
        raise InputError(f"{DISCOVERY} must be a whole number, at least 1000; got {interval}")
    return int(interval) // 1000


def _time_type(admin: "TopicAdmin", address: KafkaAddress) -> str:
    """The reader must be told whether the broker or the producer stamps the messages."""
    if (time_type := admin.settings().get(TIME_TYPE)) is None:
        raise InputError(f"cannot look up the settings of {address}")
    empty = [number for number, kept in admin.offsets().items() if not kept]
    if time_type == ReadFromKafka.create_time_policy and empty:
        _LOG.warning(
            f"{address}: no window closes until partitions {empty} have each had a message; a "
            f"topic with {TIME_TYPE}=LogAppendTime does not wait for that"
        )
    return time_type


def _start_group(
    admin: "TopicAdmin", address: KafkaAddress, job: beam.Pipeline, position: object
) -> dict[str, str]:
    """The options under which a lost offset is an error.

    Java has one policy for a lost offset and for none at all, so the first offsets must be given
    to it, and only a group can do that.
    """
    policy = reset_policy(address)
    group = address.options.get(_GROUP, f"fdstream-{address.topic}-{uuid.uuid4().hex[:8]}")
    stops_at_loss = policy in ("none", "latest")
    if not stops_at_loss and position is None:
        return {}
    if not _runners.is_dry_run(job):
        check = stops_at_loss and not _runners.resumes(job)
        admin.start_group(group, policy == "latest", check, position)
    # A partition that is discovered later has no offset in the group.
    is_strict = stops_at_loss and DISCOVERY not in address.options
    return {_GROUP: group, RESET: "none" if is_strict else "earliest"}


def _value_and_key(key: bytes | None, value: bytes | None) -> tuple[bytes, bytes | None]:
    return value or b"", key


def _key_and_value(row: Mapping[str, Any], compacted: str | None) -> tuple[bytes | None, bytes]:
    key, row = split_key(row)
    if key is None and compacted:
        raise keys_needed(compacted)
    return key, encode(row)
