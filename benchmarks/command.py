"""Whole runs of `fdstream calibrate` against a pandas loop, side by side in one run.

python benchmarks/command.py [--only sizes kinds memory]
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from timing import duration, machine, print_table, speedup
from traffic import scored_rows, write_parquet

CALIBRATE = ["-m", "fdstream", "calibrate"]
PANDAS_LOOP = [Path(__file__).with_name("pandas_loop.py")]
ON_BEAM = ["--runner", "FnApiRunner"]
LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def timed(*command, stdin=None):
    """The wall time and peak memory, in MB, of a whole process."""
    # A child's peak starts at its parent's size, so a small process is the parent.
    launch = [sys.executable, "-S", "-c", LAUNCHER, sys.executable, *map(str, command)]
    seconds, kilobytes = subprocess.check_output(launch, stdin=stdin).split()
    return float(seconds), int(kilobytes) // 1024


def on_file(program, source, *flags):
    return timed(*program, source, "-o", source.with_stem("out"), *flags)


def seconds_on(program, source, *flags):
    """The better of two runs, where they are short."""
    first, _ = on_file(program, source, *flags)
    return first if first > 10 else min(first, on_file(program, source, *flags)[0])


def sizes(folder):
    for count, windows in ((1000, 5), (1_000_000, 200), (20_000_000, 200)):
        source = write_parquet(folder / "in.parquet", count, windows)
        peer = seconds_on(PANDAS_LOOP, source)
        for runner, flags in (("none", []), ("FnApiRunner", ON_BEAM)):
            ours = seconds_on(CALIBRATE, source, *flags)
            ratio = speedup(peer, ours, 5 if count > 10**6 else None)
            yield f"{count:,}", windows, runner, duration(peer), duration(ours), ratio


def kinds(folder, count=2_000_000):
    def parquet(table, name="in.parquet"):
        pq.write_table(table, folder / name)
        return folder / name

    def row(name, source, *flags, peer=True):
        ours = seconds_on(CALIBRATE, source, *flags)
        if not peer:
            return name, "", duration(ours), ""
        theirs = seconds_on(PANDAS_LOOP, source, *flags)
        return name, duration(theirs), duration(ours), speedup(theirs, ours)

    table, rng = scored_rows(count, 20), np.random.default_rng(0)
    yield row("Parquet", parquet(table))
    yield row("Parquet, shuffled", parquet(table.take(rng.permutation(count))))
    pyarrow.csv.write_csv(table, folder / "in.csv")
    yield row("CSV", folder / "in.csv")
    table.to_pandas().to_json(folder / "in.jsonl", orient="records", lines=True)
    yield row("JSON Lines", folder / "in.jsonl")
    labels = parquet(table.select(["id", "timestamp", "label"]), "labels.parquet")
    joined = ["--labels", labels, "--id", "id", "--horizon", "3h", "--silence", "unknown"]
    yield row("every label joined by id", parquet(table.drop_columns("label")), *joined)
    groups = pa.array(rng.integers(10_000, size=count))
    few = scored_rows(count, 4).append_column("group", groups)
    yield row("10,000 keys, in 4 windows", parquet(few), "--key", "group")
    yield row("100,000 rows in 20,000 windows", parquet(scored_rows(100_000, 20_000)))

    grouped = parquet(table.append_column("group", groups))
    yield row("10,000 segments", grouped, "--segment", "group", peer=False)
    members, flags = table, ["--score", "score"]
    for name in "abcd":
        noisy = table["score"].to_numpy() + rng.normal(0, 0.1, count)
        members, flags = members.append_column(name, [noisy]), [*flags, "--score", name]
    yield row("an ensemble of 5", parquet(members), *flags, peer=False)
    watched = ["--metrics", folder / "m.csv", "--report", folder / "r.html"]
    yield row("with `--metrics` and `--report`", parquet(table), *watched, peer=False)
    with (folder / "in.jsonl").open() as lines:
        seconds, _ = timed(*CALIBRATE, "-", "-o", "-", stdin=lines)
    yield "JSON Lines through a pipe, live", "", duration(seconds), ""
    yield "`--help`", "", duration(min(timed("-m", "fdstream", "--help")[0] for _ in range(3))), ""


def memory(folder):
    for order, counts in (("sorted", (2, 20, 100)), ("shuffled", (2, 20))):
        for count in (millions * 10**6 for millions in counts):
            source = write_parquet(folder / "in.parquet", count, count // 10**5, order != "sorted")
            runs = (on_file(CALIBRATE, source, *flags) for flags in ([], ON_BEAM))
            yield f"{count:,}", order, *(f"{duration(time)}, {peak} MB" for time, peak in runs)


TABLES = {
    sizes: ["rows", "windows", "runner", "pandas loop", "fdstream", "ratio"],
    kinds: ["2M rows in 20 windows, unless stated", "pandas loop", "fdstream", "ratio"],
    memory: ["rows", "order", "no runner", "FnApiRunner"],
}


def main():
    names = [table.__name__ for table in TABLES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    only = parser.parse_args().only
    print(machine("apache-beam", "pyarrow", "scikit-learn", "pandas"), end="\n\n")
    with tempfile.TemporaryDirectory() as folder:
        for table, header in TABLES.items():
            if table.__name__ in only:
                print_table(header, table(Path(folder)))


if __name__ == "__main__":
    main()
