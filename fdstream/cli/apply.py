"""`fdstream apply`: score files with a saved model."""

import argparse

from fdstream.cli.flags import add_flags, from_flags
from fdstream.cli.job import Job
from fdstream.cli.spool import spooled
from fdstream.io.options import FileOptions
from fdstream.settings import Settings

HELP = "add a probability to every row of some files, from a saved model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, globs, directories, or -")
    parser.add_argument("-o", "--output", required=True, help="a file, a directory, or -")
    parser.add_argument(
        "--model", required=True, metavar="PATH", help="a model file, or a folder made by --models"
    )
    add_flags(parser, Settings, only=["score", "key", "segment"])
    add_flags(parser, Job, only=["rejected", "quiet"])
    add_flags(parser, FileOptions, title="input files")


def run(args: argparse.Namespace) -> None:
    from fdstream.cli.applying import apply_to_files
    from fdstream.cli.path_checks import check_job

    job, options = from_flags(args, Job), from_flags(args, FileOptions)
    check_job(job, options, model=args.model)
    with spooled(job, options) as job:
        apply_to_files(job, options, args)
