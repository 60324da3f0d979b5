"""Opening the files of scores or of labels that a job reads."""

from collections.abc import Callable

from fdstream.cli.job import Job
from fdstream.io.digests import Identified, identify
from fdstream.io.files import FileOptions, Files
from fdstream.local.state import times_in
from fdstream.streaming.reader import Reader
from fdstream.streaming.save import Save
from fdstream.streaming.time_histogram import TimeHistogram


def open_input(job: Job, reader: Reader, options: FileOptions) -> tuple[Files, Reader]:
    """The files, checked to have the reader's columns, and the reader once it knows their times."""
    files = Files((job.labels or ()) if reader.is_labels else job.input, options)
    if reader.is_labels and not files.size:  # a night with no labels
        files.parts = []
        return files, reader
    reader = reader.with_optional_time(files.has)
    with reader.suggesting_delay():
        files.require(reader.columns)
    return files, reader.settled(files.batches)


def input_times(files: Files, reader: Reader) -> Callable[[], TimeHistogram]:
    return lambda: times_in(reader, files.batches(reader.columns))


def identified(job: Job, files: Files, reader: Reader, save: Save | None) -> Identified:
    """Which of the files have been read before. With ids there is no need: the join knows."""
    if reader.settings.id:
        return Identified()
    known = save.files if save else ([] if job.state else None)
    return identify(files, reader.input, known, reader.columns)
