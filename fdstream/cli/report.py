"""`fdstream report`: an HTML page about files that `calibrate` wrote."""

import argparse

from fdstream.cli.flags import add_flags, from_flags
from fdstream.io.options import FileOptions
from fdstream.settings import Settings

HELP = "draw calibrated output as one self-contained HTML page"

_SETTINGS = [
    *("score", "label", "timestamp", "key", "weight", "positive", "time_format", "window"),
    *("label_time", "horizon", "silence", "negative_sample_rate"),
]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="+", metavar="INPUT", help="what calibrate wrote")
    parser.add_argument(
        "-o", "--output", default="report.html", metavar="PAGE", help="default: %(default)s"
    )
    add_flags(parser, Settings, only=_SETTINGS)
    add_flags(parser, FileOptions)


def run(args: argparse.Namespace) -> None:
    from fdstream.cli.path_checks import check_report
    from fdstream.io.files import Files
    from fdstream.report import write_report

    options = from_flags(args, FileOptions)
    check_report(args.output, args.inputs, options)
    files = Files(args.inputs, options)
    write_report(args.output, files, from_flags(args, Settings))
    print(f"Wrote {args.output}")
