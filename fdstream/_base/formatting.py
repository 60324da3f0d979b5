"""How figures and lists are written for people, in the report and on the command line."""

from collections.abc import Sequence

from fdstream._base.durations import to_datetime

UNDEFINED = "–"


def figure(value: float | None, digits: int = 4) -> str:
    """A number to this many significant digits.

    >>> figure(0.5), figure(1234.5), figure(None)
    ('0.5000', '1,234', '–')
    """
    return UNDEFINED if value is None else f"{value:#,.{digits}g}".rstrip(".")


def percent(share: float | None) -> str:
    """A share with three digits, and more where those would round it to 100%.

    >>> percent(0.00123), percent(0.25), percent(0.99995)
    ('0.123%', '25%', '99.995%')
    """
    if share is None:
        return UNDEFINED
    if 0.99 < share < 1:
        return f"{100 - float(f'{100 - 100 * share:.2g}'):.12g}%"
    return f"{100 * share:.3g}%"


def listed(items: Sequence[str]) -> str:
    """
    >>> listed(["a", "b", "c"])
    'a, b and c'
    """
    return " and ".join([", ".join(items[:-1]), items[-1]] if len(items) > 1 else items)


def printable(text: str) -> str:
    r"""Users' text with its control characters spelt out, so that it cannot act on a terminal.

    >>> print(printable("café\n"))
    café\n
    """
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def moment(micros: int) -> str:
    """
    >>> moment(90_000_000)
    '1970-01-01 00:01:30'
    >>> moment(0)
    '1970-01-01 00:00'
    """
    return to_datetime(micros).replace(tzinfo=None).isoformat(" ", "seconds").removesuffix(":00")
