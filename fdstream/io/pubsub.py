"""Google Cloud Pub/Sub: a subscription as a live source, and a topic as a sink."""

import queue
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from google.api_core.exceptions import GoogleAPIError, NotFound, PermissionDenied
from google.auth.exceptions import GoogleAuthError
from google.cloud.pubsub_v1 import PublisherClient, SubscriberClient, types
from google.cloud.pubsub_v1.subscriber.scheduler import ThreadScheduler

from fdstream.durations import SECOND, from_datetime
from fdstream.errors import InputError
from fdstream.io.addresses import pubsub_path
from fdstream.io.jsonl import encode_all
from fdstream.io.messages import MOST_MESSAGES, Polled, Sink, Source, decode_all, saved, wall_clock

CONNECT_SECONDS = 10.0

# Pub/Sub keeps no order and tells no backlog, so the watermark is the oldest time seen lately.
_LATELY = 5 * SECOND
_ACKS_PER_REQUEST = 1000  # a request may hold 512 KB
# Messages stay unacknowledged until `commit`; past these limits, delivery pauses until then.
_FLOW = types.FlowControl(max_messages=1_000_000, max_bytes=2**30)


class PubSubSource(Source):
    """The position lists the messages polled lately, to drop any that Pub/Sub sends again."""

    def __init__(self, uri: str, position: Any = None) -> None:
        self._path = pubsub_path(uri, "subscriptions")
        self._committed: set[str] = set(saved(position, self._path, []))
        self._uncommitted: dict[str, Any] = {}
        self._arrived: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._oldest: deque[tuple[int, int]] = deque()
        """(wall clock, time) of each recent poll whose oldest time no later poll undercut."""
        self._opened = wall_clock()
        self._watermark: int | None = None
        with _reported(self._path):
            self._client = SubscriberClient()
            _look_up(self._client.get_subscription, subscription=self._path)
        scheduler = ThreadScheduler(ThreadPoolExecutor(1))
        self._stream = self._client.subscribe(self._path, self._arrived.put, _FLOW, scheduler)

    def poll(self, timeout: float) -> Polled:
        if self._stream.done():
            with _reported(self._path):
                self._stream.result()
        fresh = [message for message in self._take(timeout) if self._is_new(message)]
        times = [from_datetime(message.publish_time) for message in fresh]
        self._advance(min(times, default=None), wall_clock())
        return replace(
            decode_all([message.data for message in fresh], times),
            watermark=self._watermark,
            caught_up=self._arrived.empty(),
            idle=self._watermark is not None and not self._oldest,
        )

    def position(self) -> Any:
        return {self._path: [*self._committed, *self._uncommitted]}

    def commit(self) -> None:
        if not self._uncommitted:
            return
        with _reported(self._path):
            self._answer(self._client.acknowledge, list(self._uncommitted.values()))
        for message in self._uncommitted.values():
            message.drop()
        self._committed, self._uncommitted = set(self._uncommitted), {}

    def close(self) -> None:
        self._stream.cancel()
        unsettled = [*self._uncommitted.values(), *self._take(0, self._arrived.qsize())]
        with suppress(GoogleAPIError):
            self._stream.result()
            # Hand back at once what the next run must read, rather than when its lease runs out.
            self._answer(self._client.modify_ack_deadline, unsettled, ack_deadline_seconds=0)
        self._client.close()

    def _answer(self, call: Any, messages: list[Any], **arguments: int) -> None:
        """A message's own `ack` and `nack` are only queued, and are lost when the source closes."""
        for start in range(0, len(messages), _ACKS_PER_REQUEST):
            ids = [message.ack_id for message in messages[start : start + _ACKS_PER_REQUEST]]
            call(subscription=self._path, ack_ids=ids, **arguments)

    def _take(self, timeout: float, most: int = MOST_MESSAGES) -> list[Any]:
        messages: list[Any] = []
        with suppress(queue.Empty):
            while len(messages) < most:
                messages.append(self._arrived.get(timeout=0 if messages else timeout))
        return messages

    def _is_new(self, message: Any) -> bool:
        """Keeps the message for `commit`, which must acknowledge its latest delivery."""
        earlier = self._uncommitted.get(message.message_id)
        if earlier and earlier.ack_id != message.ack_id:
            earlier.drop()
        self._uncommitted[message.message_id] = message
        return not earlier and message.message_id not in self._committed

    def _advance(self, oldest: int | None, now: int) -> None:
        if oldest is not None:
            while self._oldest and self._oldest[-1][1] >= oldest:
                self._oldest.pop()
            self._oldest.append((now, oldest))
        while self._oldest and self._oldest[0][0] < now - _LATELY:
            self._oldest.popleft()
        if now - self._opened >= _LATELY:
            estimate = self._oldest[0][1] if self._oldest else now - _LATELY
            self._watermark = max(estimate, self._watermark or estimate)


class PubSubSink(Sink):
    def __init__(self, uri: str) -> None:
        self._path = pubsub_path(uri, "topics")
        self._unconfirmed: deque[Future[str]] = deque()
        with _reported(self._path):
            batches = types.BatchSettings(max_messages=1000, max_latency=0.005)
            self._client = PublisherClient(batches)
            _look_up(self._client.get_topic, topic=self._path)

    def write(self, rows: Sequence[Mapping[str, Any]]) -> None:
        self._unconfirmed.extend(
            self._client.publish(self._path, data) for data in encode_all(rows)
        )
        self._confirm(leaving=10 * MOST_MESSAGES)

    def flush(self) -> None:
        self._confirm(leaving=0)

    def _confirm(self, leaving: int) -> None:
        waiting = self._unconfirmed
        with _reported(self._path):
            while waiting and (len(waiting) > leaving or waiting[0].done()):
                waiting[0].result()
                waiting.popleft()


def _look_up(get: Any, **name: str) -> None:
    """Fail early on a wrong name. The roles that publish and subscribe may not look, though."""
    with suppress(PermissionDenied):
        get(**name, retry=None, timeout=CONNECT_SECONDS)


@contextmanager
def _reported(path: str) -> Iterator[None]:
    try:
        yield
    except NotFound as error:
        raise InputError(f"Pub/Sub has no {path}; create it") from error
    except (GoogleAPIError, GoogleAuthError) as error:
        raise InputError(f"cannot use {path} in Pub/Sub: {error}") from error
