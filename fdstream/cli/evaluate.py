"""`fdstream evaluate`: would calibrating help on these files?"""

import argparse
import json

from fdstream.cli.flags import add_flags, from_flags
from fdstream.io.options import FileOptions
from fdstream.settings import Settings

HELP = "backtest fdstream against the raw score, Platt scaling and isotonic regression"

_SETTINGS = [
    *("score", "label", "timestamp", "key", "segment", "weight", "positive", "time_format"),
    *("window", "label_delay", "label_time", "ignore_labels"),
    *("energy", "half_life", "ensemble", "negative_sample_rate"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="files, globs or directories")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    add_flags(parser, Settings, only=_SETTINGS)
    add_flags(parser, FileOptions)


def run(args: argparse.Namespace) -> None:
    from fdstream.backtest import compare
    from fdstream.io.files import Files
    from fdstream.parse.event_reader import timed_if_possible

    files = Files(args.inputs, from_flags(args, FileOptions))
    result = compare(files.batches, timed_if_possible(from_flags(args, Settings), files.has))
    print(json.dumps(result.to_dict(), indent=2) if args.json else result)
