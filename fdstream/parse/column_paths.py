"""Names such as `result.values[1]`, which are paths into nested Python values.

At each level the longest key that fits is taken, so a column with the exact name wins.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice, repeat
from operator import contains
from typing import Any

from fdstream.parse.json_lines import to_value

ABSENT: Any = object()

_SUBSCRIPT = re.compile(r"""\[(["']?)(.+?)\1\](?:\.(?=.)|(?=\[)|$)""")
_MOST_LISTED = 10


@lru_cache(maxsize=1024)
def splits(path: str) -> tuple[tuple[str, str], ...]:
    """Each way to cut a path into a first key and the rest, the longest key first.

    >>> splits("a.b[1]"), splits("[1].c")
    ((('a.b[1]', ''), ('a.b', '[1]'), ('a', 'b[1]')), (('[1].c', ''), ('1', 'c')))
    """
    if subscript := _SUBSCRIPT.match(path):
        return (path, ""), (subscript[2], path[subscript.end() :])
    cuts = [mark.start() for mark in re.finditer(r"(?<=.)[.\[](?=.)", path)]
    return (path, ""), *((path[:cut], path[cut:].removeprefix(".")) for cut in reversed(cuts))


def roots_of(path: str) -> list[str]:
    """The columns in which the path may begin."""
    return [key for key, _ in splits(path)]


@lru_cache(maxsize=1024)
def index_of(key: str) -> int | None:
    return int(key) if re.fullmatch("-?[0-9]{1,18}", key) else None


def values_at(parents: Sequence[Any], path: str, absent: Any = None) -> list[Any]:
    """Each parent's value at the path, or `absent`. Text on the way is read as JSON.

    >>> values_at([{"result": '{"values": [0.4, 0.6]}'}, {}], "result.values[1]")
    [0.6, None]
    """
    if not (is_dicts := set(map(type, parents)) == {dict}):
        parents = list(map(_as_container, parents))
    elif len(splits(path)) == 1 and index_of(path) is None:
        return list(map(dict.get, parents, repeat(path), repeat(absent)))
    dicts = parents if is_dicts else [one if type(one) is dict else {} for one in parents]
    found: list[Any] = []
    for key, rest in splits(path):
        if (index := index_of(key)) is not None:
            children = list(map(_item, parents, repeat(key), repeat(index)))
        elif any(map(contains, dicts, repeat(key))):
            children = list(map(dict.get, dicts, repeat(key), repeat(ABSENT)))
        else:
            continue
        children = values_at(children, rest, ABSENT) if rest else children
        if found:
            children = [
                new if old is ABSENT else old for old, new in zip(found, children, strict=True)
            ]
        found = children
    found = found or [ABSENT] * len(parents)
    return found if absent is ABSENT else [absent if one is ABSENT else one for one in found]


def has_path(parents: Sequence[Any], path: str) -> bool:
    return any(value is not ABSENT for value in values_at(parents, path, ABSENT))


def paths_in(value: Any, path: str) -> Iterator[str]:
    """Some of the paths below `path`, where this value is, for an error to list."""
    if not (container := _as_container(value)):
        yield path
    elif isinstance(container, dict):
        for key, child in islice(container.items(), _MOST_LISTED):
            yield from paths_in(child, f"{path}.{key}")
    else:
        for index, child in enumerate(container[:2]):
            yield from paths_in(child, f"{path}[{index}]")


def as_dict(row: Any) -> dict[Any, Any] | None:
    """The fields of a mapping, a schema row or a dataclass."""
    if isinstance(row, Mapping):
        return dict(row)
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    if hasattr(row, "__dataclass_fields__"):
        return {name: getattr(row, name) for name in row.__dataclass_fields__}
    return None


def _item(parent: Any, key: str, index: int) -> Any:
    if type(parent) is dict:
        return parent[key] if key in parent else parent.get(index, ABSENT)
    return parent[index] if -len(parent) <= index < len(parent) else ABSENT


def _as_container(value: Any) -> dict[Any, Any] | Sequence[Any]:
    if type(value) is list:
        if value and type(value[0]) is tuple:  # Arrow gives a map as pairs
            with suppress(TypeError, ValueError):
                return dict(value)
        return value
    if type(value) is dict:
        return value
    if isinstance(value, str | bytes):
        return found if isinstance(found := to_value(value), dict | list) else ()
    if hasattr(value, "tolist"):  # an array or a tensor
        return _as_container(value.tolist())
    return as_dict(value) or (value if isinstance(value, list | tuple) else ())
