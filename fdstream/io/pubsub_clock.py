"""The watermark of a Pub/Sub subscription, which is unordered and reports no backlog."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from fdstream._base.durations import SECOND
from fdstream.io import idle_timeout

LATELY = 5 * SECOND
"""How long a new message holds the watermark back. An old one holds it for longer."""


class _Hold(NamedTuple):
    time: int
    until: int


class Clock:
    """The oldest publish time of recent deliveries. With none, time advances from the newest."""

    def __init__(self, now: int, watermark: int | None = None) -> None:
        self.watermark = watermark
        self.elapsed = 0
        """The time for which the service has answered polls. Every wait is measured on this."""
        self._last_poll, self._last_delivery = now, 0
        self._newest: int | None = None
        self._holds: deque[_Hold] = deque()  # in order of time
        self._frozen_until = idle_timeout.LONGEST
        if watermark is not None:  # what a killed job had leased is delivered after the rest
            self._observe([watermark], now)

    @property
    def is_idle(self) -> bool:
        return not self._holds and self.elapsed >= self._frozen_until

    def advance(self, times: Sequence[int], now: int, reachable: bool = True) -> None:
        """After a poll that delivered messages with these times."""
        if reachable:
            self.elapsed += max(0, min(now - self._last_poll, LATELY))
        else:
            self._frozen_until = self.elapsed + idle_timeout.LONGEST
        self._last_poll = now
        if times:
            self._observe(times, now)
        while self._holds and self._holds[0].until <= self.elapsed:
            self._holds.popleft()
        if self._newest is not None and self.elapsed >= self._frozen_until:
            extrapolated = min(self._newest + self.elapsed - self._last_delivery, now) - LATELY
            estimate = self._holds[0].time if self._holds else extrapolated
            self.watermark = max(estimate, self.watermark or estimate)

    def _observe(self, times: Sequence[int], now: int) -> None:
        oldest = min(times)
        wait = idle_timeout.idle_timeout_after(now - oldest, LATELY)
        # The first messages of a backlog need not be its oldest.
        if self._newest is None or (wait > LATELY and not self._holds):
            self._frozen_until = self.elapsed + wait
        while self._holds and self._holds[-1].time >= oldest:
            self._holds.pop()
        self._holds.append(_Hold(oldest, self.elapsed + wait))
        self._newest, self._last_delivery = max(max(times), self._newest or oldest), self.elapsed
