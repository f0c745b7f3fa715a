"""Runs async code that must clean up after itself, however the process is asked to stop."""

import signal
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from stepstream.errors import ungrouped

T = TypeVar("T")


def run_until_signalled(work: Callable[[], Awaitable[T]], loop: str = "asyncio") -> T:
    """SIGINT, SIGTERM and SIGHUP cancel `work`. Once it has ended, KeyboardInterrupt is raised."""
    with ungrouped():
        results = anyio.run(_race, work, backend=loop)
    if not results:
        raise KeyboardInterrupt
    return results[0]


async def _race(work: Callable[[], Awaitable[T]]) -> list[T]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    results = []
    with anyio.open_signal_receiver(*numbers) as signals:
        async with anyio.create_task_group() as group:

            async def cancel_at_signal() -> None:
                await anext(signals)
                group.cancel_scope.cancel()

            group.start_soon(cancel_at_signal)
            results.append(await work())
            group.cancel_scope.cancel()
    return results
