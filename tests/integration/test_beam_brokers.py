"""`ReadMessages` and `WriteMessages` on local runners. The Flink tests cover the Java path."""

import json
import sys
from contextlib import closing, contextmanager

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from servers import running, while_alive

from fdstream._base.errors import InputError
from fdstream.beam.brokers import ReadMessages, WriteMessages
from fdstream.io.live import open_sink, open_source
from fdstream.settings import Settings
from fdstream.streaming.reader import Reader

OLD_MS = 1_600_000_000_000


def count_by_window(source, output, seconds, *options):
    """The job under test: a row for each closed window, and one for each malformed message."""
    with beam.Pipeline(options=PipelineOptions([*options, "--streaming"])) as pipeline:
        read = pipeline | ReadMessages(source, None, Reader.of_scores(Settings()))
        counts = (
            read.rows
            | beam.WindowInto(beam.window.FixedWindows(int(seconds)))
            | beam.WithKeys("all")
            | beam.GroupByKey()
            | beam.MapTuple(lambda _, rows: {"rows": len(list(rows))})
            | "Unwindow" >> beam.WindowInto(beam.window.GlobalWindows())
        )
        letters = read.malformed | beam.MapTuple(lambda payload, _: {"malformed": payload.hex()})
        counts | "Counts" >> WriteMessages(output)
        letters | "Letters" >> WriteMessages(output)


@pytest.fixture
def job(tmp_path):
    @contextmanager
    def start(source, output, options, seconds=60):
        command = [sys.executable, __file__, source, output, seconds, *options]
        with running(command, tmp_path / "job.log") as process:
            wait = while_alive(process, tmp_path / "job.log")
            yield lambda condition: wait(condition, "the job's output")

    return start


def counts(rows):
    return [row["rows"] for row in rows if "rows" in row]


def letters(rows):
    return sorted(bytes.fromhex(row["malformed"]) for row in rows if "malformed" in row)


def fill(topic):
    """Ten minutes of old rows, spread unevenly, and two messages that are not rows."""
    start = OLD_MS // 60_000 * 60_000
    for partition, step in ((0, 20), (1, 1000)):
        times = range(start, start + 600_000, step)
        topic.send([{"n": 1}] * len(times), partition, times)
    topic.send([b"\xff", None], 1, [start + 599_000] * 2)


def test_kafka_on_prism_closes_every_window_of_a_topic_gone_idle(job, new_topic, prism_options):
    source, output = new_topic(3), new_topic()
    fill(source)
    with job(source.uri, output.uri, prism_options) as wait:
        wait(lambda: len(output.rows()) >= 12)
    assert (counts(output.rows()), letters(output.rows())) == ([3060] * 10, [b"", b"\xff"])


def test_a_watched_directory_on_prism_follows_its_rows_times(job, prism_options, tmp_path):
    (folder := tmp_path / "in").mkdir()
    output = tmp_path / "out.jsonl"

    def written():
        return [json.loads(line) for line in output.read_text().splitlines()]

    output.touch()
    with job(f"watch://{folder}", str(output), prism_options) as wait:
        for minute in range(3):
            lines = [f"0.5,2020-01-01T00:0{minute}:{second:02}\n" for second in range(60)]
            (folder / f"{minute}.csv").write_text("".join(["score,timestamp\n", *lines, "1,2,3\n"]))
            wait(lambda minute=minute: len(letters(written())) > minute)
        wait(lambda: len(counts(written())) == 2)
    assert counts(written()) == [60, 60]


@pytest.mark.parametrize("runner", ["Prism", "BundleBasedDirectRunner"])
def test_pubsub_to_pubsub(job, new_subscription, prism_options, runner):
    source, output, rows = new_subscription(), new_subscription(), []
    options = prism_options if runner == "Prism" else [f"--runner={runner}"]
    with closing(open_sink(source)) as sink:
        sink.write([{"n": n} for n in range(5)])
    with closing(open_source(output)) as results, job(source, output, options, 1) as wait:
        wait(lambda: rows.extend(results.poll(0.1).rows) or sum(counts(rows)) >= 5)
    assert sum(counts(rows)) == 5


@pytest.mark.parametrize(
    ("uri", "runner", "message"),
    [
        ("pubsub://test-project/scores", "FlinkRunner", "Flink reads Kafka"),
        ("watch://.", "BundleBasedDirectRunner", "cannot close windows"),
        ("watch://missing", "PrismRunner", "no local directory"),
    ],
)
def test_what_cannot_run_is_refused_while_the_pipeline_is_built(uri, runner, message):
    with pytest.raises(InputError, match=message):
        beam.Pipeline(runner) | ReadMessages(uri)


if __name__ == "__main__":
    count_by_window(*sys.argv[1:])
