"""Telling a join that has failed from one that has few labels for its scores.

Matching little is no proof: scores can be sampled, and labels can belong to scores of other runs.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from fdstream._base.durations import HOUR, format_duration, to_datetime
from fdstream._base.errors import InputError
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.id_sample import IdSample
from fdstream.streaming.time_histogram import TimeHistogram
from fdstream.streaming.undated import are_undated, find_ids

# How many rows each side needs. If scores are sampled at 1%, MANY labels all miss them once in
# 20,000 runs.
FEW, SOME, MANY = 20, 100, 1000
# Scores that pause for longer than this may lack a file.
_LONGEST_PAUSE = 3 * HOUR // 2
_DOUBT = "few of the new labels, or none, joined a score"
_ADVICE = (
    "Unless these labels are for other scores, check that both inputs have the same ids, "
    "written alike"
)
_AND_TIMES = "and times within the horizon"


@dataclass(frozen=True)
class JoinStats:
    """How the labels of a bounded input meet its scores and the save's. Mergeable over ids."""

    scores: TimeHistogram = field(default_factory=TimeHistogram)
    labels: TimeHistogram = field(default_factory=TimeHistogram)
    found: int = 0
    """Ids that both a label and a score have."""
    matched: int = 0
    """Those with a label within the horizon of the score."""
    mistimed: tuple[tuple[int, int, int], ...] = ()
    """An example of a label outside it: the digest, its time and its score's."""

    @classmethod
    def of(cls, labels: Events, scores: Events, settings: Settings) -> Self:
        """Both are sorted by id."""
        found, first = find_ids(labels, scores)
        mine, horizon = labels[found], settings.horizon_us or 0
        assert mine.digests is not None and scores.digests is not None
        earliest = scores.time[first]
        latest = scores.time[np.searchsorted(scores.digests, mine.digests, side="right") - 1]
        times = mine.time if mine.label_time is None else np.maximum(mine.label_time, earliest)
        timely = (times >= earliest - horizon) & (times <= latest + horizon)
        arrivals = np.full(len(labels), rules.NEVER) if are_undated(labels) else labels.time
        return cls(
            TimeHistogram.of(scores.time),
            TimeHistogram.of(arrivals),
            int(np.count_nonzero(np.diff(first, prepend=-1))),
            int(np.count_nonzero(np.diff(first[timely], prepend=-1))),
            tuple(
                (int(mine.digests[at]), int(times[at]), int(earliest[at]))
                for at in np.flatnonzero(~timely)[:1]
            ),
        )

    @classmethod
    def merged(cls, parts: Iterable[Self]) -> Self:
        parts = list(parts)
        return cls(
            TimeHistogram.merged(part.scores for part in parts),
            TimeHistogram.merged(part.labels for part in parts),
            sum(part.found for part in parts),
            sum(part.matched for part in parts),
            tuple(sorted(each for part in parts for each in part.mistimed)[:1]),
        )

    @property
    def is_sound(self) -> bool:
        """Whether so much matches that even a sample of the ids leaves no doubt."""
        return self.matched >= max(FEW, self.most_matches(self.labels.total) / 2)

    def most_matches(self, labels: int) -> int:
        return min(labels, self.scores.total)

    def labels_near(self, margin: int) -> int:
        """Those that are at most this far from the scores' span, or have no time."""
        times, scores = self.labels.latest, self.scores.latest
        near = (times > scores[0] - HOUR - margin) & (times < scores[-1] + HOUR + margin)
        return int(self.labels.rows[near | (times == rules.NEVER)].sum())

    def labels_covered(self, horizon: int, from_start: bool = False) -> int:
        """Those with scores all through the horizon before them, or else `from_start` of all."""
        scores, hours = self.scores.latest, self.labels.latest // HOUR
        pauses = np.flatnonzero(np.diff(scores) > _LONGEST_PAUSE)
        starts, ends = scores[np.append(0, pauses + 1)], scores[np.append(pauses, -1)] // HOUR
        stretch = np.searchsorted(ends, hours).clip(max=len(ends) - 1)
        needed = np.where(from_start & (stretch == 0), 0, horizon)
        covered = (hours * HOUR - needed >= starts[stretch]) & (hours <= ends[stretch])
        return int(self.labels.rows[covered].sum())


@dataclass(frozen=True, kw_only=True)
class JoinCheck:
    settings: Settings
    stats: JoinStats
    score_ids: IdSample
    label_ids: IdSample
    has_state: bool
    """Whether the run begins from a save or makes one."""
    earlier_share: float
    """Of the save's recent labels, the share that matched."""

    def warnings(self) -> list[str]:
        """Raises InputError if the join has failed, and gives a warning if it may have."""
        stats = self.stats
        if stats.found >= FEW and stats.matched < stats.found / 100:
            fault = self._about_times()
            failed = stats.found >= max(SOME, stats.most_matches(stats.labels.total) / 10)
            failed &= self.earlier_share < 0.1  # in a join that works, these are only overdue
        elif stats.scores.total and self.score_ids.ids and self.label_ids.ids:
            fault = _about_ids(self.score_ids, self.label_ids, self.settings)
            failed = self._ids_are_unlike() or self._matches_were_certain()
            if not failed and not self._is_doubtful():
                return []
        else:
            return []
        if failed:
            raise InputError(f"the labels do not join the scores: {fault}")
        return [f"{_DOUBT}: {fault}"]

    def _ids_are_unlike(self) -> bool:
        stats, prefixes = self.stats, {self.score_ids.prefix, self.label_ids.prefix} - {None}
        most = stats.most_matches(stats.labels_near(self.settings.horizon_us or 0))
        if self.score_ids.difference(self.label_ids) >= 0.9:
            return most >= FEW and stats.matched < most / 100
        return most >= FEW and not stats.matched and len(prefixes) == 2

    def _matches_were_certain(self) -> bool:
        """Whether nothing matched, although the labels cannot all be for unseen scores."""
        stats, horizon = self.stats, self.settings.horizon_us or 0
        if stats.matched:
            return False
        if self.settings.undated_labels:  # with a state, they may be for the next run's scores
            is_whole = not self.has_state and np.ptp(stats.scores.latest) >= horizon
            covered = stats.labels.total if is_whole else 0
        else:
            covered = stats.labels_covered(horizon)
        expected = self.earlier_share * stats.labels_covered(horizon, from_start=True)
        needed = SOME if self.score_ids.lengths.isdisjoint(self.label_ids.lengths) else MANY
        return stats.most_matches(covered) >= needed or expected >= SOME / 2

    def _is_doubtful(self) -> bool:
        stats, most = self.stats, self.stats.most_matches(self.stats.labels.total)
        if self.score_ids.difference(self.label_ids, in_digits=True) >= 0.5:
            return stats.matched < most / 2
        if self.score_ids.difference(self.label_ids) >= 0.5:
            return stats.matched < most / 100
        most = stats.most_matches(stats.labels_near(0))
        return most >= FEW and stats.matched < most / MANY

    def _about_times(self) -> str:
        _, label, score = self.stats.mistimed[0]
        advice = "lengthen horizon, or check" if label > score else "check"
        return (
            "the ids match, but the labels are not within the horizon of "
            f"{format_duration(self.settings.horizon_us or 0)}. One is dated "
            f"{to_datetime(label):%Y-%m-%d %H:%M:%S} UTC and its score "
            f"{to_datetime(score):%Y-%m-%d %H:%M:%S} UTC; {advice} the unit and zone of the times"
        )


def live_warning(score_ids: IdSample, label_ids: IdSample, settings: Settings) -> str:
    """For a job that cannot stop. On a runner the ids are only digests, so there are no samples."""
    if score_ids.ids and label_ids.ids:
        return f"{_DOUBT}: {_about_ids(score_ids, label_ids, settings)}, {_AND_TIMES}"
    return f"{_DOUBT}. {_ADVICE}, {_AND_TIMES}"


def _about_ids(score_ids: IdSample, label_ids: IdSample, settings: Settings) -> str:
    return (
        f"a score's {settings.id} is {score_ids.example(label_ids)!r} and a label's is "
        f"{label_ids.example(score_ids)!r}. {_ADVICE}"
    )
