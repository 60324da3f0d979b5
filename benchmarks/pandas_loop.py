"""The peer of `fdstream calibrate`: scikit-learn's sigmoid, refitted on the last 10 windows.

It takes the same INPUT -o OUTPUT, --key, and --labels, which it joins by id.
"""

import argparse
from collections import defaultdict, deque
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.calibration import _SigmoidCalibration

LINES = {"orient": "records", "lines": True}
FORMATS = {
    ".parquet": (pd.read_parquet, pd.DataFrame.to_parquet, {}),
    ".csv": (pd.read_csv, pd.DataFrame.to_csv, {}),
    ".jsonl": (
        lambda path: pd.read_json(path, convert_dates=False, **LINES),
        pd.DataFrame.to_json,
        LINES,
    ),
}

parser = argparse.ArgumentParser()
parser.add_argument("input", type=Path)
for flag in ("-o", "--key", "--labels"):
    parser.add_argument(flag)
args, _ = parser.parse_known_args()
read, write, how = FORMATS[args.input.suffix]

frame = read(args.input)
if args.labels:
    frame = frame.merge(pd.read_parquet(args.labels, columns=["id", "label"]), how="left", on="id")
scores, labels = frame["score"].to_numpy(), frame["label"].to_numpy()
probabilities, recent = np.full(len(frame), np.nan), defaultdict(lambda: deque(maxlen=10))
windows = frame["timestamp"] // 3_600_000
for group, rows in sorted(
    frame.groupby([args.key, windows] if args.key else windows).indices.items()
):
    history = recent[group[0] if args.key else None]
    if history:
        known = np.concatenate(history)
        model = _SigmoidCalibration().fit(scores[known], labels[known])
        probabilities[rows] = model.predict(scores[rows])
    history.append(rows)
write(frame.assign(probability=probabilities), args.o, **how)
