"""One URI serves both Kafka clients. The integration tests log in with the results."""

import pytest

from fdstream._base.errors import InputError
from fdstream.io.addresses import KafkaAddress
from fdstream.io.kafka_options import for_java, for_librdkafka


def address(options):
    return KafkaAddress("a:1", "scores", options)


def login(password):
    return address({"sasl.mechanisms": "PLAIN", "sasl.username": "me", "sasl.password": password})


@pytest.mark.parametrize("password", ["plain", "a b;c=d", "\"'\\n", "a\nb", "${", "${other:x}", ""])
def test_a_password_survives_translation_both_ways(password):
    options = for_librdkafka(address(for_java(login(password))))
    assert (options["sasl.username"], options["sasl.password"]) == ("me", password)
    assert options["sasl.mechanism"] == "PLAIN"


def test_java_gets_the_reference_and_python_the_secret(monkeypatch):
    monkeypatch.setenv("PW", "hunter2")
    javas = for_java(login("${env:PW}"))
    assert "hunter2" not in str(javas)
    assert javas["config.providers"] == "env"
    assert javas["config.providers.env.class"].endswith(".EnvVarConfigProvider")
    assert for_librdkafka(address(javas))["sasl.password"] == "hunter2"


def test_a_secret_that_would_break_javas_quotes_is_refused(monkeypatch):
    monkeypatch.setenv("PW", 'hun"ter2')
    with pytest.raises(InputError, match="a whole JAAS line") as raised:
        for_java(login("${env:PW}"))
    assert "ter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sasl.password": "${env:NOT_SET}"}, "NOT_SET, which is not in the environment"),
        ({"sasl.password": "${file:/no/file:pw}"}, "pw in /no/file: No such file"),
        ({"sasl.password": "${vault:pw}", "config.providers": "vault"}, "only Java can run"),
        ({"sasl.jaas.config": "Krb5LoginModule required useKeyTab=true;"}, "its own sasl options"),
    ],
)
def test_what_python_cannot_use_is_named(options, message):
    with pytest.raises(InputError, match=message):
        for_librdkafka(address(options))
