"""Lets a job give way to the reader of a stream, whose thread it is running in.

A job may have a part for the reader long before it returns, and the reader is on the same stack,
below it. So the job runs in a greenlet, which is suspended while the reader takes the parts. A job
may read streams of its own, so these greenlets nest.
"""

from asyncio import _get_running_loop
from collections import deque
from collections.abc import Callable, Iterator, Sized
from contextlib import contextmanager, suppress
from typing import Any, Protocol, TypeVar

from greenlet import getcurrent, greenlet

from stepstream.concurrency.green import outside_loop
from stepstream.concurrency.loops import Loop
from stepstream.concurrency.workers import Wakeup
from stepstream.errors import StepstreamError

T = TypeVar("T")


class StreamBuffer(Protocol):
    """What a `BlockingReader` needs of the buffer that it reads."""

    parts: deque[Any]

    @property
    def writers(self) -> Sized: ...
    def admit(self) -> None: ...


class _Job(greenlet):
    """Runs one job in the thread of `blocking_reader`, whose greenlet is its parent."""

    blocking_reader: "BlockingReader"


class BlockingReader:
    """The plain code that reads `buffer`, and the one job that may be suspended in its thread.

    Attributes:
        greenlet: Where the stream was read last.
        is_busy: Whether a job has the thread, and is in none of our waits. The reader cannot run
            then, and the job may be waiting for a writer, so no writer may wait for the reader.
        is_away: Whether it will read no more for now, so that parts are no reason to suspend a job.
        wakeup: Wakes the thread, in whichever wait it is.
    """

    __slots__ = ("_job", "_loop", "buffer", "greenlet", "is_away", "is_busy", "wakeup")

    def __init__(self, loop: Loop, buffer: StreamBuffer) -> None:
        self._loop, self.buffer = loop, buffer
        self._job: _Job | None = None
        self.greenlet = getcurrent()
        self.is_busy = self.is_away = False
        self.wakeup: Wakeup | None = None

    @property
    def has_parts(self) -> bool:
        return bool(self.buffer.parts) and not self.is_away

    @property
    def has_job(self) -> bool:
        return self._job is not None

    def set_busy(self, is_busy: bool) -> None:
        """Note whether a job has the thread, and let in the writers that need wait no longer."""
        self.is_busy = is_busy
        if self.buffer.writers:
            self._loop.post(self.buffer.admit)

    def while_busy(self, function: Callable[[], T]) -> T:
        """Call a function that has the thread to itself."""
        self.set_busy(True)
        try:
            return function()
        finally:
            self.is_busy = False

    # These are for the reader.

    def start(self, job: Callable[[], object]) -> None:
        """Run `job` until it has parts or ends."""
        self._job, self.greenlet = _Job(job), getcurrent()
        self._job.blocking_reader = self
        self.resume()

    def resume(self) -> bool:
        """Let the job that is suspended go on, until it has parts or ends. False if there is none.

        Raises:
            StepstreamError: If the job was suspended in another thread.
        """
        job = self._job
        if job is None:
            return False
        if getcurrent() is not self.greenlet:
            self._adopt(job)
        try:
            job.switch()
        finally:
            if not job:  # a greenlet is false once it has ended
                self._job = None
        return True

    def _adopt(self, job: _Job) -> None:
        try:
            job.parent = getcurrent()
        except ValueError:
            raise StepstreamError(
                "A plain node is halfway through in the thread that read this stream last, so no "
                "other thread can read on. Read a blocking stream in one thread, or use "
                "`async for` with app.stream."
            ) from None
        self.greenlet = getcurrent()

    @contextmanager
    def job_set_aside(self) -> Iterator[None]:
        """A block in which to stop the run. A job that is suspended runs to its end after it.

        So that job finds the run over, and is unwound by the error of its next call.
        """
        job, home, self._job = self._job, self.greenlet, None
        yield
        self._job, self.greenlet = job, home
        with suppress(StepstreamError):  # it is in another thread, and has to be dropped
            while self.resume():
                self.buffer.parts.clear()
        self.drop_job()

    def drop_job(self) -> None:
        """Give up a job that is suspended. greenlet raises `GreenletExit` in it, in its thread."""
        self._job = None

    # These are for the job.

    def suspend(self) -> None:
        """Let the reader run until it wants another part."""
        outside_loop(self.greenlet.switch)

    @staticmethod
    def hand_on(buffer: object, part: object | None) -> bool:
        """In a job of the reader of `buffer`, add `part`, if one is given, and let the reader run.

        Anywhere else this does nothing, and returns False.
        """
        # A greenlet that refers to itself while it is suspended could never be dropped.
        reader: BlockingReader | None = getattr(getcurrent(), "blocking_reader", None)
        if reader is None or reader.buffer is not buffer:
            return False
        # The rest is `suspend` between two calls of `set_busy`, less the calls, for each part.
        if part is not None:
            reader.buffer.parts.append(part)
        reader.is_busy = False
        if _get_running_loop() is None:
            reader.greenlet.switch()
        else:
            reader.suspend()
        reader.is_busy = True
        if reader.buffer.writers:
            reader._loop.post(reader.buffer.admit)
        return True


def readers_below() -> list[BlockingReader]:
    """The readers in whose jobs the calling code runs, the innermost first."""
    readers = []
    current: greenlet | None = getcurrent()
    while type(current) is _Job:
        readers.append(current.blocking_reader)
        current = current.parent
    return readers
