"""Learning with `half_life="auto"`: slow energies, fast trackers, and a blend of them all."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Self

import numpy as np

from fdstream._base import codec
from fdstream.curve import Curve
from fdstream.learn.label_counts import row_weight, totals_of
from fdstream.learn.single.candidates import CandidateWeights
from fdstream.learn.single.energy import Knots, learned_energy, rank_energy
from fdstream.learn.single.scaled_energies import ScaledEnergies
from fdstream.learn.single.stream_stats import (
    MAX_DISPERSION,
    Dispersion,
    WindowStats,
    update_clustering,
    update_drift,
)
from fdstream.learn.single.trackers import Trackers
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.sketch import ScoreSketch
from fdstream.sketch.levels import merged_levels

# The energies are refitted when a class has grown by this share. It is not round, so that whole
# numbers of rows never meet it exactly.
_REFIT_GROWTH = 0.10371
# Under drift the trackers do most of the work, so refits may wait this many times longer. But a
# memory that trails the blend by so many nats is refitted every so many ticks, whatever its size.
_MAX_GROWTH_FACTOR = 2.0
_STALE_NATS, _STALE_TICKS = 20.0, 7.9
# Recent labels are merged only when they hold more sketches or levels than this, which is quicker.
_MAX_BUFFERED, _MAX_BUFFERED_LEVELS = 4, 8500
# Under drift the memory loses up to this much weight for each unit that it gains, but it keeps
# the weight of so many ticks, and so many rows of the rarer class.
_MAX_TURNOVER = 1.5
_MIN_TICKS = 40.0
_MIN_CLASS_ROWS = 100.0
# The cautious energy's prior weight beside the detailed one's, where rows are independent.
_CAUTIOUS_PRIOR = 0.3
# Below this dispersion the cautious energy would hardly differ, so it is not fitted.
_MIN_CAUTIOUS_DISPERSION = 2.0

_STATE = codec.Record(
    learned="_learned", totals="_totals", recent_totals="_recent_totals", ticks="_ticks"
)
_WINDOW_STATS = codec.Record("rows", "square", "delays")
_DISPERSION = codec.Record("observed", "expected")
_TRACKERS = codec.Record("precision", "shift")
_KNOTS = codec.Record("positions", "log_odds")


class AdaptiveLearner:
    """Follows a stream from the labels that `memory` starts with.

    Attributes:
        memory: the levels as of the last refit; newer labels are buffered until the next.
        fermi_dirac: the paper's fit on `memory`.
    """

    def __init__(self, learned: bool, window: int, memory: ScoreSketch, delay: int) -> None:
        energies = 2 if learned else 1
        self._learned = learned
        self._recent: list[ScoreSketch] = []
        self._totals, self._recent_totals = totals_of(memory), np.zeros((2, 2))
        self._ticks = 0.0  # since the last refit
        self._windows, self._clustering, self._drift = WindowStats(), Dispersion(), Dispersion()
        self._trackers = Trackers.initial(energies)
        self._candidates = CandidateWeights.initial(energies)
        self.memory, self.fermi_dirac = memory, FermiDirac.fit(memory)
        self._energies = self._fit_energies()
        self._serve(window, 0.0, delay)

    def learn_window(self, window: int, cohorts: Sequence[tuple[int, ScoreSketch]]) -> None:
        by_snapshot = defaultdict(list)
        for scored, sketch in cohorts:
            by_snapshot[max(self._candidates.snapshots.position_for(scored), 0)].append(sketch)
        parts = [_merged(sketches) for sketches in by_snapshot.values()]
        labels = _merged(parts)
        totals = totals_of(labels)
        self._buffer(labels)
        self._recent_totals += totals
        delays = sum(max(window - scored, 0) * sketch.rows for scored, sketch in cohorts)
        self._windows.add(labels.rows, delays)
        ticks, size = self._windows.ticks, labels.rows / self._windows.usual_rows
        self._ticks += ticks

        unit = row_weight(self._totals + self._recent_totals)
        bins = self._energies.bin([part.levels for part in parts], unit)
        self._candidates.learn(bins, list(by_snapshot), ticks, size, self._windows.delay)
        self._trackers.update(bins, self._energies.lines, ticks)
        update_clustering(self._clustering, bins, float(totals[1].sum()) / unit / unit)
        if self._refit_is_due():
            self._refit(unit)
        self._serve(window, self._windows.delay, window - min(scored for scored, _ in cohorts))

    @property
    def usual_rows(self) -> float | None:
        return self._windows.usual_rows if self._windows.rows else None

    def rewind(self, window: int) -> None:
        """Date any later updates just before `window`, and forget their delays."""
        if self._candidates.snapshots.windows[-1] >= window:
            self._candidates.rewind(window)
            self._windows = WindowStats()

    def curve(self) -> Curve:
        scaled = self._energies
        if self.memory.exact:
            seen = merged_levels([scaled.levels, *(sketch.levels for sketch in self._recent)])
            if seen.exact:
                log_odds = self._candidates.log_odds(scaled.energies)
                return Curve(seen.score, scaled.at_scores(log_odds, seen.score))
        scores, energies = scaled.outline
        return Curve(scores, self._candidates.log_odds(energies))

    def to_fields(self) -> codec.Fields:
        return _STATE.of(self) | {
            "pace": _WINDOW_STATS.of(self._windows),
            "clustering": _DISPERSION.of(self._clustering),
            "drift": _DISPERSION.of(self._drift),
            "trackers": _TRACKERS.of(self._trackers),
            "pool": self._candidates.to_fields(),
            "memory": self.memory.to_bytes(),
            "recent": [sketch.to_bytes() for sketch in self._recent],
            "fermi_dirac": self.fermi_dirac.to_dict(),
            "fits": [_KNOTS.of(fit) for fit in self._energies.fits],
        }

    @classmethod
    def from_fields(cls, fields: codec.Fields) -> Self:
        self = object.__new__(cls)
        _STATE.restore(self, fields)
        self._windows = WindowStats(**_WINDOW_STATS.arguments(fields["pace"]))
        self._clustering = Dispersion(**_DISPERSION.arguments(fields["clustering"]))
        self._drift = Dispersion(**_DISPERSION.arguments(fields["drift"]))
        self._trackers = Trackers(**_TRACKERS.arguments(fields["trackers"]))
        self._candidates = CandidateWeights.from_fields(fields["pool"])
        self.memory = ScoreSketch.from_bytes(fields["memory"])
        self._recent = [ScoreSketch.from_bytes(data) for data in fields["recent"]]
        self.fermi_dirac = FermiDirac.from_dict(fields["fermi_dirac"])
        fits = [Knots(**_KNOTS.arguments(fit)) for fit in fields["fits"]]
        self._energies = ScaledEnergies(self.memory.levels, fits)
        return self

    def _buffer(self, labels: ScoreSketch) -> None:
        self._recent.append(labels.copy())
        levels = sum(len(sketch.levels) for sketch in self._recent)
        if len(self._recent) > _MAX_BUFFERED or levels > _MAX_BUFFERED_LEVELS:
            self._recent = [ScoreSketch.merged(self._recent)]

    def _serve(self, window: int, mean_delay: float, longest_delay: int) -> None:
        prior = [1, _CAUTIOUS_PRIOR * self._clustering.ratio] if self._learned else [1.0]
        self._candidates.reweight(mean_delay, np.array(prior))
        lines = self._trackers.lines(self._energies.lines)
        self._candidates.snapshots.add(window, lines, now=window, delay=longest_delay)

    def _refit_is_due(self) -> bool:
        if self._ticks > _STALE_TICKS and self._candidates.lead[0, 0] < -_STALE_NATS:
            return True
        growth = _REFIT_GROWTH * min(self._drift.ratio, _MAX_GROWTH_FACTOR)
        return bool((self._recent_totals[0] > growth * self._totals[0]).any())

    def _share_to_keep(self, growth: float, unit: float) -> float:
        """All of the memory if nothing drifts, and as little as allowed after a gross change."""
        rarer_rows = max(self._totals[0].min() / unit, _MIN_CLASS_ROWS)
        least = min(max(growth * _MIN_TICKS / self._ticks, _MIN_CLASS_ROWS / rarer_rows), 1.0)
        drift = self._drift.ratio
        turnover = _MAX_TURNOVER * growth * (1 - 1 / drift)
        severity = ((drift - 1) / (MAX_DISPERSION - 1)) ** 2
        return float(max(least**severity / (1 + turnover), least))

    def _refit(self, unit: float) -> None:
        """Move the recent labels into the memory, which fades as far as drift calls for."""
        old, recent = self._energies, _merged(self._recent)
        growth = self._recent_totals[0].sum() / self._totals[0].sum()
        update_drift(self._drift, old.lines[0], old.bin([recent.levels], unit), growth)
        kept = self._share_to_keep(growth, unit)
        self.memory = self.memory.copy()
        self.memory.scale(kept, kept)
        self.memory.merge(recent)
        self._totals = kept * self._totals + self._recent_totals
        self._recent, self._recent_totals, self._ticks = [], np.zeros((2, 2)), 0.0
        self.fermi_dirac = FermiDirac.fit(self.memory, self.fermi_dirac)
        self._energies = self._fit_energies()
        change = self._energies.change_from(old)
        self._trackers.rebase(change)
        self._candidates.rebase(change)

    def _fit_energies(self) -> ScaledEnergies:
        """The paper's energy; or a detailed one, and a cautious one that counts fewer rows."""
        levels = self.memory.levels
        if not self._learned:
            return ScaledEnergies(levels, [rank_energy(levels, self.fermi_dirac)])
        unit = row_weight(self._totals)
        detailed = cautious = learned_energy(levels, unit)
        dispersion = max(self._clustering.ratio, self._drift.ratio)
        if dispersion > _MIN_CAUTIOUS_DISPERSION:
            cautious = learned_energy(levels, unit * dispersion)
        return ScaledEnergies(levels, [detailed, cautious])


def _merged(sketches: Sequence[ScoreSketch]) -> ScoreSketch:
    return sketches[0] if len(sketches) == 1 else ScoreSketch.merged(sketches)
