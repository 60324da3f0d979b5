"""Which settings stored state depends on. Continuing with others would misread or orphan it."""

from typing import Any

from fdstream._base.durations import format_duration
from fdstream._base.errors import InputError
from fdstream.parse.labels import spelling
from fdstream.settings import Settings

REQUIRED = ("window", "score", "key", "segment", "energy", "half_life", "negative_sample_rate")
OPTIONAL = ("ensemble", "the score column", "positive", "horizon", "silence", "id")
"""The stored names in a shape."""


def shape_of(settings: Settings) -> dict[str, Any]:
    """The binding settings, spelt one way. One that is absent here may be added later."""
    half_life = settings.half_life_windows
    shape = {
        "window": format_duration(settings.window_us),
        "score": list(settings.scores) if len(settings.scores) > 1 else "one column",
        "key": settings.key,
        "segment": settings.segment,
        "energy": settings.energy,
        "half_life": "auto" if half_life is None else f"{half_life:g} windows",
        "negative_sample_rate": float(settings.negative_sample_rate),
    }
    if len(settings.scores) > 1:
        shape["ensemble"] = settings.ensemble
    else:
        shape["the score column"] = settings.scores[0]
    if settings.label is not None:
        shape["positive"] = spelling(1 if settings.positive is None else settings.positive)
    if settings.horizon_us:
        shape |= {"horizon": format_duration(settings.horizon_us), "silence": settings.silence}
    if settings.id:
        shape["id"] = "a column"
    return shape


def check_shape(stored: dict[str, Any], wanted: dict[str, Any]) -> None:
    """Labels that are all positive have no column, so they go with any earlier `positive`."""
    changes = [
        f"{name} was {value} and is now {wanted.get(name)}"
        for name, value in stored.items()
        if wanted.get(name, value if name == "positive" else None) != value
    ]
    if changes:
        raise InputError(
            f"the stored state was made with other settings: {'; '.join(changes)}. "
            "Restore those settings, or start without the state"
        )
