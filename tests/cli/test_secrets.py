"""A password in an address is never printed, and never becomes the name of a file."""

import pickle
import subprocess
import sys
import traceback

import pytest
from command import write_rows
from streams import make_rows

from fdstream import storage
from fdstream._base import redaction
from fdstream._base.errors import InputError
from fdstream.cli import main
from fdstream.io.live import open_sink, open_source

TOPIC = "127.0.0.1:1/scores"
JAAS = 'sasl.jaas.config=PlainLoginModule required username="me" password="hunter2";'
MISWRITTEN = [
    f"kafak://{TOPIC}?sasl.password=hunter2",
    f"kafka:/{TOPIC}?sasl.password=hunter2",
    f"kafka:/{TOPIC}?sasl.password=hunter2.jsonl",
    f"{TOPIC}?ssl.key.password=hunter2",
    f"KAFKA://{TOPIC}?client.id=me&sasl.pasword=a b'\\&hunter2",
    f"kafak://{TOPIC}?{JAAS}",
    f"kafak://{TOPIC}?ssl.key.pem=BEGIN\nhunter2\nEND",
    f"kafak://{TOPIC}?sasl.password=a@hunter2",
    f"kafka:/me:hunter2@{TOPIC}",
    f"kafka://me:a/ @hunter2@{TOPIC}",
    f"me:hunter2@{TOPIC}",
    "kafka://127.0.0.1:1;sasl.password=hunter2/scores",
    "pubsub://shop/scores?key=hunter2",
    "pubsub://me:hunter2@shop/scores",
    "watch://folder?sasl.password=hunter2",
]
WELL_WRITTEN = f"kafka://{TOPIC}?sasl.password=hunter2 too"


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    monkeypatch.setattr(redaction, "_known", {})


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "in.jsonl", make_rows(20))

    def run(*words):
        try:
            code = main(words)
        except SystemExit as stop:
            code = stop.code
        printed = "".join(capsys.readouterr())
        assert code in (1, 2)
        assert "hunter2" not in printed
        assert [path.name for path in tmp_path.iterdir()] == ["in.jsonl"]
        return printed

    return run


@pytest.mark.parametrize("uri", [*MISWRITTEN, WELL_WRITTEN])
def test_the_command_neither_prints_nor_stores_it(uri, refusal):
    refusal(uri)
    refusal("inspect", uri)
    refusal("apply", "in.jsonl", "-o", "out.csv", "--model", uri)
    refusal("calibrate", uri, "-o", "out.csv")
    refusal("calibrate", "in.jsonl", "-o", "out.csv", "--quiet", uri)
    for flag in ("--output", "--rejected", "--metrics", "--state", "--report", "--window"):
        refusal("calibrate", "in.jsonl", "-o", "out.csv", f"{flag}={uri}")


def test_the_rest_of_the_message_is_kept(refusal):
    printed = refusal("calibrate", "in.jsonl", "-o", "out.csv", "--unknown", WELL_WRITTEN)
    assert f"kafka://{TOPIC}?***; Beam's own options need --runner" in printed


@pytest.mark.parametrize("words", [["--sasl.password=hunter2"], ["--sasl-password", "hunter2"]])
def test_an_option_given_as_a_flag_is_hidden(words, refusal):
    assert "unrecognised" in refusal("calibrate", "in.jsonl", "-o", "out.csv", *words)


def test_logs_summaries_and_tracebacks_of_other_code_are_hidden():
    program = """if True:
        import logging, sys
        from fdstream import cli

        def run(args):
            print("read", args.input)
            logging.warning("options: %s", {"sasl.password": "hunter2/x"})
            raise RuntimeError(args.input[0])

        cli.calibrate.run = run
        cli.main()
    """
    uri = f"kafka://{TOPIC}?sasl.password=hunter2%2Fx"
    words = [sys.executable, "-c", program, "calibrate", uri, "-o", "-"]
    ran = subprocess.run(words, capture_output=True, text=True)
    assert ran.stdout == f"read ['kafka://{TOPIC}?***']\n"
    assert "{'sasl.password': '***'}" in ran.stderr
    assert ran.stderr.endswith(f"RuntimeError: kafka://{TOPIC}?***\n")


def test_the_password_in_a_jaas_line_is_hidden_on_its_own(capsys):
    redaction.hide_in_output([f"kafka://{TOPIC}?{JAAS}"])
    print("the login hunter2 failed")
    assert capsys.readouterr().out == "the login *** failed\n"


@pytest.mark.parametrize("uri", MISWRITTEN)
def test_an_error_in_python_does_not_hold_it(uri):
    with pytest.raises(InputError) as raised:
        open_source(uri)
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))
    assert b"hunter2" not in pickle.dumps(raised.value)


@pytest.mark.parametrize("use", [open_sink, storage.exists])
def test_nor_does_the_error_that_caused_it(use):
    with pytest.raises(InputError, match=f"kafak://{TOPIC}") as raised:
        use(MISWRITTEN[0])
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize(
    "text",
    [
        "no file matches gs://bucket/day=2026-03-0?/has_password=1/*.csv",
        "there is no file or directory logs/12:30@host.csv",
        f"kafka://{TOPIC} has lost an offset; add ?auto.offset.reset=earliest, or ask me@host",
    ],
)
def test_other_messages_are_unchanged(text):
    assert str(InputError(text)) == text
