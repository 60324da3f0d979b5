"""Flags from the fields of a dataclass, so that each setting is defined once."""

import argparse
from collections.abc import Collection
from dataclasses import fields
from typing import Any, TypeVar

T = TypeVar("T")

# Whoever gives two of these means both, so keeping the last would be a wrong result. Any other
# flag may be given again to override a script's own.
_SINGLE_METAVARS = ("COL", "VALUE", "START/END")


class _StoreOnce(argparse.Action):
    def __call__(
        self, parser: argparse.ArgumentParser, args: argparse.Namespace, value: Any, _: Any = None
    ) -> None:
        if (earlier := getattr(args, self.dest, value)) != value:
            raise argparse.ArgumentError(
                self, f"given twice, as {earlier!r} and {value!r}, but it takes only one"
            )
        setattr(args, self.dest, value)


def add_flags(
    parser: argparse.ArgumentParser,
    options: Any,
    only: Collection[str] | None = None,
    title: str | None = None,
) -> None:
    """A flag for each field that has metadata. One left out is absent from the parsed arguments."""
    group = parser.add_argument_group(title) if title else parser
    for field in fields(options):
        if not field.metadata or (only is not None and field.name not in only):
            continue
        flag = {name: value for name, value in field.metadata.items() if value is not None}
        if isinstance(field.default, bool):
            flag["action"] = argparse.BooleanOptionalAction if field.default else "store_true"
        if flag.get("metavar") in _SINGLE_METAVARS:
            flag.setdefault("action", _StoreOnce)
        if field.default not in (None, False):
            flag["help"] += f" (default: {field.default})"
        group.add_argument(f"--{field.name.replace('_', '-')}", default=argparse.SUPPRESS, **flag)


def from_flags(args: argparse.Namespace, options: type[T], **more: Any) -> T:
    names = {field.name for field in fields(options)}  # type: ignore[arg-type]
    given = {name: value for name, value in vars(args).items() if name in names}
    return options(**(given | more))
