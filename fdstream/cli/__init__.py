"""The `fdstream` command. Each subcommand imports what it needs only when it runs."""

import argparse
import atexit
import gc
import os
import re
import sys
from collections.abc import Sequence

import fdstream
from fdstream._base.errors import InputError
from fdstream._base.redaction import has_secret, hide_in_output
from fdstream.cli import apply, calibrate, evaluate, inspect, report
from fdstream.cli.signals import Interrupted, interruptible
from fdstream.io.addresses import KAFKA, KAFKA_FORM, KafkaAddress

_COMMANDS = {
    "calibrate": calibrate,
    "apply": apply,
    "evaluate": evaluate,
    "report": report,
    "inspect": inspect,
}
_MAY_BE_TOPICS = ("input", "output", "labels", "rejected", "metrics")


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and give the exit code."""
    atexit.register(gc.freeze)  # Python's last collection would take a fifth of a short run
    words = sys.argv[1:] if argv is None else argv
    hide_in_output(words)
    args = _parse(words)
    try:
        _refuse_misplaced_secrets(args)
        _refuse_job_labels(args)
        with interruptible():
            _COMMANDS[args.command].run(args)
    except BrokenPipeError:  # the reader of our output, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"fdstream: error: {error}", file=sys.stderr)
        return 1
    except Interrupted as stop:
        print("fdstream: interrupted", file=sys.stderr)
        return stop.exit_code
    return 0


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="fdstream", description="Turn a classifier's scores into calibrated probabilities."
    )
    parser.add_argument("--version", action="version", version=fdstream.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in _COMMANDS.items():
        # Abbreviations are off because they would swallow Beam's options.
        command.add_arguments(
            subparsers.add_parser(
                name, help=command.HELP, description=command.HELP, allow_abbrev=False
            )
        )
    args, unknown = parser.parse_known_args(words)
    args.beam_options = unknown
    if args.beam_options and not getattr(args, "runner", None):
        hint = "; Beam's own options need --runner" if args.command == "calibrate" else ""
        parser.error(f"unrecognised arguments: {' '.join(args.beam_options)}{hint}")
    return args


def is_job_label(value: str) -> bool:
    """Whether it is written as Dataflow's job labels are: KEY=VALUE pairs, or a JSON object."""
    return re.fullmatch(r"\{.*\}|[\w-]+=[\w,=-]*", value, re.S) is not None


def _refuse_job_labels(args: argparse.Namespace) -> None:
    """Taken for a column's name, a job label would leave a live job with nothing to learn from."""
    if "dataflow" not in (getattr(args, "runner", None) or "").lower():
        return
    for value in (getattr(args, "label", ""), *getattr(args, "labels", ())):
        if value and is_job_label(value):
            raise InputError(
                "--label and --labels say where the outcomes are; for a label on the Dataflow "
                f"job, give --job_label={value}"
            )


def _refuse_misplaced_secrets(args: argparse.Namespace) -> None:
    """Anywhere but in a topic's URI, a password could become a file's name or enter a save."""
    for name, value in vars(args).items():
        takes_topic = args.command == "calibrate" and name in _MAY_BE_TOPICS
        for word in value if isinstance(value, list) else [value]:
            if name == "beam_options" or not isinstance(word, str) or not has_secret(word):
                continue
            if not (takes_topic and word.startswith(KAFKA)):
                flag = {"input": "INPUT", "output": "-o"}.get(name, f"--{name.replace('_', '-')}")
                raise InputError(
                    f"{flag}: cannot use {word}, as only a live job's Kafka topic takes options "
                    f"or a password, and it is written {KAFKA_FORM}"
                )
            KafkaAddress.parse(word)
