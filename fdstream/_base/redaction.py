"""Keeps the passwords that an address can hold out of messages."""

import re
import sys
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, TextIO
from urllib.parse import unquote

_MASK = "***"
_NAME = r"[\w.-]*(?:password|passphrase|secret|token|jaas\.config|key\.pem|keystore\.key)"
_SECRET = rf"(?!{re.escape(_MASK)})(?P<secret>.+)"
# A password can hold any character, so each of these takes all that could be part of one.
_PATTERNS = [
    re.compile(pattern, re.DOTALL | re.IGNORECASE)
    for pattern in (
        rf":/[^\s?]*\?(?=[\w.%-]+=){_SECRET}",  # any URI's options, as a name may be misspelt
        rf"(?:(?<![\w./])(?:sasl|ssl)\.[\w.]+|[?&]{_NAME})={_SECRET}",
        rf":/+[^\s/:]*:(?!\d+[/,\s:]){_SECRET}@",  # scheme://user:password@
        rf"(?<![^\s'=])[\w.-]+:(?![\s/]){_SECRET}@(?=[\w.-]+:\d)",  # user:password@host:port
    )
]
_SHORTEST = 6  # to hide a shorter value wherever it occurs would garble ordinary words

_known: dict[str, str] = {}
"""The secrets on the command line, as they might be printed, each with what to print instead."""


def has_secret(text: str) -> bool:
    return any(pattern.search(text) for pattern in _PATTERNS)


def redact(text: str) -> str:
    """Without its secrets. One that was not on the command line may run to the end of the text.

    >>> redact("cannot read kafak://me:pass@host:9092/scores?sasl.password=two words")
    'cannot read kafak://me:***@host:9092/scores?***'
    """
    return _masked(_without_known(text))


def redact_error(error: BaseException | None) -> None:
    """Redact, in place, an error and those that a traceback would show before it."""
    while error is not None:
        args = tuple(redact(part) if isinstance(part, str) else part for part in error.args)
        if args != error.args:
            error.args = args
        if isinstance(error, OSError) and isinstance(error.filename, str):
            error.filename = redact(error.filename)
        error = error.__context__


def hide_in_output(words: Sequence[str]) -> None:
    """From now on, hide the secrets of this command line in all text that Python prints.

    This is never undone, because a traceback is printed after the command has returned.
    """
    global _known
    found: dict[str, str] = {}
    for before, word in pairwise(["", *words]):
        if matches := [match for pattern in _PATTERNS if (match := pattern.search(word))]:
            written = word[min(match.start() for match in matches) :]
            found[written] = _masked(written)
        values = re.findall(rf"{_NAME}=([^&]+)", word, re.IGNORECASE) if matches else []
        if re.fullmatch(f"--{_NAME}", before):
            values.append(word)
        values += [unquote(value) for value in values]
        # Each client is given the password of a JAAS line in a form of its own.
        values += re.findall(r"""password\s*=\s*["'](.+?)["'][\s;]""", " ".join(values))
        found |= {value: _MASK for value in values if len(value) >= _SHORTEST}
    if not found:
        return
    found |= {repr(secret)[1:-1]: shown for secret, shown in found.items()}
    _known = dict(sorted((_known | found).items(), key=lambda item: -len(item[0])))
    for name in ("stdout", "stderr"):
        if not isinstance(stream := getattr(sys, name), _RedactingStream):
            setattr(sys, name, _RedactingStream(stream))


class _RedactingStream:
    """Rows are written as bytes, and so pass unchanged."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        self._stream.write(_without_known(text))
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _without_known(text: str) -> str:
    for secret, shown in _known.items():
        text = text.replace(secret, shown)
    return text


def _masked(text: str) -> str:
    spans = [match.span("secret") for pattern in _PATTERNS for match in pattern.finditer(text)]
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start > position:
            pieces += [text[position:start], _MASK]
        position = max(position, end)
    return "".join([*pieces, text[position:]])
