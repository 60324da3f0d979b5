"""When a row's time is not to be believed.

A few rows never move the clock by themselves. They are scored, and then wait for the rows that
follow: if those go on from them they were right, and if those go on from the old time, wrong.
`time_histogram` and `extent` apply this to bounded input, and `watermark` to streams.
"""

from time import time_ns

from fdstream._base.durations import DAY, HOUR

TOLERANCE = HOUR
"""A time that is off by less is taken at its word: honest clocks and queues differ that much."""
WRONG_YEAR = 300 * DAY


def most_outliers(rows: int) -> int:
    """How many of these rows may have wrong times: 2%, with room for chance."""
    return max(3, rows // 25)


def is_unusual(gap: int, longest_gap: int) -> bool:
    """Whether a stretch with no rows is unlike the nights and weekends that have been seen."""
    return gap > TOLERANCE and (gap > 4 * longest_gap or gap >= WRONG_YEAR)


def is_implausible(time: int, clock: int) -> bool:
    """Whether a leap is in doubt however many rows make it, as when a whole file is misdated."""
    return time - clock >= WRONG_YEAR or (time - clock >= 7 * DAY and clock <= today() < time)


def is_future(time: int) -> bool:
    return time > today()


def today() -> int:
    """The latest time that it can now be, in any zone."""
    return time_ns() // 1000 + DAY


def last_plausible(clock: int) -> int:
    """Nothing dated later is worth keeping until the clock gets there."""
    return max(clock + 2 * WRONG_YEAR, today())
