"""The watermark of a Kafka topic, from the times of its messages."""

from dataclasses import dataclass

from fdstream.durations import SECOND
from fdstream.io import pauses

IDLE = SECOND
"""A live partition that is read to its end, and quiet for this long, holds nothing back."""


@dataclass
class Partition:
    heard: int
    """The wall clock at its last message."""
    at_end: bool = False
    caught_up_once: bool = False
    last: int | None = None
    """The time of its last message."""
    reached: int | None = None
    """The latest time that two messages in a row have reached; one alone may be absurd."""

    def observe(self, time: int, now: int) -> None:
        if self.last is not None:
            confirmed = min(time, self.last, now)
            if self.reached is None or confirmed > self.reached:
                self.reached = confirmed
        self.last, self.heard, self.at_end = time, now, False

    def coasted(self, now: int) -> int | None:
        """How far time has come if it has gone on passing since the last message.

        On a live topic this follows the wall clock. Jumping to the wall clock instead would make
        the rest of a replay late whenever its producer paused.
        """
        is_plausible = self.last is not None and self.last <= self.heard
        times = [self.reached, self.last if is_plausible else None]
        latest = max((time for time in times if time is not None), default=None)
        return None if latest is None else latest + now - self.heard - IDLE


def busy(partitions: list[Partition], now: int) -> list[Partition]:
    """Those that are not read to their end, or that may only have paused."""
    # If even the newest message was old when it came, a producer may be replaying. But what the
    # topic held at the start is old in any case, and rows would pile up behind an ended partition.
    ages = [each.heard - each.last for each in partitions if each.last is not None]
    age = min(ages, default=0) if all(each.caught_up_once for each in partitions) else 0
    pause = pauses.longest_after(age, IDLE)
    return [each for each in partitions if not each.at_end or now - each.heard < pause]


def estimate(partitions: list[Partition], now: int) -> int | None:
    """The time of the slowest busy partition. None until each of those has shown its time."""
    if times := [partition.reached for partition in busy(partitions, now)]:
        return None if None in times else min(time for time in times if time is not None)
    coasted = (partition.coasted(now) for partition in partitions)
    return max((time for time in coasted if time is not None), default=None)
