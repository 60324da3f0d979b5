"""The URIs that name brokers and watched directories."""

import re
from dataclasses import dataclass
from typing import Self
from urllib.parse import unquote

from fdstream._base.errors import InputError

KAFKA, PUBSUB, WATCH = "kafka://", "pubsub://", "watch://"
KAFKA_FORM = f"{KAFKA}HOST:PORT[,HOST:PORT]/TOPIC[?OPTIONS]"


def is_broker(uri: str) -> bool:
    """Whether it names a topic or a subscription, which has times and a watermark of its own."""
    return uri.startswith((KAFKA, PUBSUB))


class RefusedError(InputError):
    """The broker answered, and would give any other client the same answer."""


@dataclass(frozen=True, repr=False)  # its options may hold a password
class KafkaAddress:
    servers: str
    topic: str
    options: dict[str, str]

    @classmethod
    def parse(cls, uri: str) -> Self:
        """
        >>> vars(KafkaAddress.parse("kafka://a:9092,b:9092/scores?client.id=x"))
        {'servers': 'a:9092,b:9092', 'topic': 'scores', 'options': {'client.id': 'x'}}
        """
        place, _, query = uri.partition("?")
        match = re.fullmatch(KAFKA + r"([^/\s@=]+)/([A-Za-z0-9._-]+)", place)
        pairs = [option.split("=", 1) for option in query.split("&") if option]
        if not match or any(len(pair) < 2 for pair in pairs):
            raise InputError(
                f"a Kafka topic is written {KAFKA_FORM}, with options such as "
                "client.id=NAME&group.id=NAME; a user and a password are options too"
            )
        return cls(match[1], match[2], {unquote(name): unquote(value) for name, value in pairs})

    @property
    def client_options(self) -> dict[str, str]:
        return {"bootstrap.servers": self.servers, **self.options}

    def __str__(self) -> str:
        return f"{KAFKA}{self.servers}/{self.topic}"


def pubsub_path(uri: str, kind: str) -> str:
    """Google's name for one of a project's "topics" or "subscriptions".

    >>> pubsub_path("pubsub://shop/scores", "topics")
    'projects/shop/topics/scores'
    """
    match = re.fullmatch(PUBSUB + r"([^/\s@]+)/([^/\s?]+)", uri)
    if not match:
        raise InputError(f"Pub/Sub {kind} are written pubsub://PROJECT/NAME; got {uri}")
    return f"projects/{match[1]}/{kind}/{match[2]}"
