"""Learning and serving on bounded input, where a grouping does the work of state and timers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import TaggedOutput

from fdstream.beam.census import Census
from fdstream.beam.elements import address, parts_of, report, stamped
from fdstream.beam.joining import STATE
from fdstream.beam.learner import ANSWERS, CHANGES, encode_change
from fdstream.beam.messages import COLD, EXPIRED, PARCEL, Answer, Note
from fdstream.beam.parcels import Scored
from fdstream.beam.plan import Plan
from fdstream.learn.summary import Summary
from fdstream.streaming import rules
from fdstream.streaming.save import kept_at
from fdstream.streaming.updates import Update


class BoundedLearner(beam.DoFn):
    """Replays one key's lessons, answering each request on the way."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        plan, settings, counts = self._plan, self._plan.settings, Counter[str]()
        (key,), extent = parts_of(group[0]), census.extent
        timeline, answers = plan.first_timeline(key)
        requests: dict[int, set[int]] = defaultdict(set)
        past_the_end: list[Update[Summary]] = []
        for note in map(Note[Summary].from_bytes, group[1]):
            within, later = extent.split_lessons(note.lessons(Summary), settings)
            timeline.add(within, plan.warm_start_clock, counts)
            past_the_end += later
            for window, shard in note.requests:
                requests[window].add(shard)

        last = extent.last(settings)
        closing = rules.last_model_window(settings, last)
        oldest = kept_at(plan.warm_start_clock, plan.save, settings)
        for window in sorted({*requests, last, closing}):
            for change in timeline.advance(window, counts if window <= closing else Counter()):
                encoded, answer = encode_change(change)
                start = rules.start(settings, change.window)
                if answer:
                    answers.add(answer.window, answer)
                    answers.expire(settings, start)
                if change.window <= closing:
                    yield TaggedOutput(CHANGES, stamped((group[0], encoded), start))
            is_open = window >= oldest // settings.window_us
            reply = ((answers.at(window) or COLD) if is_open else EXPIRED).to_bytes()
            for shard in requests.get(window, ()):
                yield TaggedOutput(ANSWERS, (address(key, window, shard), reply))
            if window == last:
                models = [(first, answer.model) for first, answer in answers]
                yield TaggedOutput(STATE, (key, timeline.to_bytes(closing=last), models))
                timeline.add(past_the_end, extent.as_of, Counter())
        report(counts)


def serve_cell(group: tuple[bytes, Iterable[bytes]], plan: Plan) -> Iterator[Scored]:
    """Goes through the group twice rather than hold its rows."""
    key, messages = parts_of(group[0])[0], group[1]
    answer = Answer.from_bytes(next(each for each in messages if not each.startswith(PARCEL)))
    for message in messages:
        if message.startswith(PARCEL):
            yield answer.serve(key, message, plan.shelf, plan.settings)
