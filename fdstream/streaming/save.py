"""A job's whole state at one moment, in a form that any job can continue from."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from fdstream._base.codec import Fields, Format
from fdstream._base.durations import to_datetime
from fdstream._base.errors import InputError
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.compatibility import check_shape, shape_of
from fdstream.streaming.fingerprints import Fingerprints
from fdstream.streaming.time_histogram import MOST_HELD, TimeHistogram

WAITING = "waiting"
_MOST_FILES = 10_000


def _from_version_1(fields: Fields) -> Fields:
    """`migration.opened` works out the rest, which needs the settings."""
    unknown = dict.fromkeys(("earlier_as_of", "began", "kept_from", "fingerprints", "held"))
    return fields | unknown | {"files": []}


_FORMAT = Format(
    "save",
    *("shape", "as_of", "earlier_as_of", "began", "kept_from", "ignored", "keys", "join"),
    *("metrics", "fingerprints", "files", "read_to", "held", "partial", "live"),
    migrations=[_from_version_1],
)


@dataclass(frozen=True, kw_only=True)
class Save:
    shape: Fields
    as_of: int
    """The clock. Labels known later, and ids still waiting for one, are kept pending."""
    earlier_as_of: int | None = None
    """The clock of the save that its run began from."""
    began: int | None = None
    """Where the new rows began, if a run on bounded input made it."""
    kept_from: int | None = None
    """The time from which it has the models that late rows need. None in format 1."""
    ignored: tuple[int, int] | None
    keys: list[tuple[str, bytes, list[tuple[int, bytes]]]]
    """Each key, its `KeyState.to_bytes`, and its recent models by first window."""
    join: bytes | None
    metrics: Fields | None = None
    fingerprints: Fields | None = None
    files: list[str] = field(default_factory=list)
    """Digests of the latest files that were read whole."""
    read_to: dict[str, int] = field(default_factory=dict)
    """For "scores" and "labels", a time before which rows count as read, with no fingerprints.

    Only a partial save has one, or one that comes from format 1.
    """
    held: Fields | None = None
    """Scored events past the clock, which are learned only if later input bears out their times."""
    partial: bool = False
    """Taken in the middle of a backfill, whose output did not exist yet."""
    live: Fields = field(default_factory=dict)
    """A live job's `SourceState` for "scores" and "labels", and its rows that are `WAITING`."""

    def having_read(self, read: Fingerprints, held: Sequence[Events]) -> Self:
        """This save with the fingerprints of all that was read, and the rows past its clock."""
        read.expire(kept_from(self))
        fields = None
        if held and (events := Events.joined(held).learnable()):
            fields = events[np.argsort(events.time, stable=True)[:MOST_HELD]].to_fields()
        return replace(self, fingerprints=read.to_fields(self.as_of), held=fields)

    def with_files(self, digests: Iterable[str]) -> Self:
        """This save, knowing that these files too have been read."""
        return replace(self, files=list(dict.fromkeys([*self.files, *digests]))[-_MOST_FILES:])

    def to_bytes(self) -> bytes:
        return _FORMAT.pack_object(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return _FORMAT.unpack_object(cls, data)

    @property
    def held_events(self) -> Events | None:
        return Events.from_fields(self.held) if self.held else None

    def check(self, settings: Settings) -> None:
        """Refuse settings under which this save would be misread."""
        check_shape(self.shape, shape_of(settings))
        if (ignored := settings.ignored_us) is None or tuple(self.ignored or ()) == ignored:
            return
        if self.as_of // settings.window_us > ignored[0] // settings.window_us:
            raise InputError(
                f"this save is as of {self.as_of_text}, so it has already learned from the range "
                "in ignore_labels; start from an earlier save"
            )

    def check_can_serve(self, times: TimeHistogram, settings: Settings) -> None:
        """Refuse a bounded input of which most would expire."""
        if 2 * times.rows_to(kept_at(self.as_of, self, settings) - 1) > times.total:
            raise InputError(
                f"the saved state is as of {self.as_of_text}, and most of the input is older: its "
                "models would come from those rows' future. Give newer rows; or --rerun "
                "(rerun=True in Python) to go back to the last save before them"
            )

    @property
    def as_of_text(self) -> str:
        if self.as_of == rules.NEVER:
            return "no time yet"
        return f"{to_datetime(self.as_of):%Y-%m-%d %H:%M:%S} UTC"


def kept_from(save: Save | None) -> int:
    return rules.NEVER if save is None or save.kept_from is None else save.kept_from


def kept_at(clock: int, earlier: Save | None, settings: Settings) -> int:
    """`Save.kept_from` for a run that began from `earlier`. It never goes back."""
    return max(kept_from(earlier), rules.kept_from(settings, clock))


def fingerprints_of(save: Save | None, settings: Settings) -> Fingerprints:
    return Fingerprints.from_fields(save.fingerprints if save else None, settings)
