"""On live input, updates that are due in a far-off window wait under that key and window.

In the learner's state they would be read and written again in every window.
"""

from apache_beam.pvalue import TaggedOutput

from fdstream.beam._runners import Outputs
from fdstream.beam.inbox import Header, InboxStep, header_format
from fdstream.beam.messages import Message, address, parts_of
from fdstream.beam.plan import Plan
from fdstream.beam.routing import TO_KEYS
from fdstream.beam.stateful import KeyContext
from fdstream.streaming import rules
from fdstream.streaming.updates import E

# Updates are passed on this many windows early, so the extra step never makes them late.
_EARLY_WINDOWS = 4

_HEADER = header_format()


class DelayBufferStep(InboxStep[E]):
    def __init__(self, plan: Plan, evidence: type[E]) -> None:
        super().__init__(plan, {TO_KEYS: Message})
        self.evidence = evidence

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        if not context.header.read():
            window = parts_of(context.key)[1] - _EARLY_WINDOWS
            yield context.set_timer_and_hold(rules.start(self.settings, window))
        header = context.read_header(_HEADER, Header())
        yield from self.store(context, header, data, rules.NEVER)
        context.write_header(_HEADER, header)

    def on_timer(self, context: KeyContext) -> Outputs:
        context.header.clear()
        for arrived in self.take(context, Header(), before=rules.FOREVER):
            merged = self.merged([message for _, message in arrived.messages])
            yield TaggedOutput(TO_KEYS, (address(parts_of(context.key)[0]), merged.to_bytes()))
