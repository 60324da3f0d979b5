"""The work on bounded input that needs all of an id's rows together, a bucket of ids at a time."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, NamedTuple

import numpy as np

from fdstream._base.external_sort import Columns, Cursor, Sorter
from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import rules, undated
from fdstream.streaming.join import bucket_of
from fdstream.streaming.join_check import JoinStats


class Bucket(NamedTuple):
    """Each is in any number of pieces."""

    scores: Sequence[Events]
    labels: Sequence[Events]
    saved_scores: Sequence[Events] = ()
    saved_labels: Sequence[Events] = ()
    """The undated ones that waited in the save."""

    def stats(self, settings: Settings) -> JoinStats:
        scores = _sorted_ids([*self.scores, *self.saved_scores])
        labels = undated.sorted_by_id(Events.joined(self.labels)) if self.labels else scores[:0]
        return JoinStats.of(labels, scores, settings)

    def date_labels(
        self, settings: Settings, clock: int, buckets: int, counts: Counter[str]
    ) -> tuple[list[Events], list[Events]]:
        """The undated labels that now have a time, and those that wait on past this `clock`."""
        if not (parts := [*self.labels, *self.saved_labels]):
            return [], []
        rest, dated, horizon = undated.sorted_by_id(Events.joined(parts)), [], settings.horizon_us
        for scores in (self.scores, self.saved_scores):  # a reused id means the newer event
            found, rest = undated.date_labels(rest, _sorted_ids(scores), horizon or 0)
            dated += found
        if clock != rules.NEVER:
            rest = rest.replace(time=np.minimum(rest.time, clock))
        oldest, most = clock - (horizon or 0) - settings.lateness_us, undated.MOST_WAITING
        rest = undated.distinct(rest, counts)
        return dated, [undated.still_waiting(rest, oldest, most // buckets, counts)]


def in_buckets(
    inputs: Sequence[Iterable[Events]], buckets: int, scratch: Callable[[], IO[bytes]]
) -> Iterator[Bucket]:
    """`inputs` are the fields of a `Bucket`, for all ids. They wait on disk."""
    cursors = []
    for pieces in inputs:
        sorter = Sorter("bucket", scratch())
        for events in pieces:
            sorter.add(events.columns() | {"bucket": bucket_of(events, buckets)})
        cursors.append(Cursor(iter(sorter), "bucket"))
    for bucket in range(buckets):
        yield Bucket(*(list(map(_events, cursor.before(bucket + 1))) for cursor in cursors))


def ids_of(scores: Events) -> Events:
    return Events(time=scores.time, digests=scores.digests)


def up_to(digest: int, pieces: Iterable[Events]) -> Iterator[Events]:
    """A sample of the rows, which has the same ids in every input."""
    for events in pieces:
        assert events.digests is not None
        yield events[np.flatnonzero(events.digests <= np.uint64(digest))]


def _events(columns: Columns) -> Events:
    return Events.from_fields({name: columns[name] for name in columns.keys() - {"bucket"}})


def _sorted_ids(scores: Sequence[Events]) -> Events:
    none = Events(time=np.zeros(0, np.int64), digests=np.zeros(0, np.uint64))
    return undated.sorted_by_id(Events.joined([none, *map(ids_of, scores)]))
