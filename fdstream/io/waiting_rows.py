"""The rows that a live job had read and not yet served, as its save holds them."""

import json

from fdstream._base.codec import Fields
from fdstream.io.jsonl import encode
from fdstream.io.message_keys import put_keys, split_keys
from fdstream.io.messages import Row
from fdstream.parse.events import Events
from fdstream.streaming.save import WAITING, Save


def waiting_fields(rows: list[Row], events: Events) -> Fields:
    """The rows are JSON, with their message keys in hexadecimal if they have any."""
    keys, plain = split_keys(rows)
    stored: Fields = {"rows": plain}
    if keys.count(None) < len(keys):
        stored["keys"] = [None if key is None else key.hex() for key in keys]
    return {"rows": encode(stored), "events": events.to_fields()}


def waiting_rows(save: Save | None) -> tuple[list[Row], Events] | None:
    if not (save and (fields := save.live.get(WAITING))):
        return None
    stored = json.loads(fields["rows"])
    keys = (None if key is None else bytes.fromhex(key) for key in stored.get("keys", ()))
    put_keys(stored["rows"], keys)
    return stored["rows"], Events.from_fields(fields["events"])
