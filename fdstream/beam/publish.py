"""`PublishModels`: writes each model to a folder that `fdstream.LatestModel` can follow."""

import os
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.coders import VarIntCoder
from apache_beam.metrics import Metrics
from apache_beam.pvalue import PCollection
from apache_beam.transforms.userstate import ReadModifyWriteStateSpec

from fdstream.beam.counters import NAMESPACE
from fdstream.beam.messages import Message, address
from fdstream.io.published import publish
from fdstream.model import Model
from fdstream.streaming.wrong_times import is_future

_NEWEST = beam.DoFn.StateParam(ReadModifyWriteStateSpec("newest", VarIntCoder()))


class PublishModels(beam.PTransform[Any, Any]):
    """Keeps a history and a latest for each key, in a local, gs:// or s3:// folder.

    The latest never goes back to an older model. With `undo`, this job's models replace those of
    earlier jobs even so.
    """

    def __init__(self, folder: str | os.PathLike[str], undo: bool = False) -> None:
        super().__init__()
        self._folder, self._undo = os.fspath(folder), undo

    def expand(self, models: PCollection[Any]) -> Any:
        keyed = models | "Key" >> beam.Map(_keyed)
        if models.is_bounded:
            write = beam.Map(_publish_all, self._folder, self._undo)
            return keyed | beam.GroupByKey() | "Write" >> write
        return keyed | "Write" >> beam.ParDo(_PublishEach(self._folder, self._undo))

    def display_data(self) -> dict[str, object]:
        return {"folder": self._folder, "undo": self._undo}


def _keyed(model: Model) -> Message:
    return address(model.key or ""), model.to_bytes()


def _publish_latest(folder: str, model: Model, undo: bool) -> None:
    if not publish(folder, model, undo=undo):
        Metrics.counter(NAMESPACE, "models_behind_latest").inc()


def _publish_all(group: tuple[bytes, Iterable[bytes]], folder: str, undo: bool) -> None:
    """A backfill's old models must not reach a service, so only its last becomes the latest."""
    newest = None
    for model in map(Model.from_bytes, group[1]):
        publish(folder, model, latest=False, undo=undo)
        if newest is None or (model.time or 0) > (newest.time or 0):
            newest = model
    if newest is not None:
        _publish_latest(folder, newest, undo)


class _PublishEach(beam.DoFn):
    """Models can arrive out of order, so even an undo applies only to this job's newest."""

    def __init__(self, folder: str, undo: bool) -> None:
        self._folder, self._undo = folder, undo

    def process(self, element: Message, newest: Any = _NEWEST) -> None:
        model, known = Model.from_bytes(element[1]), newest.read()
        if known is None or (model.time or 0) >= known:
            _publish_latest(self._folder, model, self._undo)
            newest.write(model.time or 0)
        else:  # the folder decides if `known` may have been wrongly dated
            publish(self._folder, model, latest=is_future(known))
