"""OS threads: workers for blocking functions, and asyncio loops that run in the background.

Every thread here is a daemon, so that work which was abandoned cannot hang the process's exit.
That rules out `ThreadPoolExecutor`, which joins its threads.

The names in `queue` and `threading` are looked up at each use, since gevent may replace them later.
"""

import queue
import sys
import threading
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import cache, partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

from stepstream.builtin_plugins import WORKER_CLEANUPS
from stepstream.concurrency.forking import on_fork
from stepstream.concurrency.loops import AsyncioLoop, Loop, current_loop, detached_context

if TYPE_CHECKING:
    from concurrent.futures import Future

T = TypeVar("T")

_IDLE_SECONDS = 10.0
_POLL_SECONDS = 0.1
_QUICK_SECONDS = 0.0001
_MAX_BLOCK_SECONDS = 0.0005
_Job = tuple[Callable[[], object], Callable[[], object]]
# The inboxes of the idle workers. A dict is a stack from which any item can be taken atomically.
_idle: "dict[queue.SimpleQueue[_Job], bool]" = {}


def start_in_thread(work: Callable[[], object], then: Callable[[], object] = lambda: None) -> None:
    """Call `work` in an idle worker thread, or in a new one. Neither function may raise.

    `then` is called in that thread once it counts as idle again. So a caller that `then` wakes can
    reuse the thread for its next call.
    """
    try:
        inbox, _ = _idle.popitem()
    except KeyError:
        inbox = queue.SimpleQueue()
        threading.Thread(
            target=_serve, args=(inbox,), name="stepstream-worker", daemon=True
        ).start()
    inbox.put((work, then))


def _serve(inbox: "queue.SimpleQueue[_Job]") -> None:
    """Be a worker: run the jobs that come to `inbox`, and exit after a long wait for one."""
    while True:
        try:
            work, then = inbox.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            if _idle.pop(inbox, False):
                return
            continue  # someone has just picked this worker
        work()
        _idle[inbox] = True
        then()
        del work, then


class Wakeup:
    """Lets one thread wake another, like a `threading.Event` that clears itself.

    A wake-up may be left over from earlier, so the waiter must check what it was waiting for.
    """

    __slots__ = ("_signals",)

    def __init__(self) -> None:
        self._signals: queue.SimpleQueue[None] = queue.SimpleQueue()

    def set(self) -> None:
        """Wake the waiter, or make its next wait return at once."""
        if self._signals.empty():
            self._signals.put(None)

    def wait(self) -> bool:
        """Wait to be woken, and say whether that happened.

        It gives up after a short time, so that the caller can check whether it should go on.
        """
        try:
            self._signals.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            return False
        return True


class CallTiming:
    """Remembers whether a function returned almost at once the last time that it was called."""

    is_quick = False


def _clean_up() -> None:
    """Let go of what libraries have tied to this worker, which is about to serve someone else."""
    for module, path in WORKER_CLEANUPS.items():
        if module in sys.modules:
            with suppress(Exception):  # the function's result stands
                _cleanup_at(path)()


@cache
def _cleanup_at(path: str) -> Callable[[], object]:
    from pkgutil import resolve_name

    return resolve_name(path)  # type: ignore[no-any-return]


async def to_thread(
    loop: Loop,
    function: Callable[..., T],
    *args: Any,
    timing: CallTiming | None = None,
    start: Callable[[Callable[[], object], Callable[[], object]], object] = start_in_thread,
) -> T:
    """Call `function` in a worker thread. If cancelled, abandon it and drop its result.

    Waking an event loop costs more than many a function does. So if `timing` says that this one
    was quick last time, the loop's thread blocks until it returns, for half a millisecond at most.
    `start` may take the place of `start_in_thread`, to choose another thread than a worker.
    """
    context, finished = detached_context(), threading.Lock()
    results: list[T] = []
    errors: list[BaseException] = []
    wake: list[Callable[[], object]] = [finished.release]

    def work() -> None:
        started = perf_counter()
        try:
            try:
                result = context.run(function, *args)
            finally:
                if start is start_in_thread:
                    _clean_up()
            results.append(result)
        except BaseException as error:
            errors.append(error)
        if timing is not None:
            timing.is_quick = perf_counter() - started < _QUICK_SECONDS

    finished.acquire()
    start(work, lambda: wake[0]())
    if timing is None or not timing.is_quick or not finished.acquire(timeout=_MAX_BLOCK_SECONDS):
        done = loop.event()
        wake[0] = partial(loop.post, done.set)
        if not results and not errors:  # checked second, so that the worker's end is never missed
            await done.wait()
    if errors:
        raise errors.pop()
    return results[0]


class BackgroundLoop:
    """An asyncio loop in a thread of its own, started on first use."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._reset()
        on_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a finalizer may submit while its thread holds this
        self._loop: Loop | None = None
        self.thread_id: int | None = None
        """What `threading.get_ident` gives on the loop, once that has started."""

    @property
    def loop(self) -> Loop:
        """The loop, which this starts if it is not running."""
        if self._loop is not None:
            return self._loop
        with self._lock:
            if self._loop is None:
                import asyncio

                native = asyncio.new_event_loop()
                run: Callable[[], None] = native.run_forever
                if "gevent.monkey" in sys.modules:
                    from stepstream.concurrency.green import as_greenlet

                    run = as_greenlet(native)
                thread = threading.Thread(target=run, name=self._name, daemon=True)
                thread.start()
                self.thread_id, self._loop = thread.ident, AsyncioLoop(asyncio, native)
            return self._loop

    def submit(self, coroutine: Coroutine[Any, Any, T]) -> "Future[T]":
        """Start `coroutine` on the loop, with the caller's context variables."""
        import asyncio

        return detached_context().run(asyncio.run_coroutine_threadsafe, coroutine, self.loop.token)

    async def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Run `coroutine` on this loop and await it from another. Cancelling the wait stops it."""
        future = self.submit(coroutine)
        try:
            return await current_loop().wait(future)
        finally:
            future.cancel()


bridge = BackgroundLoop("stepstream-bridge")
"""Where libraries that need asyncio run when their caller is on trio, or on no loop at all."""
blocking_loop = BackgroundLoop("stepstream-sync")
"""Where the async work of blocking calls runs, unless a node has made them."""


on_fork(after_in_child=_idle.clear)
