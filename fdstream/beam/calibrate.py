"""`Calibrate`: scores in, probabilities out, with the model refitted as each window closes."""

import os
from collections.abc import Iterator
from dataclasses import fields, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.transforms.display import DisplayDataItem

from fdstream._base.errors import InputError
from fdstream.beam.elements import Message
from fdstream.beam.messages import Note
from fdstream.beam.parcels import unpack
from fdstream.beam.plan import Plan
from fdstream.beam.shelf import Shelf
from fdstream.beam.topology import Topology
from fdstream.io.saves import latest_save
from fdstream.model import Model
from fdstream.settings import Layout, Settings
from fdstream.streaming import rules


class _Outputs(NamedTuple):
    scores: Any
    models: Any
    rejected: Any


class Calibrated(_Outputs):
    """The collections that `Calibrate` gives.

    Attributes:
        scores: the valid rows, with `probability`, `calibration_status` and `model_time`.
        models: each new `fdstream.Model`, which knows its `key` and `time`.
        rejected: for each other row, a dict of its `reason`, its `input` ("scores" or "labels")
            and the `row` itself.

    The stages behind `metrics` and `save` join the pipeline only if they are used.
    """

    _topology: Topology
    _plan: Plan

    @cached_property
    def metrics(self) -> Any:
        """A dict for each key and window, as `fdstream.monitor.SCHEMA` describes."""
        return self._judged | f"{self._plan.name}.Metrics" >> beam.Map(itemgetter(0))

    @cached_property
    def totals(self) -> Any:
        """The mergeable `fdstream.monitor.Totals` behind each row of `metrics`."""
        return self._judged | f"{self._plan.name}.Totals" >> beam.Map(itemgetter(1))

    @cached_property
    def save(self) -> Any:
        """The whole state at the end of bounded input, for `fdstream.io.saves.write_save`.

        Take `metrics` first, for the save to hold their state too.
        """
        if self._plan.live:
            raise InputError(
                "on a runner, a live job's state is kept by the runner's own checkpoints and "
                "savepoints; it can still begin from a save, with warm_start"
            )
        return self._topology.save()

    @property
    def warnings(self) -> Any:
        """Text about a join that may have failed, as logged. None unless bounded input has `id`."""
        return self._topology.warnings

    def __or__(self, _: Any) -> Any:
        raise TypeError("Calibrate has several outputs: choose one, such as `out.scores | ...`")

    @cached_property
    def _judged(self) -> Any:
        return self._topology.judged()


class Calibrate(beam.PTransform[Any, Any]):
    """Adds a calibrated probability to dicts, schema rows or Arrow batches. See `Calibrated`.

    Args:
        labels: a second collection, if the labels come apart from the scores.
        warm_start: a saved state to continue from, or a folder of them, that workers can read.
        shards: how many workers can score one key's window.
        id_buckets: how many parts the pending ids are kept in.
        settings: the fields of `fdstream.settings.Settings`, such as `score` and `window`. On
            unbounded input, `timestamp` is by default the source's event time.
    """

    def __init__(
        self,
        *,
        labels: Any = None,
        warm_start: str | os.PathLike[str] | None = None,
        shards: int = Layout.shards,
        id_buckets: int = Layout.id_buckets,
        **settings: Any,
    ) -> None:
        super().__init__()
        if labels is not None and not isinstance(labels, beam.PCollection):
            raise InputError(f"labels must be a PCollection; got {type(labels).__name__}")
        self._labels = labels
        self._given: dict[str, Any] = {**settings, "separate_labels": labels is not None}
        self._warm_start = None if warm_start is None else os.fspath(warm_start)
        self._layout = Layout(shards=shards, id_buckets=id_buckets)
        self._settings = Settings.of(self._given)

    def expand(self, rows: Any) -> Any:
        plan = self._plan(rows, self._labels)
        topology, scores = self._wire(plan, rows)
        calibrated = Calibrated(
            scores,
            topology.changes | "Models" >> beam.FlatMap(_new_model),
            topology.rejected,
        )
        calibrated._topology, calibrated._plan = topology, plan
        return calibrated

    def _wire(self, plan: Plan, rows: Any) -> tuple[Topology, Any]:
        topology = Topology(plan, rows, self._labels)
        return topology, unpack(topology.scored, rows.element_type)

    def _extract_input_pvalues(self, rows: Any) -> tuple[Any, dict[Any, Any]]:
        """Tell Beam that the labels are an input too."""
        rows, inputs = super()._extract_input_pvalues(rows)  # type: ignore[no-untyped-call]
        return rows, inputs if self._labels is None else {**inputs, "labels": self._labels}

    def display_data(self) -> dict[str, Any]:
        shown = {entry.name: getattr(self._settings, entry.name) for entry in fields(Settings)}
        shown |= {**vars(self._layout), "warm_start": self._warm_start}
        shown["score"] = ", ".join(self._settings.scores)
        return {
            name: DisplayDataItem(str(value), label=name)
            for name, value in shown.items()
            if value is not None
        }

    def _plan(self, rows: Any, labels: Any) -> Plan:
        live = not rows.is_bounded or (labels is not None and not labels.is_bounded)
        if not rows.is_bounded:
            self._settings = replace(self._settings, timestamp=self._given.get("timestamp"))
        if live:
            rules.check_live(self._settings)
        settings = replace(self._settings, late_files=not live)
        path = self._warm_start and (latest_save(self._warm_start) or self._warm_start)
        name = rows.pipeline.transforms_stack[-1].full_label.replace("/", ".")
        shelf = Shelf.for_pipeline_of(rows)
        plan = self._adjusted(
            Plan(settings, self._layout, live, name, path, bool(path), shelf=shelf)
        )
        return replace(plan, warm_start_clock=plan.save.as_of) if plan.save else plan

    def _adjusted(self, plan: Plan) -> Plan:
        return plan


def _new_model(message: Message) -> Iterator[Model]:
    change = Note[Any].from_bytes(message[1]).change()
    if change is not None and change.model is not None:
        yield change.model
