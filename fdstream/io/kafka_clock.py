"""The watermark of a Kafka topic, from the times of its messages."""

from dataclasses import dataclass, field

import numpy as np

from fdstream._base.durations import SECOND
from fdstream.io import idle_timeout
from fdstream.streaming.rules import NEVER
from fdstream.streaming.watermark import RowWatermark
from fdstream.streaming.wrong_times import TOLERANCE

IDLE = SECOND
"""A live partition that is read to its end, and quiet for this long, holds nothing back."""


def _row_watermark() -> RowWatermark:
    return RowWatermark(step=SECOND, disorder=TOLERANCE, lateness=TOLERANCE)


@dataclass
class Partition:
    heard: int
    """The wall clock at its last message."""
    at_end: bool = False
    caught_up_once: bool = False
    last: int | None = None
    """The time of its last message."""
    watermark: RowWatermark = field(default_factory=_row_watermark)

    @property
    def reached(self) -> int | None:
        return None if self.watermark.value == NEVER else min(self.watermark.value, self.heard)

    def observe(self, times: list[int], now: int) -> None:
        self.watermark.see(np.array(times, np.int64), now)
        self.last, self.heard = times[-1], now

    def extrapolated(self, now: int) -> int | None:
        """The last message's time, plus the wall-clock time that has passed since.

        On a live topic this follows the wall clock. Jumping to the wall clock instead would make
        the rest of a replay late whenever its producer paused.
        """
        latest = self.watermark.final()
        if self.last is not None and abs(self.last - self.heard) <= TOLERANCE:
            latest = max(latest, self.last)
        return None if latest == NEVER else min(latest, self.heard) + now - self.heard - IDLE


def busy(partitions: list[Partition], now: int) -> list[Partition]:
    """Those that are not read to their end, or that may only have paused."""
    # If even the newest message was old when it came, a producer may be replaying. But what the
    # topic held at the start is old in any case, and rows would pile up behind an ended partition.
    ages = [each.heard - each.last for each in partitions if each.last is not None]
    age = min(ages, default=0) if all(each.caught_up_once for each in partitions) else 0
    pause = idle_timeout.idle_timeout_after(age, IDLE)
    return [each for each in partitions if not each.at_end or now - each.heard < pause]


def estimate(partitions: list[Partition], now: int) -> int | None:
    """The time of the slowest busy partition. None until each of those has shown its time."""
    if times := [partition.reached for partition in busy(partitions, now)]:
        return None if None in times else min(time for time in times if time is not None)
    times = [partition.extrapolated(now) for partition in partitions]
    return max((time for time in times if time is not None), default=None)
