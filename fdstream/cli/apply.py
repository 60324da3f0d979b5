"""`fdstream apply`: score files with a saved model."""

import argparse

from fdstream.cli.flags import add_flags, from_flags
from fdstream.cli.job import Job
from fdstream.cli.spool import spooled
from fdstream.io.options import FileOptions
from fdstream.settings import Settings

HELP = "add a probability to every row of some files, from a saved model"

_COLUMNS = ("score", "key", "segment")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("input", nargs="+", metavar="INPUT", help="files, globs, directories, or -")
    parser.add_argument("-o", "--output", required=True, help="a file, a directory, or -")
    parser.add_argument(
        "--model", required=True, metavar="PATH", help="a model file, or a folder made by --models"
    )
    add_flags(parser, Settings, only=_COLUMNS)
    add_flags(parser, Job, only=["rejected", "quiet"])
    add_flags(parser, FileOptions, title="input files")


def run(args: argparse.Namespace) -> None:
    from fdstream.cli.path_checks import check_job
    from fdstream.cli.progress import progress_bar
    from fdstream.local.apply import apply_to_files
    from fdstream.local.summary import summary_of

    job, options = from_flags(args, Job), from_flags(args, FileOptions)
    check_job(job, options, model=args.model)
    columns = {name: getattr(args, name) for name in _COLUMNS if name in args}
    with spooled(job, options) as job, progress_bar(job.quiet) as progress:
        stats = apply_to_files(job, args.model, columns, options, progress)
    print(summary_of(stats, None), file=job.summary_file)
