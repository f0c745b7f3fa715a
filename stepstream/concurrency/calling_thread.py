"""The thread of a blocking call, which does jobs for the call while it waits.

Frameworks tie things to a thread: a database transaction, a request, a session. So the async work
behind a blocking call hands its plain functions back to the thread that made the call.

If that thread reads a stream, its jobs can be suspended for the reader: see `readers`. A job may
make blocking calls of its own, and a wait at any depth gives way to every reader below it.
"""

import types
from collections import deque
from collections.abc import Callable, Generator
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from greenlet import getcurrent

from stepstream.concurrency.forking import on_fork
from stepstream.concurrency.loops import Loop, detached_context
from stepstream.concurrency.readers import BlockingReader, StreamBuffer, readers_below
from stepstream.concurrency.workers import CallTiming, Wakeup, to_thread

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
        self.task: object = None
        self._jobs: deque[tuple[Job, bool]] = deque()
        """Each job, and whether it may run for long."""
        self._wakeup: Wakeup | None = None
        self._timing = CallTiming()
        self._is_prompt = True
        """Whether it took up its latest job at once, as a reader that takes its time does not."""

    # These are for the async work.

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        """Call a short function in this thread."""
        if not self.is_on_loop:
            return function(*args)
        return await self._hand_over(partial(function, *args), self._timing, is_long=False)

    async def call_node(
        self, timing: CallTiming | None, function: Callable[..., T], *args: Any
    ) -> T:
        """Call a function that may run for long, while the work has nothing else to do."""
        if not self.is_on_loop:
            return function(*args)
        return await self._hand_over(partial(function, *args), timing, is_long=True)

    async def _hand_over(
        self, function: Callable[[], T], timing: CallTiming | None, is_long: bool
    ) -> T:
        """If this is cancelled, a function that has not begun never does."""
        is_wanted, asked = True, perf_counter()

        def start(work: Job, then: Job) -> None:
            def job() -> None:
                self._is_prompt = perf_counter() - asked < _PROMPT_SECONDS
                if is_wanted:
                    self._perform(partial(_call_both, work, then), is_long)

            self.submit(job, is_long)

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

    # These are for any thread.

    def submit(self, job: Job, is_long: bool = True) -> None:
        """Add a job behind those that are waiting."""
        self._jobs.append((job, is_long))
        self.wake()

    def drop_jobs(self) -> None:
        """Forget the jobs that have not begun."""
        self._jobs.clear()

    def wake(self) -> None:
        """Have `wait` look again at what it is waiting for."""
        if self._wakeup is not None:
            self._wakeup.set()

    def release(self) -> None:
        """Undo `is_held`."""
        self.is_held = False
        self.wake()

    # These are for the thread itself.

    hand_on = staticmethod(BlockingReader.hand_on)

    def is_above_reader(self, buffer: object = None) -> bool:
        """Whether the calling code is a job of the reader of `buffer`, or by default of any."""
        readers = readers_below()
        return bool(readers) and (buffer is None or readers[0].buffer is buffer)

    def wait(self, is_done: Callable[[], object], start: Job | None = None) -> None:
        """Do jobs, and sleep between them, until `is_done` says so.

        `start` is called first, once this thread no longer counts as busy.
        """
        wakeup, readers = Wakeup(), readers_below()
        were_busy = [reader.is_busy for reader in readers]
        try:
            _listen(readers, wakeup)
            if start is not None:
                start()
            while True:
                self._listen(wakeup)  # first, so that what happens from now on is never missed
                _listen(readers, wakeup)
                may_return = is_done()  # and this next, so that its last parts are passed on
                if readers and any(reader.has_parts for reader in readers):
                    readers[0].suspend()
                elif may_return:
                    return
                elif ready := self._thread_with_work(wakeup):
                    if ready._may_work_long():
                        _restore_busy(readers, were_busy)
                    ready._work()
                else:
                    wakeup.wait()
        finally:
            _restore_busy(readers, were_busy)

    def _thread_with_work(self, wakeup: Wakeup) -> "CallingThread | None":
        if self._has_work():
            return self
        for stream in list(_unread):
            if stream.reader.greenlet is getcurrent():
                stream._listen(wakeup)
                if stream._has_work():
                    return stream
        return None

    def _listen(self, wakeup: Wakeup) -> None:
        self._wakeup = wakeup

    def _has_work(self) -> bool:
        return bool(self._jobs) and not self.is_held

    def _may_work_long(self) -> bool:
        return self._jobs[0][1]

    def _work(self) -> None:
        job, _ = self._jobs.popleft()
        job()

    def _perform(self, job: Job, is_long: bool) -> None:
        job()


class ReadingThread(CallingThread):
    """The thread that reads a blocking stream. It does jobs whenever it has no part to read.

    Attributes:
        may_suspend: Whether jobs run in greenlets. If not, the reader waits until a job returns.
    """

    __slots__ = ("may_suspend", "reader")

    def __init__(self, loop: Loop, buffer: StreamBuffer) -> None:
        super().__init__(loop)
        self.reader = BlockingReader(loop, buffer)
        self.may_suspend = True

    async def call(self, function: Callable[..., T], *args: Any) -> T:
        if self.is_on_loop:
            return await super().call(function, *args)
        return self.reader.while_busy(partial(function, *args))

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

    def wake(self) -> None:
        if self.reader.wakeup is not None:
            self.reader.wakeup.set()

    def go_unread(self) -> None:
        """From any thread: nobody reads for now, so let the reader's other waits do the jobs."""
        self.reader.is_away = True
        _unread.add(self)

    def end(self) -> None:
        """From any thread: the work has ended, and will have no more jobs."""
        _unread.discard(self)
        self.wake()

    def _listen(self, wakeup: Wakeup) -> None:
        _listen([self.reader], wakeup)
        if not self.reader.has_job:
            self.reader.greenlet = getcurrent()

    def _has_work(self) -> bool:
        return (self.reader.has_job or bool(self._jobs)) and not self.is_held

    def _may_work_long(self) -> bool:
        return self.reader.has_job or super()._may_work_long()

    def _work(self) -> None:
        if not self.reader.resume():
            super()._work()

    def _perform(self, job: Job, is_long: bool) -> None:
        if not self.may_suspend:
            self.reader.while_busy(job)
        elif is_long:
            self.reader.start(partial(self.reader.while_busy, job))
        else:  # other tasks may be writing beside it, and are to be held back as usual
            self.reader.start(job)


_unread: set[ReadingThread] = set()
"""Streams that must run to their end while their readers wait for something else."""
on_fork(after_in_child=_unread.clear)


def _listen(readers: list[BlockingReader], wakeup: Wakeup) -> None:
    for reader in readers:
        reader.wakeup = wakeup
        reader.set_busy(False)


def _restore_busy(readers: list[BlockingReader], were_busy: list[bool]) -> None:
    for reader, was_busy in zip(readers, were_busy, strict=True):
        reader.set_busy(was_busy)


def _call_both(first: Job, second: Job) -> None:
    try:
        first()
    finally:
        second()
