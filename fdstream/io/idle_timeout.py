"""How long a broker must be quiet before its watermark advances without messages."""

from fdstream._base.durations import SECOND

LONGEST = 30 * SECOND
"""The longest pause in a backlog that is waited out."""


def idle_timeout_after(age: int, least: int) -> int:
    """How long a pause may last after a message that was this old when it was delivered.

    An old message shows a backlog or a replay, of which more may come.

    >>> [idle_timeout_after(age * SECOND, least=SECOND) // SECOND for age in (0, 4, 3600)]
    [1, 4, 30]
    """
    return max(least, min(age, LONGEST))
