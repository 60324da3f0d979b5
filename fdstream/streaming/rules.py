"""When things happen. Window k is [k·window, (k+1)·window), in microseconds since the epoch.

The *clock* is the watermark less `max_lag`: nothing earlier than it is still expected.
"""

from fdstream._base.errors import InputError
from fdstream.settings import Settings
from fdstream.streaming.wrong_times import TOLERANCE

# Before and after every time and window that a row can have, with room left for arithmetic.
NEVER = -(2**62)
FOREVER = 2**62

MOST_KEYS = 50_000
LABEL_WAIT_SECONDS = 15
"""In real time, how long a label source that gives nothing can hold scores back."""


def start(settings: Settings, window: int) -> int:
    return window * settings.window_us


def expiry(settings: Settings, window: int) -> int:
    """The clock from which a score or label of this window is too late."""
    return start(settings, window + 1) + settings.lateness_us


def oldest_open(settings: Settings, clock: int) -> int:
    """The earliest window that has not expired."""
    return (clock - settings.lateness_us) // settings.window_us


def horizon_windows(settings: Settings) -> int:
    """How many windows after a cohort's own its last label can be known."""
    return -(-(settings.horizon_us or 0) // settings.window_us)


def last_model_window(settings: Settings, latest: int) -> int:
    """The last window whose model may be fitted, given the latest that any row is known to be in.

    The end of input sends the watermark to infinity, but time has not passed. The labels of the
    last window can still be learned; silence cannot, as its horizon may not have run out.
    """
    return latest if settings.silence == "negative" else latest + 1


def furthest_lead(settings: Settings) -> int:
    """How far a live row's time may be ahead of its source's: more than any honest clock skew."""
    return max(TOLERANCE, settings.window_us)


def kept_from(settings: Settings, clock: int) -> int:
    """The time from which state is whole enough to take late rows."""
    return NEVER if clock == NEVER else start(settings, oldest_open(settings, clock))


def check_keys(count: int, settings: Settings) -> None:
    if count > MOST_KEYS:
        raise InputError(
            f"{settings.key} has more than {MOST_KEYS:,} values, and --key keeps a calibrator for "
            "each; for users, cards or campaigns use --segment (segment= in Python)"
        )


def check_live(settings: Settings) -> None:
    """For a source that has its own watermark."""
    if settings.timestamp is not None and settings.max_lag is None:
        raise InputError(
            f"the column {settings.timestamp} cannot move a live source's watermark, so set "
            "max_lag to how far its times can trail the source's, such as 5s; or set timestamp to "
            "none to use the source's own event time"
        )
