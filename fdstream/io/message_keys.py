"""A Kafka message's key travels in a field of its row, and is taken out before the row is JSON."""

from collections.abc import Iterable, Mapping
from typing import Any

from fdstream._base.errors import InputError
from fdstream.io.jsonl import encode_all

KEY = "__fdstream_key__"
"""A reserved name. It holds bytes, which JSON cannot, so no message's content can set a key."""


def put_keys(rows: Iterable[dict[str, Any]], keys: Iterable[bytes | None]) -> None:
    for row, key in zip(rows, keys, strict=False):
        if key is not None:
            row[KEY] = key


def with_key(row: dict[str, Any], key: bytes | None) -> dict[str, Any]:
    return row if key is None else {**row, KEY: key}


def split_key(row: Mapping[str, Any]) -> tuple[bytes | None, Mapping[str, Any]]:
    """The key, and the row without it. A dead letter has the key of its `row`.

    >>> split_key({"reason": "no score", "row": {"id": 1, KEY: b"ann"}})
    (b'ann', {'reason': 'no score', 'row': {'id': 1}})
    """
    if type(row.get(KEY)) is bytes:
        row = dict(row)
        return row.pop(KEY), row
    if type(rejected := row.get("row")) is dict and KEY in rejected:
        key, rejected = split_key(rejected)
        return key, {**row, "row": rejected}
    return None, row


def split_keys(
    rows: Iterable[Mapping[str, Any]],
) -> tuple[list[bytes | None], list[Mapping[str, Any]]]:
    keys: list[bytes | None] = [None] * len(plain := list(rows))
    for position, row in enumerate(plain):
        if KEY in row or "row" in row:  # spares the other rows a call
            keys[position], plain[position] = split_key(row)
    return keys, plain


def encode_messages(rows: Iterable[Mapping[str, Any]]) -> tuple[list[bytes | None], list[bytes]]:
    """The key and the JSON of each row."""
    keys, plain = split_keys(rows)
    return keys, encode_all(plain)


def is_compacted(topic_settings: Mapping[str, str]) -> bool:
    return "compact" in topic_settings.get("cleanup.policy", "")


def keys_needed(topic: object) -> InputError:
    return InputError(
        f"{topic} is compacted, so it takes no row without a key, and a row has only the key of "
        "the Kafka message that it came in; give the topic cleanup.policy=delete"
    )
