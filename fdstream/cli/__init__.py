"""The `fdstream` command. Each subcommand imports what it needs only when it runs."""

import argparse
import atexit
import gc
import os
import sys
from collections.abc import Sequence

import fdstream
from fdstream.cli import apply, calibrate, evaluate, inspect, report
from fdstream.errors import InputError

_COMMANDS = {
    "calibrate": calibrate,
    "apply": apply,
    "evaluate": evaluate,
    "report": report,
    "inspect": inspect,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run one subcommand, and give the exit code."""
    atexit.register(gc.freeze)  # Python's last collection would take a fifth of a short run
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
    args, unknown = parser.parse_known_args(argv)
    args.beam_options = unknown
    if args.beam_options and not getattr(args, "runner", None):
        hint = "; Beam's own options need --runner" if args.command == "calibrate" else ""
        parser.error(f"unrecognised arguments: {' '.join(args.beam_options)}{hint}")
    try:
        _COMMANDS[args.command].run(args)
    except BrokenPipeError:  # the reader of our output, such as `head`, has all that it wants
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError) as error:
        print(f"fdstream: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("fdstream: interrupted", file=sys.stderr)
        return 130
    return 0
