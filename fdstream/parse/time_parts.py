"""The date, clock time and zone of a written time, each as microseconds."""

import re
from contextlib import suppress
from datetime import datetime, timedelta, tzinfo
from functools import cache, lru_cache
from zoneinfo import ZoneInfo, available_timezones

from fdstream._base.durations import DAY, from_datetime, to_datetime

EARLIEST = from_datetime(datetime.min)
LATEST = from_datetime(datetime.max)

# What stands in for a time that could not be read. All are far below EARLIEST.
BLANK, UNREADABLE, AMBIGUOUS, AFTER_LATEST = range(-(2**62), -(2**62) + 4)

# These patterns are read by Python and by Arrow's RE2.
PARTS = (
    r"(?i)^(?P<date>.*?[0-9])(?:(?:T|,? +)(?P<minutes>[0-9]{1,2}:[0-5][0-9])"
    r"(?::(?P<seconds>[0-5][0-9])(?:[.,](?P<fraction>[0-9]+))?)?"
    r"\s*(?P<half>[ap]m\b)?\s*(?P<zone>[^:.,].*)?)?$"
)
YEAR_LAST = r"[0-9]{1,2}[-/.] ?[0-9]{1,2}[-/.] ?[0-9]+"

_NUMERIC = {"dmy": ("%d %m %Y", "%d %m %y"), "mdy": ("%m %d %Y", "%m %d %y")}
ORDERS = tuple(_NUMERIC)
_UNAMBIGUOUS = ("%Y %m %d", "%d %b %Y", "%d %b %y", "%b %d %Y", "%b %d %y")
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*")
# A name after the offset, as Java and Go write, adds nothing to it.
_OFFSET = re.compile(r"(?i)(?:z|utc|gmt)?(?:([+-]\d\d):?(\d\d)?)?(?:(?<=[\dz])[ \[][a-z(+-][^ ]+)?")


def parse(text: str, *formats: str) -> int:
    """The time by the first `strptime` format that fits, or UNREADABLE."""
    for time_format in formats:
        with suppress(ValueError):
            return from_datetime(datetime.strptime(text, time_format))
    return UNREADABLE


def to_time(text: str, order: str | None) -> int:
    """A time in any spelling that is read without a format, other than a number.

    `times._by_parts` does this for a column, but its fixed cost is that of about ten of these.
    """
    if re.fullmatch(r"(?i)\+?inf(inity)?|\+?[1-9][0-9]{4,}-[0-9]{2}-[0-9]{2}.*", text):
        return AFTER_LATEST
    if match := re.match(PARTS, text):
        date, minutes, seconds, fraction, half, name = match.groups("")
        day, clock, zone = start_of_day(date, order), time_of_day(minutes + half), zone_of(name)
        if UNREADABLE not in (day, clock) and zone is not None:
            time = day + clock + int(seconds + fraction.ljust(6, "0")[:6])
            return day if day == AMBIGUOUS else time - utc_offset(zone, time)
    with suppress(ValueError):
        return from_datetime(datetime.fromisoformat(text))
    return UNREADABLE


@lru_cache(maxsize=4096)
def start_of_day(text: str, order: str | None) -> int:
    """The time at which a date begins, or UNREADABLE or AMBIGUOUS."""
    if not re.fullmatch(YEAR_LAST, text):
        words = re.findall(r"[0-9]+|[^-/., 0-9]+", _WEEKDAY.sub("", text.lower()))
        return parse(" ".join(w if w.isdigit() else w[:3] for w in words), *_UNAMBIGUOUS)
    numbers = re.sub("[-/.] ?", " ", text)
    if order not in ORDERS and "." in text:
        order = "dmy"  # no country writes month.day.year
    days = {parse(numbers, *_NUMERIC[one]) for one in ([order] if order in _NUMERIC else ORDERS)}
    return max(days) if len(days - {UNREADABLE}) < 2 else AMBIGUOUS


@lru_cache(maxsize=4096)
def time_of_day(text: str) -> int:
    """From midnight to a minute such as 13:05 or 1:05pm, or UNREADABLE."""
    time = parse(re.sub("^0?0(?=:.*m)", "12", text.lower()) or "0:00", "%H:%M", "%I:%M%p")
    return time if time == UNREADABLE else time % DAY


@lru_cache(maxsize=1024)
def zone_of(text: str) -> tzinfo | None:
    """None for abbreviations such as EST and IST, whose meaning differs from place to place."""
    name = text.strip("[]")
    if name[:1].isalpha() and not name.isupper() and name in _zone_names():
        return ZoneInfo(name)
    if match := _OFFSET.fullmatch("UTC" if text == "[UTC]" else text):
        with suppress(ValueError):
            return datetime.strptime(f"{match[1] or '+00'}{match[2] or '00'}", "%z").tzinfo
    return None


def utc_offset(zone: tzinfo, clock: int) -> int:
    """A clock time that comes twice, as summer time ends, is taken as the first."""
    offset = zone.utcoffset(to_datetime(clock).replace(tzinfo=None)) or timedelta()
    return offset // timedelta(microseconds=1)


@cache
def _zone_names() -> set[str]:
    return available_timezones() - {"localtime"}
