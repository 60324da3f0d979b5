"""Reads the events of a bounded input, as often as the report or a backtest needs them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from fdstream._base.errors import InputError
from fdstream.parse.events import Events
from fdstream.parse.negative_labels import NegativeTracker
from fdstream.parse.rows import needed_columns, parse
from fdstream.parse.time_formats import Batches, infer_time_format
from fdstream.settings import Settings


class EventReader:
    """`batches(columns)` must read those columns afresh. The counts are of the latest pass."""

    def __init__(self, batches: Batches, settings: Settings) -> None:
        self._batches = batches
        self.settings = infer_time_format(settings, batches)
        self.rows = 0
        self.rejected: Counter[str] = Counter()

    def events(self, fields: Collection[str]) -> Iterator[Events]:
        self.rows, self.rejected = 0, Counter()
        tracker = NegativeTracker()
        for batch in self._batches(needed_columns(self.settings, fields)):
            parsed = parse(batch, self.settings, wanted=fields, tracker=tracker)
            self.rows += batch.num_rows
            self.rejected.update(reason for _, reason in parsed.rejected)
            if len(parsed.events):
                yield parsed.events
        if not self.rows:
            raise InputError("the input has no rows")
        if self.rejected.total() == self.rows:
            reason = self.rejected.most_common(1)[0][0]
            raise InputError(f"every row was rejected, most often because {reason}")


def timed_if_possible(settings: Settings, has_column: Callable[[str], bool]) -> Settings:
    """Go without times if no column was named for them and the usual one is not there."""
    if settings.timestamp == Settings.timestamp and not has_column(str(settings.timestamp)):
        return replace(settings, timestamp=None)
    return settings
