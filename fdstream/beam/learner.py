"""On live input, each key's learner: it folds as the watermark passes, and answers the cells."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from apache_beam.pvalue import TaggedOutput

from fdstream._base import codec
from fdstream.beam.elements import Message, address, parts_of, stamped
from fdstream.beam.machine import Machine, Step
from fdstream.beam.messages import COLD, EXPIRED, Answer, Note
from fdstream.beam.plan import Plan
from fdstream.learn.summary import Summary
from fdstream.streaming import rules
from fdstream.streaming.history import History
from fdstream.streaming.key_state import Change, KeyState

ANSWERS, CHANGES = "answers", "changes"

# The inbox is merged into the core at this size, so that state stays bounded in a long window.
MOST_UNREAD = 64
# Windows whose cells are remembered as answered. An older cell is just answered again.
_REMEMBERED = 4


def encode_change(change: Change) -> tuple[bytes, Answer | None]:
    """The note that tells of a change, and the answer that it brings, if it has a model."""
    model = change.model.to_bytes() if change.model else None
    note = Note[Any](encoded_change=(change.window, model, change.feed_dead))
    return note.to_bytes(), Answer(change.window, model) if model else None


@dataclass
class _Front:
    clock: int
    latest: int = rules.NEVER
    """The latest window that a row was in."""
    folded: int | None = None
    """The timeline's `now`, once it exists."""
    unread: int = 0
    past: int = 0
    """How many answers are in that bag."""
    past_limit: int = 8
    asked: dict[str, list[int]] = field(default_factory=dict)
    """By window, the shards that have asked."""
    waiting: dict[str, int] = field(default_factory=dict)
    """By window, the event time for the answer that its shards have yet to get."""


class LiveLearner(Machine):
    def __init__(self, plan: Plan) -> None:
        super().__init__(plan)
        self.outputs = {ANSWERS: Message, CHANGES: Message}
        settings = plan.settings
        self.emits_early = settings.wait and bool(settings.lag_us or settings.timestamp)

    def receive(self, step: Step, message: bytes) -> Iterator[Any]:
        note, front = Note[Summary].from_bytes(message), self._front(step)
        now = front.clock // self.settings.window_us
        if note.encoded_lessons:
            step.inbox.add(codec.pack("dated note", clock=front.clock, note=message))
            front.unread += 1
        latest = max([note.latest, *(window for window, _ in note.requests)])
        if latest > front.latest or (note.encoded_lessons and now > front.latest):
            front.latest = max(front.latest, latest)
            yield self._wake_for(step, max(front.latest, now) + 1)
        new = [cell for cell in note.requests if self._is_new(step, front, *cell)]
        for window, _ in note.requests:
            if window > now:
                start = rules.start(self.settings, window)
                earliest = min(step.time, front.waiting.get(str(window), start))
                front.waiting[str(window)] = earliest
                yield step.hold(step.time, self.plan.due(window))
        ready = [cell for cell in new if cell[0] <= now or not self.settings.wait]
        if ready or front.unread >= MOST_UNREAD:
            yield from self._work(step, front, [(*cell, step.time) for cell in ready])
        step.write_front(vars(front))

    def wake(self, step: Step) -> Iterator[Any]:
        front = self._front(step)
        front.clock = max(front.clock, step.time - self.settings.lag_us)
        now = front.clock // self.settings.window_us
        cells = [
            (int(window), shard, time)
            for window, time in front.waiting.items()
            if int(window) <= now or not self.settings.wait
            for shard in front.asked[window]
        ]
        yield from self._work(step, front, cells, on_time=True)
        front.waiting = {at: time for at, time in front.waiting.items() if int(at) > now}
        front.asked = {at: who for at, who in front.asked.items() if int(at) > now - _REMEMBERED}
        step.write_front(vars(front))

    def _front(self, step: Step) -> _Front:
        return _Front(**step.read_front(clock=self.plan.warm_start_clock))

    def _wake_for(self, step: Step, window: int) -> Any:
        step.wake_at(due := self.plan.due(window))
        return step.hold(due - 1, due)

    def _is_new(self, step: Step, front: _Front, window: int, shard: int) -> bool:
        shards = front.asked.setdefault(str(window), [])
        if not shards:
            # The second timer only tells the time, so that rows expire when they should.
            step.wake_at(self.plan.due(window))
            step.wake_at(rules.expiry(self.settings, window) + self.settings.lag_us)
        if is_new := shard not in shards:
            shards.append(shard)
        return is_new

    def _work(
        self, step: Step, front: _Front, cells: list[tuple[int, int, int]], on_time: bool = False
    ) -> Iterator[Any]:
        """Fold what is due, then answer these (window, shard, event time)."""
        (key,) = parts_of(step.key)
        now = front.clock // self.settings.window_us
        target = min(now, rules.last_model_window(self.settings, front.latest))
        answers: History[Answer] = History()
        if front.folded is not None and (latest := step.latest.read()):
            answers.add(Answer.from_bytes(latest).window, Answer.from_bytes(latest))
        if front.folded is None or target > front.folded or front.unread >= MOST_UNREAD:
            yield from self._fold(step, front, key, target, answers)
        oldest = rules.oldest_open(self.settings, front.clock)
        open_cells = [window for window, _, _ in cells if on_time or window >= oldest]
        if open_cells and len(answers) and answers.at(min(open_cells)) is None:
            answers = History([*self._past(step), *answers])
        for window, shard, time in cells:
            answer = (answers.at(window) or COLD) if on_time or window >= oldest else EXPIRED
            yield TaggedOutput(
                ANSWERS, stamped((address(key, window, shard), answer.to_bytes()), time)
            )
        if front.past >= front.past_limit:
            self._forget(step, front, oldest)

    def _fold(
        self, step: Step, front: _Front, key: str, target: int, answers: History[Answer]
    ) -> Iterator[Any]:
        if front.folded is None:
            timeline, saved = self.plan.first_timeline(key)
            new = [answer for _, answer in saved]
        else:
            timeline, new = KeyState.from_bytes(step.core.read(), self.settings), []
        for data in step.take_inbox():
            dated = codec.unpack("dated note", data)
            lessons = Note[Summary].from_bytes(dated["note"]).lessons(Summary)
            timeline.add(lessons, dated["clock"], self.counts)
        for change in timeline.advance(target, self.counts):
            note, answer = encode_change(change)
            new += [answer] if answer else []
            yield TaggedOutput(CHANGES, (step.key, note))
        for answer in new:
            answers.add(answer.window, answer)
            step.past.add(answer.to_bytes())
        if new:
            step.latest.write(new[-1].to_bytes())
        step.core.write(timeline.to_bytes())
        front.folded, front.unread, front.past = timeline.now, 0, front.past + len(new)

    def _past(self, step: Step) -> History[Answer]:
        return History((each.window, each) for each in map(Answer.from_bytes, step.past.read()))

    def _forget(self, step: Step, front: _Front, oldest: int) -> None:
        """A bag can only be cleared whole, so this waits until it has grown by half."""
        past = self._past(step)
        past.forget_before(oldest)
        step.past.clear()
        for _, answer in past:
            step.past.add(answer.to_bytes())
        front.past, front.past_limit = len(past), len(past) * 3 // 2 + 8
