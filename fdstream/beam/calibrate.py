"""`Calibrate`: scores in, probabilities out, with the model refitted as each window closes."""

import os
from collections.abc import Iterator
from dataclasses import asdict, fields, replace
from functools import cached_property
from operator import itemgetter
from typing import Any, NamedTuple, NoReturn

import apache_beam as beam
from apache_beam.pvalue import PCollection
from apache_beam.transforms.display import DisplayDataItem

from fdstream._base.durations import Duration, parse_duration
from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import UserRows
from fdstream.beam.messages import KeyMessage, Message
from fdstream.beam.plan import Plan
from fdstream.beam.row_batches import unpack
from fdstream.beam.topology import Topology
from fdstream.io.messages import Row
from fdstream.io.saves import latest_save, pin_first_save
from fdstream.model import Model
from fdstream.monitor import Totals
from fdstream.settings import Layout, Settings
from fdstream.streaming import rules
from fdstream.streaming.live_saves import LiveSaves
from fdstream.streaming.save import Save


class _Outputs(NamedTuple):
    scores: UserRows
    models: PCollection[Model]
    rejected: PCollection[Row]


class Calibrated(_Outputs):
    """The collections that `Calibrate` gives.

    Attributes:
        scores: the valid rows, with `probability`, `calibration_status` and `model_time`.
        models: each new `fdstream.Model`, which knows its `key` and `time`.
        rejected: for each other row, a dict of its `reason`, its `input` ("scores" or "labels")
            and the `row` itself.

    The steps behind `metrics` and `save` join the pipeline only if they are used.
    """

    topology: Topology

    @cached_property
    def metrics(self) -> PCollection[Row]:
        """A dict for each key and window, as `fdstream.monitor.SCHEMA` describes."""
        label = f"{self.topology.plan.name}.Metrics"
        return _runners.apply(self.topology.metrics, label, beam.Map(itemgetter(0)))

    @cached_property
    def totals(self) -> PCollection[Totals]:
        """The mergeable `fdstream.monitor.Totals` behind each row of `metrics`."""
        label = f"{self.topology.plan.name}.Totals"
        return _runners.apply(self.topology.metrics, label, beam.Map(itemgetter(1)))

    @cached_property
    def save(self) -> PCollection[Save]:
        """The whole state at the end of bounded input, for `fdstream.io.saves.write_save`.

        Take `metrics` first, for the save to hold their state too.
        """
        if self.topology.plan.live:
            raise InputError("live input has no end; to write saves as it runs, give state")
        return self.topology.bounded_save()

    @property
    def warnings(self) -> PCollection[str] | None:
        """Text about a join that may have failed, as logged. None unless bounded input has `id`."""
        return self.topology.warnings

    def __or__(self, _: object) -> NoReturn:
        raise TypeError("Calibrate has several outputs: choose one, such as `out.scores | ...`")


class Calibrate(_runners.TransformWithLabels):
    """Adds a calibrated probability to dicts, schema rows or Arrow batches. See `Calibrated`.

    Args:
        labels: a second collection, if the labels come apart from the scores.
        warm_start: a saved state to continue from, or a folder of them, that workers can read.
        state: on live input, a folder to write saves in. Without `warm_start`, the job continues
            from the latest there, if any.
        save_every: the least time between two of those saves.
        shards: how many workers can score one key's window.
        id_buckets: how many parts the pending ids are kept in.
        settings: the fields of `fdstream.settings.Settings`, such as `score` and `window`. On
            unbounded input, `timestamp` is by default the source's event time.
    """

    def __init__(
        self,
        *,
        labels: UserRows | None = None,
        warm_start: str | os.PathLike[str] | None = None,
        state: str | os.PathLike[str] | None = None,
        save_every: Duration = "1m",
        shards: int = Layout.shards,
        id_buckets: int = Layout.id_buckets,
        **settings: Any,
    ) -> None:
        super().__init__()
        if labels is not None and not isinstance(labels, beam.PCollection):
            raise InputError(f"labels must be a PCollection; got {type(labels).__name__}")
        self._labels = labels
        self._given = {**settings, "separate_labels": labels is not None}
        self._warm_start = None if warm_start is None else os.fspath(warm_start)
        self._state = None if state is None else os.fspath(state)
        self._save_every = parse_duration(save_every, "save_every")
        self._layout = Layout(shards=shards, id_buckets=id_buckets)
        self._settings = Settings.of(self._given)

    def expand(self, rows: UserRows) -> Any:
        topology, scores = self._wire(self._plan(rows), rows)
        models = topology.changes | "Models" >> beam.FlatMap(_new_model)
        calibrated = Calibrated(scores, models, topology.rejected)
        calibrated.topology = topology
        self._add_saves(calibrated)
        return calibrated

    def display_data(self) -> dict[str, DisplayDataItem]:
        shown = {entry.name: getattr(self._settings, entry.name) for entry in fields(Settings)}
        shown |= {**asdict(self._layout), "warm_start": self._warm_start, "state": self._state}
        shown["score"] = ", ".join(self._settings.scores)
        return {
            name: DisplayDataItem(str(value), label=name)
            for name, value in shown.items()
            if value is not None
        }

    def _plan(self, rows: UserRows) -> Plan:
        live = not rows.is_bounded or (self._labels is not None and not self._labels.is_bounded)
        if not rows.is_bounded:
            self._settings = replace(self._settings, timestamp=self._given.get("timestamp"))
        if live:
            rules.check_live(self._settings)
            _runners.keep_bundles_whole(rows.pipeline)
        settings, saves = replace(self._settings, late_files=not live), None
        path = self._warm_start and (latest_save(self._warm_start) or self._warm_start)
        if self._state is not None:
            if not live:
                raise InputError(
                    "state is for live input; on bounded input give warm_start, and write out.save"
                )
            path = pin_first_save(self._state, path, _runners.starts_anew(rows.pipeline))
            saves = LiveSaves(settings, self._save_every)
        name = _runners.current_label(rows.pipeline).replace("/", ".")
        runner = _runners.runner_of(rows.pipeline)
        return Plan(
            settings,
            self._layout,
            live,
            name,
            path,
            saves=bool(path),
            live_saves=saves,
            runner=runner,
        )

    def _wire(self, plan: Plan, rows: UserRows) -> tuple[Topology, UserRows]:
        topology = Topology(plan, rows, self._labels)
        return topology, unpack(topology.scored, rows.element_type)

    def _add_saves(self, out: Calibrated) -> None:
        if self._state is not None:
            _ = out.topology.metrics  # they may be taken later, and a save must have their state
            out.topology.write_live_saves(self._state)


def _new_model(message: Message) -> Iterator[Model]:
    change = KeyMessage.from_bytes(message[1]).change
    if change and change.model and (model := change.model.decoded):
        yield model
