"""On bounded input nothing is late, so groupings take the place of state and timers."""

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
from fdstream.engine import rules
from fdstream.engine.compatibility import shape_of
from fdstream.engine.join import Join
from fdstream.engine.save import Save, read_to
from fdstream.summary import Summary


class BoundedLearner(beam.DoFn):
    """Replays one key's lessons, answering each request on the way."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def process(self, group: tuple[bytes, Iterable[bytes]], census: Census) -> Iterator[Any]:
        plan, settings, counts = self._plan, self._plan.settings, Counter[str]()
        (key,) = parts_of(group[0])
        timeline, answers = plan.first_timeline(key)
        requests: dict[int, set[int]] = defaultdict(set)
        for note in map(Note[Summary].from_bytes, group[1]):
            timeline.add(note.lessons(Summary), plan.warm_start_clock, counts)
            for window, shard in note.requests:
                requests[window].add(shard)

        clock = max(census.as_of, plan.warm_start_clock)
        last = clock // settings.window_us
        closing = rules.last_model_window(settings, last)
        for window in sorted({*requests, last, closing}):
            for change in timeline.advance(window, counts):
                encoded, answer = encode_change(change)
                start = rules.start(settings, change.window)
                if answer:
                    answers.add(answer.window, answer)
                    answers.forget_before(rules.oldest_open(settings, min(start, clock)))
                if change.window <= closing:
                    yield TaggedOutput(CHANGES, stamped((group[0], encoded), start))
            is_open = window >= rules.oldest_open(settings, plan.warm_start_clock)
            reply = ((answers.at(window) or COLD) if is_open else EXPIRED).to_bytes()
            for shard in requests.get(window, ()):
                yield TaggedOutput(ANSWERS, (address(key, window, shard), reply))
            if window == last:
                models = [(first, answer.model) for first, answer in answers]
                yield TaggedOutput(STATE, (key, timeline.to_bytes(), models))
        report(counts)


def serve_cell(group: tuple[bytes, Iterable[bytes]], plan: Plan) -> Iterator[Scored]:
    """Goes through the group twice rather than hold its rows."""
    key, messages = parts_of(group[0])[0], group[1]
    answer = Answer.from_bytes(next(each for each in messages if not each.startswith(PARCEL)))
    for message in messages:
        if message.startswith(PARCEL):
            yield answer.serve(key, message, plan.shelf, plan.settings)


def assemble_save(
    keys: list[Any], plan: Plan, joins: Iterable[bytes], censuses: dict[str, Census]
) -> Save:
    """The state of the keys and ids that the input had, and of the rest as the warm start had."""
    earlier, settings = plan.save, plan.settings
    by_key = {entry[0]: entry for entry in [*(earlier.keys if earlier else ()), *keys]}
    join = Join(settings)
    for data in joins:
        join.absorb(Join.from_bytes(data, settings))
    return Save(
        shape=shape_of(settings),
        as_of=max(censuses["scores"].as_of, plan.warm_start_clock),
        read_to=read_to(earlier, {name: census.as_of for name, census in censuses.items()}),
        ignored=settings.ignored_us,
        keys=list(by_key.values()),
        join=join.to_bytes() if settings.id else None,
    )
