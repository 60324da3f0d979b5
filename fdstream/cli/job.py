"""Where a run of `fdstream calibrate` reads and writes."""

from collections.abc import Sequence
from dataclasses import dataclass

from fdstream._base.durations import SECOND, parse_duration
from fdstream.settings import setting


@dataclass(frozen=True, kw_only=True)
class Job:
    input: Sequence[str]
    output: str
    labels: Sequence[str] | None = setting(
        None, "a separate input of labels; needs --horizon and --silence", "INPUT", action="append"
    )
    rejected: str | None = setting(
        None, "for rows that cannot be read; by default a file beside the output", "OUTPUT"
    )
    metrics: str | None = setting(None, "write a row of metrics per key and window", "OUTPUT")
    report: str | None = setting(None, "write an HTML report on the output", "FILE")
    models: str | None = setting(None, "publish each new model here, and a latest per key", "DIR")
    save_model: str | None = setting(None, "write the last model, for `fdstream apply`", "FILE")
    state: str | None = setting(
        None, "continue from the latest save in this folder, if any, and save there", "DIR"
    )
    warm_start: str | None = setting(
        None, "continue from this save instead, or from the latest in this folder", "PATH"
    )
    rerun: bool = setting(
        False, "go back to the last save in --state before this input, and learn the input anew"
    )
    save_every: str = setting("1m", "how often to save, in real time", "DURATION")
    quiet: bool = setting(False, "show no progress bar")

    def __post_init__(self) -> None:
        _ = self.save_seconds

    @property
    def save_seconds(self) -> float:
        return parse_duration(self.save_every, "save_every") / SECOND

    @property
    def uses_stdout(self) -> bool:
        return "-" in (self.output, self.rejected, self.metrics)
