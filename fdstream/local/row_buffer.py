"""Rows that arrive over time: each waits, if it must, until its window's model is ready."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sortedcontainers import SortedDict

from fdstream._base.arrays import Ints
from fdstream.io.messages import Row
from fdstream.parse.events import Events
from fdstream.streaming import rules
from fdstream.streaming.engine import Engine
from fdstream.streaming.groups import by_window
from fdstream.streaming.predictions import Predictions


class _Piece(NamedTuple):
    numbers: Ints
    """Each row's place in the order of arrival."""
    events: Events


class RowBuffer:
    """Holds scored rows by window, and gives them back, served, as the clock allows."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._rows: dict[int, Row] = {}
        self._windows: SortedDict[int, list[_Piece]] = SortedDict()
        self._count = 0

    def __len__(self) -> int:
        return len(self._rows)

    def add(self, rows: Sequence[Row], events: Events) -> None:
        numbers = np.arange(self._count, self._count + len(rows))
        self._count += len(rows)
        self._rows.update(zip(numbers.tolist(), rows, strict=True))
        for window, chosen, part in by_window(events, self._engine.settings.window_us):
            self._windows.setdefault(window, []).append(_Piece(numbers[chosen], part))

    def release(
        self,
        clock: int,
        beyond: int = rules.FOREVER,
        look_ahead: bool = False,
        more: Events | None = None,
    ) -> list[Row]:
        """Advance to `clock`, serving the rows whose window has begun, in their order of arrival.

        The windows that start after `beyond` are served too, as `Engine.serve` describes.
        """
        engine, size, pieces, results = self._engine, self._engine.settings.window_us, [], []
        for window in list(self._windows.irange(maximum=max(clock, engine.clock) // size)):
            engine.advance(min(window * size, clock))
            pieces.append(_joined(self._windows.pop(window)))
            results.append(engine.serve(pieces[-1].events))
        engine.advance(clock)
        if early := list(self._windows.irange(minimum=beyond // size + 1)):
            pieces.append(_joined([piece for at in early for piece in self._windows.pop(at)]))
            results.append(engine.serve(pieces[-1].events, look_ahead, more))
        if not pieces:
            return []
        (numbers, events), served = _joined(pieces), Predictions.joined(results)
        engine.count(events, served)
        rows = served.onto_dicts([self._rows.pop(number) for number in numbers.tolist()])
        in_order = len(pieces) == 1 and len(early) <= 1
        return rows if in_order else [rows[at] for at in np.argsort(numbers).tolist()]

    def contents(self) -> tuple[list[Row], Events] | None:
        """What `add` needs to hold the same rows again."""
        if not self._windows:
            return None
        numbers, events = _joined([piece for each in self._windows.values() for piece in each])
        return list(self._rows.values()), events[np.argsort(numbers)]


def _joined(pieces: list[_Piece]) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    numbers, events = zip(*pieces, strict=True)
    return _Piece(np.concatenate(numbers), Events.joined(events))
