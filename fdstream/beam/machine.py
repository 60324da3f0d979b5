"""Running a per-key state machine as a stateful DoFn, the same way on every runner."""

import hashlib
import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import apache_beam as beam
from apache_beam.coders import BytesCoder
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import FixedWindows, GlobalWindows, TimestampCombiner
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import create

from fdstream._base import codec
from fdstream.beam.elements import Message, report, runner_of, split, stamped
from fdstream.beam.plan import Plan

MILLISECOND = 1000
_HOLDS = "holds"

# Savepoints know state by these names. All of it is bytes.
_FRONT = userstate.ReadModifyWriteStateSpec("front", BytesCoder())
_CORE = userstate.ReadModifyWriteStateSpec("core", BytesCoder())
_LATEST = userstate.ReadModifyWriteStateSpec("latest", BytesCoder())
_INBOX = userstate.BagStateSpec("inbox", BytesCoder())
_PAST = userstate.BagStateSpec("past", BytesCoder())


@dataclass
class Step:
    """One call of a machine: its key, the element's or timer's time, and the key's state."""

    key: bytes
    time: int
    front: Any
    """A small value, read for every element."""
    core: Any
    """A large value, read only when there is work."""
    latest: Any
    inbox: Any
    """A bag of messages that the core has not taken in yet."""
    past: Any
    timer: Any

    def wake_at(self, time: int, tag: str | None = None) -> None:
        """Wake the machine once the watermark passes `time`. A `tag` replaces its last timer."""
        # Timers are in whole milliseconds, and on BundleBasedDirectRunner one at 0 never fires.
        rounded = -(-time // MILLISECOND) * MILLISECOND or -MILLISECOND
        self.timer.set(Timestamp(micros=rounded), dynamic_timer_tag=tag or str(rounded))

    def hold(self, since: int, until: int) -> Any:
        """An output that keeps the watermark downstream at `since`, until a timer at `until`."""
        return TaggedOutput(_HOLDS, stamped((self.key, since), until + MILLISECOND))

    def take_inbox(self) -> list[bytes]:
        messages = list(self.inbox.read())
        if messages:
            self.inbox.clear()
        return messages

    def read_front(self, **defaults: Any) -> dict[str, Any]:
        data = self.front.read()
        return codec.unpack("front", data) if data else defaults

    def write_front(self, fields: dict[str, Any]) -> None:
        self.front.write(codec.pack("front", **fields))


class Machine(ABC):
    """Timers may fire in any order, so on waking a machine does all that is due by then."""

    outputs: dict[str, Any]
    """The type of each tagged output."""
    uses_holds = True
    emits_early = False
    """Whether outputs can be earlier than the timer that releases them."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings = plan, plan.settings
        self.counts: Counter[str] = Counter()

    @abstractmethod
    def receive(self, step: Step, message: bytes) -> Iterable[Any]: ...

    @abstractmethod
    def wake(self, step: Step) -> Iterable[Any]: ...


def run_machine(messages: Any, label: str, machine: Machine) -> dict[str, Any]:
    """Apply the machine to keyed messages, giving its outputs by tag."""
    # On FnApiRunner the timers of two DoFns collide unless their names differ.
    timer = hashlib.sha256(json.dumps([machine.plan.name, label]).encode()).hexdigest()[:12]
    fn = beam.ParDo(_stateful_fn(machine, f"wake-{timer}")).with_input_types(Message)
    if _may_run_on(messages, "FnApiRunner"):
        # It would fuse this DoFn to the source, and fire all timers after each of its bundles.
        nothing = beam.FlatMap(_nothing).with_output_types(Message)
        both = (messages, messages | f"{label}Nothing" >> nothing)
        messages = both | f"{label}Unfuse" >> beam.Flatten()
    outputs = split(messages, label, fn, {**machine.outputs, _HOLDS: tuple[bytes, int]})
    holds = outputs.pop(_HOLDS)
    # BundleBasedDirectRunner's timers hold no watermark at all.
    needs_holds = machine.emits_early or _may_run_on(messages, "BundleBasedDirectRunner")
    if not (machine.uses_holds and needs_holds):
        return outputs
    held = holds | f"{label}Hold" >> _hold_watermark()
    for tag, output in outputs.items():
        nothing = beam.FlatMap(_nothing).with_output_types(output.element_type)
        both = (output, held | f"{label}Held{tag.title()}" >> nothing)
        outputs[tag] = both | f"{label}{tag.title()}" >> beam.Flatten()
    return outputs


def _may_run_on(values: Any, runner: str) -> bool:
    """DirectRunner chooses among three runners, and only once the pipeline is built."""
    return runner_of(values) in (runner, "SwitchingDirectRunner")


def _nothing(_: Any) -> Iterator[Any]:
    return iter(())


@beam.ptransform_fn
def _hold_watermark(holds: Any) -> Any:
    """Python cannot choose a timer's hold, but a grouping holds at its earliest element."""

    def backdate(hold: tuple[bytes, int], window: Any = beam.DoFn.WindowParam) -> Iterator[Any]:
        yield create((hold[0], b""), hold[1], (window,))

    earliest = TimestampCombiner.OUTPUT_AT_EARLIEST
    return (
        holds
        | "UntilTimer" >> beam.WindowInto(FixedWindows(0.001), timestamp_combiner=earliest)
        | "Backdate" >> beam.FlatMap(backdate).with_output_types(Message)
        | beam.GroupByKey()
        | "Release" >> beam.WindowInto(GlobalWindows())
    )


def _stateful_fn(machine: Machine, timer_name: str) -> beam.DoFn:
    """A class of its own each time, as Beam reads a timer's name from the method's signature."""
    spec = userstate.TimerSpec(timer_name, TimeDomain.WATERMARK)
    state = beam.DoFn.StateParam
    front_, core_, latest_, inbox_, past_ = map(state, (_FRONT, _CORE, _LATEST, _INBOX, _PAST))
    timer_ = beam.DoFn.TimerParam(spec)

    class StatefulFn(beam.DoFn):
        def process(
            self,
            element: Message,
            time: Any = beam.DoFn.TimestampParam,
            front: Any = front_,
            core: Any = core_,
            latest: Any = latest_,
            inbox: Any = inbox_,
            past: Any = past_,
            timer: Any = timer_,
        ) -> Any:
            step = Step(element[0], time.micros, front, core, latest, inbox, past, timer)
            yield from machine.receive(step, element[1])
            report(machine.counts)

        @userstate.on_timer(spec)
        def wake(
            self,
            key: Any = beam.DoFn.KeyParam,
            time: Any = beam.DoFn.TimestampParam,
            front: Any = front_,
            core: Any = core_,
            latest: Any = latest_,
            inbox: Any = inbox_,
            past: Any = past_,
            timer: Any = timer_,
        ) -> Any:
            micros = 0 if time.micros == -MILLISECOND else time.micros  # undoes `wake_at`
            yield from machine.wake(Step(key, micros, front, core, latest, inbox, past, timer))
            report(machine.counts)

    return StatefulFn()  # type: ignore[no-untyped-call]
