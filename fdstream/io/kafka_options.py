"""A URI's options as each Kafka client needs them: librdkafka in Python, and Java's on a cluster.

A value may refer to a secret as Kafka's config providers do. Each client looks it up as it
connects, so only the reference is in a command line, a job's graph or a checkpoint.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from fdstream._base.errors import InputError
from fdstream.io.addresses import KafkaAddress

TIME_TYPE, READER_ID = "message.timestamp.type", "reader.id"
DISCOVERY = "partition.discovery.interval.ms"
RESET = "auto.offset.reset"
_OURS = (TIME_TYPE, READER_ID, DISCOVERY)  # for Beam's Java reader, and unknown to either client

_PROVIDERS = "config.providers"
_PROVIDER_CLASSES = {
    name: f"org.apache.kafka.common.config.provider.{kind}ConfigProvider"
    for name, kind in (("env", "EnvVar"), ("file", "File"), ("dir", "Directory"))
}
_REFERENCE = re.compile(r"\$\{([^}:]+):(?:([^}:]*):)?([^}]*)\}")

_JAAS, _USER, _PASSWORD = "sasl.jaas.config", "sasl.username", "sasl.password"
_JAAS_OPTION = re.compile(r"""(\w+)\s*=\s*(?:(["'])((?:\\.|(?!\2)[^\\])*)\2|([^\s;]+))""")
_HOST_CHECK = "ssl.endpoint.identification.algorithm"
# librdkafka's name, and Java's for the same text.
_PEM = {
    "ssl.ca.pem": "ssl.truststore.certificates",
    "ssl.certificate.pem": "ssl.keystore.certificate.chain",
    "ssl.key.pem": "ssl.keystore.key",
}
_JAVA_RESETS = {
    **dict.fromkeys(("smallest", "beginning"), "earliest"),
    **dict.fromkeys(("largest", "end"), "latest"),
    "error": "none",
}


def reset_policy(address: KafkaAddress) -> str:
    """What the URI asks for when there is no offset: earliest, latest or none."""
    policy = address.options.get(RESET, "none").lower()
    return _JAVA_RESETS.get(policy, policy)


def for_librdkafka(address: KafkaAddress) -> dict[str, str]:
    """With Java's spellings translated, and each reference replaced by its secret."""
    providers = _named_providers(address.options)
    options = {
        name: _resolved(name, value, providers)
        for name, value in address.client_options.items()
        if name not in _OURS and not name.startswith(_PROVIDERS)
    }
    if _JAAS in options:
        options |= _login(options.pop(_JAAS))
    for name, javas in _PEM.items():
        _rename(options, javas, name)
    if options.get("ssl.truststore.type") == "PEM":
        del options["ssl.truststore.type"]
        _rename(options, "ssl.truststore.location", "ssl.ca.location")
    options.pop("ssl.keystore.type", None)  # the other options imply it
    if options.get(_HOST_CHECK) == "":
        options[_HOST_CHECK] = "none"
    if options.get(RESET) == "none":
        options[RESET] = "error"
    return options


def for_java(address: KafkaAddress) -> dict[str, str]:
    """With librdkafka's spellings translated, and a provider for each reference.

    >>> uri = "kafka://a:1/t?sasl.mechanism=PLAIN&sasl.username=me&sasl.password=${env:PW}"
    >>> for_java(KafkaAddress.parse(uri))["sasl.jaas.config"].split()[1:]
    ['required', 'username="me"', 'password="${env:PW}";']
    """
    options = {name: value for name, value in address.client_options.items() if name not in _OURS}
    _rename(options, "sasl.mechanisms", "sasl.mechanism")
    if _USER in options or _PASSWORD in options:
        is_scram = options.get("sasl.mechanism", "").startswith("SCRAM")
        module = "scram.Scram" if is_scram else "plain.Plain"
        user, password = (_quoted(name, options.pop(name, "")) for name in (_USER, _PASSWORD))
        options[_JAAS] = (
            f"org.apache.kafka.common.security.{module}LoginModule required "
            f"username={user} password={password};"
        )
    for name, javas in _PEM.items():
        if path := options.pop(name.replace(".pem", ".location"), None):
            folder, file = os.path.split(os.path.abspath(path))
            options[name] = f"${{dir:{folder}:{file}}}"
        if _rename(options, name, javas):
            options[f"ssl.{javas.split('.')[1]}.type"] = "PEM"
    if options.get(_HOST_CHECK) == "none":
        options[_HOST_CHECK] = ""
    if RESET in options:
        options[RESET] = reset_policy(address)
    named = _named_providers(options)
    used = {match[1] for value in options.values() for match in _REFERENCE.finditer(value)}
    if added := sorted(used.intersection(_PROVIDER_CLASSES).difference(named)):
        options[_PROVIDERS] = ",".join(named + added)
        options |= {f"{_PROVIDERS}.{name}.class": _PROVIDER_CLASSES[name] for name in added}
    return options


def _rename(options: dict[str, str], old: str, new: str) -> bool:
    if is_there := old in options:
        options[new] = options.pop(old)
    return is_there


def _named_providers(options: Mapping[str, str]) -> list[str]:
    return options.get(_PROVIDERS, "").replace(",", " ").split()


def _login(jaas: str) -> dict[str, str]:
    found = {
        name: word or _unescaped(quoted) for name, _, quoted, word in _JAAS_OPTION.findall(jaas)
    }
    if found.keys() != {"username", "password"}:
        raise InputError(
            f"librdkafka takes {_JAAS} only with a username and a password and nothing else; "
            "for other logins, give it its own sasl options"
        )
    return {_USER: found["username"], _PASSWORD: found["password"]}


def _quoted(option: str, value: str) -> str:
    """Java puts a reference's secret between these quotes as it is, with no escapes."""
    for reference in _REFERENCE.finditer(value):
        try:
            secret = _resolved(option, reference[0], [])
        except InputError:  # it may be only on the cluster's machines
            continue
        if re.search(r'["\\\r\n]', secret):
            raise InputError(
                f"{option} refers to a secret with a quote, a backslash or a line ending, which "
                f"Java's client would misread; let {_JAAS} refer to a whole JAAS line instead"
            )
    return '"{}"'.format(re.sub(r'(["\\])', r"\\\1", value).replace("\n", r"\n"))


def _resolved(option: str, value: str, providers: list[str]) -> str:
    def secret(reference: re.Match[str]) -> str:
        provider, path, key = reference.groups("")
        try:
            if provider == "env":
                return os.environ[key]
            if provider == "file":
                return _properties(Path(path).read_text("utf-8"))[key]
            if provider == "dir":
                return Path(path, key).read_text("utf-8")
        except KeyError:
            place = "the environment" if provider == "env" else path
            raise InputError(f"{option} refers to {key}, which is not in {place}") from None
        except (OSError, UnicodeDecodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8"
            raise InputError(f"{option} refers to {key} in {path or '?'}: {cause}") from None
        if provider in providers:
            raise InputError(f"{option} needs the provider {provider}, which only Java can run")
        return reference[0]

    return _REFERENCE.sub(secret, value)


def _properties(text: str) -> dict[str, str]:
    r"""A Java properties file.

    >>> _properties("# Kafka\nuser = me\npassword: a=b\\\n   \\u00e9")
    {'user': 'me', 'password': 'a=bé'}
    """
    entries = re.findall(r"(?m)^[ \t]*([^#!\s=:][^\s=:]*)[ \t]*[=:]?[ \t]*((?:\\\n|\\.|.)*)", text)
    return {key: _unescaped(value) for key, value in entries}


def _unescaped(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        code, letter = escape.groups("")
        controls = {"n": "\n", "r": "\r", "t": "\t", "f": "\f"}
        return chr(int(code, 16)) if code else controls.get(letter, letter)

    return re.sub(r"\\(?:u([0-9a-fA-F]{4})|\n[ \t]*|(.))", character, text)
