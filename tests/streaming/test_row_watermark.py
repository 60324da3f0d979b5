"""A stream's watermark follows its rows, but not the few whose times are wrong."""

import numpy as np
import pytest

from fdstream._base.durations import DAY, HOUR, SECOND
from fdstream.settings import Settings
from fdstream.streaming.watermark import RowWatermark

START, NOW, YEAR = 1_700_000_000 * SECOND, 1_790_000_000 * SECOND, 365 * DAY
STEADY = START + np.arange(3000) * 20 * SECOND


def follow(times, piece, window="1h"):
    """The watermark, its values on the way, and the rows that it found wrong or left undecided."""
    watermark, values, doubted = RowWatermark.of(Settings(window=window)), [], []
    waiting = np.zeros(0, int)
    for first in range(0, len(times), piece):
        rows = np.append(waiting, np.arange(first, min(first + piece, len(times))))
        verdict = watermark.see(times[first : first + piece], NOW)
        doubted += rows[verdict.wrong].tolist()
        waiting = rows[verdict.undecided]
        values.append(watermark.value)
    return watermark, values, sorted(doubted + waiting[~watermark.end()].tolist())


@pytest.mark.parametrize("piece", [1, 7, 5000])
@pytest.mark.parametrize("shift", [5.5 * HOUR, YEAR, 8000 * YEAR, -YEAR, -50 * YEAR])
@pytest.mark.parametrize("where", ["first", "together", "scattered", "last"])
def test_two_percent_of_wrong_times_never_move_it(where, shift, piece):
    scattered = np.sort(np.random.default_rng(0).choice(3000, 60, replace=False))
    wrong = {"first": np.arange(60), "together": np.arange(1500, 1560), "scattered": scattered}.get(
        where, np.arange(2940, 3000)
    )
    times, right = STEADY.copy(), np.delete(STEADY, wrong)
    times[wrong] += int(shift)
    watermark, values, doubted = follow(times, piece)
    assert set(values[-1:]) == {watermark.value} == {right[-1]}
    assert set(values) <= {*right.tolist(), RowWatermark(0, 0, 0).value}
    assert set(doubted) <= set(wrong.tolist())
    assert shift < 0 or doubted == wrong.tolist()
    assert where == "last" or len(watermark.undecided) <= 2


@pytest.mark.parametrize("piece", [1, 7, 5000])
@pytest.mark.parametrize("gap", [90 * SECOND, 3 * DAY, 2 * YEAR])
def test_a_real_gap_is_crossed_and_no_row_is_doubted(gap, piece):
    times = STEADY + gap * (np.arange(3000) >= 2000)
    watermark, _, doubted = follow(times, piece, window="30s")
    assert (watermark.value, doubted) == (times[-1], [])


@pytest.mark.parametrize("piece", [1, 5000])
def test_a_stream_of_bare_dates_is_followed_to_its_last_day(piece):
    times = START + np.arange(2000) // 9 * DAY
    watermark, _, doubted = follow(times, piece, window="1d")
    assert (watermark.value, doubted) == (times[-1], [])


def test_one_row_is_believed_once_that_long_has_really_passed():
    watermark = RowWatermark.of(Settings(window="10s"))
    for now in NOW + np.array([0, 60, 90_000]) * SECOND:
        assert not watermark.see(np.array([now - SECOND]), int(now)).undecided.any()
    assert watermark.value == now - SECOND


@pytest.mark.parametrize("order", ["shuffled", "newest first"])
def test_days_that_come_in_no_order_lose_only_their_wrong_rows(order):
    rng, days = np.random.default_rng(0), []
    for day in range(40):
        times = START + day * DAY + np.sort(rng.integers(DAY, size=500))
        days.append(rng.permutation(times) if order == "shuffled" else times[::-1])
    times, wrong = np.concatenate(days), [700, 9000, 9001, 15_499]
    times[wrong] += YEAR
    watermark, _, doubted = follow(times, 500)
    assert (watermark.value, doubted) == (days[-1].max(), wrong)


@pytest.mark.parametrize("shift", [5.5 * HOUR, YEAR, 8000 * YEAR, -YEAR])
@pytest.mark.parametrize("first", [0, 2000, 9700, 39_200])
def test_a_long_block_of_wrong_times_never_moves_it(first, shift):
    times, wrong = START + np.arange(40_000) * 2 * SECOND, np.arange(first, first + 800)
    times[wrong] += int(shift)
    watermark, _, doubted = follow(times, 10_000)
    assert (watermark.value, doubted) == (np.delete(times, wrong)[-1], wrong.tolist())


def test_a_few_stragglers_do_not_refute_a_real_gap():
    times = STEADY + 3 * DAY * (np.arange(3000) >= 2000)
    times[2500:2510] = STEADY[1990:2000]
    watermark, _, doubted = follow(times, 5000)
    assert (watermark.value, doubted) == (times[-1], [])
