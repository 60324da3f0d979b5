"""Which keys have work when each window closes, so that idle keys cost nothing."""

from sortedcontainers import SortedDict


class Alarms:
    def __init__(self) -> None:
        self._keys: SortedDict[int, set[str]] = SortedDict()

    def add(self, key: str, window: int | None) -> None:
        if window is not None:
            self._keys.setdefault(window, set()).add(key)

    def pop_before(self, window: int) -> list[str]:
        due: set[str] = set()
        while self._keys and self._keys.peekitem(0)[0] < window:
            due |= self._keys.popitem(0)[1]
        return sorted(due)
