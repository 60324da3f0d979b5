"""On bounded input, marking the rows that a warm start has read before."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream.beam.elements import Message, grouped, report, split
from fdstream.beam.messages import decode_events, encode_events
from fdstream.beam.plan import Plan
from fdstream.parse.events import Events
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats

_CLEAR, _SUSPECT = "clear", "suspect"


@beam.ptransform_fn
def mark_repeats(events: Any, plan: Plan, reader: Reader, counted: bool) -> Any:
    """Rows from the times that the save has seen go to one worker, which decides on them together.

    `counted` is whether to add them to the counters.
    """
    types = {_CLEAR: Any, _SUSPECT: Message}
    parts = split(events, "Split", beam.ParDo(_Split(plan, reader, counted)), types)
    marked = parts[_SUSPECT] | "Group" >> grouped() | beam.FlatMap(_mark, plan, reader, counted)
    return (parts[_CLEAR], marked) | beam.Flatten()


class _Split(beam.DoFn):
    def __init__(self, plan: Plan, reader: Reader, counted: bool) -> None:
        self._plan, self._reader, self._counted = plan, reader, counted

    def setup(self) -> None:
        self._repeats = Repeats(self._plan.save, self._reader)

    def process(self, events: Events) -> Iterator[Any]:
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
