"""A few hashes by which a stream of lines is recognised when it comes again."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b

Checkpoints = dict[int, str]
"""For some numbers of lines, in rising order, the hash of that many lines from the start."""

PROOF = 16
"""Two streams that share fewer lines than this may only have the same banner or first rows."""


class RunningHash:
    """Hashes lines as they pass, and keeps a bounded number of checkpoints.

    They are after each of the first `dense` lines, at each power of two, at no more than `spread`
    even steps, and after each of the last two lines (the last may prove to have been cut short).

    >>> running = RunningHash(dense=3, spread=4)
    >>> running.add([b"line"] * 100)
    >>> list(running.checkpoints)
    [1, 2, 3, 4, 8, 16, 32, 64, 96, 99, 100]
    """

    def __init__(self, dense: int, spread: int, seed: bytes = b"") -> None:
        self._dense, self._spread = dense, spread
        self._hash = blake2b(seed, digest_size=8)
        self.count = 0
        self.checkpoints: Checkpoints = {}

    def add(self, lines: Sequence[bytes]) -> None:
        if not lines:
            return
        start, end = self.count, self.count + len(lines)
        step = 1 << (end // self._spread).bit_length()
        stops = {*range(self._dense + 1), *range(0, end, step), end - 1, end}
        stops.update(1 << power for power in range(end.bit_length()))
        self.checkpoints = {at: digest for at, digest in self.checkpoints.items() if at in stops}
        for stop in sorted(stop for stop in stops if start < stop <= end):
            self._hash.update(b"\n".join([*lines[self.count - start : stop - start], b""]))
            self.count, self.checkpoints[stop] = stop, self._hash.hexdigest()

    def digest_with(self, line: bytes) -> str:
        """The hash that one more line would give."""
        longer = self._hash.copy()
        longer.update(line + b"\n")
        return longer.hexdigest()


def to_json(checkpoints: Checkpoints) -> dict[str, str]:
    return {str(count): digest for count, digest in checkpoints.items()}


def from_json(stored: Mapping[str, str]) -> Checkpoints:
    return dict(sorted((int(count), digest) for count, digest in stored.items()))
