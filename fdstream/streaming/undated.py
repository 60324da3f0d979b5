"""Labels that are known `label_delay` after their scores, so have no time until they find them.

Such a label's `label_time` is the time that it states, or `NEVER`. Its `time` is when it was
delivered, which only limits its wait for a score; or `FOREVER` if that is not known.
"""

from collections import Counter

import numpy as np

from fdstream._base.arrays import Flags, Ints
from fdstream.parse.events import Events
from fdstream.streaming import rules

MOST_WAITING = 4_000_000
"""Labels that wait for a score. A file of all the labels so far brings more of them every night."""


def are_undated(labels: Events) -> bool:
    return labels.label_time is not None


def sorted_by_id(events: Events) -> Events:
    """The rows by digest, and then by time."""
    assert events.digests is not None
    events = events[np.argsort(events.digests)]
    assert events.digests is not None
    has_twins = (events.digests[1:] == events.digests[:-1]).any()
    return events[np.lexsort((events.time, events.digests))] if has_twins else events


def find_ids(rows: Events, among: Events) -> tuple[Flags, Ints]:
    """Which rows have their id `among` others that are sorted by id; and for those, its first."""
    assert rows.digests is not None and among.digests is not None
    if not len(among):
        return np.zeros(len(rows), np.bool_), np.zeros(0, np.int64)
    first = np.searchsorted(among.digests, rows.digests).clip(max=len(among) - 1)
    found = among.digests[first] == rows.digests
    return found, first[found]


def date_labels(labels: Events, scores: Events, horizon: int) -> tuple[list[Events], Events]:
    """Labels dated at their scores, which are sorted by id; and the labels that have none here.

    The join adds the delay.
    """
    found, first = find_ids(labels, scores)
    if not len(first):
        return [], labels
    mine = labels[found]
    assert mine.labels is not None and mine.label_time is not None
    dated = [mine.replace(time=np.maximum(scores.time[first], mine.label_time), label_time=None)]
    # An id that comes again past the horizon is a new event, and has the label too. Each takes
    # only the most positive, or an id that is on every row would multiply the labels.
    again = scores[scores.time > scores.time[find_ids(scores, scores)[1]] + horizon]
    if len(again):
        timeless = mine[mine.label_time == rules.NEVER]
        assert timeless.labels is not None and timeless.digests is not None
        timeless = timeless[np.lexsort((-timeless.labels, timeless.digests))]
        has_label, label = find_ids(again, timeless)
        dated.append(timeless[label].replace(time=again.time[has_label], label_time=None))
    return dated, labels[~found]


def distinct(labels: Events, counts: Counter[str]) -> Events:
    """The latest delivery of each label, in the order of their digests."""
    assert labels.labels is not None and labels.label_time is not None
    assert labels.digests is not None
    columns = (labels.label_time, labels.labels, labels.digests)
    order = np.lexsort((labels.time, *columns))
    is_last = np.ones(len(labels), np.bool_)
    is_last[:-1] = np.any([each[order[1:]] != each[order[:-1]] for each in columns], axis=0)
    counts["labels_repeated"] += len(labels) - int(is_last.sum())
    return labels[order[is_last]]


def still_waiting(labels: Events, oldest: int, most: int, counts: Counter[str]) -> Events:
    """Of those that were delivered since `oldest`, the `most` recent."""
    kept = labels.time >= oldest
    if len(labels) > most:
        kept[np.argsort(labels.time, stable=True)[: len(labels) - most]] = False
    counts["labels_unmatched"] += len(labels) - int(kept.sum())
    return labels if kept.all() else labels[kept]
