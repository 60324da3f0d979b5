"""Serving rows from models that are already fitted, with no learning and no times."""

from collections.abc import Callable
from typing import Any

from fdstream._base.errors import InputError
from fdstream.model import Model
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming.groups import by_key
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Reader

ModelOfKey = Callable[[str], Model | None]


def fixed_reader(model: Model | None, **columns: Any) -> Reader:
    """Reads the `score`, `key` and `segment` columns; an ensemble knows its own members."""
    if model is not None and len(model.members) > 1:
        columns.setdefault("score", model.members)
    settings = Settings(**columns, timestamp=None)
    if model is not None and len(model.members) > 1 and set(settings.scores) == set(model.members):
        settings = Settings(**{**columns, "score": model.members}, timestamp=None)
    return Reader(settings, frozenset({"scores", "keys", "segments"}), needs_time=False)


def serve_fixed(models: ModelOfKey, events: Events, settings: Settings) -> Predictions:
    """A key with no model is cold."""
    served = Predictions.expired(len(events))
    for key, rows, of_key in by_key(events):
        model = models(key)
        if model is not None and model.has_segments and not settings.segment:
            raise InputError("this model has segments, so segment must name their column")
        served.fill(rows, model, of_key, settings)
    return served
