"""Times the commits of journals, so that each takes many chunks and many runs share one."""

from collections.abc import Callable
from contextvars import Context
from functools import partial
from itertools import islice

import anyio

from stepstream.concurrency import Background, Loop

Flush = Callable[[], None]

# Beginning a commit holds the event loop for a moment, and a thousand at once would delay tokens.
_MOST_AT_ONCE = 32


class Pacer:
    """Calls each function that it is given within about `seconds`, together with the others.

    With 0, that is as soon as the running task lets the event loop go on.
    """

    def __init__(self, loop: Loop, seconds: float) -> None:
        self._loop, self._seconds = loop, seconds
        self._waiting: dict[Flush, None] = {}
        self._is_set = False

    def add(self, flush: Flush) -> None:
        self._waiting[flush] = None
        if not self._is_set:
            self._set_timer(self._seconds)

    def remove(self, flush: Flush) -> None:
        self._waiting.pop(flush, None)

    def _set_timer(self, seconds: float) -> None:
        self._is_set = True
        if seconds:
            Background(self._loop, partial(anyio.sleep, seconds), self._call_due, Context())
        else:
            self._loop.call_soon(self._call_due)

    def _call_due(self, error: BaseException | None = None) -> None:
        """Call the oldest. A crowd is called in shares, which are spread over the interval."""
        self._is_set = False
        if error is not None:  # the event loop is ending
            return
        if len(self._waiting) > _MOST_AT_ONCE:
            self._set_timer(self._seconds * _MOST_AT_ONCE / len(self._waiting))
        for flush in list(islice(self._waiting, _MOST_AT_ONCE)):
            self.remove(flush)
            flush()
