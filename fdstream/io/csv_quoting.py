"""The two ways to put a quote inside a quoted cell: doubled, or after a backslash as Spark does."""

import re
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc

_DOUBLED, _BACKSLASHED = r'(?:[^"]|"")*', r'(?s:[^"\\]|\\.|"")*'


def count_quotes(text: str, escape: str | None) -> int:
    """An odd number if the text opens a cell that it does not close."""
    if '"' not in text:
        return 0
    if escape == "backslash":
        text = text.replace("\\\\", "").replace('\\"', "")
    return text.count('"')


@lru_cache
def open_cell_pattern(delimiters: bytes, escape: str | None) -> re.Pattern[bytes]:
    """Matches text that ends inside quotes. A quote is special only at the start of a cell."""
    marks = re.escape(delimiters)
    opened = rb'"(?s:[^"\\]++|\\.|"")*+' if escape == "backslash" else rb'"(?:[^"]++|"")*+'
    return re.compile(rb'(?:(?:%b"|(?!"))[^%b]*+[%b])*+%b' % (opened, marks, marks, opened))


def with_doubled_quotes(text: str, delimiters: str, escape: str | None) -> str:
    """Whole rows as standard CSV. Outside quotes, Spark leaves a backslash as it is."""
    if escape != "backslash" or "\\" not in text:
        return text
    cell = rf'(?s)"(?<![^{re.escape(delimiters)}\r\n]")(?:[^"\\]++|\\.|"")*+"?'
    return re.sub(cell, lambda match: _doubled(match[0]), text)


def _doubled(cell: str) -> str:
    return "\\".join(part.replace('\\"', '""') for part in cell.split("\\\\"))


def needs_backslash(text: str, delimiters: str) -> bool:
    """Whether these rows are not standard CSV, and some are valid if a backslash escapes."""
    if '\\"' not in text or _is_valid([text], delimiters, _DOUBLED)[0].as_py():
        return False
    suspects = [text, *(line for line in text.splitlines() if '\\"' in line)]
    doubled, backslashed = (
        _is_valid(suspects, delimiters, way) for way in (_DOUBLED, _BACKSLASHED)
    )
    return bool(pc.any(pc.and_not(backslashed, doubled)).as_py())


def _is_valid(texts: list[str], delimiters: str, inside: str) -> pa.Array:
    ends = "".join(rf"\x{ord(mark):02x}" for mark in delimiters + "\r\n")
    cell = f'(?:"{inside}"|[^"{ends}]*)'
    return pc.match_substring_regex(pa.array(texts), f"^{cell}(?:[{ends}]{cell})*$")
