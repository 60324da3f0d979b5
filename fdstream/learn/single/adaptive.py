"""Learning with `half_life="auto"`: slow energies, fast trackers, and a pool of them all."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from fdstream.curve import Curve
from fdstream.learn.single.basis import Basis
from fdstream.learn.single.candidates import Candidates
from fdstream.learn.single.energy import Knots, learned_energy, rank_energy
from fdstream.learn.single.gauges import (
    MAX_DISPERSION,
    Dispersion,
    Pace,
    gauge_clustering,
    gauge_drift,
)
from fdstream.learn.single.trackers import Trackers
from fdstream.learn.totals import row_weight, totals_of
from fdstream.model.fermi_dirac import FermiDirac
from fdstream.sketch import ScoreSketch
from fdstream.sketch.levels import merged_levels

# The energies are refitted when a class has grown by this share. It is not round, so that whole
# numbers of rows never meet it exactly.
_GROWTH = 0.10371
# Under drift the trackers do most of the work, so refits may wait this many times longer. But a
# memory that trails the pool by so many nats is refitted every so many ticks, however large it is.
_MAX_LAZINESS = 2.0
_STALE_NATS, _STALE_TICKS = 20.0, 7.9
# Recent labels are merged only when they hold more sketches or levels than this, which is quicker.
_MAX_WAITING, _MAX_WAITING_LEVELS = 4, 8500
# Under drift the memory loses up to this much weight for each unit that it gains, but it keeps
# the weight of so many ticks, and so many rows of the rarer class.
_MAX_TURNOVER = 1.5
_MIN_TICKS = 40.0
_MIN_CLASS_ROWS = 100.0
# The cautious energy's prior weight beside the detailed one's, where rows are independent.
_CAUTIOUS_PRIOR = 0.3
# Below this dispersion the cautious energy would hardly differ, so it is not fitted.
_NOTABLE_DISPERSION = 2.0


class Adaptive:
    """Follows a stream from the labels that `memory` starts with.

    Attributes:
        memory: the levels as of the last refit; newer labels are set aside until the next.
        fermi_dirac: the paper's fit on `memory`.
    """

    def __init__(self, learned: bool, window: int, memory: ScoreSketch, delay: int) -> None:
        energies = 2 if learned else 1
        self._learned = learned
        self._recent: list[ScoreSketch] = []
        self._totals, self._recent_totals = totals_of(memory), np.zeros((2, 2))
        self._ticks = 0.0  # since the last refit
        self._pace, self._clustering, self._drift = Pace(), Dispersion(), Dispersion()
        self._trackers, self._pool = Trackers.blank(energies), Candidates.blank(energies)
        self.memory, self.fermi_dirac = memory, FermiDirac.fit(memory)
        self._basis = self._fit_basis()
        self._publish(window, 0.0, delay)

    def learn_window(self, window: int, cohorts: Sequence[tuple[int, ScoreSketch]]) -> None:
        by_snapshot = defaultdict(list)
        for scored, sketch in cohorts:
            by_snapshot[self._pool.snapshot_for(scored)].append(sketch)
        parts = [_merged(sketches) for sketches in by_snapshot.values()]
        labels = _merged(parts)
        totals = totals_of(labels)
        self._set_aside(labels)
        self._recent_totals += totals
        delays = sum(max(window - scored, 0) * sketch.rows for scored, sketch in cohorts)
        self._pace.add(labels.rows, delays)
        ticks, size = self._pace.ticks, labels.rows / self._pace.usual_rows
        self._ticks += ticks

        unit = row_weight(self._totals + self._recent_totals)
        bins = self._basis.bin([part.levels for part in parts], unit)
        self._pool.judge(bins, list(by_snapshot), ticks, size, self._pace.delay)
        self._trackers.update(bins, self._basis.lines, ticks)
        gauge_clustering(self._clustering, bins, float(totals[1].sum()) / unit / unit)
        if self._refit_is_due():
            self._refit(unit)
        self._publish(window, self._pace.delay, window - min(scored for scored, _ in cohorts))

    @property
    def usual_rows(self) -> float | None:
        return self._pace.usual_rows if self._pace.rows else None

    def rewind(self, window: int) -> None:
        """Take any later folds to have happened just before `window`, and forget their delays."""
        if self._pool.windows[-1] >= window:
            self._pool.rewind(window)
            self._pace = Pace()

    def curve(self) -> Curve:
        basis = self._basis
        if self.memory.exact:
            seen = merged_levels([basis.levels, *(sketch.levels for sketch in self._recent)])
            if seen.exact:
                log_odds = self._pool.log_odds(basis.energies)
                return Curve(seen.score, basis.read(log_odds, seen.score))
        scores, energies = basis.outline
        return Curve(scores, self._pool.log_odds(energies))

    def to_dict(self) -> dict[str, Any]:
        """The state, for `codec.pack`."""
        return {
            **{name: getattr(self, f"_{name}") for name in _PLAIN},
            **{name: vars(getattr(self, f"_{name}")) for name in _PARTS},
            "memory": self.memory.to_bytes(),
            "recent": [sketch.to_bytes() for sketch in self._recent],
            "fermi_dirac": self.fermi_dirac.to_dict(),
            "fits": [vars(fit) for fit in self._basis.fits],
        }

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Adaptive":
        self = object.__new__(cls)
        vars(self).update({f"_{name}": fields[name] for name in _PLAIN})
        vars(self).update({f"_{name}": kind(**fields[name]) for name, kind in _PARTS.items()})
        self.memory = ScoreSketch.from_bytes(fields["memory"])
        self._recent = [ScoreSketch.from_bytes(data) for data in fields["recent"]]
        self.fermi_dirac = FermiDirac.from_dict(fields["fermi_dirac"])
        self._basis = Basis(self.memory.levels, [Knots(**fit) for fit in fields["fits"]])
        return self

    def _set_aside(self, labels: ScoreSketch) -> None:
        self._recent.append(labels.copy())
        levels = sum(len(sketch.levels) for sketch in self._recent)
        if len(self._recent) > _MAX_WAITING or levels > _MAX_WAITING_LEVELS:
            self._recent = [ScoreSketch.merged(self._recent)]

    def _publish(self, window: int, mean_delay: float, longest_delay: int) -> None:
        favour = [1, _CAUTIOUS_PRIOR * self._clustering.ratio] if self._learned else [1.0]
        self._pool.weigh(mean_delay, np.array(favour))
        self._pool.record(window, self._trackers.lines(self._basis.lines), longest_delay)

    def _refit_is_due(self) -> bool:
        if self._ticks > _STALE_TICKS and self._pool.lead[0, 0] < -_STALE_NATS:
            return True
        growth = _GROWTH * min(self._drift.ratio, _MAX_LAZINESS)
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
        old, recent = self._basis, _merged(self._recent)
        growth = self._recent_totals[0].sum() / self._totals[0].sum()
        gauge_drift(self._drift, old.lines[0], old.bin([recent.levels], unit), growth)
        kept = self._share_to_keep(growth, unit)
        self.memory = self.memory.copy()
        self.memory.scale(kept, kept)
        self.memory.merge(recent)
        self._totals = kept * self._totals + self._recent_totals
        self._recent, self._recent_totals, self._ticks = [], np.zeros((2, 2)), 0.0
        self.fermi_dirac = FermiDirac.fit(self.memory, self.fermi_dirac)
        self._basis = self._fit_basis()
        translation = self._basis.translation_from(old)
        self._trackers.translate(translation)
        self._pool.translate(translation)

    def _fit_basis(self) -> Basis:
        """The paper's energy; or a detailed one, and a cautious one that counts fewer rows."""
        levels = self.memory.levels
        if not self._learned:
            return Basis(levels, [rank_energy(levels, self.fermi_dirac)])
        unit = row_weight(self._totals)
        detailed = cautious = learned_energy(levels, unit)
        dispersion = max(self._clustering.ratio, self._drift.ratio)
        if dispersion > _NOTABLE_DISPERSION:
            cautious = learned_energy(levels, unit * dispersion)
        return Basis(levels, [detailed, cautious])


_PLAIN = ("learned", "totals", "recent_totals", "ticks")
_PARTS = {
    "pace": Pace,
    "clustering": Dispersion,
    "drift": Dispersion,
    "trackers": Trackers,
    "pool": Candidates,
}


def _merged(sketches: Sequence[ScoreSketch]) -> ScoreSketch:
    return sketches[0] if len(sketches) == 1 else ScoreSketch.merged(sketches)
