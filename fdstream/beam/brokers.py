"""Reading and writing JSON messages in a pipeline, by the URIs that the command line takes."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from fdstream._base.errors import InputError
from fdstream.beam import _runners, java_kafka
from fdstream.beam._runners import UserRows
from fdstream.beam.polling import MALFORMED, POSITIONS, Poll, PollState
from fdstream.io.addresses import KAFKA, PUBSUB, KafkaAddress, pubsub_path
from fdstream.io.jsonl import encode
from fdstream.io.live import open_sink, open_source, position_of, require_client, unread_rows
from fdstream.io.message_keys import split_key, with_key
from fdstream.io.messages import MOST_MESSAGES, Row, decode
from fdstream.io.options import FileOptions
from fdstream.streaming.live_saves import LiveSaves
from fdstream.streaming.reader import Reader
from fdstream.streaming.source_state import SourceState

_CLUSTERS = (_runners.DATAFLOW, _runners.FLINK)
_BEAMS_PUBSUB = (_runners.DATAFLOW, _runners.BUNDLE_BASED)
_NOT_LIVE = (_runners.FN_API, _runners.BUNDLE_BASED)


class Messages(NamedTuple):
    rows: PCollection[Row]
    """Dicts, each at its source's event time."""
    malformed: PCollection[tuple[Any, ...]]
    """The messages that are not rows, each with the reason, and with `keys` also its key."""


class ReadMessages(beam.PTransform[PBegin, Any]):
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
        self._saves: LiveSaves | None = None
        self.positions: list[PCollection[bytes]] = []
        """Once it is applied, its parts for the `saves` that it continues."""

    def continuing(self, saves: LiveSaves | None) -> Self:
        """Read from where the reader's source is in these saves."""
        self._saves = saves
        return self

    def expand(self, begin: PBegin) -> Any:
        runner, start = _runners.runner_of(begin.pipeline), None
        if self._saves and self._reader and not _runners.resumes(begin.pipeline):
            start = self._saves.sources[self._reader.input]
        if self._uri.startswith(PUBSUB) and runner in _BEAMS_PUBSUB:
            require_client(self._uri)
            source = beam.io.ReadFromPubSub(subscription=pubsub_path(self._uri, "subscriptions"))
            decode = beam.FlatMap(_decoded, None, self._keys)
            read = (
                begin
                | "Pub/Sub" >> source
                | "Decode" >> decode.with_outputs(MALFORMED, main="rows")
            )
        elif is_for_java(self._uri, self._expansion_service, runner):
            address, position = KafkaAddress.parse(self._uri), position_of(self._uri, start)
            messages = java_kafka.read(begin, address, self._expansion_service, position)
            decode = beam.FlatMapTuple(_decoded, self._keys)
            read = messages | "Decode" >> decode.with_outputs(MALFORMED, main="rows")
        else:
            poll = beam.ParDo(self._poll(runner, start))
            tags = [MALFORMED, *[POSITIONS] * bool(self._saves)]
            read = begin | beam.Impulse() | "Poll" >> poll.with_outputs(*tags, main="rows")
            self.positions = [read[tag] for tag in tags[1:]]
        return Messages(read.rows, read[MALFORMED])

    def _poll(self, runner: str, start: SourceState | None) -> Poll:
        if runner in _NOT_LIVE:
            raise InputError(
                f"{runner} cannot close windows on a live source; use PrismRunner, or leave out "
                "--runner to run in this process"
            )
        if runner in _CLUSTERS or self._expansion_service:
            raise InputError(
                f"a cluster cannot read {self._uri}: Flink reads Kafka, and Dataflow reads Kafka "
                "or Pub/Sub"
            )
        position = position_of(self._uri, start)
        open_source(self._uri, position, self._options).close()  # fail now rather than on a worker
        first = PollState(position, unread_rows(start))
        return Poll(self._uri, self._reader, self._options, self._keys, first, self._saves)


class WriteMessages(beam.PTransform[Any, Any]):
    """Dicts as JSON to a Kafka or Pub/Sub topic, `-`, or a worker's .jsonl file. At least once.

    A row from `ReadMessages(keys=True)` goes to Kafka with its key. Unless rows can be `keyed`, a
    compacted topic is refused now rather than at the first row. Where Python does the writing,
    the result is an empty collection whose watermark follows it.
    """

    def __init__(self, uri: str, expansion_service: str | None = None, keyed: bool = True) -> None:
        super().__init__()
        self._uri, self._expansion_service, self._keyed = uri, expansion_service, keyed

    def expand(self, rows: UserRows) -> Any:
        runner = _runners.runner_of(rows.pipeline)
        if self._uri.startswith(PUBSUB) and runner in _BEAMS_PUBSUB:
            require_client(self._uri)
            payloads = rows | "Encode" >> beam.Map(_without_key)
            _ = payloads | "Pub/Sub" >> beam.io.WriteToPubSub(pubsub_path(self._uri, "topics"))
            return None
        if is_for_java(self._uri, self._expansion_service, runner):
            address = KafkaAddress.parse(self._uri)
            java_kafka.write(rows, address, self._expansion_service, self._keyed)
            return None
        if runner == _runners.DATAFLOW:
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


def is_for_java(uri: str, expansion_service: str | None, runner: str) -> bool:
    return uri.startswith(KAFKA) and (bool(expansion_service) or runner in _CLUSTERS)


def _decoded(payload: bytes, key: bytes | None, keys: bool = False) -> Iterator[Any]:
    if isinstance(row := decode(payload), str):
        yield beam.TaggedOutput(MALFORMED, (payload, row, key) if keys else (payload, row))
    else:
        yield with_key(row, key) if keys else row


def _without_key(row: Mapping[str, Any]) -> bytes:
    return encode(split_key(row)[1])
