"""On FnApiRunner rows wait for their model where they are, and only a ticket is shuffled.

That runner holds every shuffle in this process's memory anyway, and would copy each row about ten
times. Other runners may outlive the launcher, or retry a bundle, so their rows always travel.
"""

import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from apache_beam.options.pipeline_options import DirectOptions

from fdstream.beam.elements import runner_of
from fdstream.beam.parcels import Parcel
from fdstream.settings import Settings

_TICKET = b"ticket:"


class _Contents(dict[bytes, Parcel]):
    """Unlike a plain dict, it can be referred to weakly."""


_SHELVES: WeakValueDictionary[str, _Contents] = WeakValueDictionary()


@dataclass(frozen=True)
class Shelf:
    """Turns parcels into messages, and back. A worker in another process finds no shelf."""

    name: str = ""

    @classmethod
    def for_pipeline_of(cls, rows: Any) -> "Shelf":
        pipeline = rows.pipeline
        if runner_of(rows) != "FnApiRunner":
            return cls()
        if pipeline.options.view_as(DirectOptions).direct_runner_bundle_repeat:
            return cls()
        # The pipeline owns the contents, so that what a failed run leaves is freed with it.
        name = f"fdstream shelf {secrets.token_hex(8)}"
        _SHELVES[name] = vars(pipeline)[name] = _Contents()
        return cls(name)

    def put(self, parcel: Parcel) -> Iterator[tuple[int, bytes]]:
        """The earliest event time and the bytes of each message that stands for the parcel."""
        if (contents := _SHELVES.get(self.name)) is None:
            yield from parcel.encoded()
            return
        contents[ticket := _TICKET + secrets.token_bytes(16)] = parcel
        yield int(parcel.stamps.min()), ticket

    def take(self, data: bytes, settings: Settings) -> Parcel:
        if data.startswith(_TICKET):
            return _SHELVES[self.name].pop(data)
        return Parcel.from_bytes(data, settings)
