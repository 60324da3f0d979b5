"""Turns the accumulators of one key, window after window, into the rows of `out.metrics`."""

import math
from typing import Any, Self

from fdstream._base import codec
from fdstream._base.durations import SECOND, to_datetime
from fdstream.model import Model
from fdstream.monitor.accumulator import Counts, MetricsAccumulator, Sums
from fdstream.monitor.auc import auc_of, auc_of_rows
from fdstream.monitor.drift import ScoreDrift
from fdstream.monitor.flags import Inversion, Miscalibration, Staleness
from fdstream.monitor.schema import QUALITIES, SCHEMA
from fdstream.parse.output_columns import MODEL_TIME
from fdstream.settings import Settings

_BLANK_ROW: dict[str, Any] = dict.fromkeys(SCHEMA.names)
# The times that a datetime can hold. A window's edge can lie outside them though its rows do not.
_EARLIEST, _LATEST = -62_135_596_800 * SECOND, 253_402_300_799 * SECOND

_FORMAT = codec.Format(
    "monitor", "scores_are_probabilities", "inversion", "miscalibration", "staleness", "drifts"
)
_INVERSION = codec.Record("evidence", "waiting")
_MISCALIBRATION = codec.Record("evidence", "recent")
_STALENESS = codec.Record(
    "model_window", "waited", "cold_wait", usual="usual_wait", undue="not_due"
)
_DRIFT = codec.Record("pending", "history")


class Monitor:
    """The metrics and flags of one key. Its state is bounded, at about 10 KB for each score."""

    def __init__(self, settings: Settings) -> None:
        self._window_us = settings.window_us
        delay_us = settings.delay_us + (settings.horizon_us or 0)
        self._delay_windows = -(-delay_us // self._window_us)
        self._scores_are_probabilities = True
        self._inversion = Inversion()
        self._miscalibration = Miscalibration()
        self._staleness = Staleness()
        self._drifts = [ScoreDrift() for _ in settings.scores]

    def row(
        self,
        key: str | None,
        window: int,
        accumulator: MetricsAccumulator,
        model: Model | None,
        feed_dead: bool = False,
    ) -> dict[str, Any]:
        """The metrics of the next window, which `model` served. Undefined figures are None."""
        start = window * self._window_us
        row = _BLANK_ROW.copy()
        row["key"] = key
        row["window_start"] = to_datetime(max(start, _EARLIEST))
        row["window_end"] = to_datetime(min(start + self._window_us, _LATEST))

        counts = self._update(accumulator, row)
        row.update(rows=counts.rows, served=counts.served, labelled=counts.labelled)
        if counts.weight:
            row.update(positives=counts.positives, prevalence=counts.positives / counts.weight)

        model_window = None
        if model is not None:
            row.update(model_figures(model))
            if model.time is not None:
                model_window = model.time // self._window_us
                row[MODEL_TIME] = to_datetime(model.time)
                row["model_age_seconds"] = (start - model.time) / SECOND
        self._staleness.update(window, counts.rows > 0, model_window, self._delay_windows)

        row["inverted"] = self._inversion.raised
        row["stale"] = self._staleness.raised
        row["miscalibrated"] = self._miscalibration.raised
        row["feed_dead"] = bool(feed_dead)
        return row

    def _update(self, accumulator: MetricsAccumulator, row: dict[str, Any]) -> Counts:
        """Give a window's rows to the flags that need them, and put their figures in `row`."""
        rows = accumulator.contents()
        if isinstance(rows, Sums):
            counts, totals, auc = rows.counts, rows.totals, auc_of(rows.labelled)
        else:
            labelled = rows.labelled()
            counts, totals, auc = Counts.of(rows, labelled), rows.totals(), auc_of_rows(labelled)
            if auc is None:
                self._inversion.update_one_class(labelled)
        if auc is not None:
            self._inversion.update(auc)
            row["auc"] = auc.value
            row["auc_low"], row["auc_high"] = auc.interval

        row["judged"] = totals.rows
        if totals.after is not None:
            self._miscalibration.update(totals.after)
            # A margin can fall within [0, 1] for a window; that does not make it a probability.
            self._scores_are_probabilities &= totals.before is not None
            for name in QUALITIES:
                row[name] = getattr(totals.after, name)
                if self._scores_are_probabilities:
                    row[f"{name}_before"] = getattr(totals.before, name)

        members = rows.members if isinstance(rows, Sums) else rows.member_scores()
        distances = map(ScoreDrift.update, self._drifts, members)
        row["score_drift"] = max((d for d in distances if d is not None), default=None)
        return counts

    def to_bytes(self) -> bytes:
        return _FORMAT.pack(
            scores_are_probabilities=self._scores_are_probabilities,
            inversion=_INVERSION.of(self._inversion),
            miscalibration=_MISCALIBRATION.of(self._miscalibration),
            staleness=_STALENESS.of(self._staleness),
            drifts=[_DRIFT.of(drift) for drift in self._drifts],
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = _FORMAT.unpack(data)
        monitor = cls(settings)
        monitor._scores_are_probabilities = fields["scores_are_probabilities"]
        _INVERSION.restore(monitor._inversion, fields["inversion"])
        _MISCALIBRATION.restore(monitor._miscalibration, fields["miscalibration"])
        _STALENESS.restore(monitor._staleness, fields["staleness"])
        monitor._drifts = [ScoreDrift(**_DRIFT.arguments(drift)) for drift in fields["drifts"]]
        return monitor


def model_figures(model: Model) -> dict[str, float | None]:
    """The figures of a model that the metrics and `inspect` show; None for an infinite one."""
    fit = model.fermi_dirac
    figures = {
        "alpha": fit.alpha,
        "beta": fit.beta,
        "mu": fit.mu,
        "temperature": fit.temperature,
        "threshold": model.score_threshold,
    }
    return {name: float(value) if math.isfinite(value) else None for name, value in figures.items()}
