"""Marking the rows that a warm start has read before."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Self

import apache_beam as beam
from apache_beam.pvalue import PCollection, TaggedOutput

from fdstream.beam import _runners
from fdstream.beam.counters import report
from fdstream.beam.messages import Message, decode_events, encode_events
from fdstream.beam.plan import Plan
from fdstream.beam.row_batches import RowBatch
from fdstream.parse.events import Events
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats

_CLEAR, _SUSPECT = "clear", "suspect"


class RepeatMarker:
    """Marks live rows as they come. Bounded ones it only counts, as they have `mark_repeats`."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        source = plan.live_saves.sources.get(reader.input) if plan.live_saves else None
        self._repeats = Repeats(plan.save if plan.live else None, reader, source)
        # Live, the reader marks a row that is far ahead; else, one from a file that is repeated.
        self._reason = "rows_mistimed" if plan.live else "rows_already_read"
        self._reason = "labels_already_read" if reader.is_labels else self._reason

    @classmethod
    def unless_saving(cls, plan: Plan, reader: Reader) -> Self | None:
        """A live job that saves has marked its rows already, to record them."""
        return None if plan.live_saves else cls(plan, reader)

    def mark(self, batch: RowBatch, counts: Counter[str]) -> Events:
        counts[self._reason] += len(batch.events) - len(batch.events.counted())
        return self._repeats.take(batch.events, batch.stamps, counts)


class NewLabelsFn(beam.DoFn):
    """The events of a batch of labels."""

    def __init__(self, plan: Plan, reader: Reader) -> None:
        self._plan, self._reader = plan, reader

    def setup(self) -> None:
        self._marker = RepeatMarker.unless_saving(self._plan, self._reader)

    def process(self, batch: RowBatch) -> Iterator[Events]:
        counts = Counter[str]()
        if labels := (self._marker.mark(batch, counts) if self._marker else batch.events).counted():
            yield labels
        report(counts)


@beam.ptransform_fn
def mark_repeats(events: PCollection[Any], plan: Plan, reader: Reader, counted: bool) -> Any:
    """Rows from the times that the save has seen go to one worker, which decides on them together.

    `counted` is whether to add them to the counters.
    """
    types = {_CLEAR: Any, _SUSPECT: Message}
    parts = _runners.apply_tagged(events, "Split", beam.ParDo(_Split(plan, reader, counted)), types)
    marked = (
        parts[_SUSPECT] | "Group" >> _runners.grouped() | beam.FlatMap(_mark, plan, reader, counted)
    )
    return (parts[_CLEAR], marked) | beam.Flatten()


class _Split(beam.DoFn):
    def __init__(self, plan: Plan, reader: Reader, counted: bool) -> None:
        self._plan, self._reader, self._counted = plan, reader, counted

    def setup(self) -> None:
        self._repeats = Repeats(self._plan.save, self._reader)

    def process(self, events: Events) -> _runners.Outputs:
        suspects, counts = self._repeats.suspects(events), Counter[str]()
        if suspects.any():
            yield TaggedOutput(_SUSPECT, (b"", encode_events(events[suspects])))
            events = events[~suspects]
        if len(events):
            yield TaggedOutput(_CLEAR, self._repeats.mark(events, counts))
        if self._counted:
            report(counts)


def _mark(
    group: tuple[bytes, Iterable[bytes]], plan: Plan, reader: Reader, counted: bool
) -> Iterator[Any]:
    repeats, counts = Repeats(plan.save, reader), Counter[str]()
    for data in group[1]:
        repeats.observe(decode_events(data))
    for data in group[1]:
        yield repeats.mark(decode_events(data), counts)
    if counted:
        report(counts)
