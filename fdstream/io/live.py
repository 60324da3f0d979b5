"""Opens a live source or sink by its URI. A broker's client is imported only when it is used."""

import json
import os
import re
import sys
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any

from fdstream._base.errors import InputError
from fdstream.io.addresses import KAFKA, PUBSUB, WATCH, KafkaAddress
from fdstream.io.kafka_options import reset_policy
from fdstream.io.messages import Polled, Row, RowTimes, Sink, Source
from fdstream.io.options import FileOptions, format_of, is_gzip
from fdstream.io.pipe import LineSink, PipeSource
from fdstream.streaming.save import Save
from fdstream.streaming.source_state import SourceState

if TYPE_CHECKING:
    from fdstream.io.kafka_admin import TopicAdmin

__all__ = ["Polled", "Sink", "Source", "is_live", "open_sink", "open_source"]

# The other options may be ones that only Java's client knows.
_TO_CONNECT = re.compile(r"bootstrap\.|client\.id|config\.providers|security\.|.*(sasl|ssl)\.")
_CLIENTS = {KAFKA: ("confluent_kafka", "kafka"), PUBSUB: ("google.cloud.pubsub_v1", "gcp")}


def is_live(uri: str) -> bool:
    return uri == "-" or uri.startswith((KAFKA, PUBSUB, WATCH))


def is_appendable(path: str) -> bool:
    return "://" not in path and format_of(path) == "jsonl" and not is_gzip(path)


def open_source(
    uri: str,
    position: Any = None,
    options: FileOptions | None = None,
    times: RowTimes | None = None,
    keys: bool = False,
) -> Source:
    """Read from the start, or from what `Source.position` gave in an earlier run.

    A directory's files are merged in the order of `times`, or else read in name order. With
    `keys`, the row of a Kafka message holds its key, as `message_keys` describes.
    """
    require_client(uri)
    if uri == "-":
        return PipeSource(sys.stdin.fileno(), position)
    if uri.startswith(KAFKA):
        from fdstream.io.kafka import KafkaSource

        return KafkaSource(KafkaAddress.parse(uri), position, keys)
    if uri.startswith(PUBSUB):
        from fdstream.io.pubsub import PubSubSource

        return PubSubSource(uri, position)
    if uri.startswith(WATCH):
        from fdstream.io.watch import WatchSource

        return WatchSource(uri.removeprefix(WATCH), position, options, times)
    raise InputError(f"a live input is -, {KAFKA}..., {PUBSUB}... or {WATCH}DIR; got {uri}")


def source_identity(uri: str) -> str:
    """What a save knows a source by."""
    if uri.startswith(WATCH):
        return WATCH  # its files are known by their content, wherever they are
    return uri.partition("?")[0]  # the options may hold a password, so they stay out of the save


def saved_source(save: Save | None, name: str, uri: str) -> SourceState:
    """Where the save was in its "scores" or "labels", if it read them from this source."""
    fields, identity = save.live.get(name) if save else None, source_identity(uri)
    if fields and source_identity(fields["source"]) == identity:
        return replace(SourceState.from_fields(fields), source=identity)
    return SourceState(source=identity)


def position_of(uri: str, saved: SourceState | None) -> Any:
    """For `open_source`. The brokers are asked for the offsets if the save has only a time."""
    if saved is None or saved.rereading is None or saved.rereading.start is None:
        return saved and saved.position
    return topic_admin(KafkaAddress.parse(uri)).position_at(saved.rereading.start)


def first_position(uri: str) -> Any:
    """Where a job that has no save would begin to read a Kafka topic."""
    address = KafkaAddress.parse(uri)
    at_end = reset_policy(address) == "latest"
    return topic_admin(address).first_position(address.options.get("group.id"), at_end)


def topic_admin(address: KafkaAddress) -> "TopicAdmin":
    require_client(KAFKA)
    from fdstream.io.kafka_admin import TopicAdmin

    options = {name: value for name, value in address.options.items() if _TO_CONNECT.match(name)}
    return TopicAdmin(replace(address, options=options))


def unread_rows(saved: SourceState | None) -> list[Row]:
    """Those that come before the first poll's."""
    return list(map(json.loads, saved.unread.splitlines())) if saved else []


def open_sink(uri: str, keyed: bool = True) -> Sink:
    """Unless rows can be `keyed`, a compacted topic is refused now rather than at the first."""
    require_client(uri)
    if uri == "-":
        return LineSink(os.dup(sys.stdout.fileno()))
    if uri.startswith(KAFKA):
        from fdstream.io.kafka_sink import KafkaSink

        return KafkaSink(KafkaAddress.parse(uri), keyed)
    if uri.startswith(PUBSUB):
        from fdstream.io.pubsub import PubSubSink

        return PubSubSink(uri)
    if is_appendable(uri):
        return LineSink.appending_to(uri)
    raise InputError(
        f"a live run writes to -, a local .jsonl file, {KAFKA}... or {PUBSUB}...; got {uri}"
    )


def require_client(uri: str) -> None:
    for scheme, (module, extra) in _CLIENTS.items():
        if uri.startswith(scheme):
            try:
                import_module(module)
            except ImportError as error:
                raise InputError(
                    f"{scheme} needs {module}; install fdstream with its [{extra}] extra"
                ) from error
