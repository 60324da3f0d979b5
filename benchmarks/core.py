"""The array API against DataSketches and scikit-learn, side by side on the same rows.

    python benchmarks/core.py [--streams FOLDER] [--only sketch fit predict stream]

The peers are the bare calibrators inside scikit-learn's CalibratedClassifierCV, without that
class's overhead. KLL takes neither labels nor weights, so it gets only the scores.
"""

import argparse
from collections.abc import Iterator
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow.parquet as pq
from datasketches import kll_doubles_sketch
from scipy.special import expit, ndtr
from sklearn.calibration import _SigmoidCalibration as Sigmoid
from sklearn.isotonic import IsotonicRegression
from timing import best_times, duration, machine, print_table, speedup

import fdstream
from fdstream._base.blocks import blocks

Isotonic = partial(IsotonicRegression, out_of_bounds="clip")

SMALL, MEDIUM, LARGE, HUGE = 1000, 100_000, 4_000_000, 10_000_000
WINDOW, HISTORY = 1000, 100


class Rows(NamedTuple):
    name: str
    scores: np.ndarray
    labels: np.ndarray
    weights: np.ndarray

    def first(self, count: int, weighted: bool = False) -> tuple:
        return self.scores[:count], self.labels[:count], self.weights[:count] if weighted else None


def inputs(streams: Path | None) -> Iterator[Rows]:
    """Simulated scores, then each real stream, drawn with replacement up to the largest size."""
    rng = np.random.default_rng(0)
    noise, chance, weights = rng.normal(size=HUGE), rng.random(HUGE), rng.uniform(0.5, 2, HUGE)
    balanced = (chance < expit(2 * noise)).astype(np.int64)
    yield Rows("uniform", ndtr(noise), balanced, weights)
    yield Rows("saturated", expit(25 * noise), balanced, weights)
    yield Rows("tied", ndtr(noise).round(2), balanced, weights)
    rare = (chance < expit(2 * noise - 5)).astype(np.int64)
    yield Rows("skewed", expit(1.5 * noise - 4), rare, weights)
    for path in sorted(streams.glob("*.parquet")) if streams else []:
        if "score" in pq.read_schema(path).names:
            table = pq.read_table(path, columns=["score", "label"])
            drawn = rng.integers(0, len(table), HUGE)
            scores, labels = (column.to_numpy()[drawn] for column in table.columns)
            yield Rows(path.stem, scores.astype(np.float64), labels, weights)


def compared(work: str, peer: str, theirs: float, ours: float, target: float | None) -> list[str]:
    goal = f"{target}x" if target else ""
    return [work, duration(ours), peer, duration(theirs), speedup(theirs, ours, target), goal]


def sketch(rows: Rows) -> Iterator[list[str]]:
    for count in (SMALL, MEDIUM, HUGE):
        plain, weighted = rows.first(count), rows.first(count, weighted=True)
        peer, *ours = best_times(
            lambda scores=plain[0]: kll_doubles_sketch().update(scores),
            lambda data=plain: fdstream.ScoreSketch().add(*data),
            lambda data=weighted: fdstream.ScoreSketch().add(*data),
        )
        target = 4 if count == HUGE else None
        yield compared(f"sketch {count:,}", "KLL", peer, ours[0], target)
        yield compared(f"sketch {count:,}, weighted", "KLL", peer, ours[1], target)
    batches = [(rows.scores[at], rows.labels[at]) for at in blocks(LARGE, SMALL)]
    peer, seconds = best_times(partial(kll_of, batches), partial(sketch_of, batches))
    yield compared(f"sketch {LARGE:,}, {SMALL:,} at a time", "KLL", peer, seconds, None)


def kll_of(batches: list[tuple]) -> None:
    kll = kll_doubles_sketch()
    for scores, _ in batches:
        kll.update(scores)
    kll.get_rank(0.5)


def sketch_of(batches: list[tuple]) -> None:
    ours = fdstream.ScoreSketch()
    for batch in batches:
        ours.add(*batch)
    ours.rank(0.5)


def fit(rows: Rows) -> Iterator[list[str]]:
    for count in (SMALL, MEDIUM, LARGE):
        for weighted in (False, True):
            data = rows.first(count, weighted)
            fits = (fdstream.fit, Sigmoid().fit, Isotonic().fit)
            ours, *peers = best_times(*(partial(function, *data) for function in fits))
            theirs, peer = min(zip(peers, ("sigmoid", "isotonic"), strict=True))
            work = f"fit {count:,}" + (", weighted" if weighted else "")
            yield compared(work, peer, theirs, ours, 10 if count == LARGE else None)


def predict(rows: Rows) -> Iterator[list[str]]:
    data = rows.first(1_000_000)
    model, peers = fdstream.fit(*data), (Sigmoid().fit(*data), Isotonic().fit(*data))
    for count in (SMALL, MEDIUM, LARGE):
        # Fresh scores each time, or the processor would learn the branches of a binary search.
        batches = np.split(rows.scores[-2 * LARGE :], 2 * LARGE // count)
        ours, sigmoid, isotonic = best_times(
            *(partial(predict_next, one, cycle(batches)) for one in (model, *peers))
        )
        large = count == LARGE
        yield compared(f"predict {count:,}", "isotonic", isotonic, ours, 15 if large else None)
        yield compared(f"predict {count:,}", "sigmoid", sigmoid, ours, 1.5 if large else None)
    singles = rows.scores[:SMALL].tolist()
    ours, sigmoid = best_times(
        lambda: [model.predict(score) for score in singles],
        lambda: [peers[0].predict([score]) for score in singles],
    )
    yield compared("predict one float", "sigmoid", sigmoid / SMALL, ours / SMALL, None)


def predict_next(model, batches: Iterator[np.ndarray]) -> None:
    model.predict(next(batches))


def stream(rows: Rows) -> Iterator[list[str]]:
    """One more window of a job that has already run for as long as the peer's history."""
    calibrator = fdstream.Calibrator()
    starts = range(HISTORY * WINDOW, len(rows.scores) - 2 * WINDOW, WINDOW)
    our_starts, their_starts = cycle(starts), cycle(starts)

    def ours(start: int) -> None:
        end = start + WINDOW
        calibrator.update(rows.scores[start:end], rows.labels[start:end])
        calibrator.predict(rows.scores[end : end + WINDOW])

    def theirs(start: int) -> None:
        recent = slice(start - HISTORY * WINDOW, start)
        model = Sigmoid().fit(rows.scores[recent], rows.labels[recent])
        model.predict(rows.scores[start : start + WINDOW])

    for start in range(0, HISTORY * WINDOW, WINDOW):
        ours(start)
    # Some windows cost more than others, so each turn is the mean of many.
    windows = 20
    mine, peer = best_times(
        lambda: [ours(next(our_starts)) for _ in range(windows)],
        lambda: [theirs(next(their_starts)) for _ in range(windows)],
    )
    work = f"one window of {WINDOW:,} rows, refit and predict"
    yield compared(work, f"sigmoid on {HISTORY} windows", peer / windows, mine / windows, 10)


BENCHMARKS = {benchmark.__name__: benchmark for benchmark in (sketch, fit, predict, stream)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--streams", type=Path, help="Parquet files with score and label columns")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    args = parser.parse_args()
    print(machine("numpy", "scikit-learn", "datasketches"), end="\n\n")
    print_table(
        ["scores", "work", "fdstream", "peer", "its time", "speed-up", "target"],
        (
            [rows.name, *row]
            for rows in inputs(args.streams)
            for name in args.only
            for row in BENCHMARKS[name](rows)
        ),
    )


if __name__ == "__main__":
    main()
