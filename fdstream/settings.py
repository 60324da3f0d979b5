"""Every setting of a calibration, defined once for keyword arguments and command-line flags."""

# ruff: noqa: RUF009 (`setting` makes a field, as `dataclasses.field` does)

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cached_property
from numbers import Integral
from typing import Any, Self

from fdstream._base.durations import (
    DAY,
    HOUR,
    Duration,
    format_duration,
    from_datetime,
    parse_duration,
)
from fdstream._base.errors import InputError


def setting(default: Any, help: str, metavar: str | None = None, **flag: Any) -> Any:
    """A field whose metadata are the arguments of its argparse flag."""
    return field(default=default, metadata={"help": help, "metavar": metavar, **flag})


def check_choices(options: Any) -> None:
    for entry in fields(options):
        value, choices = getattr(options, entry.name), entry.metadata.get("choices")
        if choices and value not in (*choices, entry.default):
            raise InputError(f"{entry.name} must be {' or '.join(choices)}; got {value!r}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Which columns to read, the rules of time, and how to learn. Checked on construction."""

    score: str | Sequence[str] = setting(
        "score", "the classifier's score; several make an ensemble", "COL", action="append"
    )
    label: str | None = setting(
        "label", "the outcome, blank where unknown; none if each separate label is positive", "COL"
    )
    timestamp: str | None = setting(
        "timestamp", "when the event was scored; none takes the source's event time", "COL"
    )
    key: str | None = setting(None, "a separate calibrator for each value", "COL")
    segment: str | None = setting(None, "one shared curve, adjusted for each value", "COL")
    weight: str | None = setting(None, "the row's weight; 0 is scored and never learned", "COL")
    positive: str | float | bool | None = setting(
        None, "the label that means positive; any other is negative", "VALUE"
    )
    time_format: str | None = setting(
        None,
        "a strptime format; dmy or mdy; or the unit of numeric times: s, ms, us, ns or excel",
        "FORMAT",
    )

    window: Duration = setting("1h", "how often the model is refitted", "DURATION")
    label_delay: Duration | None = setting(
        None, "how long after its score a label is known; with id, labels need no time", "DURATION"
    )
    label_time: str | None = setting(None, "when each label became known", "COL")
    id: str | None = setting(None, "joins a separate stream of labels to the scores", "COL")
    horizon: Duration | None = setting(None, "how long an event waits for its label", "DURATION")
    silence: str | None = setting(
        None, "what no label within the horizon means", choices=("unknown", "negative")
    )
    ignore_labels: str | None = setting(
        None, "learn nothing from labels known in this range of ISO times", "START/END"
    )
    max_lag: Duration | None = setting(
        None, "on live input, how long to wait past the watermark for stragglers", "DURATION"
    )
    allowed_lateness: Duration | None = setting(
        None,
        "how late a row may be; by default an hour and a window, and a week more for files",
        "DURATION",
    )
    wait: bool = setting(
        True, "on live input, hold a score until its window's model is ready (reproducible)"
    )

    energy: str = setting(
        "learned", "the shape of the curve; rank is the paper's", choices=("learned", "rank")
    )
    half_life: Duration | None = setting(
        "auto", "how fast old labels fade: auto, none or a duration", "DURATION"
    )
    ensemble: str = setting(
        "learned", "how several scores are combined", choices=("learned", "fidel", "odds")
    )
    negative_sample_rate: float = setting(
        1.0, "the share of negatives that was kept, if they were downsampled", "RATE", type=float
    )
    cold: str = setting(
        "null", "the probability until enough labels are known", choices=("null", "passthrough")
    )

    separate_labels: bool = False
    """Set by whoever is given a stream of labels; it has no flag."""
    late_files: bool = False
    """Set by a job to which whole files can come late; it has no flag."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From a user's keyword arguments, which may be misspelt."""
        names = [entry.name for entry in fields(cls)]
        for name in given.keys() - names:
            close = get_close_matches(name, names, 1)
            hint = f"; did you mean {close[0]}?" if close else ""
            raise TypeError(f"there is no setting called {name}{hint}")
        return cls(**given)

    def __post_init__(self) -> None:
        for entry in fields(self):  # a DataFrame's columns may be numbered
            value = getattr(self, entry.name)
            if entry.metadata.get("metavar") == "COL" and isinstance(value, Integral):
                object.__setattr__(self, entry.name, str(value))
        if not isinstance(self.score, str):
            object.__setattr__(self, "score", tuple(map(str, self.score)))
        for name in ("label", "timestamp"):
            if getattr(self, name) == "none":
                object.__setattr__(self, name, None)
        check_choices(self)
        if not self.scores or len(set(self.scores)) < len(self.scores):
            raise InputError(f"score must name one or more different columns; got {self.score!r}")
        if self.window_us < 1000 or self.window_us % 1000:
            raise InputError(f"window must be 1ms or a whole multiple of it; got {self.window!r}")
        if not 0 < self.negative_sample_rate <= 1:
            raise InputError(
                "negative_sample_rate must be above 0 and at most 1; "
                f"got {self.negative_sample_rate!r}"
            )
        self._check_labels()
        if self.half_life_windows == 0:
            raise InputError("half_life must be auto, none or longer than 0")
        if self.cold == "passthrough" and len(self.scores) > 1:
            raise InputError("cold=passthrough copies the score, so it needs a single score column")
        _ = self.lag_us, self.lateness_us, self.ignored_us  # parse now, to fail early

    def _check_labels(self) -> None:
        if self.delay_us and self.label_time:
            raise InputError("label_delay and label_time both say when a label is known; give one")
        if self.id and not self.separate_labels:
            raise InputError("id joins a separate stream of labels, so it needs labels too")
        if self.undated_labels:
            self._complete_undated_labels()
        given = [self.horizon is not None, self.silence is not None]
        if (self.separate_labels or any(given)) and not all(given):
            raise InputError(
                "give both horizon, how long an event waits for its label, and silence, whether "
                "no label by then means unknown or negative"
                + ("; or, if the labels have no time, label_delay" if self.id else "")
            )
        if self.horizon_us is not None and self.horizon_us <= self.delay_us:
            raise InputError("horizon must be longer than 0, and longer than any label_delay")
        if self.label is None and not (self.separate_labels and self.silence == "negative"):
            raise InputError("label can be none only with separate labels and silence=negative")
        dated = self.timestamp and (self.label_time or self.delay_us)
        if self.separate_labels and not self.id and not dated:
            raise InputError(
                "separate labels need id, to join them to their scores; or else each must carry "
                "its event's score and timestamp, with label_time or label_delay to say when it "
                "was known"
            )

    def _complete_undated_labels(self) -> None:
        """By default they are as a column of the scores, which is blank where there is no label."""
        horizon = self.delay_us + self.window_us
        if self.label is not None and self.silence != "negative":
            object.__setattr__(self, "silence", "unknown")
            if self.horizon is None:
                object.__setattr__(self, "horizon", timedelta(microseconds=horizon))
        elif self.horizon is None or self.silence is None:
            add = ["silence=negative"] * (self.silence is None)
            add += [f"a horizon such as {format_duration(horizon)}"] * (self.horizon is None)
            raise InputError(
                "an event with no label is taken as negative once its horizon has passed, so add "
                + " and ".join(add)
            )

    @property
    def undated_labels(self) -> bool:
        """Whether joined labels take their time from their scores."""
        return bool(self.id) and self.label_delay is not None and not self.label_time

    @cached_property
    def scores(self) -> tuple[str, ...]:
        return (self.score,) if isinstance(self.score, str) else tuple(self.score)

    @cached_property
    def window_us(self) -> int:
        return parse_duration(self.window, "window")

    @cached_property
    def delay_us(self) -> int:
        return parse_duration(self.label_delay or 0, "label_delay")

    @cached_property
    def horizon_us(self) -> int | None:
        return None if self.horizon is None else parse_duration(self.horizon, "horizon")

    @cached_property
    def lag_us(self) -> int:
        return parse_duration(self.max_lag or 0, "max_lag")

    @cached_property
    def lateness_us(self) -> int:
        is_extended = self.late_files and self.allowed_lateness is None
        return self.usual_lateness_us + 7 * DAY * is_extended

    @cached_property
    def usual_lateness_us(self) -> int:
        """Within this all state is kept. What only late files need is kept within limits."""
        if self.allowed_lateness is None:
            return HOUR + self.window_us
        return parse_duration(self.allowed_lateness, "allowed_lateness")

    @cached_property
    def half_life_windows(self) -> float | None:
        """The half-life in windows: infinite for no forgetting, None to let the labels choose."""
        if self.half_life == "auto":
            return None
        if self.half_life is None or self.half_life == "none":
            return float("inf")
        return parse_duration(self.half_life, "half_life") / self.window_us

    @cached_property
    def ignored_us(self) -> tuple[int, int] | None:
        """The half-open range of `ignore_labels`."""
        if self.ignore_labels is None:
            return None
        try:
            start, end = (
                from_datetime(datetime.fromisoformat(part))
                for part in self.ignore_labels.split("/")
            )
        except ValueError:
            start = end = 0
        if start >= end:
            raise InputError(
                "ignore_labels must be two ISO times, the earlier first, such as "
                f"2026-03-01/2026-03-04T12:00; got {self.ignore_labels!r}"
            )
        return start, end


@dataclass(frozen=True, kw_only=True)
class Layout:
    """How the Beam transform spreads its work. No result depends on it."""

    shards: int = setting(8, "how many workers can score one key's window", "N", type=int)
    id_buckets: int = setting(32, "how many parts the pending ids are kept in", "N", type=int)

    def __post_init__(self) -> None:
        for name, most in (("shards", 4096), ("id_buckets", 1 << 20)):
            value = getattr(self, name)
            if not isinstance(value, int) or not 1 <= value <= most:
                raise InputError(f"{name} must be a whole number from 1 to {most:,}; got {value!r}")
