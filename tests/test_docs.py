"""Runs the examples of the README and the docs, and checks what they name and link to.

Each page's `python` and `sh` blocks run top to bottom, in a folder that holds only `demo/` and
`pipelines/`. A block that needs a cluster, a broker, an install or minutes is marked, on the line
before its fence, with `<!-- not run: the reason -->`. It is still checked as far as it can be.
An `output` block quotes lines that the block before it prints, with `...` for those left out.
"""

import argparse
import ast
import inspect
import os
import re
import runpy
import shlex
import subprocess
import sys
import textwrap
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest

from fdstream import cli
from fdstream.cli.flags import from_flags
from fdstream.cli.job import Job
from fdstream.settings import Settings

ROOT = Path(__file__).parents[1]
MANUAL = sorted(ROOT.glob("docs/**/*.md"))
READMES = [ROOT / folder / "README.md" for folder in (".", "demo", "pipelines")]
PAGES = [*READMES, ROOT / "CHANGELOG.md", *MANUAL]
REFERENCE = ROOT / "docs" / "reference"
COMMANDS = (cli.apply, cli.calibrate, cli.evaluate, cli.inspect, cli.report)

FENCE = re.compile(
    r"^(?: *<!-- not run: (?P<reason>\S.*?) -->\n+)?(?P<indent> *)```(?P<language>\w*)\n"
    r"(?P<code>(?s:.*?))^(?P=indent)```$",
    re.M,
)
INDENTED = re.compile(r"(?<=\n\n)(?: {4}.*\n)+")
HERE_DOCUMENT = re.compile(r"<< ?'?(\w+)'?(.*)\n(?s:.*?)^\1$", re.M)
LINK = re.compile(r"\]\(([^)\s]+)\)")
IN_REPOSITORY = re.compile(
    r"(?<![\w/.:$-])(?:benchmarks|demo|docs|fdstream|pipelines|requirements|scripts|tests|\.ci)"
    r"/[\w./*-]*[\w*]"
)
ONLY_SHOWN = {"text", "json", "yaml", "toml", "properties", "mermaid"}
LEAVES_THE_MACHINE = re.compile(
    r"^\s*(?:\S*/)?(?:curl|docker|gcloud|git|make|mvn|pip|uv)\s|-m pip|(?:gs|kafka|pubsub|s3)://"
    r"|--runner[= ](?:Dataflow|Direct|Flink|Portable|Prism)Runner",
    re.M,
)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


class Block(NamedTuple):
    language: str
    code: str
    line: int
    reason: str | None
    """Why it is not run."""


def blocks_of(text):
    return [
        Block(
            found["language"],
            textwrap.dedent(found["code"]),
            text.count("\n", 0, found.start("code")),
            found["reason"],
        )
        for found in FENCE.finditer(text)
    ]


def prose_of(text):
    return FENCE.sub("", text)


def spans_of(text):
    return re.findall(r"`([^`]+)`", prose_of(text))


def parameters_of(function):
    parameters = inspect.signature(function).parameters.values()
    return [(parameter.name, parameter.kind, parameter.default) for parameter in parameters]


def commands_of(text):
    """The words of each simple command in the `sh` blocks and the indented ones."""
    scripts = [block.code for block in blocks_of(text) if block.language == "sh"]
    scripts += [code for code in INDENTED.findall(prose_of(text)) if "fdstream " in code]
    for script in scripts:
        script = HERE_DOCUMENT.sub(r"\2", script).replace("\\\n", " ")
        lexer = shlex.shlex(re.sub(r"(?m)(^|\s)#.*", "", script), None, True, "();<>|&\n")
        lexer.whitespace, lexer.whitespace_split, lexer.commenters = " \t", True, ""
        words = []
        for word in [*lexer, "\n"]:
            if not word or word.strip(lexer.punctuation_chars):
                words += [] if not words and re.match(r"\w+=", word) else [word]
            elif words:
                yield words
                words = []


def compiled(block, page):
    """Padded, so that a traceback shows the page's own lines."""
    return compile("\n" * block.line + block.code, str(page), "exec")


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page.read_text()))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def refuse_default_runner(*_):
    raise AssertionError("Beam's default runner downloads Prism, so an example must name its own")


@every_page
def test_examples_run(page, tmp_path, monkeypatch, capsys):
    for name in ("demo", "pipelines"):
        (tmp_path / name).symlink_to(ROOT / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    namespace, printed = {"__name__": "__main__"}, ""
    for block in blocks_of(page.read_text()):
        where = f"{page}:{block.line}"
        if block.reason or block.language in ONLY_SHOWN:
            continue
        if block.language == "output":
            lines = {"...", *map(str.strip, printed.splitlines())}
            missing = set(map(str.strip, block.code.splitlines())) - lines
            assert not missing, f"{where}: the example printed\n{printed}"
            continue
        if block.language == "python":
            if "beam" in block.code:
                runner = "apache_beam.runners.direct.direct_runner.SwitchingDirectRunner"
                monkeypatch.setattr(f"{runner}.run_pipeline", refuse_default_runner)
            exec(compiled(block, page), namespace)
            printed = capsys.readouterr().out
            continue
        assert block.language == "sh", f"{where}: mark it as python, sh or one of {ONLY_SHOWN}"
        assert not LEAVES_THE_MACHINE.search(block.code), f"{where}: needs <!-- not run: why -->"
        ran = subprocess.run(
            ["bash", "-euo", "pipefail", "-c", block.code],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ran.returncode == 0, f"{where}:\n{block.code}\n{ran.stderr[-3000:]}"
        printed = ran.stdout + ran.stderr


@every_page
def test_python_that_is_not_run_compiles_and_imports(page):
    for block in blocks_of(page.read_text()):
        if block.language == "python" and block.reason:
            compiled(block, page)
            for node in ast.parse(block.code).body:
                if isinstance(node, ast.ImportFrom) and node.module.startswith("fdstream"):
                    exec(ast.unparse(node), {})


@every_page
def test_command_lines_parse(page, monkeypatch):
    def check(args):
        if args.command == "calibrate":
            labels = from_flags(args, Job).labels
            from_flags(args, Settings, separate_labels=labels is not None)

    for command in COMMANDS:
        monkeypatch.setattr(command, "run", check)
    for program, *arguments in commands_of(page.read_text()):
        if Path(program).name == "fdstream":
            try:
                code = cli.main(arguments)
            except SystemExit as stop:
                code = stop.code
            assert code == 0, shlex.join([program, *arguments])


@every_page
def test_flags_of_jobs_parse(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "pipelines")
    for words in commands_of(page.read_text()):
        if re.fullmatch(r"\S*python pipelines/\w+\.py", " ".join(words[:2])):
            job = runpy.run_path(str(ROOT / words[1]))
            if "arguments" in job:
                job["arguments"]().parse_args(words[2:])


@every_page
def test_paths_and_make_targets_exist(page):
    text = page.read_text()
    code = [block.code for block in blocks_of(text) if block.language in ("sh", "python")]
    spans = spans_of(text)
    named = IN_REPOSITORY.findall("\n".join(code + spans + INDENTED.findall(prose_of(text))))
    assert [path for path in named if not any(ROOT.glob(path))] == []

    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    for words in [*commands_of(text), *map(str.split, spans)]:
        if words[:1] == ["make"]:
            goals = [word for word in words[1:] if re.fullmatch(r"\w[\w-]*", word)]
            assert set(goals) <= set(targets)


@every_page
def test_links_resolve(page):
    broken = []
    for link in LINK.findall(prose_of(page.read_text())):
        if "://" not in link:
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(link)
    assert broken == []


def test_the_readme_links_to_every_page():
    links = LINK.findall((ROOT / "README.md").read_text())
    assert set(MANUAL) <= {ROOT / link for link in links}


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.__name__)
def test_every_flag_is_in_the_reference(command):
    parser = argparse.ArgumentParser(add_help=False)
    command.add_arguments(parser)
    flags = {flag for action in parser._actions for flag in action.option_strings}
    spans = [span for page in REFERENCE.glob("*.md") for span in spans_of(page.read_text())]
    assert flags - {word for span in spans for word in span.split()} == set()


@pytest.mark.parametrize("package", ["fdstream", "fdstream.beam", "fdstream.sklearn"])
def test_every_public_name_is_in_the_reference_with_its_signature(package):
    module = import_module(package)
    spans = spans_of((REFERENCE / "python.md").read_text())
    for name in module.__all__:
        shown = [span for span in spans if span.partition("(")[0] == name]
        assert shown, f"{package}.{name} is missing"
        # The first call is the signature. Later ones can be methods of the same name.
        call = next((span for span in shown if "(" in span), None)
        if call and call != f"{name}()":
            namespace = {}
            exec(f"def {call}: pass", namespace)
            assert parameters_of(namespace[name]) == parameters_of(getattr(module, name)), name


def test_pages_are_read_as_they_are_written():
    text = (
        "<!-- not run: it needs a broker -->\n"
        "```sh\nA=1 fdstream a \\\n  'b c' | head > out  # why\ncat <<'END' | wc\nit's\nEND\n```\n"
        "- In a list:\n\n  ```python\n  x = 1\n  ```\n\n    fdstream indented\n"
    )
    assert [(block.line, block.reason) for block in blocks_of(text)] == [
        (2, "it needs a broker"),
        (11, None),
    ]
    assert blocks_of(text)[1].code == "x = 1\n"
    assert list(commands_of(text)) == [
        ["fdstream", "a", "b c"],
        ["head"],
        ["out"],
        ["cat"],
        ["wc"],
        ["fdstream", "indented"],
    ]
