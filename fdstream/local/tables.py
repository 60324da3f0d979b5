"""`calibrate`: the plain-function twin of the Beam transform."""

import os
import warnings
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, replace
from io import BytesIO
from typing import Any

import pyarrow as pa

from fdstream import storage
from fdstream._base.errors import CalibrationWarning, InputError
from fdstream.local.backfill import BackfillRun
from fdstream.local.inputs import TableInput
from fdstream.local.options import RunOptions
from fdstream.local.state import RunState
from fdstream.local.summary import RunStats, summary_of, warnings_of
from fdstream.model import Model
from fdstream.monitor import SCHEMA
from fdstream.parse.output_columns import ADDED, PROBABILITY
from fdstream.parse.rows import NOT_KNOWN_YET
from fdstream.parse.tables import as_table
from fdstream.settings import Settings
from fdstream.streaming.engine import Engine
from fdstream.streaming.predictions import Predictions
from fdstream.streaming.reader import Reader


@dataclass(frozen=True)
class Run:
    """What `calibrate` gives with `full_output=True`.

    Attributes:
        table: the calibrated rows.
        metrics: a row for each key and window, in a table of the same kind.
        counts: of rows and labels by what became of them, such as `counts["labels_learned"]`.
        models: the last model that the run fitted for each key, which is None without `key`.
        summary: the text that the command would print.
    """

    table: Any
    metrics: Any
    counts: Counter[str]
    models: dict[str | None, Model]
    summary: str


def calibrate(
    table: Any,
    *,
    labels: Any = None,
    state: str | os.PathLike[str] | None = None,
    rerun: bool = False,
    full_output: bool = False,
    **settings: Any,
) -> Any:
    """The table with `probability`, `calibration_status` and `model_time` added.

    Rows keep their order. Each gets the model fitted on the labels known before its window starts.
    A row that cannot be read stays, with a null and the status "rejected: " and the reason. Rows
    and labels that could not be used bring a `CalibrationWarning`.

    Args:
        table: a pandas or Polars DataFrame, or an Arrow table or batch, and the result is of the
            same kind; or anything else with Arrow's stream interface, which gives an Arrow table.
        labels: a second table, if the labels are apart from the scores.
        state: a folder. The run continues from the latest save there, if any, and adds one.
        rerun: go back to the last save before these rows, and learn them anew.
        full_output: give a `Run`, which also has the metrics, counts and models.
        settings: the fields of `fdstream.settings.Settings`, such as `score` and `window`.

    >>> table = pa.table(
    ...     {"score": [1, 1, 1, 1, 9, 9] * 1000, "label": [0, 0, 0, 1, 0, 1] * 1000,
    ...      "timestamp": ["2026-01-01"] * 3000 + ["2026-01-02"] * 3000}
    ... )
    >>> calibrated = calibrate(table, window="1d")
    >>> calibrated["calibration_status"][0].as_py(), round(calibrated["probability"][-1].as_py(), 2)
    ('cold', 0.5)
    """
    folder = None if state is None else os.fspath(state)
    if folder is not None:
        storage.check_writable(folder, folder=True)
    elif rerun:
        raise InputError("rerun goes back to an earlier save, so it needs state")
    checked = Settings.of({**settings, "separate_labels": labels is not None})
    checked = replace(checked, late_files=folder is not None)
    run, stats = run_table(table, checked, labels, folder, rerun, full_output)
    for message in warnings_of(stats, checked):
        warnings.warn(message, CalibrationWarning, stacklevel=2)
    return run if full_output else run.table


def run_table(
    table: Any,
    settings: Settings,
    labels: Any = None,
    folder: str | None = None,
    rerun: bool = False,
    in_full: bool = False,
) -> tuple[Run, RunStats]:
    """Unless `in_full`, the run has no metrics and no models, which take time."""
    if settings.timestamp is None:
        raise InputError("timestamp must name a column; without times, use fdstream.fit")
    table, labels = as_table(table), None if labels is None else as_table(labels)
    scores = TableInput(table, Reader.of_scores(settings))
    metrics: list[dict[str, Any]] = []
    models: dict[str | None, Model] = {}
    with ExitStack() as stack:
        state = RunState(RunOptions(state=folder, rerun=rerun), settings, stack, scores.times)
        engine = Engine(
            settings,
            state.save,
            (lambda model: models.update({model.key: model})) if in_full else None,
            metrics.append if in_full else None,
            keeps_totals=in_full,
        )
        run = BackfillRun(engine, state, scores, BytesIO)
        run.add_scores(scores.marked(state), lambda: table.names)
        if labels is not None:
            reader = Reader.of_labels(settings).with_probabilities(PROBABILITY in labels.names)
            _add_labels(run, TableInput(labels, reader), state)
        run.replay()
        added = [batch.select(ADDED) for batch, _ in run.onto(scores.batches)]
        added = added or [Predictions.expired(0).onto_batch(pa.record_batch({}))]
        calibrated = table.with_columns(pa.Table.from_batches(added))
        run.save()
    counts = engine.counts + Counter(rows_rejected=scores.reasons.total())
    rows = table.like(pa.Table.from_pylist(metrics, SCHEMA)) if in_full else None
    return Run(calibrated, rows, counts, models, summary_of(run.stats, settings)), run.stats


def _add_labels(run: BackfillRun, labels: TableInput, state: RunState) -> None:
    run.add_labels(labels, labels.marked(state))
    # There is no output for a rejected label, and none may be lost in silence.
    reasons = labels.reasons
    del reasons[f"{labels.reader.settings.label} is blank"], reasons[NOT_KNOWN_YET]
    if reasons:
        causes = "; ".join(f"{reason} ({count:,})" for reason, count in reasons.most_common())
        raise InputError(f"some rows of labels cannot be read: {causes}")
