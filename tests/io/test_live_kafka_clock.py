from fdstream._base.durations import DAY, HOUR, SECOND
from fdstream.io.idle_timeout import LONGEST
from fdstream.io.kafka_clock import IDLE, Partition, busy, estimate

NOW = 1000 * DAY


def having_read(*times, at_end=False):
    """Each time a hundred times over, as a partition's first messages must agree."""
    partition = Partition(heard=NOW)
    for time in times:
        partition.observe([time] * 100, NOW)
    partition.at_end = at_end
    return partition


def test_the_slowest_partition_sets_the_time_however_long_it_takes():
    partitions = [having_read(50, 60, 70, at_end=True), having_read(10, 20, 30)]
    assert estimate(partitions, NOW) == estimate(partitions, NOW + DAY) == 30
    assert estimate([*partitions, having_read()], NOW + DAY) is None


def test_a_few_wrong_times_move_nothing():
    for wrong in (-400 * DAY, 6 * HOUR, NOW - 2 * HOUR, 10_000 * DAY):
        partition = having_read(10, 20, 30)
        partition.observe([wrong] * 6, NOW)
        assert estimate([partition], NOW) == partition.extrapolated(NOW + IDLE) == 30
        partition.observe([40] * 3, NOW)
        assert estimate([partition], NOW) == 40


def test_a_producer_whose_clock_is_ahead_does_not_take_time_past_now():
    assert estimate([having_read(NOW + HOUR)], NOW) == NOW


def test_an_idle_partition_holds_nothing_back():
    partitions = [having_read(at_end=True), having_read(1, 2, at_end=True), having_read(50, 60)]
    assert estimate(partitions, NOW + IDLE) == 60


def test_time_goes_on_from_the_last_message_of_an_idle_topic():
    partitions = [having_read(at_end=True), having_read(10, 20, at_end=True)]
    assert estimate(partitions, NOW + IDLE + 5 * SECOND) == 20 + 5 * SECOND
    assert estimate(partitions[:1], NOW + DAY) is None


def caught_up(*times):
    partition = having_read(*times, at_end=True)
    partition.caught_up_once = True
    return partition


def test_a_pause_in_a_replay_is_not_idleness():
    partitions = [caught_up(10, 20), caught_up(50, 60)]
    assert busy(partitions, NOW + LONGEST - 1) == partitions
    assert estimate(partitions, NOW + LONGEST - 1) == 20
    assert not busy(partitions, NOW + LONGEST)
    assert estimate(partitions, NOW + LONGEST) == 60 + LONGEST - IDLE


def test_a_disused_partition_of_a_live_topic_is_soon_idle():
    assert not busy([caught_up(10, 20), caught_up(NOW), caught_up()], NOW + IDLE)
