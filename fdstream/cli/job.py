"""Where a run of `fdstream calibrate` reads and writes, and what it shows."""

import sys
from dataclasses import dataclass
from typing import TextIO

from fdstream.local.options import RunOptions
from fdstream.settings import setting


@dataclass(frozen=True, kw_only=True)
class Job(RunOptions):
    report: str | None = setting(None, "write an HTML report on the output", "FILE")
    quiet: bool = setting(False, "show no progress bar")

    @property
    def summary_file(self) -> TextIO:
        return sys.stderr if "-" in (self.output, self.rejected, self.metrics) else sys.stdout
