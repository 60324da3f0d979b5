"""What a save holds: `facts_of` gives plain values, and `explain` puts them into words."""

from fdstream._base.formatting import moment, printable
from fdstream.model import Model
from fdstream.report.models import Facts
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.join import Join
from fdstream.streaming.key_state import KeyState
from fdstream.streaming.save import WAITING, Save, kept_from

_KEYS_SHOWN = 10


def facts_of(save: Save, path: str) -> Facts:
    settings = Settings(window=save.shape["window"])
    join = Join.from_bytes(save.join, settings) if save.join else Join(settings)
    keys = []
    for key, state, models in save.keys:
        model = Model.from_bytes(models[-1][1]) if models else None
        keys.append(
            {
                "key": key if save.shape["key"] else None,
                "model_time": _moment(model.time if model else None),
                "learned": model.rows if model else 0,
                "pending": KeyState.from_bytes(state, settings).pending_rows,
            }
        )
    waiting = save.live.get(WAITING)
    return {
        "path": path,
        "as_of": _moment(save.as_of),
        "serves_from": _moment(kept_from(save)),
        "partial": save.partial,
        "settings": {name: value for name, value in save.shape.items() if value is not None},
        "keys": sorted(keys, key=lambda key: -key["learned"]),
        "pending_ids": join.pending_events,
        "waiting_labels": join.pending_labels,
        "unconfirmed_rows": len(save.held_events or ()),
        "waiting_rows": len(waiting["events"]["time"]) if waiting else 0,
        "files": len(save.files),
        "sources": {name: save.live[name]["source"] for name in save.live.keys() - {WAITING}},
    }


def explain(facts: Facts) -> str:
    kind = "A partial save" if facts["partial"] else "A save"
    settings = ", ".join(f"{name} {value}" for name, value in facts["settings"].items())
    lines = [f"{kind}, as of {facts['as_of'] or 'no time yet'}: {facts['path']}"]
    if facts["serves_from"]:
        lines.append(f"It can serve rows from {facts['serves_from']} on.")
    lines.append(f"It must be continued with: {printable(settings)}.")
    for key in facts["keys"][:_KEYS_SHOWN]:
        name = "All rows" if key["key"] is None else f"Key {printable(key['key'])}"
        model = f"a model as of {key['model_time']}, from {key['learned']:,} labelled rows"
        lines.append(
            f"{name}: {model if key['model_time'] else 'cold'}; {key['pending']:,} are not yet due."
        )
    counts = {
        "more keys": max(len(facts["keys"]) - _KEYS_SHOWN, 0),
        "ids are kept for their labels": facts["pending_ids"],
        "labels wait for their scores or their time": facts["waiting_labels"],
        "rows are dated past the others, and wait for later input": facts["unconfirmed_rows"],
        "rows wait to be served by the next live job": facts["waiting_rows"],
        "files are known as read": facts["files"],
    }
    lines += [f"{count:,} {text}." for text, count in counts.items() if count]
    sources = sorted(facts["sources"].items(), reverse=True)
    return "\n".join(lines + [f"Its {name} came from {printable(uri)}" for name, uri in sources])


def _moment(time: int | None) -> str | None:
    return None if time is None or time == rules.NEVER else moment(time)
