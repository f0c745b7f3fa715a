"""A task that belongs to no task group, and can be stopped from anywhere."""

from collections.abc import Awaitable, Callable
from contextvars import Context
from typing import TYPE_CHECKING

from stepstream.base.loops import Loop

if TYPE_CHECKING:
    from anyio import CancelScope


class Background:
    """Runs `work` in a task of its own, then calls `on_end` with what it raised, if anything.

    No cancel scope is open in the task that starts it, so that task may be suspended in a
    generator which another task closes.
    """

    __slots__ = ("_ended", "_loop", "_on_end", "_scope", "_stopped", "_work")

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
        except BaseException as raised:  # trio ends the program if a system task raises
            error = raised
        self._scope = None
        self._ended.set()
        self._on_end(error)

    def cancel(self) -> None:
        """Cancel the work. Call this on the task's own loop."""
        self._stopped = True
        if self._scope is not None:
            self._scope.cancel()

    async def stop(self) -> None:
        """Cancel the work and wait for its end, even in a cancelled scope."""
        from anyio import CancelScope

        if not self._ended.is_set():
            self.cancel()
            with CancelScope(shield=True):
                await self._ended.wait()
