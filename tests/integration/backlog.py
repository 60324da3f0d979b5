"""Topics of old scores and labels, for a job to catch up on."""

import time

import numpy as np
import pyarrow as pa

import fdstream

HOUR_MS = 3_600_000
START_MS = 450_000 * HOUR_MS
JOIN = ["--timestamp=none", "--window=1h", "--id=id", "--horizon=6h", "--silence=unknown"]


class Backlog:
    """Sixty hours of old events, whose labels come up to two hours later on their own topic."""

    def __init__(self, new_topic, count=30_000):
        self.scores, self.labels = new_topic(2), new_topic()
        self.output, self.rejected = new_topic(), new_topic()
        rng = np.random.default_rng(0)
        self.time = START_MS + np.sort(rng.integers(0, 60 * HOUR_MS, count))
        self.known = self.time + rng.integers(0, 2 * HOUR_MS, count)
        self.score = rng.normal(size=count).round(1)
        odds = np.exp(1.5 * self.score + np.linspace(-1, 1, count))
        self.label = (rng.random(count) < odds / (1 + odds)).astype(int)

    def send(self, start_hour, end_hour, label_delay_seconds=0):
        """Send what happened in these hours, and give the ids of all scores sent so far."""
        start, end = (START_MS + hour * HOUR_MS for hour in (start_hour, end_hour))
        ids = np.flatnonzero((start <= self.time) & (self.time < end))
        for partition in range(2):
            rows = [{"id": id, "score": self.score[id]} for id in ids[partition::2].tolist()]
            self.scores.send(rows, partition, self.time[ids[partition::2]])
        time.sleep(label_delay_seconds)
        order = np.argsort(self.known)
        ids = order[(start <= self.known[order]) & (self.known[order] < end)]
        rows = [{"id": id, "label": int(self.label[id])} for id in ids.tolist()]
        self.labels.send(rows, 0, self.known[ids])
        return set(np.flatnonzero(self.time < end).tolist())

    def written(self):
        return {row["id"] for row in self.output.rows()}

    def assert_as_the_plain_function(self):
        columns = {name: getattr(self, name) for name in ("score", "label", "time", "known")}
        table = fdstream.calibrate(
            pa.table(columns), timestamp="time", label_time="known", time_format="ms", window="1h"
        )
        expected, rows = table["probability"].to_pylist(), self.output.rows()
        assert sum(row["calibration_status"] == "ok" for row in rows) > 0.9 * len(rows)
        found = np.array([row["probability"] for row in rows], float)
        wanted = np.array([expected[row["id"]] for row in rows], float)
        np.testing.assert_allclose(found, wanted, rtol=0, atol=1e-9)
