"""The thread of a blocking call, which does jobs for the call while it waits.

Frameworks tie things to a thread: a database transaction, a request, a session. So the async work
behind a blocking call hands its plain functions back to the thread that made the call.

A thread that reads a stream has a further problem. A job may have a part for the reader long before
it returns, and the reader is on the same stack, below it. So there each job runs in a greenlet,
which is suspended while the reader takes the parts. A job may make blocking calls of its own, so
these greenlets nest, and a wait at any depth gives way to every reader below it.
"""

import types
from asyncio import _get_running_loop
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sized
from contextlib import contextmanager, suppress
from functools import partial
from time import perf_counter
from typing import Any, Protocol, TypeVar

from greenlet import getcurrent, greenlet

from stepstream.concurrency.forking import on_fork
from stepstream.concurrency.green import outside_loop
from stepstream.concurrency.loops import Loop, detached_context
from stepstream.concurrency.workers import CallTiming, Wakeup, to_thread
from stepstream.errors import StepstreamError

T = TypeVar("T")
Job = Callable[[], object]

_PROMPT_SECONDS = 0.0002

TO_LOOP = object()
"""What work that has started on the calling thread yields, in order to be moved to the loop."""


@types.coroutine
def _yield_to_loop() -> Generator[object, None, None]:
    yield TO_LOOP


class CallingThread:
    """The thread that waits for one blocking call, whose async work is on `loop`.

    Attributes:
        is_on_loop: False for as long as this thread runs the work's coroutine itself. See
            `stepstream.concurrency.blocking`.
        task: The task of the event loop that this thread is waiting for, once there is one.
        runs_nodes: Whether it takes functions that may run for long, or only short ones.
        is_held: While this is true, no job is started.
    """

    __slots__ = (
        "_is_prompt", "_jobs", "_timing", "_wakeup", "is_held", "is_on_loop", "loop", "runs_nodes",
        "task",
    )  # fmt: skip

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.is_on_loop = self.runs_nodes = True
        self.is_held = False
        self._is_prompt = True
        """Whether it took up its latest job at once, as a reader that takes its time does not."""
        self.task: object = None
        self._jobs: deque[Job] = deque()
        self._wakeup: Wakeup | None = None
        self._timing = CallTiming()

    # These are for the async work.

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call a short function in this thread."""
        if not self.is_on_loop:
            return function(*args)
        return await self._hand_over(partial(function, *args), self._timing, is_node=False)

    async def call_node(
        self, timing: CallTiming | None, function: Callable[..., T], *args: Any
    ) -> T:
        """Call a function that may run for long, while the work has nothing else to do."""
        if not self.is_on_loop:
            return function(*args)
        return await self._hand_over(partial(function, *args), timing, is_node=True)

    async def _hand_over(
        self, function: Callable[[], T], timing: CallTiming | None, is_node: bool
    ) -> T:
        """If this is cancelled, a function that has not begun never does."""
        is_wanted, asked = True, perf_counter()

        def start(work: Job, then: Job) -> None:
            def job() -> None:
                self._is_prompt = perf_counter() - asked < _PROMPT_SECONDS
                if is_wanted:
                    self._perform(partial(_call_both, work, then), is_node)

            self.submit(job)

        try:
            # The loop's thread may block for a quick function, but not for a thread that is away.
            timing = timing if self._is_prompt else None
            return await to_thread(self.loop, function, timing=timing, start=start)
        finally:
            is_wanted = False

    async def move_to_loop(self) -> None:
        """Go on in a task of the event loop, from here to the work's end."""
        if not self.is_on_loop:
            self.is_on_loop = True
            await _yield_to_loop()

    def submit(self, job: Job) -> None:
        """From any thread, add a job behind those that are waiting."""
        self._jobs.append(job)
        self.wake()

    def wake(self) -> None:
        """From any thread, have `wait` look again at what it is waiting for."""
        if self._wakeup is not None:
            self._wakeup.set()

    def release(self) -> None:
        """From any thread, undo `is_held`."""
        self.is_held = False
        self.wake()

    def is_suspendable(self) -> bool:
        """Whether the calling code is in a job of any stream, whose reader it must not sleep on."""
        return type(getcurrent()) is _JobGreenlet

    def is_in_job(self, buffer: object) -> bool:
        """Whether the calling code is a job that can be suspended for the reader of `buffer`."""
        return False

    def hand_on(self, part: object | None) -> None:
        """In such a job, put `part` if there is one, and let the reader take all that was put."""

    # These are for the thread itself.

    def wait(self, is_done: Callable[[], object]) -> None:
        """Do jobs, and sleep between them, until `is_done` says so."""
        wakeup, readers = Wakeup(), _readers_below()
        were_busy = [reader.is_busy for reader in readers]
        try:
            while True:
                self._wakeup = wakeup  # first, so that what happens from now on is never missed
                for reader in readers:
                    reader._wakeup = wakeup
                    reader.set_busy(False)
                may_return = is_done()  # and this next, so that its last parts are passed on
                if readers and any(reader.has_parts for reader in readers):
                    readers[0].suspend()
                elif may_return:
                    return
                elif ready := self._thread_with_work():
                    _restore_busy(readers, were_busy)
                    ready._work()
                else:
                    self._sleep(wakeup)
        finally:
            _restore_busy(readers, were_busy)

    def drop_jobs(self) -> None:
        """Forget the jobs that have not begun."""
        self._jobs.clear()

    def _thread_with_work(self) -> "CallingThread | None":
        if self._has_work():
            return self
        for stream in list(_unread):
            if stream.reader is getcurrent():
                stream._wakeup = self._wakeup
                if stream._has_work():
                    return stream
        return None

    def _has_work(self) -> bool:
        return bool(self._jobs) and not self.is_held

    def _work(self) -> None:
        self._jobs.popleft()()

    def _perform(self, job: Job, is_node: bool) -> None:
        job()

    def _sleep(self, wakeup: Wakeup) -> None:
        wakeup.wait()


class StreamBuffer(Protocol):
    """What a `ReadingThread` needs of the buffer that it reads."""

    parts: deque[Any]

    @property
    def writers(self) -> Sized: ...
    def admit(self) -> None: ...


class _JobGreenlet(greenlet):
    """Runs one job of `thread`. Its parent is whoever reads that thread's stream."""

    thread: "ReadingThread"


class ReadingThread(CallingThread):
    """The thread that reads a blocking stream. It does jobs whenever it has no part to read.

    Attributes:
        is_busy: Whether a job has the thread, and is in none of our waits. The reader cannot run
            then, and the job may be waiting for a writer, so no writer may wait for the reader.
        reader: The greenlet that has read the stream last.
        may_suspend: Whether jobs run in greenlets. If not, the reader waits until a job returns.
    """

    __slots__ = ("_buffer", "_job", "is_busy", "may_suspend", "reader")

    def __init__(self, loop: Loop, buffer: StreamBuffer) -> None:
        super().__init__(loop)
        self._buffer = buffer
        self._job: _JobGreenlet | None = None
        self.reader = getcurrent()
        self.is_busy, self.may_suspend = False, True

    @property
    def has_parts(self) -> bool:
        return bool(self._buffer.parts) and self not in _unread

    async def call_node(
        self, timing: CallTiming | None, function: Callable[..., T], *args: Any
    ) -> T:
        if self.is_on_loop:
            return await super().call_node(timing, function, *args)
        context = detached_context()
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(context.run(function, *args))
            except BaseException as error:
                errors.append(error)

        self.submit(partial(self._perform, work, True))
        await self.loop.checkpoint()  # the rest of the coroutine is queued behind that job
        if errors:
            raise errors.pop()
        return results[0]

    def call(self, function: Callable[..., T], *args: Any) -> Any:
        if self.is_on_loop:
            return super().call(function, *args)
        return super().call(self._while_busy, partial(function, *args))

    def is_in_job(self, buffer: object) -> bool:
        return buffer is self._buffer and getcurrent() is self._job

    def hand_on(self, part: object | None) -> None:
        # This is `suspend` between two calls of `set_busy`, less the calls, for each part.
        buffer = self._buffer
        if part is not None:
            buffer.parts.append(part)
        self.is_busy = False
        if _get_running_loop() is None:
            self.reader.switch()
        else:
            self.suspend()
        self.is_busy = True
        if buffer.writers:
            self.loop.post(buffer.admit)

    def suspend(self) -> None:
        """In a job's wait, let the reader run until it wants another part."""
        outside_loop(self.reader.switch)

    def set_busy(self, is_busy: bool) -> None:
        self.is_busy = is_busy
        if self._buffer.writers:
            self.loop.post(self._buffer.admit)

    def resume(self) -> bool:
        """Let the job that is suspended go on, until it has parts or ends. False if there is none.

        Raises:
            StepstreamError: If the job was suspended in another thread.
        """
        job, reader = self._job, getcurrent()
        if job is None:
            return False
        if reader is not self.reader:
            try:
                job.parent = reader
            except ValueError:
                raise StepstreamError(
                    "A plain node is halfway through in the thread that read this stream last, so "
                    "no other thread can read on. Read a blocking stream in one thread, or use "
                    "`async for` with app.stream."
                ) from None
            self.reader = reader
        try:
            job.switch()
        finally:
            if job.dead:
                self._job = None
        return True

    def wait(self, is_done: Callable[[], object]) -> None:
        if self._job is None:
            self.reader = getcurrent()
        super().wait(is_done)

    def go_unread(self) -> None:
        """From any thread: nobody reads for now, so let the reader's other waits do the jobs."""
        _unread.add(self)

    def end(self) -> None:
        """From any thread: the work has ended, and will have no more jobs."""
        _unread.discard(self)
        self.wake()

    @contextmanager
    def job_set_aside(self) -> Iterator[None]:
        """A block in which the work is stopped. A job that is suspended runs to its end after it.

        So that job finds the work over, and is unwound by the error of its next call.
        """
        job, reader, self._job = self._job, self.reader, None
        yield
        self._job, self.reader = job, reader
        with suppress(StepstreamError):  # it is in another thread, and has to be dropped
            while self.resume():
                self._buffer.parts.clear()
        self.drop_job()

    def drop_job(self) -> None:
        """Give up a job that is suspended. greenlet raises `GreenletExit` in it, in its thread."""
        self._job = None

    def _has_work(self) -> bool:
        return bool(self._job is not None or self._jobs) and not self.is_held

    def _work(self) -> None:
        if not self.resume():
            super()._work()

    def _perform(self, job: Job, is_node: bool) -> None:
        if not self.may_suspend:
            self._while_busy(job)
            return
        # Other tasks may be writing beside a short job, and are to be held back as usual.
        self._job = _JobGreenlet(partial(self._while_busy, job) if is_node else job)
        self._job.thread, self.reader = self, getcurrent()
        self.resume()

    def _while_busy(self, function: Callable[[], T]) -> T:
        self.set_busy(True)
        try:
            return function()
        finally:
            self.is_busy = False

    def _sleep(self, wakeup: Wakeup) -> None:
        self.set_busy(False)
        super()._sleep(wakeup)


_unread: set[ReadingThread] = set()
"""Streams that must run to their end while their readers wait for something else."""
on_fork(after_in_child=_unread.clear)


def _readers_below() -> list[ReadingThread]:
    """The streams in whose jobs the calling code runs, the innermost first."""
    readers = []
    current: greenlet | None = getcurrent()
    while type(current) is _JobGreenlet:
        readers.append(current.thread)
        current = current.parent
    return readers


def _restore_busy(readers: list[ReadingThread], were_busy: list[bool]) -> None:
    for reader, was_busy in zip(readers, were_busy, strict=True):
        reader.set_busy(was_busy)


def _call_both(first: Job, second: Job) -> None:
    try:
        first()
    finally:
        second()
