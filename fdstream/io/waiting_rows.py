"""The rows that a live job had read and not yet served, as its save holds them."""

import json

from fdstream.io.message_keys import put_keys
from fdstream.io.messages import Row
from fdstream.parse.events import Events
from fdstream.streaming.save import Save


def waiting_rows(save: Save | None) -> tuple[list[Row], Events] | None:
    if not (save and (waiting := save.live.get("waiting"))):
        return None
    saved = json.loads(waiting["rows"])
    rows: list[Row] = saved["rows"]
    put_keys(rows, (None if key is None else bytes.fromhex(key) for key in saved.get("keys", ())))
    return rows, Events.from_fields(waiting["events"])
