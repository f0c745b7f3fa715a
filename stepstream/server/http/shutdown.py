"""Hears the signal that stops the web server, without taking it from the server."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_stop_signal(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` on SIGTERM, and on Ctrl-C if the web server treats that alike.

    A web server waits for its responses before it ends an app's lifespan, and a stream lasts as
    long as its run. So the end of the lifespan is too late to pause the runs.
    """
    theirs = signal.getsignal(signal.SIGTERM)
    if not callable(theirs) or threading.current_thread() is not threading.main_thread():
        yield
        return

    def ours(number: int, frame: FrameType | None) -> None:
        theirs(number, frame)
        callback()

    numbers = [n for n in (signal.SIGTERM, signal.SIGINT) if signal.getsignal(n) == theirs]
    for number in numbers:
        signal.signal(number, ours)
    try:
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is ours:
                signal.signal(number, theirs)
