"""A timeout whose clock can be stopped, so that time spent waiting for others does not count."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import contextmanager


class Deadline:
    """Cancels `scope` after `seconds`, not counting the time for which it is held.

    Holds may overlap. The clock runs again once each has been released.
    """

    __slots__ = ("_holds", "_left", "_now", "scope")

    def __init__(self, seconds: float) -> None:
        from anyio import CancelScope, current_time

        self._now = current_time
        self._holds = 0
        self._left = seconds
        self.scope = CancelScope(deadline=current_time() + seconds)

    def hold(self) -> None:
        """Stop the clock."""
        if not self._holds:
            self._left, self.scope.deadline = self.scope.deadline - self._now(), float("inf")
        self._holds += 1

    def release(self) -> None:
        """Undo one call of `hold`."""
        self._holds -= 1
        if not self._holds:
            self.scope.deadline = self._now() + self._left


@contextmanager
def held(deadlines: Iterable[Deadline]) -> Iterator[None]:
    """Stop the clocks of `deadlines` for the length of a `with` block."""
    for deadline in deadlines:
        deadline.hold()
    try:
        yield
    finally:
        for deadline in deadlines:
            deadline.release()


async def while_held(deadlines: Iterable[Deadline], wait: Callable[[], Awaitable[None]]) -> None:
    """Await `wait()` with the clocks of `deadlines` stopped."""
    with held(deadlines):
        await wait()
