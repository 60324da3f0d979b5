"""One self-contained HTML page about calibrated output."""

import os
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from fdstream import storage
from fdstream._base.errors import InputError
from fdstream.io.paths import refuse_to_overwrite
from fdstream.parse.column_paths import roots_of
from fdstream.parse.output_columns import ADDED, PROBABILITY
from fdstream.settings import Settings

if TYPE_CHECKING:
    from fdstream.io.files import Files

__all__ = ["require_plotting", "write_report"]


def require_plotting() -> None:
    """Raise InputError unless a report can be drawn. Call it before a long run."""
    for package in ("matplotlib", "jinja2"):
        if find_spec(package) is None:
            raise InputError(
                f"the report needs {package}; install it with: pip install 'fdstream[report]'"
            )


def write_report(path: str | os.PathLike[str], files: "Files", settings: Settings) -> None:
    """Write the page for files that hold scores, labels and the `probability` that was served.

    The files are read twice, and memory does not grow with their rows.
    """
    require_plotting()
    from fdstream.parse.event_reader import EventReader, timed_if_possible
    from fdstream.report.data import ReportData
    from fdstream.report.page import render

    refuse_to_overwrite(os.fspath(path), files.paths)
    settings = replace(settings, score=[_as_written(name, files) for name in settings.scores])
    if not files.has(PROBABILITY):
        raise InputError(
            f"the input has no column {PROBABILITY!r}: a report is made from what "
            "`fdstream calibrate` wrote, so run that first"
        )
    reader = EventReader(files.batches, timed_if_possible(settings, files.has))
    with storage.writing(os.fspath(path)) as file:
        file.write(render(ReportData(reader), files.paths).encode())


def _as_written(path: str, files: "Files") -> str:
    """A path into Spark ML's `probability` leads, in the output, into `input_probability`."""
    root = roots_of(path)[-1]
    return f"input_{path}" if root in ADDED and not files.has(path) else path
