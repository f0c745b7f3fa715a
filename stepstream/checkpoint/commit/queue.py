"""The queue through which every event loop reaches one database, in order.

The database's thread takes all the jobs that are waiting, and commits the runs' writes in one
transaction. That group commit is what lets many runs share one disk sync.
"""

import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from time import monotonic
from types import CoroutineType
from typing import Any, Generic, TypeVar

from msgspec import Struct

from stepstream.checkpoint.commit.inline_wait import InlineWait
from stepstream.checkpoint.encryption.status import Keyring
from stepstream.checkpoint.format.body_codec import BodyCodec
from stepstream.checkpoint.sql.database import Database, Transaction
from stepstream.checkpoint.sql.definitions import TableSet
from stepstream.concurrency.ctrl_c import protected
from stepstream.concurrency.forking import reset_in_children
from stepstream.concurrency.loops import Loop, LoopEvent
from stepstream.errors import StoreError

T = TypeVar("T")
Item = TypeVar("Item")

BatchWork = Callable[[Transaction, Sequence[Item]], Sequence[T | Exception]]
"""Handles many items in one transaction, and gives a result or an error for each, in order."""

_LINGER_SECONDS = 1.0  # so that a run's next step finds the thread ready, one hop away
_MOST_JOBS = 1024
_ENOUGH_JOBS = 64  # to share a quick sync
_SHARES = 4
_QUICK_SECONDS = 0.005
_LOOK_SECONDS = 0.1


class StoreJob(Generic[T]):
    """Work for the database's thread. Once submitted it is carried out, whoever stops waiting."""

    __slots__ = ("done", "error", "is_finished", "loop", "result")

    group: Callable[[Transaction, Sequence[Any]], None] | None = None
    """Jobs that share this function are given to it together, in one transaction."""
    shortcut: Callable[[Database, BodyCodec, Sequence[Any]], bool] | None = None
    """Is offered a group's jobs first, and says whether it has done them with no transaction."""
    writes = True

    def __init__(self, loop: Loop | None) -> None:
        self.loop = loop
        self.done: LoopEvent | None = loop.event() if loop else None
        self.result: T
        self.error: BaseException | None = None
        self.is_finished = False

    def perform(self, database: Database) -> T:
        raise NotImplementedError

    def finish(self) -> None:
        """Called in the database's thread, before the waiter is woken."""

    def wake(self) -> None:
        """Called on the waiter's event loop, once or more."""
        assert self.done is not None
        self.done.set()


class FunctionJob(StoreJob[T]):
    """A job that is one function."""

    __slots__ = ("_function",)

    def __init__(self, loop: Loop | None, function: Callable[[], T]) -> None:
        super().__init__(loop)
        self._function = function

    def perform(self, database: Database) -> T:
        return self._function()


class _Batch(Struct, frozen=True):
    """The `group` of a `BatchedJob`. Two are equal, and so share a batch, if their `work` is."""

    work: BatchWork[Any, Any]

    def __call__(self, sql: Transaction, jobs: Sequence[Any]) -> None:
        results = self.work(sql, [job.item for job in jobs])
        for job, result in zip(jobs, results, strict=True):
            job.result, job.error = result, result if isinstance(result, Exception) else None


class BatchedJob(StoreJob[T]):
    """One item for `work`, which is given all the items that are waiting for it."""

    def __init__(self, loop: Loop, work: BatchWork[Item, T], item: Item) -> None:
        super().__init__(loop)
        self.group = _Batch(work)
        self.item = item


class CloseJob(StoreJob[None]):
    """Closes the database, after the jobs before it. A waiter with no loop uses `closed`."""

    __slots__ = ("closed",)

    def __init__(self, loop: Loop | None) -> None:
        super().__init__(loop)
        self.closed = threading.Event()

    def perform(self, database: Database) -> None:
        database.close()

    def finish(self) -> None:
        self.closed.set()


class JobQueue:
    """Carries jobs to `database` from any thread."""

    def __init__(
        self, database: Database, extensions: Sequence[TableSet], keyring: Keyring
    ) -> None:
        self.database = database
        self.database.extensions = extensions
        self.keyring = keyring
        self._start_afresh()
        reset_in_children(self)

    def _start_afresh(self) -> None:
        self._jobs: queue.SimpleQueue[StoreJob[Any]] = queue.SimpleQueue()
        self._lock = threading.RLock()  # a finalizer may submit while its thread holds this
        self._serving = False
        self._process: int | None = None
        self._submitted = self._delivered = 0
        self._outage: Unreachable | None = None
        """Why the database was last given up on, when `_held_up` jobs had been submitted."""
        self._held_up = 0
        self._is_quick = False
        """Whether a sync has ever been quick. A slow one may only have waited for the GIL."""
        self._inline_wait = InlineWait()
        self.claims: set[object] = set()
        """The claims of the runs that are using this queue."""
        self.database.claims = self.claims

    def reset_after_fork(self) -> None:
        """Drop the waiting jobs, which the parent carries out, and connect on next use."""
        try:
            self.database.reset_after_fork()
        except NotImplementedError:
            self._lock = threading.RLock()  # so that `submit` gets as far as its refusal
        else:
            self._start_afresh()

    @property
    def is_open(self) -> bool:
        return self._process == os.getpid()

    @property
    def is_idle(self) -> bool:
        """Whether every job that was submitted is over."""
        return self._submitted == self._delivered

    def submit(self, job: StoreJob[Any]) -> None:
        """Add a job, from any thread, and start the database's thread if it is not running."""
        with self._lock:
            if self._process not in (None, os.getpid()):
                raise StoreError(
                    f"The store {self.database.name} was in use when this process was forked, and "
                    "could not be reset: its database does not support that, or the server skipped "
                    "Python's fork hooks. Use no store until after the fork."
                )
            if not self._serving:  # then it is empty, and gevent may have replaced its class since
                self._jobs = queue.SimpleQueue()
            self._submitted += 1
            self._jobs.put(job)
            if not self._serving:
                self._serving, self._process = True, os.getpid()
                self.database.start(self._serve, self._fail)

    @protected
    async def run(self, job: StoreJob[T]) -> T:
        """Submit `job`, and give its result. If this is cancelled, the job still goes ahead."""
        self.submit(job)
        await self.wait(job)
        if job.error is not None:
            raise job.error
        return job.result

    async def wait(self, job: StoreJob[Any]) -> bool:
        """Wait for a job. If nothing else is going on here, it may be woken ahead of its turn.

        Returns whether the loop's other tasks have had a turn meanwhile.
        """
        assert job.loop is not None
        assert job.done is not None
        is_alone = self._submitted - self._delivered == 1 and len(self.claims) <= 1
        if not is_alone or not self._inline_wait.hold(job):
            is_waiting = not job.done.is_set()
            await job.done.wait()
            return is_waiting
        if self._inline_wait.is_spent:
            await self._inline_wait.give_turn(job.loop)
            return True
        return False

    async def wait_unless_stalled(self, job: StoreJob[Any]) -> bool:
        """Wait for a job that cleans up, even in a cancelled scope. Returns whether it finished.

        The wait ends early if the database has stopped answering. The job still goes ahead.
        """
        from anyio import move_on_after

        assert job.done is not None
        while not job.done.is_set():
            with move_on_after(_LOOK_SECONDS, shield=True):
                await job.done.wait()
            if self.database.is_stalled:
                break
        return job.done.is_set()

    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        """In the database's thread: call `work` in a transaction that has the store's codec."""
        codec = self.keyring.codec(self.database, write)

        def with_codec(sql: Transaction) -> T:
            sql.codec = codec
            result = work(sql)
            if isinstance(result, CoroutineType):  # none of it has run, and nobody would notice
                result.close()
                raise StoreError("A transaction's work must be a plain function, not an async one.")
            return result

        return self.database.transact(with_codec, write)

    def _take(self) -> list[StoreJob[Any]]:
        """The waiting jobs, up to the first `CloseJob`. If there are none, serving ends."""
        waiting = self._jobs
        try:
            jobs = [waiting.get(timeout=_LINGER_SECONDS)]
        except queue.Empty:
            if waiting is not self._jobs:  # under gevent, the parent's threads survive a fork
                return []
            with self._lock:
                self._serving = not self._jobs.empty()
                if not self._serving:
                    return []
            jobs = [self._jobs.get()]
        most = _MOST_JOBS
        if self._delivered < self._held_up:  # these fail at once, so no later job may go first
            most = min(self._held_up - self._delivered, most)
        elif self._is_quick:
            # A burst is committed in several shares, so that the first runs go on while the rest
            # wait. Without this, the benchmark of many runs at once is 25% slower.
            most = min(max(self._jobs.qsize() // _SHARES, _ENOUGH_JOBS), most)
        while len(jobs) < most and type(jobs[-1]) is not CloseJob and not self._jobs.empty():
            jobs.append(self._jobs.get())
        return jobs

    def _serve(self) -> None:
        """In the database's thread: carry out jobs until a close, or none comes for a while."""
        while jobs := self._take():
            for batch in _batches(jobs) if len(jobs) > 1 else (jobs,):
                if self._outage is not None and self._was_held_up(batch):
                    for job in batch:
                        job.error = _own_copy(self._outage)
                elif (group := batch[0].group) is None:
                    self._perform(batch[0])
                else:
                    self._perform_together(group, batch)
                if type(batch[0]) is CloseJob:
                    self._restart()  # first, or its waiter would find the queue still open
                self._deliver(batch)
            if type(jobs[-1]) is CloseJob:
                return
            del jobs, batch

    def _restart(self) -> None:
        """After a close: jobs that came since need the database opened again."""
        with self._lock:
            self._serving = not self._jobs.empty()
            if self._serving:
                self.database.start(self._serve, self._fail)
            else:
                self._process = None

    def _perform(self, job: StoreJob[Any]) -> None:
        try:
            job.result = job.perform(self.database)
        except BaseException as error:
            job.error = error
            self._note_failure(error)

    def _perform_together(self, group: Callable[..., None], jobs: list[StoreJob[Any]]) -> None:
        began, writes, shortcut = monotonic(), jobs[0].writes, jobs[0].shortcut
        try:
            database = self.database
            if not (shortcut and shortcut(database, self.keyring.codec(database, writes), jobs)):
                self.transact(lambda sql: group(sql, jobs), writes)
            self._is_quick |= writes and monotonic() - began < _QUICK_SECONDS
        except BaseException as error:
            self._note_failure(error)
            if len(jobs) > 1 and not isinstance(error, Unavailable):
                for job in jobs:  # one job's fault must not fail the others
                    self._perform_together(group, [job])
            else:
                for job in jobs:
                    job.error = _own_copy(error)

    def _note_failure(self, error: BaseException) -> None:
        if isinstance(error, Unreachable):
            self._outage, self._held_up = Unreachable(*error.args), self._submitted

    def _was_held_up(self, batch: list[StoreJob[Any]]) -> bool:
        """Whether jobs have already waited through the outage. They must not each wait again."""
        return self._delivered < self._held_up and type(batch[0]) is not CloseJob

    def _fail(self, error: BaseException) -> None:
        """The database could not be opened. Jobs that come from now on make another try."""
        with self._lock:
            jobs = [self._jobs.get() for _ in range(self._jobs.qsize())]
            self._serving = False
        for job in jobs:
            job.result, job.error = None, None if type(job) is CloseJob else _own_copy(error)
        self._deliver(jobs)

    def _deliver(self, jobs: list[StoreJob[Any]]) -> None:
        """Wake the waiters of `jobs`, with one message to each event loop."""
        self._delivered += len(jobs)
        waiting: dict[Any, tuple[Loop, list[StoreJob[Any]]]] = {}
        for job in jobs:
            job.finish()
            job.is_finished = True
            if job.loop is not None and not self._inline_wait.release(job):
                waiting.setdefault(job.loop.token, (job.loop, []))[1].append(job)
        for loop, its_jobs in waiting.values():
            loop.post(partial(_wake, its_jobs))


class Unavailable(StoreError):
    """The database as a whole is out of reach, so it is no use to try each job alone."""


class Unreachable(Unavailable):
    """The database did not answer in time, which fails the jobs that were waiting for it too."""


def _own_copy(error: BaseException) -> BaseException:
    """Each waiter raises, and adds its traceback and notes to, an exception of its own."""
    if not isinstance(error, StoreError):
        return error
    copied = StoreError(*error.args)
    copied.__cause__ = error.__cause__
    return copied


def _rank(job: StoreJob[Any]) -> tuple[int, int]:
    """Writes that can share a sync go first, and reads that can share a query see all before."""
    if job.group is None:
        return (3 if type(job) is CloseJob else 1, 0)
    return (0 if job.writes else 2, hash(job.group))


def _batches(jobs: list[StoreJob[Any]]) -> Iterator[list[StoreJob[Any]]]:
    for group, members in groupby(sorted(jobs, key=_rank), attrgetter("group")):
        together = list(members)
        yield from ([job] for job in together) if group is None else [together]


def _wake(jobs: list[StoreJob[Any]]) -> None:
    for job in jobs:
        job.wake()
