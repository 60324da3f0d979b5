"""Turns the tallies of one key, window after window, into the rows of `out.metrics`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

from fdstream._base import codec
from fdstream._base.arrays import Floats
from fdstream._base.durations import SECOND, to_datetime
from fdstream.monitor.accumulator import Counts, MetricsAccumulator, Rows, Sums, sketch_of
from fdstream.monitor.auc import Auc, auc_of
from fdstream.monitor.drift import Drift
from fdstream.monitor.flags import Inversion, Miscalibration, Staleness, has_both_classes
from fdstream.monitor.schema import QUALITIES, SCHEMA
from fdstream.monitor.totals import Totals
from fdstream.settings import Settings
from fdstream.sketch import ScoreSketch

if TYPE_CHECKING:
    from fdstream.model import Model

_BLANK_ROW: dict[str, Any] = dict.fromkeys(SCHEMA.names)
# The times that a datetime can hold. A window's edge can lie outside them though its rows do not.
_EARLIEST, _LATEST = -62_135_596_800 * SECOND, 253_402_300_799 * SECOND


class Monitor:
    """The metrics and flags of one key. Its state is bounded, at about 10 KB for each score."""

    def __init__(self, settings: Settings) -> None:
        self._window_us = settings.window_us
        self._delay_windows = -(
            -(settings.delay_us + (settings.horizon_us or 0)) // self._window_us
        )
        self._scores_are_probabilities = True
        self._inversion = Inversion()
        self._miscalibration = Miscalibration()
        self._staleness = Staleness()
        self._drifts = [Drift() for _ in settings.scores]

    def row(
        self,
        key: str | None,
        window: int,
        tally: MetricsAccumulator,
        model: "Model | None",
        feed_dead: bool = False,
    ) -> dict[str, Any]:
        """The metrics of the next window, which `model` served. Undefined figures are None."""
        start = window * self._window_us
        row = _BLANK_ROW.copy()
        row["key"] = key
        row["window_start"] = to_datetime(max(start, _EARLIEST))
        row["window_end"] = to_datetime(min(start + self._window_us, _LATEST))

        contents = tally.contents()
        counts = (
            self._see_sums(contents, row)
            if isinstance(contents, Sums)
            else self._see_rows(contents, row)
        )
        row.update(rows=counts.rows, served=counts.served, labelled=counts.labelled)
        if counts.weight:
            row.update(positives=counts.positives, prevalence=counts.positives / counts.weight)

        model_window = None
        if model is not None:
            row.update(model_figures(model))
            if model.time is not None:
                model_window = model.time // self._window_us
                row["model_time"] = to_datetime(model.time)
                row["model_age_seconds"] = (start - model.time) / SECOND
        self._staleness.see(window, counts.rows > 0, model_window, self._delay_windows)

        row["inverted"] = self._inversion.raised
        row["stale"] = self._staleness.raised
        row["miscalibrated"] = self._miscalibration.raised
        row["feed_dead"] = bool(feed_dead)
        return row

    def _see_rows(self, rows: Rows, row: dict[str, Any]) -> Counts:
        labelled = rows.labelled()
        auc = auc_of(sketch_of(labelled)) if has_both_classes(labelled[1]) else None
        if auc is None:
            self._inversion.see_one_class(labelled)
        self._see(rows.totals(), auc, rows.member_scores(), row)
        return Counts.of(rows, labelled)

    def _see_sums(self, sums: Sums, row: dict[str, Any]) -> Counts:
        self._see(sums.totals, auc_of(sums.labelled), sums.members, row)
        return sums.counts

    def _see(
        self,
        totals: Totals,
        auc: Auc | None,
        members: Sequence[Floats | ScoreSketch],
        row: dict[str, Any],
    ) -> None:
        row["judged"] = totals.rows
        if totals.after is not None:
            self._miscalibration.see(totals.after)
            # A margin can fall within [0, 1] for a window; that does not make it a probability.
            self._scores_are_probabilities &= totals.before is not None
            for name in QUALITIES:
                row[name] = getattr(totals.after, name)
                if self._scores_are_probabilities:
                    row[f"{name}_before"] = getattr(totals.before, name)
        if auc is not None:
            self._inversion.see(auc)
            row["auc"] = auc.value
            row["auc_low"], row["auc_high"] = auc.interval
        distances = map(Drift.see, self._drifts, members)
        row["score_drift"] = max((d for d in distances if d is not None), default=None)

    def to_bytes(self) -> bytes:
        return codec.pack(
            "monitor",
            scores_are_probabilities=self._scores_are_probabilities,
            inversion=vars(self._inversion),
            miscalibration=vars(self._miscalibration),
            staleness=vars(self._staleness),
            drifts=[vars(drift) for drift in self._drifts],
        )

    @classmethod
    def from_bytes(cls, data: bytes, settings: Settings) -> Self:
        fields = codec.unpack("monitor", data)
        monitor = cls(settings)
        monitor._scores_are_probabilities = fields["scores_are_probabilities"]
        monitor._inversion = Inversion(**fields["inversion"])
        monitor._miscalibration = Miscalibration(**fields["miscalibration"])
        monitor._staleness = Staleness(**fields["staleness"])
        monitor._drifts = [Drift(**drift) for drift in fields["drifts"]]
        return monitor


def model_figures(model: "Model") -> dict[str, float | None]:
    fit = model.fermi_dirac
    figures = {
        "alpha": fit.alpha,
        "beta": fit.beta,
        "mu": fit.mu,
        "temperature": fit.temperature,
        "threshold": model.score_threshold,
    }
    return {
        name: float(value) if value is not None and math.isfinite(value) else None
        for name, value in figures.items()
    }
