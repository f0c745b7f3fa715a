"""The queue through which every event loop reaches one database, in order.

The database's thread takes all the jobs that are waiting, and commits the runs' writes in one
transaction. That group commit is what lets many runs share one disk sync.
"""

import os
import threading
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from stepstream.base.loops import Event, Loop
from stepstream.checkpoint.database import Database, Transaction
from stepstream.errors import StoreError

T = TypeVar("T")

_LINGER_SECONDS = 1.0  # so that a run's next step finds the thread ready, one hop away
_MOST_JOBS = 1024


class Job(Generic[T]):
    """Work for the database's thread. Once submitted it is carried out, whoever stops waiting."""

    __slots__ = ("done", "error", "loop", "result")

    group: Callable[[Transaction, Sequence[Any]], None] | None = None
    """Jobs that share this function are given to it together, in one writing transaction."""

    def __init__(self, loop: Loop | None) -> None:
        self.loop = loop
        self.done: Event | None = loop.event() if loop else None
        self.result: T
        self.error: BaseException | None = None

    def perform(self, database: Database) -> T:
        raise NotImplementedError

    def finish(self) -> None:
        """Called in the database's thread, before the waiter is woken."""

    def wake(self) -> None:
        """Called on the waiter's event loop."""
        assert self.done is not None
        self.done.set()

    async def wait(self) -> T:
        assert self.done is not None
        await self.done.wait()
        if self.error is not None:
            raise self.error
        return self.result


class Call(Job[T]):
    """A job that is one function."""

    __slots__ = ("_function",)

    def __init__(self, loop: Loop | None, function: Callable[[Database], T]) -> None:
        super().__init__(loop)
        self._function = function

    def perform(self, database: Database) -> T:
        return self._function(database)


class Close(Job[None]):
    __slots__ = ("closed",)

    def __init__(self, loop: Loop | None) -> None:
        super().__init__(loop)
        self.closed = threading.Event()

    def perform(self, database: Database) -> None:
        database.close()

    def finish(self) -> None:
        self.closed.set()


class Lane:
    """Carries jobs to `database` from any thread."""

    def __init__(self, database: Database) -> None:
        self.database = database
        self._jobs: SimpleQueue[Job[Any]] = SimpleQueue()
        self._lock = threading.RLock()  # a finalizer may submit while its thread holds this
        self._serving = False
        self._process: int | None = None

    @property
    def is_open(self) -> bool:
        return self._process == os.getpid()

    def submit(self, job: Job[Any]) -> None:
        with self._lock:
            if self._process not in (None, os.getpid()):
                raise StoreError(
                    f"The store {self.database.name} was in use when this process was forked. "
                    "Call open_store again in the new process."
                )
            self._jobs.put(job)
            if not self._serving:
                self._serving, self._process = True, os.getpid()
                self.database.start(self._serve, self._fail)

    def _take(self) -> list[Job[Any]]:
        """The jobs that are waiting, up to the first `Close`. If there are none, serving ends."""
        try:
            jobs = [self._jobs.get(timeout=_LINGER_SECONDS)]
        except Empty:
            with self._lock:
                self._serving = not self._jobs.empty()
                if not self._serving:
                    return []
            jobs = [self._jobs.get()]
        while len(jobs) < _MOST_JOBS and type(jobs[-1]) is not Close and not self._jobs.empty():
            jobs.append(self._jobs.get())
        return jobs

    def _serve(self) -> None:
        while jobs := self._take():
            # They are all pending at once, so writes that can share a sync may go first.
            jobs.sort(key=lambda job: (type(job).group is None, id(type(job).group)))
            for group, members in groupby(jobs, lambda job: type(job).group):
                if group is None:
                    for job in members:
                        self._perform(job)
                        _deliver([job])
                else:
                    together = list(members)
                    self._perform_together(group, together)
                    _deliver(together)
            if type(jobs[-1]) is Close:
                return self._restart()
            del jobs, members
        return None

    def _restart(self) -> None:
        """After a close: jobs that came since need the database opened again."""
        with self._lock:
            self._serving = not self._jobs.empty()
            if self._serving:
                self.database.start(self._serve, self._fail)
            else:
                self._process = None

    def _perform(self, job: Job[Any]) -> None:
        try:
            job.result = job.perform(self.database)
        except BaseException as error:
            job.error = error

    def _perform_together(self, group: Callable[..., None], jobs: list[Job[Any]]) -> None:
        try:
            self.database.transact(lambda sql: group(sql, jobs), write=True)
        except BaseException as error:
            if len(jobs) > 1 and not isinstance(error, Unavailable):
                for job in jobs:  # one job's fault must not fail the others
                    self._perform_together(group, [job])
            else:
                for job in jobs:
                    job.error = _own_copy(error)

    def _fail(self, error: BaseException) -> None:
        """The database could not be opened. Jobs that come from now on make another try."""
        with self._lock:
            jobs = [self._jobs.get() for _ in range(self._jobs.qsize())]
            self._serving = False
        for job in jobs:
            job.result, job.error = None, None if type(job) is Close else _own_copy(error)
        _deliver(jobs)


class Unavailable(StoreError):
    """The database as a whole is out of reach, so it is no use to try each job alone."""


def _own_copy(error: BaseException) -> BaseException:
    """Each waiter raises, and adds its traceback and notes to, an exception of its own."""
    if not isinstance(error, StoreError):
        return error
    copied = StoreError(*error.args)
    copied.__cause__ = error.__cause__
    return copied


def _deliver(jobs: list[Job[Any]]) -> None:
    """Wake the waiters of `jobs`, with one message to each event loop."""
    waiting: dict[Any, tuple[Loop, list[Job[Any]]]] = {}
    for job in jobs:
        job.finish()
        if job.loop is not None:
            waiting.setdefault(job.loop.token, (job.loop, []))[1].append(job)
    for loop, its_jobs in waiting.values():
        loop.post(partial(_wake, its_jobs))


def _wake(jobs: list[Job[Any]]) -> None:
    for job in jobs:
        job.wake()
