"""Running per-key logic as a stateful DoFn, the same way on every runner."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import apache_beam as beam
from apache_beam.coders import BytesCoder
from apache_beam.pvalue import PCollection
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.userstate import BagRuntimeState as Bag
from apache_beam.transforms.userstate import BaseTimer
from apache_beam.transforms.userstate import ReadModifyWriteRuntimeState as Value
from apache_beam.utils.timestamp import Timestamp

from fdstream._base.codec import Format
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.counters import report
from fdstream.beam.messages import Message
from fdstream.beam.plan import Plan

H = TypeVar("H")

# Savepoints know the steps by this label, and their state by these names. All of it is bytes.
_LABEL = "StatefulFn"
_STATE = [
    *(
        userstate.ReadModifyWriteStateSpec(name, BytesCoder())
        for name in ("front", "core", "latest")
    ),
    *(userstate.BagStateSpec(name, BytesCoder()) for name in ("inbox", "past")),
]
_HEADER, _BODY, _LATEST, _INBOX, _HISTORY = (cast(Any, beam.DoFn.StateParam(s)) for s in _STATE)


@dataclass
class KeyContext:
    """One call of a step: its key, the element's or the timer's time, and the key's state."""

    key: bytes
    time: int
    header: Value
    """A small value, read for every element."""
    body: Value
    """A large value, read only when there is work."""
    latest: Value
    inbox: Bag
    """The messages that the body has not taken in yet."""
    history: Bag
    timer: BaseTimer
    real_timer: BaseTimer | None

    def read_header(self, stored: Format, new: H) -> H:
        """`new` is the header of a key that has none yet."""
        return stored.unpack_object(type(new), data) if (data := self.header.read()) else new

    def write_header(self, stored: Format, header: object) -> None:
        self.header.write(stored.pack_object(header))

    def set_timer(self, time: int) -> None:
        """Call `on_timer` once the watermark passes this time."""
        stamp = _runners.to_timer(time)
        self.timer.set(stamp, dynamic_timer_tag=str(stamp.micros))

    def set_timer_and_hold(self, time: int) -> _runners.Output:
        """The same, for a timer that has outputs. The step must give out the result."""
        self.set_timer(time)
        return _runners.hold(self.key, time - 1, time)


def take_all(bag: Bag) -> list[bytes]:
    if values := list(bag.read()):
        bag.clear()
    return values


class StatefulStep(ABC):
    """Timers may fire in any order, so on each a step does all that is due by then."""

    uses_holds = True
    emits_early = False
    """Whether outputs can be earlier than the timer that releases them."""
    uses_real_time = False

    def __init__(self, plan: Plan, outputs: Mapping[str, object]) -> None:
        self.plan, self.settings = plan, plan.settings
        self.outputs = outputs
        """The type of each tagged output."""
        self.counts: Counter[str] = Counter()

    @abstractmethod
    def on_message(self, context: KeyContext, data: bytes) -> Outputs: ...

    def on_timer(self, context: KeyContext) -> Outputs:
        return ()

    def on_real_timer(self, context: KeyContext) -> Outputs:
        return ()

    def apply(self, messages: PCollection[Message], label: str) -> dict[str, PCollection[Any]]:
        """Its outputs by tag."""
        fn = _as_dofn(self, _runners.timer_name(self.plan.name, label))
        outputs = _runners.apply_tagged(
            _runners.unfused(messages, label),
            label,
            beam.ParDo(fn).with_input_types(Message),
            {**self.outputs, _runners.HOLDS: _runners.HOLD_TYPE},
        )
        holds = outputs.pop(_runners.HOLDS)
        if not self.uses_holds:
            return outputs
        return _runners.with_holds(outputs, holds, label, self.emits_early)


def _as_dofn(step: StatefulStep, timer_name: str) -> beam.DoFn:
    """A class of its own each time, as Beam reads a timer's name from the method's signature."""
    spec = userstate.TimerSpec(timer_name, TimeDomain.WATERMARK)
    real_spec = userstate.TimerSpec(f"{timer_name}-real", TimeDomain.REAL_TIME)
    timer_param: Any = beam.DoFn.TimerParam(spec)
    real_param: Any = beam.DoFn.TimerParam(real_spec) if step.uses_real_time else None

    def callback(name: str, handle: Callable[[KeyContext], Outputs]) -> Callable[..., Outputs]:
        def method(
            self: beam.DoFn,
            key: bytes = _runners.KEY,
            time: Timestamp = _runners.TIMESTAMP,
            header: Value = _HEADER,
            body: Value = _BODY,
            latest: Value = _LATEST,
            inbox: Bag = _INBOX,
            history: Bag = _HISTORY,
            timer: BaseTimer = timer_param,
            real_timer: BaseTimer | None = real_param,
        ) -> Outputs:
            state = header, body, latest, inbox, history, timer, real_timer
            yield from handle(KeyContext(key, _runners.from_timer(time), *state))
            report(step.counts)

        method.__name__ = name
        return method

    class StatefulFn(beam.DoFn):
        def default_label(self) -> str:
            return _LABEL

        def process(
            self,
            element: Message,
            time: Timestamp = _runners.TIMESTAMP,
            header: Value = _HEADER,
            body: Value = _BODY,
            latest: Value = _LATEST,
            inbox: Bag = _INBOX,
            history: Bag = _HISTORY,
            timer: BaseTimer = timer_param,
            real_timer: BaseTimer | None = real_param,
        ) -> Outputs:
            state = header, body, latest, inbox, history, timer, real_timer
            yield from step.on_message(KeyContext(element[0], time.micros, *state), element[1])
            report(step.counts)

        wake = userstate.on_timer(spec)(callback("wake", step.on_timer))
        if step.uses_real_time:
            wake_later = userstate.on_timer(real_spec)(callback("wake_later", step.on_real_timer))

    return StatefulFn()  # type: ignore[no-untyped-call]
