"""Secured listeners, with no runner. The Flink tests cover Java's client."""

import sys
import time
from contextlib import closing

import pytest
from logins import JAAS
from servers import PASSWORD, running, while_alive
from topics import numbered, read_all

from fdstream._base.errors import InputError
from fdstream.io.live import open_sink, open_source


def test_either_clients_spelling_logs_in(new_topic, logins):
    topic, folder = new_topic(), logins.folder
    librdkafkas = {"sasl.username": "me", "sasl.password": PASSWORD}
    javas = {
        "sasl.jaas.config": JAAS.format("scram.Scram", logins.reference),
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": str(logins.certificate),
        "ssl.keystore.type": "PEM",
        "ssl.keystore.certificate.chain": f"${{dir:{folder}:certificate.pem}}",
        "ssl.keystore.key": f"${{dir:{folder}:key.pem}}",
        "message.timestamp.type": "CreateTime",
    }
    with closing(open_sink(logins.plain(topic, librdkafkas))) as sink:
        sink.write(numbered(3))
    for uri in (
        logins.plain(topic, {"sasl.jaas.config": JAAS.format("plain.Plain", PASSWORD)}),
        logins.scram_over_tls(topic, librdkafkas | logins.pem_files()),
        logins.scram_over_tls(topic, javas),
    ):
        assert read_all(uri)[0] == [0, 1, 2]


@pytest.mark.parametrize("open_topic", [open_source, open_sink])
def test_a_wrong_password_is_named_at_once(new_topic, logins, open_topic):
    uri = logins.plain(new_topic(), {"sasl.username": "me", "sasl.password": "hunter3"})
    began = time.monotonic()
    with pytest.raises(InputError, match=r"refused the login.*Invalid username or pass") as raised:
        open_topic(uri)
    assert time.monotonic() - began < 6
    assert "hunter3" not in str(raised.value)


def test_a_secret_by_reference_is_in_no_command_line_log_or_save(
    new_topic, logins, tmp_path, monkeypatch
):
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)
    source, output, state, log = new_topic(), new_topic(), tmp_path / "state", tmp_path / "log"
    uris = [
        logins.plain(topic, {"sasl.username": "me", "sasl.password": reference})
        for topic, reference in ((source, "${env:KAFKA_PASSWORD}"), (output, logins.reference))
    ]
    words = [sys.executable, "-m", "fdstream", "calibrate", uris[0], "-o", uris[1]]
    source.send([{"score": 0.5, "label": 1}] * 2)
    with running([*words, "--timestamp=none", f"--state={state}"], log) as process:
        while_alive(process, log)(output.rows, "the output")
        process.terminate()
        assert process.wait(120) == 0
    assert "hunter2" not in " ".join(words)
    assert not [path for path in (log, *state.iterdir()) if b"hunter2" in path.read_bytes()]
