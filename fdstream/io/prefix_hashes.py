"""Hashes of a stream's first lines, by which a log with no offsets is recognised if it recurs."""

from collections import deque
from collections.abc import Mapping, Sequence
from hashlib import blake2b

PrefixHashes = dict[int, str]
"""For some numbers of lines, in rising order, the hash of that many lines from the start."""

MIN_SHARED_LINES = 16
"""Two streams that share fewer lines than this may only have the same banner or first rows."""

_DENSE = 2 * MIN_SHARED_LINES
_SPREAD = 256  # so less than 1% of a long log is held at a time


class PrefixHasher:
    """Hashes lines as they pass, and keeps the hashes of a bounded number of prefixes.

    Those end after each of the first `dense` lines, at each power of two, at up to `spread`
    even steps, and after each of the last two lines (the last may prove to have been cut short).

    >>> hasher = PrefixHasher(dense=3, spread=4)
    >>> hasher.add([b"line"] * 100)
    >>> list(hasher.hashes)
    [1, 2, 3, 4, 8, 16, 32, 64, 96, 99, 100]
    """

    def __init__(self, dense: int, spread: int, seed: bytes = b"") -> None:
        self._dense, self._spread = dense, spread
        self._hash = blake2b(seed, digest_size=8)
        self.count = 0
        self.hashes: PrefixHashes = {}

    def add(self, lines: Sequence[bytes]) -> None:
        if not lines:
            return
        start, end = self.count, self.count + len(lines)
        step = 1 << (end // self._spread).bit_length()
        stops = {*range(self._dense + 1), *range(0, end, step), end - 1, end}
        stops.update(1 << power for power in range(end.bit_length()))
        self.hashes = {at: digest for at, digest in self.hashes.items() if at in stops}
        for stop in sorted(stop for stop in stops if start < stop <= end):
            self._hash.update(b"\n".join([*lines[self.count - start : stop - start], b""]))
            self.count, self.hashes[stop] = stop, self._hash.hexdigest()

    def digest_with(self, line: bytes) -> str:
        """The hash that one more line would give."""
        longer = self._hash.copy()
        longer.update(line + b"\n")
        return longer.hexdigest()


def to_json(hashes: PrefixHashes) -> dict[str, str]:
    return {str(count): digest for count, digest in hashes.items()}


def from_json(stored: Mapping[str, str]) -> PrefixHashes:
    return dict(sorted((int(count), digest) for count, digest in stored.items()))


class ReplayFilter:
    """Drops the lines that an earlier run read.

    Lines are held until they complete the next saved prefix. If its hash matches they are dropped,
    and if not, they and all later lines pass.
    """

    def __init__(self, saved: PrefixHashes) -> None:
        self._saved = saved
        self._hasher = PrefixHasher(_DENSE, _SPREAD)
        # One line may be a banner, with which every stream starts.
        self._unmatched = deque(saved if len(saved) > 1 else ())
        self._min_shared = min(MIN_SHARED_LINES, max(saved, default=0))
        self._held: list[bytes] = []

    @property
    def hashes(self) -> PrefixHashes:
        """Those to save. Until a replay has ended, the old ones reach further."""
        return self._saved if self._unmatched or not self._hasher.count else self._hasher.hashes

    def filter(self, lines: list[bytes]) -> tuple[list[bytes], int]:
        """The lines that are now known to be new, and how many were dropped."""
        dropped, hasher = 0, self._hasher
        while lines and self._unmatched:
            wanted = self._unmatched[0] - hasher.count
            compared, lines = lines[:wanted], lines[wanted:]
            hasher.add(compared)
            self._held += compared
            if len(compared) < wanted:
                break
            count = self._unmatched.popleft()
            if hasher.hashes[count] != self._saved[count]:
                self._unmatched.clear()
            elif count >= self._min_shared:
                dropped += len(self.release())
        hasher.add(lines)
        return ([] if self._unmatched else self.release() + lines), dropped

    def release(self) -> list[bytes]:
        """Give up the lines that are held."""
        held, self._held = self._held, []
        return held
