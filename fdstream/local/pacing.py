"""Keeping a live job's scores and labels in step: which to read, and how far the clock may go."""

import logging
from collections import Counter

from fdstream.io.messages import wall_clock
from fdstream.local.live_input import LiveInput
from fdstream.settings import Settings
from fdstream.streaming import rules
from fdstream.streaming.wrong_times import TOLERANCE

_LOG = logging.getLogger(__name__)


class Pacing:
    def __init__(
        self, scores: LiveInput, labels: LiveInput | None, settings: Settings, counts: Counter[str]
    ) -> None:
        self._scores, self._labels, self._settings, self._counts = scores, labels, settings, counts
        self._goes_without_labels = False

    @property
    def labels_are_busy(self) -> bool:
        return self._labels is not None and self._labels.is_busy

    @property
    def ended(self) -> bool:
        return self._scores.ended and not self.labels_are_busy

    def wants_labels(self) -> bool:
        labels = self._labels
        return labels is not None and not labels.ended and not _is_ahead(labels, self._scores)

    def wants_scores(self) -> bool:
        scores, labels = self._scores, self._labels
        is_held_back = labels is not None and self._settings.wait and _is_ahead(scores, labels)
        return not scores.ended and not is_held_back

    def clock(self) -> int:
        watermark, labels = self._scores.watermark, self._labels
        if labels is not None and labels.watermark < watermark and self._waits_for(labels):
            watermark = labels.watermark
        return max(watermark - self._settings.lag_us, rules.NEVER)

    def _waits_for(self, labels: LiveInput) -> bool:
        # An idle broker has nothing more for now, but may yet have for a replay's old times. A
        # pipe or a folder may only be slow.
        is_current = self._scores.watermark > wall_clock() - TOLERANCE
        patient = self._settings.wait or labels.is_broker
        if labels.ended or (labels.idle and is_current if patient else labels.caught_up):
            return False
        if labels.has_paused and not self._goes_without_labels:
            self._counts["label_source_pauses"] += 1
            if self._counts["label_source_pauses"] == 1:
                _LOG.warning(
                    "no label has come for %d s, so scores go on with the last model",
                    rules.LABEL_WAIT_SECONDS,
                )
        self._goes_without_labels = labels.has_paused
        return not self._goes_without_labels


def _is_ahead(one: LiveInput, other: LiveInput) -> bool:
    """While catching up, the stream that is behind reads alone, so that little has to be held."""
    if one.is_undated or other.is_undated:  # any of those labels may be for the next score
        return other.is_busy and other.is_undated
    return other.is_busy and one.watermark > other.watermark > rules.NEVER
