"""Gathering one `Save` from the stages of a bounded pipeline."""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.timestamp import MIN_TIMESTAMP

from fdstream._base import codec
from fdstream.beam.census import Census
from fdstream.beam.elements import stamped
from fdstream.beam.plan import Plan
from fdstream.parse.events import Events
from fdstream.streaming.fingerprints import SCORES, Fingerprints
from fdstream.streaming.join import Join
from fdstream.streaming.save import Save, fingerprints_of, kept_at


class Record(beam.DoFn):
    """Gives each bundle's fingerprints, with the scores that are past the last window."""

    def __init__(self, plan: Plan, source: str) -> None:
        self._plan, self._source = plan, source

    def start_bundle(self) -> None:
        self._read = Fingerprints(self._plan.settings)
        self._held: list[dict[str, Any]] = []
        self._clock: int | None = None

    def process(self, events: Events, census: Census) -> None:
        plan, settings, self._clock = self._plan, self._plan.settings, census.extent.as_of
        self._read.expire(kept_at(self._clock, plan.save, settings))
        self._read.add(events, self._source)
        if self._source == SCORES and (later := census.extent.split(events, settings)[1]):
            self._held.append(later.to_fields())

    def finish_bundle(self) -> Iterator[Any]:
        if self._clock is not None:
            data = codec.pack("record", read=self._read.to_fields(self._clock), held=self._held)
            yield stamped(data, MIN_TIMESTAMP.micros)


def assemble_save(
    keys: list[Any],
    plan: Plan,
    census: Census,
    records: Iterable[bytes],
    joins: Iterable[bytes] = (),
    keepers: Iterable[bytes] | None = None,
    metrics_joins: Iterable[bytes] = (),
) -> Save:
    earlier, settings, extent = plan.save, plan.settings, census.extent
    read = fingerprints_of(earlier, settings)
    held = list(filter(None, [extent.split(extent.held, settings)[1]]))
    for data in records:
        fields = codec.unpack("record", data)
        read.merge(Fingerprints.from_fields(fields["read"], settings))
        held += map(Events.from_fields, fields["held"])
    metrics = None
    if keepers is not None:
        metrics = {"keepers": list(keepers), "join": _whole_join(metrics_joins, plan)}
    join = _whole_join(joins, plan)
    parts = {"keys": keys, "join": join, "metrics": metrics, "began": extent.began}
    save = Save.after(earlier, settings, extent.as_of, **parts)
    return save.having_read(read, held)


def _whole_join(buckets: Iterable[bytes], plan: Plan) -> bytes | None:
    join = Join(plan.settings)
    for data in buckets:
        join.absorb(Join.from_bytes(data, plan.settings))
    return join.to_bytes() if plan.settings.id else None
