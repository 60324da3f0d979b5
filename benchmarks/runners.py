"""`Calibrate` against river on Prism and Flink, and on live input: `make bench-runners`."""

import tempfile
from functools import partial
from pathlib import Path

import apache_beam as beam
import servers
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms.window import TimestampedValue
from timing import best_times, duration, machine, print_table, speedup
from traffic import scored_batches, scored_rows
from transform import FN_API, ours, river, run

ROWS = 1_000_000
PORTABLE = ["--runner=PortableRunner", "--environment_type=LOOPBACK"]


def unbounded(build, rows):
    """Both sides get the same stamped rows, and ours takes its stateful path."""
    rows.is_bounded = False
    return build(
        rows | "Stamp" >> beam.Map(lambda row: TimestampedValue(row, row["timestamp"] / 1000))
    )


def compared(runner, work, count, peer, seconds):
    return runner, work, f"{count:,}", duration(peer), duration(seconds), speedup(peer, seconds)


def live_times(dicts, options):
    works = (partial(run, dicts, partial(unbounded, build), options) for build in (river, ours))
    return best_times(*works, rounds=1)


def on_runner(name, options):
    batches = scored_batches(ROWS)
    dicts = [row for batch in batches for row in batch.to_pylist()]
    run(dicts[:10], river, options)  # warms the server
    works = (dicts, river), (dicts, ours), (batches, ours)
    peer, *times = best_times(*(partial(run, *work, options) for work in works), rounds=1)
    for work, seconds in zip(("dict rows", "Arrow batches"), times, strict=True):
        yield compared(name, work, ROWS, peer, seconds)
    yield compared(name, "dict rows, unbounded", ROWS, *live_times(dicts, options))


def test_stream(count=1000):
    def replay(build):
        stream = TestStream()
        for row in scored_rows(count, 5).to_pylist():
            stream.advance_watermark_to(row["timestamp"] // 1000)
            stream.add_elements([TimestampedValue(row, row["timestamp"] / 1000)])
        with beam.Pipeline(argv=["--runner=BundleBasedDirectRunner", "--streaming"]) as pipeline:
            build(pipeline | stream.advance_watermark_to_infinity())

    times = best_times(partial(replay, river), partial(replay, ours), rounds=1)
    return compared("BundleBased", "bundles of one", count, *times)


def bundles_of_one(options, count=3000):
    """The shuffle makes Flink, and not the source, decide where bundles end."""

    def apart(build, rows):
        return unbounded(build, rows | beam.Reshuffle())

    dicts, options = scored_rows(count, 5).to_pylist(), [*options, "--max_bundle_size=1"]
    works = (partial(run, dicts, partial(apart, build), options) for build in (river, ours))
    return compared("Flink", "bundles of one", count, *best_times(*works, rounds=1))


def measure():
    yield from on_runner("FnApiRunner", FN_API)
    yield test_stream()
    with tempfile.TemporaryDirectory() as folder, servers.prism(Path(folder)) as endpoint:
        yield from on_runner("Prism", [*PORTABLE, f"--job_endpoint={endpoint}"])
    with tempfile.TemporaryDirectory() as folder, servers.flink(Path(folder)) as (endpoint, *_):
        flink = [*PORTABLE, f"--job_endpoint={endpoint}", "--parallelism=1", "--streaming"]
        yield from on_runner("Flink", flink)
        yield bundles_of_one(flink)


if __name__ == "__main__":
    print(machine("apache-beam", "river"), end="\n\n")
    print_table(["runner", "`Calibrate` on", "rows", "river", "fdstream", "ratio"], measure())
