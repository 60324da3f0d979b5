import random
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from fdstream._base.errors import InputError
from fdstream.parse.rows import parse
from fdstream.parse.time_formats import infer_time_format
from fdstream.parse.time_parts import AFTER_LATEST, AMBIGUOUS, BLANK, UNREADABLE
from fdstream.parse.times import read_times
from fdstream.settings import Settings

NOON = 1706702400_000000  # 2024-01-31T12:00:00Z
MIDNIGHT = NOON - 12 * 3600_000000
SPELLINGS = {
    "2024-01-31T12:00:00Z": NOON,
    "2024-01-31 12:00": NOON,
    " 2024-01-31T12:00:00 ": NOON,
    "2024-01-31T13:00:00+01:00": NOON,
    "2024-01-31 06:30:00-0530": NOON,
    "2024-01-31 12:00:00+00": NOON,
    "2024-01-31 12:00:00.25 UTC": NOON + 250_000,
    "2024-01-31 12:00:00,250": NOON + 250_000,
    "2024-01-31T12:00:00.123456789Z": NOON + 123_456,
    "2024-01-31 13:00:00 +0100": NOON,
    "20240131T120000Z": NOON,
    "2024/1/31 12:00": NOON,
    "1/31/2024 12:00 PM": NOON,
    "1/31/24, 12:00:00 am": MIDNIGHT,
    "31.01.2024": MIDNIGHT,
    "01.02.2024": MIDNIGHT + 86400_000000,
    "31-Jan-24": MIDNIGHT,
    "31JAN2024": MIDNIGHT,
    "January 31, 2024 12:00": NOON,
    "Wed, 31 Jan 2024 12:00:00 GMT": NOON,
    "2024-01-31": MIDNIGHT,
    "1706702400": NOON,
    "1706702400.5": NOON + 500_000,
    "1.7067024e9": NOON,
    "1706702400001": NOON + 1000,
    "1706702400000001": NOON + 1,
    "1706702400000001999": NOON + 1,
    "-86400": -86400_000000,
    "1969-12-31T23:59:59.5": -500_000,
    "01/02/2024": AMBIGUOUS,
    "01/02/2024 10:00": AMBIGUOUS,
    "": BLANK,
    "NaT": BLANK,
    None: BLANK,
    "2024-02-30": UNREADABLE,
    "0000-01-01": UNREADABLE,
    "2024-01-31 25:00": UNREADABLE,
    "2024-01-31 12:00 EST": UNREADABLE,
    "9999-12-31T23:00:00-02:00": AFTER_LATEST,
    "9999999999999999999": AFTER_LATEST,
    "1e30": AFTER_LATEST,
    "infinity": AFTER_LATEST,
    "+10000-01-01T07:59:59.000Z": AFTER_LATEST,
    "-infinity": UNREADABLE,
    "2024-01-31 17:30:00 Asia/Kolkata": NOON,
    "2024-01-31 17:30:00.25 Asia/Kolkata": NOON + 250_000,
    "2024-01-31T13:00:00+01:00[Europe/Paris]": NOON,
    "2024-01-31T12:00Z[UTC]": NOON,
    "2024-01-31T13:00[Europe/Paris]": NOON,
    "2024-01-31 17:30:00 +0530 IST": NOON,
    "2024-01-31 07:00:00 -0500 -05": NOON,
    "2024-01-31 07:00:00 America/Port-au-Prince": NOON,
    "31/1/2024 4:00 AM US/Pacific": NOON,
    "2024-01-31 12:00:00 Etc/UTC": NOON,
    "2024-01-31 21:00 Japan": NOON,
    "2024-01-31 12:00 Asia/Atlantis": UNREADABLE,
    "2024-01-31 12:00 localtime": UNREADABLE,
    "2024-01-31 12:00 ../UTC": UNREADABLE,
    "2024-01-31 12:00 CET": UNREADABLE,
    "12:00": UNREADABLE,
    "0x10": UNREADABLE,
    "soon": UNREADABLE,
}


def to_time(value, time_format=None):
    return read_times([value], time_format)[0]


@pytest.mark.parametrize("text", SPELLINGS)
def test_spellings(text):
    assert to_time(text) == SPELLINGS[text]
    assert read_times(pa.array([text], pa.string()), None, ".").tolist() == [SPELLINGS[text]]


def test_a_time_does_not_depend_on_its_neighbours():
    rng = random.Random(0)
    for _ in range(150):
        texts = rng.choices(list(SPELLINGS), k=rng.choice([2, 3, 30]))
        found = read_times(pa.array(texts, pa.string()), None, ".")
        assert found.tolist() == [SPELLINGS[text] for text in texts], texts


def test_python_values():
    values = [
        datetime(2024, 1, 31, 12),
        datetime(2024, 1, 31, 7, tzinfo=timezone(timedelta(hours=-5))),
        pd.Timestamp("2024-01-31 13:00", tz="Europe/Paris"),
        np.datetime64("2024-01-31T12", "ns"),
        SimpleNamespace(micros=NOON),
        np.int64(NOON // 1000),
        NOON / 1e6,
    ]
    assert {to_time(value) for value in values} == {NOON}
    assert to_time(date(2024, 1, 31)) == MIDNIGHT
    assert {to_time(value) for value in (pd.NaT, np.datetime64("NaT"), np.nan)} == {BLANK}
    assert {to_time(value) for value in (True, -np.inf, {}, timedelta(1))} == {UNREADABLE}
    assert {to_time(value) for value in (np.inf, 10**30)} == {AFTER_LATEST}
    assert to_time(pd.Period("2024-01-31 12:00", "h")) == NOON
    many = parse([{"timestamp": value} for value in values[:2] * 20], Settings(), wanted=())
    assert set(many.events.time) == {NOON}


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_arrow_timestamps(unit, zone):
    column = pa.array([datetime(2024, 1, 31, 12, tzinfo=UTC), None], pa.timestamp(unit, zone))
    assert read_times(column, "%d/%m/%Y", ".").tolist() == [NOON, BLANK]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([NOON // 10**6, 2**62], pa.timestamp("s")),
        pa.array([NOON / 1e6, 1e300]),
        pa.array([NOON / 1e6, -np.inf]),
        pa.array([NOON // 10**6, 2**64 - 1], pa.uint64()),
        pa.array([NOON // 10**6, -(2**63)]),
    ],
)
def test_absurd_numbers_do_not_wrap_around(column):
    first, second = read_times(column, None, ".").tolist()
    assert first == NOON and second in (AFTER_LATEST, UNREADABLE)


@pytest.mark.parametrize("zone", ["America/New_York", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M:%S %Z"])
def test_named_zones_agree_with_pandas(zone, time_format):
    seconds = np.random.default_rng(0).integers(0, 4 * 10**9, 300)
    clocks = pd.to_datetime(seconds, unit="s", utc=True).tz_convert(ZoneInfo(zone))
    texts = [f"{clock:%Y-%m-%d %H:%M:%S} {zone}" for clock in clocks]
    is_first = np.array([not clock.fold for clock in clocks])
    assert (read_times(texts, time_format) == seconds * 10**6)[is_first].all()


def test_a_clock_time_that_comes_twice_is_the_first():
    assert to_time("2024-11-03 01:30 America/New_York") == to_time("2024-11-03T05:30Z")


def settled(*batches, **settings):
    def read(columns):
        return (pa.record_batch({"timestamp": values}) for values in batches)

    return infer_time_format(Settings(**settings), read).time_format


def test_one_late_date_settles_the_order_of_all():
    assert settled(["01/02/24"] * 5, ["", "02/03/24"], ["13/03/24 10:00"]) == "dmy"
    assert settled(["01/02/2024"], ["1/13/2024"]) == "mdy"
    assert settled(["01/01/2024", "02/02/2024"]) is None
    assert to_time("01/02/24", "mdy") == to_time("02/01/24", "dmy") == to_time("2024-01-02")


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["01/02/2024", "03/02/2024"], "--time-format dmy or --time-format mdy"),
        (["13/02/2024", "02/13/2024"] * 2, "mixes"),
        (["24-01-13", "24-01-14"], "%y-%m-%d"),
        ([45322.5, 45323.0], "--time-format excel"),
    ],
)
def test_what_the_whole_input_cannot_settle(values, message):
    with pytest.raises(InputError, match=message):
        settled(values)


def test_numbers_near_1970_share_one_unit():
    assert settled([-5000, 86_400_000], [3 * 10**11]) == "ms"
    assert settled([*range(1000), 10**15]) == "s"
    assert settled([20240131, 20240201]) == "%Y%m%d"
    assert settled(["20240131120000"]) == "%Y%m%d%H%M%S"
    assert settled([20240131, 20249999]) == "s"


@pytest.mark.parametrize("value", ["2024-01-31", NOON // 1000, datetime(2024, 1, 1)])
def test_plain_times_cost_one_batch(value):
    def read(columns):
        yield pa.record_batch({"timestamp": [value]})
        pytest.fail("a second batch was read")

    assert infer_time_format(Settings(), read) == Settings()


def test_formats():
    assert read_times(pa.array([20240131]), "%Y%m%d", ".").tolist() == [MIDNIGHT]
    assert read_times(pa.array(["45322,5"]), "excel", ",").tolist() == [NOON]
    assert read_times(pa.array(["31|01|2024", "5"]), "%d|%m|%Y", ".").tolist() == [
        MIDNIGHT,
        UNREADABLE,
    ]
    for wrong in ("DD/MM/YYYY", "%H:%M", "%Q", "%Y%Y"):
        with pytest.raises(InputError, match="time_format must be"):
            settled(["x"], time_format=wrong)


@pytest.mark.parametrize(
    ("value", "time_format", "time"),
    [
        (2024013112, "%Y%m%d%H", "2024-01-31T12:00"),
        ("2024013112.0", "%Y%m%d%H", "2024-01-31T12:00"),
        (2016.0, "%Y", "2016-01-01"),
        (1022024, "%d%m%Y", "2024-02-01"),
        (202405, "%G%V", "2024-01-29"),
        (20240131120000250, "%Y%m%d%H%M%S%f", "2024-01-31T12:00:00.25"),
        ("31.1.2024 13:00 +0100", "%d.%m.%Y %H:%M %z", "2024-01-31T12:00"),
        ("2024-01-31T12:00Z", "%d/%m/%Y", "2024-01-31T12:00"),
        ("30/02/2024", "%d/%m/%Y", "soon"),
        ("01/02/24", "%d/%m/%Y", "soon"),
        (202411, "%Y%m%d", "soon"),
        ("-5", "%Y", "soon"),
        ("NA", "%Y", ""),
        ("", "%Y%m", ""),
    ],
)
def test_a_format_reads_exactly_what_it_describes(value, time_format, time):
    assert read_times([value] * 2, time_format).tolist() == [to_time(time)] * 2


@pytest.mark.parametrize(
    "time_format",
    ["%Y", "%Y%m", "%Y%j", "%Y%m%d%H", "%y%m%d", "%y%m%d%H", "%y%m%d%H%M", "%d%m%Y", "%G%V"],
)
@pytest.mark.parametrize("kind", [int, float, str, Decimal])
def test_other_dates_in_digits_are_not_taken_for_epoch_times(time_format, kind):
    dates = pd.date_range("2021-01-01", periods=200, freq="101h").strftime(time_format)
    with pytest.raises(InputError, match=f"--time-format, such as '{time_format}'"):
        settled([*map(kind, dates), kind(0)])


def test_true_epoch_times_are_not_taken_for_dates():
    rng = np.random.default_rng(0)
    for start in 10 ** rng.uniform(5, 13, 100):
        numbers = int(start) + np.arange(100) * rng.choice([7, 60, 3600, 86_400])
        assert settled(numbers) in (None, "s", "ms")
    assert settled([1704010100, 1704010130]) is None
    assert settled([2000, 2001], range(2002, 5000)) == "s"
