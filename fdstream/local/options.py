"""Where a run reads and writes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fdstream._base.durations import SECOND, parse_duration
from fdstream.settings import setting

Progress = Callable[[str, int, str], Callable[[int], object]]
"""Starts a stage, given its name, total and unit. The result takes each further amount done."""


@dataclass(frozen=True, kw_only=True)
class RunOptions:
    """A run on tables in Python sets only `state` and `rerun`."""

    input: Sequence[str] = ()
    output: str = "-"
    labels: Sequence[str] | None = setting(
        None, "a separate input of labels; needs --horizon and --silence", "INPUT", action="append"
    )
    rejected: str | None = setting(
        None, "for rows that cannot be read; by default a file beside the output", "OUTPUT"
    )
    metrics: str | None = setting(None, "write a row of metrics per key and window", "OUTPUT")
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
    save_every: str = setting("1m", "the least time between two saves", "DURATION")

    def __post_init__(self) -> None:
        _ = self.save_seconds

    @property
    def save_seconds(self) -> float:
        return parse_duration(self.save_every, "save_every") / SECOND
