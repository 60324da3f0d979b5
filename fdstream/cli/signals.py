"""Lets a command that is told to end clean up, as it does on Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_ENDING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        self.exit_code = 128 + number


@contextmanager
def interruptible() -> Iterator[None]:
    """An ending signal raises KeyboardInterrupt in the block, and then `Interrupted` from it.

    A signal that the caller handles or ignores is left alone, and so are all in other threads.
    """
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        received.append(number)
        # `timeout` sends its signal twice, and the second must not cut the clean-up short.
        if len(received) == 1 or number == signal.SIGINT:
            raise KeyboardInterrupt

    defaults = {
        number: signal.signal(number, interrupt)
        for number in _ENDING
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler)
        and threading.current_thread() is threading.main_thread()
    }
    try:
        yield
    except BaseException as error:
        if received or isinstance(error, KeyboardInterrupt):  # Beam makes it a RuntimeError
            raise Interrupted(received[0] if received else signal.SIGINT) from error
        raise
    finally:
        for number, handler in defaults.items():
            signal.signal(number, handler)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM end the job between two steps. A second Ctrl-C does not wait."""
    stop = threading.Event()

    def on_signal(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()

    before = {
        number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
