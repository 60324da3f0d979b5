"""A message's key is kept on the message of its result, and is in no JSON."""

import json
import sys
from contextlib import closing, contextmanager

import pytest
from servers import PRISM, running, wait_until, while_alive

from fdstream._base.errors import InputError
from fdstream.cli import main
from fdstream.io.live import open_sink, open_source
from fdstream.io.message_keys import KEY

KEYS = [b"ann", b"", None, b"\xff\x00", b"bob"]
COMPACTED = {"cleanup.policy": "compact"}
FIELDS = {"id", "score", "probability", "calibration_status", "model_time"}
RUNNERS = {"in-process": [], "Prism": ["--runner=PrismRunner", f"--prism_location={PRISM}"]}


@pytest.fixture
def command(tmp_path):
    @contextmanager
    def start(source, output, *flags):
        words = [sys.executable, "-m", "fdstream", "calibrate", source, "-o", output]
        with running([*words, "--timestamp=none", *flags], log := tmp_path / "log") as process:
            yield process, while_alive(process, log)

    return start


def scores(count):
    return [{"id": id, "score": 0.5} for id in range(count)]


def send_rows_and_dead_letters(topic):
    topic.send([b"{", {"id": -1}, *scores(len(KEYS))], keys=[b"broken", b"blank", *KEYS])


@pytest.mark.parametrize("runner", RUNNERS)
def test_results_and_dead_letters_keep_their_keys(new_topic, command, runner):
    source, output, rejected = new_topic(), new_topic(), new_topic(settings=COMPACTED)
    send_rows_and_dead_letters(source)
    flags = ["--window=1s", f"--rejected={rejected.uri}", *RUNNERS[runner]]
    with command(source.uri, output.uri, *flags) as (_, wait):
        wait(lambda: (len(output.rows()), len(rejected.rows())) == (len(KEYS), 2), "the output")
    assert {row["id"]: key for row, key, _ in output.keyed_rows()} == dict(enumerate(KEYS))
    assert all(row.keys() == FIELDS for row in output.rows())
    letters = {key: letter for letter, key, _ in rejected.keyed_rows()}
    assert (letters[b"broken"]["message"], letters[b"blank"]["row"]) == ("ew==", {"id": -1})
    assert KEY not in json.dumps(rejected.rows())


@pytest.mark.parametrize("runner", RUNNERS)
def test_other_outputs_show_no_key(new_topic, command, runner, tmp_path):
    source, output, log = new_topic(), tmp_path / "out.jsonl", tmp_path / "log"
    send_rows_and_dead_letters(source)
    output.touch()
    with command(source.uri, output, "--window=1s", *RUNNERS[runner]) as (_, wait):
        wait(lambda: output.read_text().count("\n") == len(KEYS), "the output")
        wait(lambda: log.read_text().count('"reason"') == 2, "the dead letters")
    assert all(json.loads(line).keys() == FIELDS for line in output.read_text().splitlines())
    assert '"row":{"id":-1}' in log.read_text()
    assert KEY not in log.read_text()


def test_rows_that_wait_in_a_save_keep_their_keys_through_a_kill(new_topic, command, tmp_path):
    source, output = new_topic(), new_topic()
    source.send(scores(len(KEYS)), keys=KEYS)
    flags = ["--window=1s", f"--state={tmp_path / 'state'}", "--save-every=100ms"]
    with command(f"{source.uri}?group.id=waits", output.uri, *flags, "--max-lag=1h") as (_, wait):
        wait(lambda: source.committed("waits") == len(KEYS), "a save")
    assert not output.rows()
    source.delete_before(len(KEYS))
    with command(source.uri, output.uri, *flags) as (_, wait):
        wait(lambda: len(output.rows()) == len(KEYS), "the output")
    assert [(row["id"], key) for row, key, _ in output.keyed_rows()] == list(enumerate(KEYS))
    assert all(row.keys() == FIELDS for row in output.rows())


def test_pubsub_shows_no_key(new_subscription):
    with closing(open_sink(uri := new_subscription())) as sink:
        sink.write([{"n": 1, KEY: b"ann"}])
    with closing(open_source(uri)) as source:
        assert wait_until(lambda: source.poll(0.1).rows, "the row") == [{"n": 1}]


def test_a_source_gives_plain_rows_unless_asked_for_keys(new_topic):
    topic = new_topic()
    topic.send([{"n": 1}], keys=[b"ann"])
    with closing(open_source(topic.uri)) as source:
        assert wait_until(lambda: source.poll(0.1).rows, "the row") == [{"n": 1}]


def test_a_compacted_topic_refuses_only_what_has_no_key(new_topic, tmp_path, capfd):
    source, compacted = new_topic(), new_topic(settings=COMPACTED)
    with closing(open_sink(compacted.uri)) as sink:
        sink.write([{"n": 1, KEY: b""}])
        with pytest.raises(InputError, match="is compacted, so it takes no row without a key"):
            sink.write([{"n": 2}])
    assert wait_until(compacted.keyed_rows, "the row") == [({"n": 1}, b"", 0)]
    for words in (
        [f"watch://{tmp_path}", "-o", compacted.uri],
        [source.uri, "-o", "-", "--metrics", compacted.uri],
    ):
        assert main(["calibrate", *words, "--timestamp=none"]) == 1
        assert f"{compacted.uri} is compacted" in capfd.readouterr().err
