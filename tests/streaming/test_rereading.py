"""Reading Kafka again from the time of a runner's save."""

from collections import Counter

import numpy as np
import pytest

from fdstream.parse.events import Events
from fdstream.settings import Settings
from fdstream.streaming import fingerprints
from fdstream.streaming.fingerprints import Fingerprints
from fdstream.streaming.reader import Reader
from fdstream.streaming.repeats import Repeats
from fdstream.streaming.save_builder import SaveBuilder
from fdstream.streaming.source_state import Rereading, SourceState

SETTINGS = Settings(window="10s", max_lag="2s")
AS_OF, LAG = 100 * 10**6, SETTINGS.lag_us


def is_new(saved, events, source_times):
    (read := Fingerprints(SETTINGS)).add(saved, "scores")
    save = SaveBuilder(None, SETTINGS).build(AS_OF, (), False).having_read(read, ())
    source = SourceState(source="kafka://broker/topic", rereading=Rereading(0, AS_OF, LAG))
    marked = Repeats(save, Reader.of_scores(SETTINGS), source).take(events, source_times, Counter())
    assert (np.isnan(marked.labels) == marked.uncounted).all()
    return ~marked.uncounted


def events_at(times, scores):
    return Events(time=np.array(times), scores=np.array(scores, float), labels=np.ones(len(times)))


@pytest.mark.parametrize("most_hashes", [10, 1 << 16])
def test_just_the_rows_that_arrived_after_the_save_are_new(most_hashes, monkeypatch):
    monkeypatch.setattr(fingerprints, "_MOST_HASHES", most_hashes)
    rng = np.random.default_rng(0)
    times = rng.integers(80 * 10**6, 110 * 10**6, 3000)
    sent = times + rng.choice([0, LAG, 5 * LAG], 3000)
    events, is_saved = events_at(times, rng.random(3000)), (times < AS_OF) & (sent < AS_OF + LAG)
    assert (is_new(events[is_saved], events, sent) == ~is_saved).all()


def test_a_new_message_with_an_old_stamp_is_new():
    events = events_at([AS_OF - 5] * 2, [0.1, 0.2])
    assert is_new(events[:1], events, events.time).tolist() == [False, True]
