"""SIGINT and SIGTERM end a run in good order. A second one ends it at once."""

import contextlib
import signal
import threading
import time
from collections.abc import Iterator

_ECHO_SECONDS = 1  # make and timeout pass on a signal that we got already: that is not a second one.


class Stop(threading.Event):
    """This is set when no more cases should run."""

    interrupted = False


@contextlib.contextmanager
def stop_on_signals() -> Iterator[Stop]:
    stop = Stop()

    def handle(_number: int, _frame: object) -> None:
        if stop.interrupted and time.monotonic() - first[0] > _ECHO_SECONDS:
            raise KeyboardInterrupt
        first.append(time.monotonic())
        stop.interrupted = True
        stop.set()

    first: list[float] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    before = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
