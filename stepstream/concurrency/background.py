"""Async work that belongs to no task group, and that another task can stop and wait for.

A task group ties work to a block of code in one task. A stream's run cannot be tied so, because its
reader may be a generator that is left, or closed from another task, at any time.
"""

from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context
from types import TracebackType
from typing import TYPE_CHECKING, Self

from stepstream.concurrency.loops import Loop

if TYPE_CHECKING:
    from anyio import CancelScope


class Background:
    """Runs `work` in a task of its own, then calls `on_end` with what it raised, if anything.

    No cancel scope is open in the task that starts it, so that task may be suspended in a
    generator which another task closes.
    """

    __slots__ = ("_ended", "_loop", "_on_end", "_scope", "_stopped", "_work", "was_cut_short")

    def __init__(
        self,
        loop: Loop,
        work: Callable[[], Awaitable[object]],
        on_end: Callable[[BaseException | None], object],
        context: Context,
    ) -> None:
        self._loop = loop
        self._work = work
        self._on_end = on_end
        self._scope: CancelScope | None = None
        self._stopped = False
        self.was_cut_short = True
        """Once it has ended: whether that was before the work had returned."""
        self._ended = loop.event()
        loop.spawn(self._main, context)

    async def _main(self) -> None:
        from anyio import CancelScope

        error = None
        try:
            # A scope, because asyncio's Task.cancel() would break through anyio's shields.
            with CancelScope() as self._scope:
                if not self._stopped:
                    await self._work()
                    self.was_cut_short = False
        except KeyboardInterrupt as raised:
            error = await self._loop.pass_on(raised)
        except BaseException as raised:  # trio ends the program if a system task raises
            error = raised
        self._scope = None
        self._ended.set()
        self._on_end(error)

    def cancel(self) -> None:
        """Cancel the work, without waiting for it. Call this on the work's own event loop."""
        self._stopped = True
        if self._scope is not None:
            self._scope.cancel()

    async def stop(self) -> None:
        """Cancel the work, and wait until it has ended."""
        await stop_all([self])


class StoppableBlock:
    """A `with` block that `stop_all` can cancel and wait for, as it does a `Background`.

    It is for code that runs in a task which the user started, and which we may not cancel whole.
    While the block runs, it is in the set `owned`. If it is stopped, it raises the exception that
    `stopped` returns.
    """

    __slots__ = ("_ended", "_loop", "_owned", "_scope", "_stopped")

    def __init__(
        self, loop: Loop, owned: "set[Stoppable]", stopped: Callable[[], Exception]
    ) -> None:
        from anyio import CancelScope

        self._loop = loop
        self._owned = owned
        self._stopped = stopped
        self._scope = CancelScope()
        self._ended = loop.event()

    def __enter__(self) -> Self:
        self._scope.__enter__()
        self._owned.add(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._owned.discard(self)
        self._ended.set()
        self._scope.__exit__(kind, error, traceback)
        if self._scope.cancelled_caught:
            raise self._stopped() from None

    def cancel(self) -> None:
        """Cancel the code in the block, without waiting for it."""
        self._scope.cancel()


Stoppable = Background | StoppableBlock


async def stop_all(tasks: Sequence[Stoppable]) -> None:
    """Cancel `tasks`, and wait until all have ended.

    If the caller is cancelled meanwhile, it still waits, and the cancellation is raised afterwards.
    """
    from anyio import CancelScope

    for task in tasks:
        task.cancel()
    cancellation = None
    for task in tasks:
        while not task._ended.is_set():
            with CancelScope(shield=True):
                try:
                    await task._ended.wait()
                except task._loop.cancelled as error:  # asyncio's own, which no shield stops
                    cancellation = error
    if cancellation is not None:
        raise cancellation
