"""The few things that stepstream needs from an event loop, for asyncio and for trio.

anyio supplies cancel scopes and task groups. What is here is either missing from anyio (a task
that belongs to no group, a wake-up from another thread) or is on a hot path, where the native
call is several times cheaper.
"""

import sys
import types
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from stepstream.concurrency.ctrl_c import apply_marks, protected
from stepstream.errors import StepstreamError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import Future
    from contextlib import AbstractAsyncContextManager

    from anyio.abc import TaskGroup

T = TypeVar("T")
Main = Callable[[], Coroutine[Any, Any, None]]

SLICE_SECONDS = 0.001
"""How long a task of ours may keep the event loop to itself."""


class LoopEvent(Protocol):
    """A flag that is set once. A cancelled wait leaves it as it was."""

    def set(self) -> None: ...
    def is_set(self) -> bool: ...
    def wait(self) -> Awaitable[Any]: ...


class Sleeper(Protocol):
    """Is told each time that its coroutine has waited, and so has let other tasks run."""

    def note_wait(self) -> None: ...


class Loop(ABC):
    """A running event loop. Only `post` and `is_current` may be called from another thread."""

    __slots__ = ("cancelled", "checkpoint", "current_task", "event", "task_group", "token")

    token: Any
    """The same object for every `Loop` that stands for one event loop."""
    event: Callable[[], LoopEvent]
    checkpoint: Callable[[], Awaitable[None]]
    """Let other tasks run, and raise if this one is cancelled."""
    cancelled: type[BaseException]
    current_task: Callable[[], object]
    task_group: "Callable[[], AbstractAsyncContextManager[TaskGroup]]"
    """Under trio, its own: a Ctrl-C could land in the code that anyio wraps each task in."""
    raises_ctrl_c_anywhere = False
    """If so, the user's code must be run `interruptibly`. See `ctrl_c`."""

    @abstractmethod
    def post(self, callback: Callable[[], object]) -> None:
        """Call `callback` on the loop soon. Does nothing if the loop has ended."""

    @abstractmethod
    def spawn(self, main: Main, context: Context) -> None:
        """Run `main` in a task outside every cancel scope. It must let only cancellation escape."""

    def call_soon(self, callback: Callable[[], object]) -> None:
        """Like `post`, from the loop's own thread, where it may save waking the loop."""
        self.post(callback)

    def is_current(self) -> bool:
        """Whether the calling code runs on this loop."""
        here = running_loop()
        return here is not None and here.token is self.token

    async def pass_on(self, error: KeyboardInterrupt) -> BaseException:
        """Give the main task a Ctrl-C that landed in a spawned one. Returns what that ends with."""
        return error

    def is_stray(self, error: BaseException) -> bool:
        """Whether `error` is a cancellation that was never meant for the current task."""
        return False

    def cancelled_under(self, error: BaseException) -> bool:
        """Whether the current task is being cancelled, and its clean-up raised `error` instead."""
        from anyio import current_effective_deadline

        return current_effective_deadline() == float("-inf")

    @protected
    async def wait(self, future: "Future[T]") -> T:
        """The result of work in another thread. Cancelling the wait does not cancel the work."""
        done = self.event()
        future.add_done_callback(lambda _: self.post(done.set))
        await done.wait()
        return future.result()


_detached: "set[asyncio.Task[None]]" = set()  # asyncio itself holds tasks only weakly


@types.coroutine
def _yield_to_asyncio() -> Generator[None, None, None]:
    yield


def _anyio_task_group() -> "TaskGroup":
    from anyio import create_task_group

    return create_task_group()


class AsyncioLoop(Loop):
    __slots__ = ()

    def __init__(self, module: Any, loop: "asyncio.AbstractEventLoop") -> None:
        self.token = loop
        self.event = module.Event
        self.checkpoint = _yield_to_asyncio
        self.cancelled = module.CancelledError
        self.current_task = partial(module.current_task, loop)
        self.task_group = _anyio_task_group

    def post(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):
            self.token.call_soon_threadsafe(callback)

    def call_soon(self, callback: Callable[[], object]) -> None:
        self.token.call_soon(callback)

    def spawn(self, main: Main, context: Context) -> None:
        task = self.token.create_task(main(), context=context)
        _detached.add(task)
        task.add_done_callback(_detached.discard)

    def is_stray(self, error: BaseException) -> bool:
        import asyncio

        if not isinstance(error, self.cancelled) or not self.is_current():
            return False
        task = asyncio.current_task()
        return task is not None and not task.cancelling()

    def cancelled_under(self, error: BaseException) -> bool:
        import asyncio

        if not self.is_current():  # a blocking call's own thread runs the coroutine, in no task
            return False
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, self.cancelled):
            cause = cause.__context__
        task = asyncio.current_task()
        return bool(cause and task and task.cancelling()) or super().cancelled_under(error)


class TrioLoop(Loop):
    __slots__ = ()

    raises_ctrl_c_anywhere = True

    def __init__(self, module: Any) -> None:
        self.token = module.lowlevel.current_trio_token()
        self.event = module.Event
        self.checkpoint = module.lowlevel.checkpoint
        self.cancelled = module.Cancelled
        self.current_task = module.lowlevel.current_task
        self.task_group = module.open_nursery
        apply_marks(module.lowlevel)

    def post(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):
            self.token.run_sync_soon(callback)

    def spawn(self, main: Main, context: Context) -> None:
        import trio

        trio.lowlevel.spawn_system_task(main, context=context)

    async def pass_on(self, error: KeyboardInterrupt) -> BaseException:
        import signal

        import trio

        signal.raise_signal(signal.SIGINT)  # in a system task, trio defers it to the main task
        await trio.sleep(0.05)
        return StepstreamError("The run was stopped by Ctrl-C.")


_latest: Loop | None = None  # so that runs share one. It outlives its event loop, until the next


def running_loop() -> Loop | None:
    """The event loop that runs the calling code, if any. Imports neither library."""
    global _latest
    trio, asyncio, loop = sys.modules.get("trio"), sys.modules.get("asyncio"), _latest
    # Another thread may be halfway through importing either.
    if (lowlevel := getattr(trio, "lowlevel", None)) is not None and lowlevel.in_trio_run():
        if loop is None or loop.token is not lowlevel.current_trio_token():
            loop = _latest = TrioLoop(trio)
        return loop
    try:
        native = asyncio.get_running_loop()  # type: ignore[union-attr]
    except (AttributeError, RuntimeError):
        return None
    if loop is None or loop.token is not native:
        loop = _latest = AsyncioLoop(asyncio, native)
    return loop


def current_loop() -> Loop:
    """The event loop that runs the calling coroutine."""
    loop = running_loop()
    if loop is None:
        raise RuntimeError("stepstream runs under asyncio or trio. In plain code, use app.sync.")
    return loop


def detached_context() -> Context:
    """The caller's context variables, for a thread that does not run the caller's event loop."""
    context = copy_context()
    # Another thread may be halfway through importing it.
    library = getattr(sys.modules.get("sniffio"), "current_async_library_cvar", None)
    if library is not None and context.get(library):
        context.run(library.set, None)
    return context


@types.coroutine
def finish_in(
    context: Context, coroutine: Coroutine[Any, Any, T], awaited: Any, sleeper: Sleeper
) -> Generator[Any, Any, T]:
    """Drive `coroutine`, which has just yielded `awaited`, to its end inside `context`.

    This gives a coroutine context variables of its own for a fraction of the cost of a task.
    """
    while True:
        step: Callable[[Any], Any]
        try:
            step, value = coroutine.send, (yield awaited)
            sleeper.note_wait()
        except BaseException as error:
            step, value = coroutine.throw, error
        try:
            awaited = context.run(step, value)
        except StopIteration as end:
            return end.value  # type: ignore[no-any-return]
        finally:
            value = None  # an exception would hold this frame, and the frame the exception
