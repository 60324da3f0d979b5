"""Stored formats are declared, and no declaration changes unnoticed."""

import json
import pkgutil
from importlib import import_module

import pytest
from golden import GOLDEN

import fdstream
from fdstream import FormatError
from fdstream._base.codec import Format, Record

KINDS = (Format, Record)


def declarations():
    """Each as its kind, its version and its stored names. A record has no kind or version."""
    names = (each.name for each in pkgutil.walk_packages(fdstream.__path__, "fdstream."))
    modules = [import_module(name) for name in names if name != "fdstream.__main__"]
    found = {each for module in modules for each in vars(module).values() if type(each) in KINDS}
    return sorted(
        [getattr(each, "kind", ""), getattr(each, "version", 0), sorted(each.attributes)]
        for each in found
    )


def test_the_declarations_are_those_that_were_released():
    """If one must change, give it a default or a migration, and then edit the golden list."""
    assert declarations() == json.loads((GOLDEN / "formats.json").read_text())


def test_migrations_run_from_the_stored_version():
    steps = [lambda fields: {"b": fields["a"] + 1}, lambda fields: {"c": fields["b"] * 10}]
    first, second, third = (Format("x", name, migrations=steps[:n]) for n, name in enumerate("abc"))
    assert third.unpack(first.pack(a=1)) == third.unpack(second.pack(b=2)) == {"c": 20}
    with pytest.raises(FormatError, match="format 3, newer than format 2"):
        second.unpack(third.pack(c=0))


def test_fields_that_are_not_declared_are_refused():
    declared = Format("x", "a", defaults={"b": 0})
    with pytest.raises(TypeError, match="got"):
        declared.pack(a=1, c=2)
    with pytest.raises(FormatError, match="other fields than its format: c"):
        declared.unpack(Format("x", "a", "c").pack(a=1, c=2))
