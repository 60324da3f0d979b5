"""Processor time of the metrics, the report and `evaluate`, and the coverage of its intervals.

python benchmarks/monitoring.py
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.signal import lfilter
from scipy.special import expit

import fdstream
from fdstream._base.durations import HOUR
from fdstream.backtest.interval import blocks_of_time, excess_interval
from fdstream.monitor import MetricsAccumulator, Monitor, Totals
from fdstream.parse.events import Events
from fdstream.settings import Settings

RNG = np.random.default_rng(0)


def table(rows, first_window=0, windows=1, keys=1):
    margin = RNG.normal(-3, 1.5, rows)
    window = first_window + np.arange(rows) * windows // rows
    return pa.table(
        {
            "timestamp": pa.array(window * HOUR, pa.timestamp("us")),
            "key": RNG.integers(keys, size=rows),
            "score": expit(margin + 1),
            "label": (RNG.random(rows) < expit(margin)).astype(float),
            "probability": expit(margin),
        }
    )


def seconds(work, repeats=1):
    start = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - start) / repeats


def metrics():
    rows = table(1_000_000)
    scores, labels, served = (rows[name].to_numpy() for name in ("score", "label", "probability"))
    time_column = np.zeros(len(rows), np.int64)
    events = Events(time=time_column, scores=scores, labels=labels, probabilities=served)
    one, monitor = events[:1], Monitor(Settings())
    print(f"closing summary: {seconds(lambda: Totals().add(events), 5) * 1e3:.0f} ns a row")
    print(f"metrics: {seconds(lambda: MetricsAccumulator.of(events), 3) * 1e3:.0f} ns a row")
    spent = seconds(lambda: monitor.row(None, 0, MetricsAccumulator.of(one), None), 2000)
    print(f"metrics of a window of one row: {spent * 1e6:.0f} µs")


def report(millions, windows, keys):
    with tempfile.TemporaryDirectory() as folder:
        source, share = Path(folder, "out.parquet"), windows // millions
        with pq.ParquetWriter(source, table(1).schema) as writer:
            for part in range(millions):
                writer.write_table(table(1_000_000, part * share, share, keys))
        command = [sys.executable, "-m", "fdstream", "report", source, "-o", Path(folder, "r.html")]
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run(command + ["--key", "key"] * (keys > 1), check=True, capture_output=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    spent = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    print(
        f"report, {millions}M rows, {windows:,} windows, {keys:,} keys: {spent:.1f} s; "
        f"the most memory so far is {after.ru_maxrss / 1024:.0f} MB"
    )


def evaluation(rows, windows):
    source = table(rows, windows=windows)
    spent = seconds(lambda: fdstream.evaluate(source))
    print(f"evaluate, {rows:,} rows, {windows:,} windows: {spent:.1f} s")


def coverage(correlation, trials=4000):
    """300 windows of 10 rows, whose losses share a shock that lingers from window to window."""
    blocks, ones, covered = blocks_of_time(np.arange(300).repeat(10)), np.ones(3000), 0
    for _ in range(trials):
        shocks = lfilter([1], [1, -correlation], RNG.normal(size=300)).repeat(10)
        low, high = excess_interval(30 + shocks + RNG.normal(size=3000), 30 * ones, ones, blocks)
        covered += low < 0 < high
    print(f"95% interval, correlation {correlation} between windows: covers {covered / trials:.0%}")


if __name__ == "__main__":
    report(2, 200, 1)
    report(20, 100_000, 1)
    report(20, 200, 10_000)
    metrics()
    for correlation in (0, 0.8, 0.95):
        coverage(correlation)
    evaluation(1_000_000, 200)
    evaluation(50_000, 500)
    evaluation(500_000, 5000)
