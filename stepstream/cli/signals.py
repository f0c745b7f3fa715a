"""Runs async code that must clean up after itself, however the process is asked to stop."""

import signal
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import anyio

from stepstream.errors import ungrouped

T = TypeVar("T")

_POLL_SECONDS = 0.05


def run_until_signalled(work: Callable[[], Awaitable[T]], loop: str = "asyncio") -> T:
    """SIGINT, SIGTERM and SIGHUP cancel `work`. Once it has ended, KeyboardInterrupt is raised."""
    with ungrouped():
        results = anyio.run(_race, work, backend=loop)
    if not results:
        raise KeyboardInterrupt
    return results[0]


async def _race(work: Callable[[], Awaitable[T]]) -> list[T]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    hang_up = getattr(signal, "SIGHUP", None)  # Windows has none
    if hang_up is not None and signal.getsignal(hang_up) != signal.SIG_IGN:  # as under nohup
        numbers.append(hang_up)
    results = []
    with catching(*numbers) as next_signal:
        async with anyio.create_task_group() as group:

            async def cancel_at_signal() -> None:
                await next_signal()
                group.cancel_scope.cancel()

            group.start_soon(cancel_at_signal)
            results.append(await work())
            group.cancel_scope.cancel()
    return results


@contextmanager
def catching(*numbers: int) -> Iterator[Callable[[], Awaitable[int]]]:
    """Catch these signals for the length of a block, which is given a way to wait for the next.

    An event loop's own signal handlers would do, but asyncio has none on Windows.
    """
    caught: deque[int] = deque()

    async def next_signal() -> int:
        while not caught:  # polling, as a signal that comes just before a wait would not end it
            await anyio.sleep(_POLL_SECONDS)
        return caught.popleft()

    with ExitStack() as stack:
        for number in numbers:
            earlier = signal.signal(number, lambda number, _: caught.append(number))
            stack.callback(signal.signal, number, earlier)
        yield next_signal
