"""What a learner served in past windows, kept in bounded space for labels that arrive late."""

from bisect import bisect_left
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


@dataclass
class Snapshots(Generic[T]):
    """A late label must evaluate what was served when its row was scored.

    Evaluating the present state would favour short memories, which a delay makes useless.

    Attributes:
        limit: the most that are kept. Beyond it, the older ones lie further apart.
        windows: ascending; each value served from the end of its window until the next one.
        longest_delay: of any label so far, in windows. Older snapshots are not needed.
    """

    limit: int
    windows: list[int] = field(default_factory=list)
    values: list[T] = field(default_factory=list)
    longest_delay: int = 0

    def position_for(self, score_window: int) -> int:
        """The position of the snapshot that served this window, or -1 if none is kept."""
        return bisect_left(self.windows, score_window) - 1

    def add(self, window: int, value: T, now: int, delay: int) -> None:
        """Keep a value and note a label's delay; drop what no label after `now` can need."""
        self.windows.append(window)
        self.values.append(value)
        self.longest_delay = max(self.longest_delay, delay)
        first = max(self.position_for(now + 1 - self.longest_delay), 0)
        del self.windows[:first], self.values[:first]
        if len(self.windows) > self.limit:
            # Drop the one whose neighbours are closest in age, on a log scale.
            ages = np.log(np.maximum(now - np.array(self.windows), 1))
            dropped = 1 + int((ages[:-2] - ages[2:]).argmin())
            del self.windows[dropped], self.values[dropped]

    def rewind(self, window: int) -> None:
        """Keep the snapshots that served before `window`, and no delay that goes back further."""
        count = bisect_left(self.windows, window - 1)
        del self.windows[count:], self.values[count:]
        self.longest_delay = min(self.longest_delay, window - 1 - self.windows[0]) if count else 0
