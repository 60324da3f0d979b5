"""Fails a job that resumes with settings under which its state would be misread or orphaned.

A changed `key`, say, sends rows to keys with no state, where nothing else could notice.
"""

import os
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PCollection

from fdstream._base.codec import Format
from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import Outputs
from fdstream.beam.messages import Message
from fdstream.beam.plan import Plan
from fdstream.beam.row_batches import RowBatch
from fdstream.beam.stateful import KeyContext, StatefulStep
from fdstream.streaming.compatibility import OPTIONAL, REQUIRED, check_shape, shape_of

_FIRST_SAVE = "the save that the job began from"
_HEADER = Format("front", *REQUIRED, defaults=dict.fromkeys([*OPTIONAL, "id_buckets", _FIRST_SAVE]))


def check_settings(batches: PCollection[RowBatch], plan: Plan) -> None:
    starts = batches | "Greet" >> beam.ParDo(_OncePerWorker()).with_output_types(Message)
    _CheckStep(plan, _runners.resumes(batches.pipeline)).apply(starts, "Guard")


class _OncePerWorker(beam.DoFn):
    def __init__(self) -> None:
        self._is_first = True

    def process(self, _: RowBatch) -> Iterator[Message]:
        if self._is_first:
            self._is_first = False
            yield b"settings", b""


class _CheckStep(StatefulStep):
    uses_holds = False

    def __init__(self, plan: Plan, resumes: bool) -> None:
        super().__init__(plan, {})
        self._resumes = resumes

    def on_message(self, context: KeyContext, data: bytes) -> Outputs:
        plan, shape = self.plan, shape_of(self.settings)
        if self.settings.id:
            shape["id_buckets"] = plan.layout.id_buckets
        if plan.live_saves:
            shape[_FIRST_SAVE] = os.path.basename(plan.warm_start or "none")
        if stored := context.header.read():
            before = _HEADER.unpack(stored)
            if (before[_FIRST_SAVE] is None) != (plan.live_saves is None):
                raise InputError(
                    "--state cannot be added to a job that resumes from a savepoint or is updated, "
                    "nor taken from one; resume it as it was, or start a new job"
                )
            given = {name for name, value in before.items() if value is not None}
            check_shape({name: before[name] for name in [*REQUIRED, *sorted(given)]}, shape)
        elif self._resumes:
            raise InputError(
                "the savepoint holds no state: `flink stop` erases it. Start without "
                "--savepoint_path: with --state, the job then continues from its last save"
            )
        context.header.write(_HEADER.pack(**shape))
        return ()
