import pytest

from fdstream._base.durations import DAY, HOUR, SECOND
from fdstream.io.idle_timeout import LONGEST
from fdstream.io.pubsub_clock import LATELY, Clock

START = 1000 * DAY
OLD = START - 6 * HOUR


class Subscription:
    """Polls a clock once a second."""

    def __init__(self, watermark=None):
        self.now, self.clock = START, Clock(START, watermark)

    def deliver(self, *times):
        self.now += SECOND
        self.clock.advance(times, self.now)

    def wait(self, duration, reachable=True):
        for _ in range(duration // SECOND):
            self.now += SECOND
            self.clock.advance([], self.now, reachable)
        return self.clock


def in_a_backlog():
    subscription = Subscription()
    for step in range(60):
        subscription.deliver(OLD + step * SECOND)
    return subscription


def test_a_live_subscription_is_soon_idle_and_follows_the_wall_clock():
    subscription = Subscription()
    subscription.deliver(START + SECOND)
    assert subscription.wait(LATELY).is_idle
    assert subscription.wait(HOUR).watermark == subscription.now - LATELY
    subscription.deliver(subscription.now)
    assert subscription.clock.watermark == subscription.now - SECOND


def test_a_pause_in_a_backlog_is_not_idleness():
    clock = in_a_backlog().wait(LONGEST - SECOND)
    assert (clock.is_idle, clock.watermark) == (False, OLD + 59 * SECOND)


def test_new_messages_do_not_hide_a_pause_in_the_backlog():
    subscription = in_a_backlog()
    for _ in range(20):
        subscription.deliver(subscription.now)
    assert subscription.clock.watermark < OLD + 60 * SECOND


def test_after_a_long_pause_time_goes_on_from_the_backlog_which_may_resume_in_any_order():
    subscription = in_a_backlog()
    assert subscription.wait(600 * SECOND).is_idle
    subscription.deliver(OLD + 5 * HOUR)
    assert not subscription.wait(10 * SECOND).is_idle
    assert OLD + 600 * SECOND < subscription.clock.watermark < OLD + 660 * SECOND


def test_a_delivery_that_is_slow_to_start_finds_no_watermark():
    subscription = Subscription()
    assert not subscription.wait(10 * SECOND).is_idle
    clock = subscription.wait(HOUR)
    assert (clock.is_idle, clock.watermark) == (True, None)


def test_a_saved_watermark_waits_for_what_was_leased_and_then_goes_on():
    subscription = Subscription(watermark=OLD)
    subscription.deliver(START)
    assert subscription.wait(20 * SECOND).watermark == OLD
    assert Subscription(watermark=OLD).wait(HOUR).watermark == OLD + HOUR - LATELY


@pytest.mark.parametrize("suspended", [False, True], ids=["outage", "suspended"])
def test_time_does_not_pass_while_nothing_can_be_delivered(suspended):
    subscription = Subscription()
    subscription.deliver(START)
    if suspended:
        subscription.now += 2 * HOUR
    else:
        assert not subscription.wait(2 * HOUR, reachable=False).is_idle
    assert (subscription.wait(10 * SECOND).watermark or START) <= START + 10 * SECOND
