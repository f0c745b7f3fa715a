"""Waits for the database's thread on the spot, when that is likely to be over within a moment.

Parking a task and waking its event loop from another thread costs about as much as a commit to a
fast disk. Holding the loop for that moment is no worse than a busy run's slice of it, and is
bounded in the same way: about a millisecond, and then other tasks get a turn. Without this, the
benchmarks of a chat and of a stored loop are 9-15% slower.
"""

import threading
from time import monotonic
from typing import Protocol

from stepstream.concurrency.loops import SLICE_SECONDS, Loop

_MOST_SKIPS = 1024


class Awaited(Protocol):
    """What this needs of a job."""

    is_finished: bool

    def wake(self) -> None: ...


class InlineWait:
    """Learns, for each kind of job, whether waiting on the spot pays."""

    def __init__(self) -> None:
        self._held: dict[Awaited, threading.Lock] = {}
        self._skips: dict[type, int] = {}
        """For each kind of job, how many of the next ones are not waited for on the spot."""
        self._setbacks: dict[type, int] = {}
        """For each kind of job, a number that doubles with each wait in a row that timed out."""
        self._due = 0.0
        self._owes_turn = False

    def hold(self, job: Awaited) -> bool:
        """Block until `job` has finished, and wake it. If that is no use, return False soon."""
        if self._owes_turn:  # other tasks are at work, and theirs can share a sync with this one
            return False
        kind = type(job)
        if self._skips.get(kind):
            self._skips[kind] -= 1
            return False
        lock = threading.Lock()
        lock.acquire()
        try:
            self._held[job] = lock
            if not job.is_finished:  # checked second, so that `release` is never missed
                lock.acquire(timeout=SLICE_SECONDS)
            is_released = self._held.pop(job, None) is None  # `release` has taken it out
            if is_released:
                job.wake()
        except BaseException:  # Ctrl-C, at any point above
            self._held.pop(job, None)
            if job.is_finished:
                job.wake()
            raise
        # One stall is forgiven. A slow disk or a distant server is tried ever more rarely.
        setback = 0 if is_released else min(2 * self._setbacks.get(kind, 0) + 1, _MOST_SKIPS)
        self._setbacks[kind], self._skips[kind] = setback, setback // 2
        return is_released

    def release(self, job: Awaited) -> bool:
        """From the database's thread: end the hold on a finished job, if there is one."""
        lock = self._held.pop(job, None)
        if lock is not None:
            lock.release()
        return lock is not None

    @property
    def is_spent(self) -> bool:
        """Whether other tasks are due a turn."""
        return monotonic() > self._due

    async def give_turn(self, loop: Loop) -> None:
        """Let the loop's other tasks run, and start a new slice of time."""
        self._owes_turn = True
        try:
            await loop.checkpoint()
        finally:
            self._owes_turn, self._due = False, monotonic() + SLICE_SECONDS
