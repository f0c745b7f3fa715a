"""Async work that plain code starts and waits for.

Waking an event loop in another thread costs more than all the rest of a short call. So work that
may well need no loop can start on the calling thread, which runs its coroutine by hand. Such work
may await only `Loop.checkpoint` and the calls of its `CallingThread`, until it has awaited
`CallingThread.move_to_loop`. From there on the same coroutine runs in a task of the loop.
"""

import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial
from typing import Any, TypeVar

from stepstream.concurrency.background import Background, Stoppable
from stepstream.concurrency.calling_thread import TO_LOOP, CallingThread
from stepstream.concurrency.loops import Loop, detached_context
from stepstream.concurrency.workers import blocking_loop
from stepstream.errors import StepstreamError

T = TypeVar("T")


class BlockingTask:
    """Runs `work` for `thread`, then calls `on_end` with what it raised, if anything.

    While it is on the loop, its task is in the set `owned`, so that someone else can stop it.
    """

    __slots__ = (
        "_context", "_coroutine", "_is_here", "_on_end", "_owned", "_task", "_thread", "_work",
        "is_ended",
    )  # fmt: skip

    def __init__(
        self,
        thread: CallingThread,
        work: Callable[[], Awaitable[object]],
        on_end: Callable[[BaseException | None], object],
        owned: set[Stoppable] | None = None,
    ) -> None:
        self._thread, self._work, self._on_end, self._owned = thread, work, on_end, owned
        self._context = detached_context()
        self._coroutine: Any = self._main()
        self._task: Background | None = None
        self._is_here = not thread.is_on_loop
        self.is_ended = False

    @property
    def was_cut_short(self) -> bool:
        """Once it has ended: whether that was by a cancellation on the loop."""
        return self._task is not None and self._task.was_cut_short

    def start(self) -> None:
        """Start the work. If it starts on this thread, it runs up to its first wait."""
        if self._is_here:
            self._step()
        else:
            self._thread.loop.post(self._spawn)

    def cancel(self) -> None:
        """Cancel the work, without waiting for it."""
        if self.is_ended:
            return
        if self._is_here:
            self._thread.drop_jobs()
            self._step(self._thread.loop.cancelled())
        else:
            self._thread.is_held = True
            self._thread.loop.post(self._cancel_on_loop)

    def wait(self) -> None:
        """Block until the work has ended."""
        if not self.is_ended:
            self._thread.wait(lambda: self.is_ended)

    def run(self) -> None:
        """Start the work, and block until it has ended."""
        if self._is_here:
            self._step()
            self.wait()
        else:
            self._thread.wait(lambda: self.is_ended, self.start)

    async def _main(self) -> None:
        await self._work()

    def _step(self, error: BaseException | None = None) -> None:
        resume: Callable[[Any], object] = self._coroutine.throw if error else self._coroutine.send
        try:
            request = self._context.run(resume, error)
        except StopIteration:
            self._end(None)
        except BaseException as raised:
            self._end(raised)
        else:
            if request is TO_LOOP:
                self._is_here = False
                self._thread.loop.post(self._spawn)
            else:
                self._thread.submit(self._step)

    def _spawn(self) -> None:
        self._task = Background(self._thread.loop, self._go_on, self._end, self._context)
        if self._owned is not None:
            self._owned.add(self._task)

    def _go_on(self) -> Awaitable[None]:
        self._thread.task = self._thread.loop.current_task()
        return _rest_of(self._coroutine)

    def _cancel_on_loop(self) -> None:
        if self._task is None:  # Ctrl-C came just before it would have been spawned
            self._end(None)
        else:
            self._task.cancel()
        # One turn later the cancellation has arrived, and has withdrawn the jobs that were waiting.
        self._thread.loop.post(self._thread.release)

    def _end(self, error: BaseException | None) -> None:
        if self.is_ended:
            return
        if self._owned is not None and self._task is not None:
            self._owned.discard(self._task)
        try:
            if self._coroutine.cr_frame is not None:  # its task was cancelled before its first turn
                self._context.copy().run(self._coroutine.close)
        finally:
            self._on_end(error)
            self.is_ended = True
            del self._on_end, self._work  # which lead back here, and would keep the run's state
            self._thread.wake()


@types.coroutine
def _rest_of(coroutine: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
    """`await` refuses a coroutine that has begun, and `yield from` does not."""
    yield from coroutine


def shared_loop(name: str) -> Loop:
    """The loop for a blocking call outside any run. `name` is that of the call's async form."""
    loop = blocking_loop.loop
    if threading.get_ident() == blocking_loop.thread_id:
        raise StepstreamError(f"This code runs on an event loop. Use `await {name}(...)`.")
    return loop


def block_on(
    loop: Loop, work: Callable[[], Awaitable[T]], owned: set[Stoppable] | None = None
) -> T:
    """Run `work` on `loop`, and block this thread, which is not the loop's, until it has ended.

    Ctrl-C cancels the work, and is raised once the work has ended. While the work runs, its task is
    in the set `owned`, so that someone else can stop it. This then raises `StepstreamError`.
    """
    return block_as(CallingThread(loop), work, owned)


def block_as(
    thread: CallingThread, work: Callable[[], Awaitable[T]], owned: set[Stoppable] | None = None
) -> T:
    """`block_on`, for work that may give jobs to `thread`, which stands for the current one."""
    results: list[T] = []
    errors: list[BaseException | None] = []
    task = BlockingTask(thread, partial(_keep, work, results), errors.append, owned)
    try:
        task.run()
    except BaseException:
        task.cancel()
        task.wait()
        raise
    if results:
        return results.pop()
    if errors[0] is None or isinstance(errors[0], thread.loop.cancelled):
        raise StepstreamError("This call was cancelled, with the task that made it.")
    raise errors.pop()  # type: ignore[misc]


async def _keep(work: Callable[[], Awaitable[T]], results: list[T]) -> None:
    results.append(await work())
