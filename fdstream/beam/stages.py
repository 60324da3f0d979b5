"""The stages of calibration on their own: a sketch, each window's N and E, and a fixed model."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import PCollection
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.transforms.window import FixedWindows, IntervalWindow
from apache_beam.utils.timestamp import Duration

from fdstream._base.durations import to_datetime
from fdstream._base.errors import InputError
from fdstream.beam import _runners
from fdstream.beam._runners import UserRows
from fdstream.beam.batching import pack
from fdstream.beam.row_batches import RowBatch, ScoredBatch, unpack
from fdstream.io.messages import Row
from fdstream.model import Model, load
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.settings import Settings
from fdstream.sketch import ScoreSketch
from fdstream.streaming import rules
from fdstream.streaming.fixed_model import fixed_reader, serve_fixed
from fdstream.streaming.groups import UNKEYED, by_key, by_window
from fdstream.streaming.reader import Reader

_MOST_LOOSE_ROWS = 8192


@dataclass
class _Accumulator:
    sketch: ScoreSketch = field(default_factory=ScoreSketch)
    rows: list[tuple[Any, ...]] = field(default_factory=list)
    """Added in bulk, which is hundreds of times cheaper than one by one."""

    def settled(self) -> ScoreSketch:
        if self.rows:
            self.sketch.add(*map(list, zip(*self.rows, strict=True)))
            self.rows = []
        return self.sketch


class _AccumulatorCoder(beam.coders.Coder):
    def encode(self, accumulator: _Accumulator) -> bytes:
        return accumulator.settled().to_bytes()

    def decode(self, data: bytes) -> _Accumulator:
        return _Accumulator(ScoreSketch.from_bytes(data))


class SketchFn(beam.CombineFn):
    """Combines to a `ScoreSketch`, in any order and grouping.

    An element is `(score, label)` or `(score, label, weight)`, of single values or of arrays, or
    else another sketch.
    """

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator()

    def add_input(self, accumulator: _Accumulator, element: Any) -> _Accumulator:
        if isinstance(element, ScoreSketch):
            accumulator.sketch.merge(element)
        elif hasattr(element[0], "__len__"):
            accumulator.sketch.add(*element)
        else:
            accumulator.rows.append((*element, 1.0)[:3])
            if len(accumulator.rows) >= _MOST_LOOSE_ROWS:
                accumulator.settled()
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[_Accumulator]) -> _Accumulator:
        return _Accumulator(ScoreSketch.merged(each.settled() for each in accumulators))

    def extract_output(self, accumulator: _Accumulator) -> ScoreSketch:
        return accumulator.settled().copy()

    def get_accumulator_coder(self) -> beam.coders.Coder:
        return _AccumulatorCoder()


class WindowStatistics(beam.PTransform[Any, Any]):
    """A dict for each key and window of labelled rows: N, E, the paper's fit, and the sketch.

    It takes the rows and the column settings that `Calibrate` does. A late row brings its window
    out again, with all its rows so far. To combine windows merge their sketches: E cannot be added.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings, self._column = Settings(**settings), settings.get("timestamp")
        if len(self._settings.scores) > 1:
            raise InputError("N and E belong to one score column")

    def expand(self, rows: UserRows) -> Any:
        settings = self._settings
        if not rows.is_bounded:
            settings = replace(settings, timestamp=self._column)
        batches = pack(rows, "Pack", Reader.of_scores(settings)).batches
        windows = beam.WindowInto(
            FixedWindows(Duration(micros=settings.window_us)),
            accumulation_mode=AccumulationMode.ACCUMULATING,
            allowed_lateness=0 if rows.is_bounded else Duration(micros=settings.lateness_us),
        )
        return (
            batches
            | "Sketch" >> beam.FlatMap(_sketches, settings).with_output_types(tuple[str, Any])
            | windows
            | beam.CombinePerKey(SketchFn())  # type: ignore[no-untyped-call]
            | "Fit" >> beam.Map(_statistics, settings)
        )


def _sketches(batch: RowBatch, settings: Settings) -> Iterator[Any]:
    for key, _, events in by_key(batch.events):
        for window, _, part in by_window(events, settings.window_us):
            sketch = ScoreSketch.of(np.asarray(part.scores), np.asarray(part.labels), part.weights)
            if sketch.rows:
                yield _runners.stamped((key, sketch), rules.start(settings, window + 1) - 1000)


def _statistics(
    keyed: tuple[str, ScoreSketch], settings: Settings, window: IntervalWindow = _runners.WINDOW
) -> dict[str, Any]:
    key, sketch = keyed
    return {
        "key": key if settings.key else None,
        "window_start": to_datetime(window.start.micros),
        "rows": sketch.rows,
        "N": sketch.positive_weight,
        "E": sketch.total_energy,
        "fermi_dirac": FermiDirac.fit(sketch),
        "sketch": sketch,
    }


class Applied(NamedTuple):
    scores: UserRows
    rejected: PCollection[Row]


class ApplyModel(beam.PTransform[Any, Any]):
    """Scores rows with one model, or the path of one, and learns nothing. Windows are kept.

    `score` and `segment` name columns. The result has `scores` and `rejected`, as `Calibrate`'s.
    """

    def __init__(self, model: Model | str | os.PathLike[str], **columns: Any) -> None:
        super().__init__()
        self._model = model if isinstance(model, Model) else load(os.fspath(model))
        self._reader = fixed_reader(self._model, **columns)

    def expand(self, rows: UserRows) -> Any:
        batches, rejected, _ = pack(rows, "Pack", self._reader, own_windows=True)
        scored = batches | "Serve" >> beam.Map(_apply, self._model, self._reader.settings)
        return Applied(unpack(scored, rows.element_type), rejected)


def _apply(batch: RowBatch, model: Model, settings: Settings) -> ScoredBatch:
    return ScoredBatch(UNKEYED, batch, serve_fixed(lambda _: model, batch.events, settings))
