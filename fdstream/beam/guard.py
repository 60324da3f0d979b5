"""Fails a job that resumes with settings under which its state would be misread or orphaned.

A changed `key`, say, sends rows to keys with no state, where nothing else could notice.
"""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from fdstream._base.errors import InputError
from fdstream.beam.elements import Message
from fdstream.beam.machine import Machine, Step, run_machine
from fdstream.beam.plan import Plan
from fdstream.streaming.compatibility import check_shape, shape_of


def guard_settings(parcels: Any, plan: Plan) -> None:
    greetings = parcels | "Greet" >> beam.ParDo(_Greet()).with_output_types(Message)
    options = parcels.pipeline.options.get_all_options(retain_unknown_options=True)
    run_machine(greetings, "Guard", _Guard(plan, resumes=bool(options.get("savepoint_path"))))


class _Greet(beam.DoFn):
    """One message from each worker when it starts."""

    def __init__(self) -> None:
        self._greeted = False

    def process(self, _: Any) -> Iterator[Message]:
        if not self._greeted:
            self._greeted = True
            yield b"settings", b""


class _Guard(Machine):
    uses_holds = False

    def __init__(self, plan: Plan, resumes: bool) -> None:
        super().__init__(plan)
        self.outputs, self._resumes = {}, resumes

    def receive(self, step: Step, message: bytes) -> list[Any]:
        shape = shape_of(self.settings)
        if self.settings.id:
            shape["id_buckets"] = self.plan.layout.id_buckets
        stored = step.read_front()
        if self._resumes and not stored:
            raise InputError(
                "the savepoint holds no state: `flink stop` erases it. Take savepoints with "
                "`flink cancel --withSavepoint`, or start without --savepoint_path"
            )
        check_shape(stored, shape)
        step.write_front(shape)
        return []

    def wake(self, step: Step) -> list[Any]:
        return []
