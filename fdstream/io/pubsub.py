"""Google Cloud Pub/Sub: a subscription as a live source, and a topic as a sink."""

import logging
import queue
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from google.api_core import exceptions
from google.auth.exceptions import GoogleAuthError
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient, types
from google.cloud.pubsub_v1.publisher.exceptions import MessageTooLargeError
from google.cloud.pubsub_v1.subscriber.message import Message
from google.cloud.pubsub_v1.subscriber.scheduler import ThreadScheduler

from fdstream._base.durations import HOUR, from_datetime
from fdstream._base.errors import InputError
from fdstream.io import pubsub_clock
from fdstream.io.addresses import pubsub_path
from fdstream.io.broker_sink import BrokerSink
from fdstream.io.message_keys import encode_messages
from fdstream.io.messages import MOST_MESSAGES, Polled, Source, decode_all, saved, wall_clock

CONNECT_SECONDS = 10.0
_CHECK_SECONDS = 2.0

_ACKS_PER_REQUEST = 1000  # a request may hold 512 KB
# Messages stay unacknowledged until `commit`; past these limits, delivery pauses until then.
# A killed job's leases must run out within `pauses.LONGEST`, or its messages would come late.
_FLOW = types.FlowControl(
    max_messages=1_000_000,
    max_bytes=2**30,
    min_duration_per_lease_extension=20,
    max_duration_per_lease_extension=20,
)
_REDELIVERED_WITHIN = HOUR // 3  # Pub/Sub's longest lease, and then its longest backoff
_TRANSIENT = (exceptions.ServerError, exceptions.TooManyRequests, exceptions.Aborted)

_LOG = logging.getLogger(__name__)


class PubSubSource(Source):
    """The position lists the messages polled lately, to drop any that Pub/Sub sends again."""

    def __init__(self, uri: str, position: Any = None) -> None:
        self._path = pubsub_path(uri, "subscriptions")
        ids, more = saved(position, self._path, []), position or {}
        self._committed: set[str] = set()
        self._uncommitted: dict[str, Message] = {}
        self._uncommitted_bytes = 0
        self._unacked: dict[str, int] = dict.fromkeys(ids, _REDELIVERED_WITHIN)
        """Messages that were read but perhaps not acknowledged, and when to forget each."""
        self._unacked |= more.get("doubtful", {})
        self._clock = pubsub_clock.Clock(wall_clock(), more.get("watermark"))
        self._checked, self._reachable = wall_clock(), True
        # Before Python 3.13, a SimpleQueue's short timeout can wait for ever.
        self._arrived: queue.Queue[Message] = queue.Queue()
        with _reported(self._path):
            self._client = _Subscriber()
            _look_up(self._client.get_subscription, subscription=self._path)
        scheduler = ThreadScheduler(ThreadPoolExecutor(1))
        self._stream = self._client.subscribe(self._path, self._arrived.put, _FLOW, scheduler)

    def poll(self, timeout: float) -> Polled:
        self._check_stream()
        messages = self._take(timeout)
        times = [from_datetime(message.publish_time) for message in messages]
        fresh = [at for at, message in enumerate(messages) if self._is_new(message)]
        self._check_service(delivered=bool(messages))
        self._clock.advance(times, wall_clock(), self._reachable)
        is_full = (
            len(self._uncommitted) >= _FLOW.max_messages
            or self._uncommitted_bytes >= _FLOW.max_bytes
        )
        return replace(
            decode_all([messages[at].data for at in fresh], [times[at] for at in fresh]),
            watermark=self._clock.watermark,
            caught_up=self._arrived.empty(),
            idle=self._clock.is_idle and not is_full,
        )

    def position(self) -> Any:
        elapsed = self._clock.elapsed
        return {
            self._path: [*self._committed, *self._uncommitted],
            "doubtful": {id: end - elapsed for id, end in self._unacked.items() if end > elapsed},
            "watermark": self._clock.watermark,
        }

    def commit(self) -> None:
        if not self._uncommitted:
            return
        messages, elapsed = list(self._uncommitted.values()), self._clock.elapsed
        with _reported(self._path):
            try:
                expired = self._acknowledge(self._client.acknowledge, messages)
            except _TRANSIENT as error:
                _LOG.warning("%s: messages are not acknowledged yet: %s", self._path, error)
                return
        for message in messages:
            message.drop()
        self._unacked = {id: end for id, end in self._unacked.items() if end > elapsed}
        self._unacked |= {each.message_id: elapsed + _REDELIVERED_WITHIN for each in expired}
        self._committed, self._uncommitted, self._uncommitted_bytes = set(self._uncommitted), {}, 0

    def close(self) -> None:
        self._stream.cancel()
        with suppress(exceptions.GoogleAPIError):
            self._stream.result()
            # Hand back at once what the next run must read, rather than when its lease runs out.
            pending = [*self._uncommitted.values(), *self._take(0, self._arrived.qsize())]
            self._acknowledge(self._client.modify_ack_deadline, pending, ack_deadline_seconds=0)
        self._client.close()

    def _check_stream(self) -> None:
        if self._stream.done():
            with _reported(self._path):
                self._stream.result()
        if self._client.delivers_in_order:
            raise InputError(
                f"{self._path} holds back each ordering key's messages until the earlier ones are "
                "acknowledged, which is only after a save; use a subscription without message "
                "ordering"
            )

    def _check_service(self, delivered: bool) -> None:
        """The client hides an outage, whose silence does not mean that nothing was published."""
        if delivered:
            self._checked, self._reachable = wall_clock(), True
        elif not 0 <= wall_clock() - self._checked < pubsub_clock.LATELY:
            with _reported(self._path):
                try:
                    _look_up(self._client.get_subscription, _CHECK_SECONDS, subscription=self._path)
                    self._reachable = True
                except _TRANSIENT:
                    if self._reachable:
                        _LOG.warning("%s does not answer; waiting for it", self._path)
                    self._reachable = False
            self._checked = wall_clock()

    def _acknowledge(
        self, call: Callable[..., None], messages: list[Message], **arguments: int
    ) -> list[Message]:
        """Ack or nack, and give those whose lease expired. Only exactly-once delivery reports it.

        A message's own `ack` and `nack` are only queued, and are lost when the source closes.
        """
        expired = []
        for start in range(0, len(messages), _ACKS_PER_REQUEST):
            part = messages[start : start + _ACKS_PER_REQUEST]
            request = {"subscription": self._path, "ack_ids": [each.ack_id for each in part]}
            try:
                call(request | arguments, retry=None, timeout=CONNECT_SECONDS)
            except exceptions.InvalidArgument:
                expired += part
        return expired

    def _take(self, timeout: float, most: int = MOST_MESSAGES) -> list[Message]:
        messages: list[Message] = []
        with suppress(queue.Empty):
            while len(messages) < most:
                messages.append(self._arrived.get(timeout=0 if messages else timeout))
        return messages

    def _is_new(self, message: Message) -> bool:
        """Keeps the message for `commit`, which must acknowledge its latest delivery."""
        id = message.message_id
        earlier, self._uncommitted[id] = self._uncommitted.get(id), message
        if not earlier:
            self._uncommitted_bytes += message.size
        elif earlier.ack_id != message.ack_id:
            earlier.drop()
        return not earlier and id not in self._committed and id not in self._unacked


class _Subscriber(SubscriberClient):  # type: ignore[misc]
    """Google's client would give out one message for each ordering key until that is acknowledged.

    It does so even if the subscription is unordered, so this one takes the keys off.
    """

    delivers_in_order = False
    """Whether a message has come whose key the service itself will wait on."""

    def streaming_pull(self, *args: Any, **options: Any) -> Any:
        return _MappedStream(super().streaming_pull(*args, **options), self._without_keys)

    def _without_keys(self, response: Any) -> Any:
        plain = type(response).pb(response)
        for received in plain.received_messages:
            if received.message.ordering_key:
                received.message.ordering_key = ""
                self.delivers_in_order |= plain.subscription_properties.message_ordering_enabled
        return response


class _MappedStream:
    """A streaming gRPC call whose responses pass through a function."""

    def __init__(self, call: Any, function: Callable[[Any], Any]) -> None:
        self._call, self._function = call, function

    def __next__(self) -> Any:
        return self._function(next(self._call))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._call, name)


class PubSubSink(BrokerSink):
    def __init__(self, uri: str) -> None:
        self._path = pubsub_path(uri, "topics")
        self._unconfirmed: deque[Future[str]] = deque()
        with _reported(self._path):
            batches = types.BatchSettings(max_messages=1000, max_latency=0.005)
            self._client = PublisherClient(batches)
            _look_up(self._client.get_topic, topic=self._path)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        _, payloads = encode_messages(rows)
        for payload in payloads:
            try:
                self._unconfirmed.append(self._client.publish(self._path, payload))
            except MessageTooLargeError:
                self._log_too_large(self._path, payload)
        self._confirm(leaving=10 * MOST_MESSAGES)

    def flush(self) -> None:
        self._confirm(leaving=0)

    def _confirm(self, leaving: int) -> None:
        waiting = self._unconfirmed
        with _reported(self._path):
            while waiting and (len(waiting) > leaving or waiting[0].done()):
                waiting[0].result()
                waiting.popleft()


def _look_up(get: Callable[..., object], seconds: float = CONNECT_SECONDS, **name: str) -> None:
    """Fail early on a wrong name. The publisher and subscriber roles lack the right to look."""
    with suppress(exceptions.PermissionDenied):
        get(**name, retry=None, timeout=seconds)


@contextmanager
def _reported(path: str) -> Iterator[None]:
    try:
        yield
    except exceptions.NotFound as error:
        raise InputError(f"Pub/Sub has no {path}; create it") from error
    except (exceptions.GoogleAPIError, GoogleAuthError) as error:
        raise InputError(f"cannot use {path} in Pub/Sub: {error}") from error
