"""The stream from which the golden saves and Beam state were made. Never change what it gives."""

import shutil
from pathlib import Path

import numpy as np

GOLDEN = Path(__file__).parents[1] / "golden"
START = 1_709_251_200
"""2024-03-01, in seconds."""


def golden_rows(count, seconds, intercept=lambda elapsed: elapsed / 200 - 1):
    """Labelled rows, evenly spread over this many seconds."""
    random = np.random.RandomState(0)  # NumPy keeps this generator the same in every release
    elapsed = (np.arange(count) + 0.5) * seconds / count
    scores = random.normal(size=count).round(1)  # few levels, so that sketches stay exact
    labels = random.random_sample(count) < 1 / (1 + np.exp(-1.5 * scores - intercept(elapsed)))
    return [
        {"id": at, "timestamp": START + round(time, 3), "score": score, "label": int(label)}
        for at, (time, score, label) in enumerate(
            zip(elapsed.tolist(), scores.tolist(), labels, strict=True)
        )
    ]


def scores_and_positives(rows):
    """The rows without labels, and the positives in order of time: from 2 s early to 20 s late."""
    scores = [{name: row[name] for name in row if name != "label"} for row in rows]
    labels = [
        {"id": row["id"], "label": 1, "timestamp": row["timestamp"] + row["id"] % 23 - 2}
        for row in rows
        if row["label"]
    ]
    return scores, sorted(labels, key=lambda label: label["timestamp"])


def golden_state(name, folder):
    """A copy of a golden `--state` folder, for a job to write to."""
    return shutil.copytree(GOLDEN / name, folder / "state")
