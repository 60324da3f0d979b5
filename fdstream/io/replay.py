"""A pipe has no offsets, so a log that is sent again is recognised by its content."""

from collections import deque

from fdstream.io.checkpoints import PROOF, Checkpoints, RunningHash

_DENSE = 2 * PROOF
_SPREAD = 256  # so less than 1% of a long log is held at a time


class ReplayFilter:
    """Drops the lines that an earlier run read.

    Lines are held until the next saved checkpoint. If it matches they are dropped, and if not,
    they and all later lines pass.
    """

    def __init__(self, saved: Checkpoints) -> None:
        self._saved = saved
        self._running = RunningHash(_DENSE, _SPREAD)
        # One line may be a banner, with which every stream starts.
        self._ahead = deque(saved if len(saved) > 1 else ())
        self._proof = min(PROOF, max(saved, default=0))
        self._held: list[bytes] = []

    @property
    def checkpoints(self) -> Checkpoints:
        """Those to save. Until a replay has ended, the old ones reach further."""
        return self._saved if self._ahead or not self._running.count else self._running.checkpoints

    def filter(self, lines: list[bytes]) -> tuple[list[bytes], int]:
        """The lines that are now known to be new, and how many were dropped."""
        dropped, running = 0, self._running
        while lines and self._ahead:
            wanted = self._ahead[0] - running.count
            compared, lines = lines[:wanted], lines[wanted:]
            running.add(compared)
            self._held += compared
            if len(compared) < wanted:
                break
            count = self._ahead.popleft()
            if running.checkpoints[count] != self._saved[count]:
                self._ahead.clear()
            elif count >= self._proof:
                dropped += len(self.release())
        running.add(lines)
        return ([] if self._ahead else self.release() + lines), dropped

    def release(self) -> list[bytes]:
        """Give up the lines that are held."""
        held, self._held = self._held, []
        return held
