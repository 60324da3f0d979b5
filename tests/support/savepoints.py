"""A runner in memory whose state, timers and unread messages can be written out and restored.

Like a real savepoint, it knows a pipeline only by its steps' labels, the names of their state and
timers, and their coders. It imports nothing from fdstream.
"""

import base64
import json
import lzma
from collections import defaultdict

import apache_beam as beam
from apache_beam.pipeline import PipelineVisitor
from apache_beam.runners.common import DoFnRunner, Receiver
from apache_beam.transforms import userstate
from apache_beam.transforms.timeutil import TimeDomain
from apache_beam.transforms.window import GlobalWindow
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import PANE_INFO_UNKNOWN, create
from runners import at

GLOBAL = (GlobalWindow(),)


def live_pipeline(*flags):
    """Built as for Flink, but only ever given to `MemoryRunner`."""
    return beam.Pipeline(argv=["--runner=PortableRunner", "--streaming", *flags])


def live_source(pipeline, label):
    source = pipeline | label >> beam.Impulse()
    source.is_bounded, source.element_type = False, beam.typehints.Any
    return source


class MemoryRunner(PipelineVisitor):
    def __init__(self, pipeline):
        self._steps = {}
        """By label, each after all that feed it."""
        pipeline.visit(self)

    def visit_transform(self, node):
        step = self._steps[node.full_label] = _Step(node)
        for values in node.inputs:
            if values.producer is not None:
                self._output(values).queues.append(step.queue)

    def collect(self, values):
        """A list to which this collection's elements will be added, as windowed values."""
        self._output(values).queues.append(found := [])
        return found

    def send(self, source, timed):
        """Add (element, seconds) to a source, and run every step that has no state."""
        self._steps[source].queue += [create(each, at(time).micros, GLOBAL) for each, time in timed]
        for step in self._steps.values():
            if not step.is_stateful:
                step.run()

    def start(self, seconds):
        """Give every impulse within a transform its one element."""
        for label, step in self._steps.items():
            if step.is_impulse and "/" in label:
                self.send(label, [(b"", seconds)])

    def advance(self, seconds, last=None):
        """Run the steps up to this watermark. Those with state after `last` fall behind."""
        behind = False
        for label, step in self._steps.items():
            if not (behind and step.is_stateful):
                step.run(at(seconds))
            behind |= label == last

    def pass_real_time(self):
        """Fire the real-time timers that are set now, whenever they are due."""
        for step in self._steps.values():
            if step.is_stateful:
                step.fire_real_timers()

    def savepoint(self):
        """Compressed JSON, with bytes in base64."""
        steps = {label: step.save() for label, step in self._steps.items() if step.is_stateful}
        text = json.dumps(steps, default=lambda data: {"base64": base64.b64encode(data).decode()})
        return lzma.compress(text.encode())

    def restore(self, savepoint):
        for label, saved in savepoint.items():
            self._steps[label].restore(**saved)

    def _output(self, values):
        return self._steps[values.producer.full_label].outputs[values.tag]


def read_savepoint(data):
    """By step, its `state`, `timers` and unread `messages`."""

    def decode(item):
        return base64.b64decode(item["base64"]) if "base64" in item else item

    return json.loads(lzma.decompress(data), object_hook=decode)


class _Output(Receiver):
    def __init__(self):
        self.queues = []

    def receive(self, value):
        for queue in self.queues:
            queue.append(value)


class _Step(userstate.UserStateContext):
    def __init__(self, node):
        self.queue, self.outputs = [], defaultdict(_Output)
        self._state = defaultdict(list)
        """By (name, key), the encoded values."""
        self._timers = {}
        """By (name, key, tag), the time in microseconds."""
        self._transform = transform = node.transform
        self.is_stateful, self.is_impulse = False, isinstance(transform, beam.Impulse)
        if not isinstance(transform, beam.ParDo):
            assert isinstance(transform, beam.Impulse | beam.Flatten | beam.GroupByKey), node
            return
        self.is_stateful = userstate.is_stateful_dofn(transform.fn)
        state, timers = userstate.get_dofn_specs(transform.fn)
        self._specs = {spec.name: spec for spec in state | timers}
        self._fn = DoFnRunner(
            transform.fn,
            transform.args,
            transform.kwargs,
            side_inputs=[],
            windowing=node.inputs[0].windowing,
            tagged_receivers=self.outputs,
            step_name=node.full_label,
            user_state_context=self if self.is_stateful else None,
        )
        self._fn.setup()

    def run(self, watermark=None):
        values, self.queue[:] = list(self.queue), []
        if isinstance(self._transform, beam.GroupByKey):
            return  # live groupings only hold the watermark, and here each step waits for the last
        if not isinstance(self._transform, beam.ParDo):
            for value in values:
                self.outputs[None].receive(value)
            return
        self._fn.start()
        for value in values:
            self._fn.process(value)
        while timers := self._timers_in(TimeDomain.WATERMARK):
            if self._timers[first := min(timers, key=self._timers.get)] > watermark.micros:
                break
            self._fire(*first)
        self._fn.finish()

    def fire_real_timers(self):
        self._fn.start()
        for timer in self._timers_in(TimeDomain.REAL_TIME):
            self._fire(*timer)
        self._fn.finish()

    def _timers_in(self, domain):
        return [each for each in self._timers if self._specs[each[0]].time_domain == domain]

    def _fire(self, name, key, tag):
        time, spec = Timestamp(micros=self._timers.pop((name, key, tag))), self._specs[name]
        self._fn.process_user_timer(spec, key, GlobalWindow(), time, PANE_INFO_UNKNOWN, tag)

    def get_state(self, spec, key, window):
        return _State(spec, self._state[spec.name, key])

    def get_timer(self, spec, key, window, timestamp, pane):
        return _Timer(self._timers, spec.name, key)

    def save(self):
        return {
            "state": [[*where, values] for where, values in self._state.items() if values],
            "timers": [[*where, micros] for where, micros in self._timers.items()],
            "messages": [[*each.value, each.timestamp_micros] for each in self.queue],
        }

    def restore(self, state, timers, messages):
        unknown = {name for name, *_ in state + timers} - self._specs.keys()
        assert not unknown, f"the step no longer has {unknown}"
        self._state.update({(name, key): list(values) for name, key, values in state})
        self._timers.update({(name, key, tag): micros for name, key, tag, micros in timers})
        self.queue += [create((key, data), time, GLOBAL) for key, data, time in messages]


class _State:
    """A bag, or one value."""

    def __init__(self, spec, encoded):
        self._spec, self._encoded = spec, encoded

    def read(self):
        values = [self._spec.coder.decode(data) for data in self._encoded]
        return (
            values if isinstance(self._spec, userstate.BagStateSpec) else next(iter(values), None)
        )

    def add(self, value):
        self._encoded.append(self._spec.coder.encode(value))

    def write(self, value):
        self.clear()
        self.add(value)

    def clear(self):
        self._encoded.clear()


class _Timer:
    def __init__(self, timers, name, key):
        self._timers, self._where = timers, (name, key)

    def set(self, time, dynamic_timer_tag=""):
        self._timers[*self._where, dynamic_timer_tag] = time.micros

    def clear(self, dynamic_timer_tag=""):
        self._timers.pop((*self._where, dynamic_timer_tag), None)
