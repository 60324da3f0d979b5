import numpy as np
import pyarrow as pa
import pytest

from fdstream import InputError
from fdstream.beam.input_stats import _checked_sum, stats_of
from fdstream.beam.row_batches import ARROW, RowBatch
from fdstream.parse.event_reader import EventReader
from fdstream.settings import Settings
from fdstream.streaming.reader import Reader


def batch(*labels):
    ones = [1] * len(labels)
    return pa.record_batch({"score": ones, "label": list(labels), "timestamp": ones})


def test_the_input_stats_compare_what_separate_workers_read():
    parts = []
    for rows in (batch(0, 1), batch(-1, 1)):
        reader = Reader.of_scores(Settings())
        parts.append(stats_of(rows, reader.read(rows), reader))
    with pytest.raises(InputError, match="What does -1 mean"):
        _checked_sum((b"", parts), reader, None)


def test_evaluate_and_report_compare_their_batches():
    reader = EventReader(lambda _: iter([batch(0, 1), batch(-1, 1)]), Settings())
    with pytest.raises(InputError, match="What does -1 mean"):
        list(reader.events({"scores", "labels"}))


def test_a_row_batch_keeps_the_rows_that_were_accepted_after_a_stray_zero():
    reader, rows = Reader.of_scores(Settings()), batch(0, -1)
    reader.read(batch(*[-1] * 500), live=True)
    rows_batch = RowBatch(ARROW, rows, reader.read(rows, live=True).events, np.zeros(2, np.int64))
    assert len(RowBatch.from_bytes(rows_batch._to_bytes(), Settings()).events) == 2
