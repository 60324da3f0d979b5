"""Reading and writing JSON messages in a pipeline, by the URIs that the command line takes."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from fdstream._base.errors import InputError
from fdstream.beam import java_kafka
from fdstream.beam.elements import runner_of
from fdstream.beam.polling import MALFORMED, Poll
from fdstream.io.addresses import KAFKA, PUBSUB, KafkaAddress, pubsub_path
from fdstream.io.jsonl import encode
from fdstream.io.live import open_sink, open_source, require_client
from fdstream.io.message_keys import split_key, with_key
from fdstream.io.messages import MOST_MESSAGES, decode
from fdstream.io.options import FileOptions
from fdstream.streaming.reader import Reader

_CLUSTERS = ("DataflowRunner", "FlinkRunner")
_BEAMS_PUBSUB = ("DataflowRunner", "BundleBasedDirectRunner")
_NOT_LIVE = ("FnApiRunner", "BundleBasedDirectRunner")


class Messages(NamedTuple):
    rows: beam.PCollection[dict[str, Any]]
    """Dicts, each at its source's event time."""
    malformed: beam.PCollection[tuple[Any, ...]]
    """The messages that are not rows, each with the reason, and with `keys` also its key."""


class ReadMessages(beam.PTransform):  # type: ignore[type-arg]
    """`Messages` from `kafka://HOST:PORT/TOPIC`, `pubsub://PROJECT/NAME`, `watch://DIR` or `-`.

    Flink, Dataflow and any runner with an `expansion_service` use Beam's own readers; Prism polls
    in Python. With a `reader`, the watermark of a directory or a pipe follows its rows' own times;
    without, it follows the wall clock.

    With `keys`, the row of a Kafka message that has a key holds it in the extra field
    `message_keys.KEY`, which `WriteMessages` takes out again.
    """

    def __init__(
        self,
        uri: str,
        expansion_service: str | None = None,
        reader: Reader | None = None,
        options: FileOptions | None = None,
        keys: bool = False,
    ) -> None:
        super().__init__()
        self._uri, self._expansion_service = uri, expansion_service
        self._reader, self._options, self._keys = reader, options, keys

    def expand(self, begin: Any) -> Any:
        if self._uri.startswith(PUBSUB) and runner_of(begin) in _BEAMS_PUBSUB:
            messages, decoded = self._from_pubsub(begin), beam.FlatMap(_decoded, None, self._keys)
        elif is_for_java(self._uri, self._expansion_service, begin):
            messages = java_kafka.read(
                begin, KafkaAddress.parse(self._uri), self._expansion_service
            )
            decoded = beam.FlatMapTuple(_decoded, self._keys)
        else:
            read = self._polled(begin)
            return Messages(read.rows, read[MALFORMED])
        read = messages | "Decode" >> _with_malformed(decoded)
        return Messages(read.rows, read[MALFORMED])

    def _from_pubsub(self, begin: Any) -> Any:
        require_client(self._uri)
        subscription = pubsub_path(self._uri, "subscriptions")
        return begin | "Pub/Sub" >> beam.io.ReadFromPubSub(subscription=subscription)

    def _polled(self, begin: Any) -> Any:
        if runner_of(begin) in _NOT_LIVE:
            raise InputError(
                f"{runner_of(begin)} cannot close windows on a live source; use PrismRunner, or "
                "leave out --runner to run in this process"
            )
        if runner_of(begin) in _CLUSTERS or self._expansion_service:
            raise InputError(
                f"a cluster cannot read {self._uri}: Flink reads Kafka, and Dataflow reads Kafka "
                "or Pub/Sub"
            )
        open_source(self._uri, None, self._options).close()  # fail now rather than on a worker
        poll = beam.ParDo(Poll(self._uri, self._reader, self._options, self._keys))
        return begin | beam.Impulse() | "Poll" >> _with_malformed(poll)


class WriteMessages(beam.PTransform):  # type: ignore[type-arg]
    """Dicts as JSON to a Kafka or Pub/Sub topic, `-`, or a worker's .jsonl file. At least once.

    A row from `ReadMessages(keys=True)` goes to Kafka with its key. Unless rows can be `keyed`, a
    compacted topic is refused now rather than at the first row.
    """

    def __init__(self, uri: str, expansion_service: str | None = None, keyed: bool = True) -> None:
        super().__init__()
        self._uri, self._expansion_service, self._keyed = uri, expansion_service, keyed

    def expand(self, rows: Any) -> Any:
        if self._uri.startswith(PUBSUB) and runner_of(rows) in _BEAMS_PUBSUB:
            require_client(self._uri)
            payloads = rows | "Encode" >> beam.Map(_without_key)
            return payloads | "Pub/Sub" >> beam.io.WriteToPubSub(pubsub_path(self._uri, "topics"))
        if is_for_java(self._uri, self._expansion_service, rows):
            address = KafkaAddress.parse(self._uri)
            return java_kafka.write(rows, address, self._expansion_service, self._keyed)
        if runner_of(rows) == "DataflowRunner":
            raise InputError(f"a live job on Dataflow writes to Kafka or Pub/Sub; got {self._uri}")
        open_sink(self._uri, self._keyed).close()  # fail now rather than on a worker
        return rows | "Write" >> beam.ParDo(_Write(self._uri))


class _Write(beam.DoFn):
    def __init__(self, uri: str) -> None:
        self._uri = uri

    def setup(self) -> None:
        with _ONE_WRITER:
            self._sink = open_sink(self._uri)

    def start_bundle(self) -> None:
        self._rows: list[Mapping[str, Any]] = []

    def process(self, row: Mapping[str, Any]) -> None:
        self._rows.append(row)
        if len(self._rows) >= MOST_MESSAGES:
            self.finish_bundle()

    def finish_bundle(self) -> None:
        if self._rows:
            with _ONE_WRITER:
                self._sink.write(self._rows)
            self._sink.flush()
            self._rows = []

    def teardown(self) -> None:
        self._sink.close()


_ONE_WRITER = threading.Lock()
"""Bundles run in threads, whose long writes to one pipe would interleave."""


def is_for_java(uri: str, expansion_service: str | None, values: Any) -> bool:
    return uri.startswith(KAFKA) and (bool(expansion_service) or runner_of(values) in _CLUSTERS)


def _with_malformed(transform: Any) -> Any:
    return transform.with_outputs(MALFORMED, main="rows")


def _decoded(payload: bytes, key: bytes | None, keys: bool = False) -> Iterator[Any]:
    if isinstance(row := decode(payload), str):
        yield beam.TaggedOutput(MALFORMED, (payload, row, key) if keys else (payload, row))
    else:
        yield with_key(row, key) if keys else row


def _without_key(row: Mapping[str, Any]) -> bytes:
    return encode(split_key(row)[1])
