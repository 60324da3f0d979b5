"""How often the monitor's flags are wrong on healthy streams, and how soon they see real faults.

    python benchmarks/alarms.py

Every stream has an AUC of 0.86 and is served by a default `Calibrator`, which goes on adapting
after a fault just as it would in production.
"""

import argparse
import copy
import math
from collections import Counter
from dataclasses import replace

import numpy as np

from fdstream import Calibrator
from fdstream.monitor import MetricsAccumulator, Monitor
from fdstream.parse.events import Events
from fdstream.settings import Settings

SETTINGS = Settings()
SEPARATION = 1.5  # between the classes' mean scores, in standard deviations
FLAGS = ("inverted", "miscalibrated", "stale")

# Rows a window, prevalence, and the share of rows that ever get a label.
HEALTHY = [
    (1, 0.3, 1.0),
    (1, 0.3, 0.2),
    (30, 0.02, 1.0),
    (30, 0.3, 1.0),
    (1000, 0.001, 1.0),
    (1000, 0.02, 1.0),
    (1000, 0.3, 1.0),
    (30_000, 0.001, 1.0),
    (30_000, 0.3, 1.0),
]
FAULTY = [(1, 0.3), (30, 0.3), (1000, 0.001), (1000, 0.02), (30_000, 0.001), (30_000, 0.3)]
# The flag that should rise, and how the stream changes.
FAULTS = {
    "score flipped": ("inverted", {"sign": -1}),
    "odds tripled": ("miscalibrated", {"odds_factor": 3}),
    "score is noise": ("miscalibrated", {"separation": 0}),
    "labels stop": ("stale", {"labelled": 0}),
}
POSITIVES_BEFORE_A_FAULT = 200
POSITIVES_TO_WAIT = 100


class Stream:
    def __init__(self, rows, prevalence):
        self.rows, self.prevalence = rows, prevalence
        self.calibrator, self.monitor = Calibrator(), Monitor(SETTINGS)
        self.window, self.model = 0, None

    def windows_for(self, positives):
        return max(math.ceil(positives / self.rows / self.prevalence), 20)

    def step(self, rng, sign=1, odds_factor=1, separation=SEPARATION, labelled=1.0):
        """Serve one window, learn from it, and return its metrics."""
        odds = odds_factor * self.prevalence / (1 - self.prevalence)
        labels = (rng.random(self.rows) < odds / (1 + odds)).astype(float)
        scores = sign * rng.normal(separation * labels)
        labels[rng.random(self.rows) >= labelled] = np.nan
        time = np.zeros(self.rows, np.int64)
        served = self.calibrator.predict(scores)
        events = Events(time=time, scores=scores, labels=labels, probabilities=served)
        row = self.monitor.row(None, self.window, MetricsAccumulator.of(events), self.model)
        self.window += 1
        self.calibrator.update(scores, labels)
        if self.calibrator.model and not np.isnan(labels).all():
            self.model = replace(self.calibrator.model, time=self.window * SETTINGS.window_us)
        return row


def false_alarms(runs, windows):
    print("| rows a window | prevalence | labelled | warm windows |", " | ".join(FLAGS), "|")
    print("| --- " * 7 + "|")
    for case, (rows, prevalence, labelled) in enumerate(HEALTHY):
        raised = Counter()
        for run in range(runs):
            stream, rng = Stream(rows, prevalence), np.random.default_rng([case, run])
            for _ in range(windows * (4 if rows == 1 else 1)):
                row = stream.step(rng, labelled=labelled)
                raised.update({"warm": row["served"] > 0, **{flag: row[flag] for flag in FLAGS}})
        counts = " | ".join(f"{raised[name]:,}" for name in ("warm", *FLAGS))
        print(f"| {rows:,} | {prevalence:.1%} | {labelled:.0%} | {counts} |", flush=True)


def detection(runs):
    print("\n| rows a window | prevalence |", " | ".join(FAULTS), "|")
    print("| --- " * 6 + "|")
    for case, (rows, prevalence) in enumerate(FAULTY):
        delays = {fault: [] for fault in FAULTS}
        for run in range(runs):
            stream, rng = Stream(rows, prevalence), np.random.default_rng([case, run, 1])
            for _ in range(stream.windows_for(POSITIVES_BEFORE_A_FAULT)):
                stream.step(rng)
            for fault, (flag, change) in FAULTS.items():
                broken = copy.deepcopy(stream)
                for delay in range(1, stream.windows_for(POSITIVES_TO_WAIT) + 1):
                    if broken.step(rng, **change)[flag]:
                        delays[fault].append(delay)
                        break
        cells = [
            f"{np.median(found):.0f} ({len(found)} of {runs})" if found else f"none of {runs}"
            for found in delays.values()
        ]
        print(f"| {rows:,} | {prevalence:.1%} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=10, help="streams of each kind")
    parser.add_argument("--windows", type=int, default=300, help="in each healthy stream")
    args = parser.parse_args()
    false_alarms(args.runs, args.windows)
    detection(args.runs)
