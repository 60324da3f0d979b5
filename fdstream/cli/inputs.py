"""Opening the files of scores or of labels that a job reads."""

from fdstream.cli.job import Job
from fdstream.engine.reading import Reader
from fdstream.io.files import FileOptions, Files


def open_input(job: Job, reader: Reader, options: FileOptions) -> tuple[Files, Reader]:
    """The files, checked to have the reader's columns, and the reader once it knows their times."""
    files = Files((job.labels or ()) if reader.is_labels else job.input, options)
    files.require(reader.columns)
    return files, reader.settled(files.batches)
