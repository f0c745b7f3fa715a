"""Does a long job on a store in short transactions, so that runs get their commits in between.

A transaction holds up the store's one thread, and on SQLite every other process's writes too. How
long one takes depends on the data, the disk and the load. So each batch is sized by the time that
the last one took, and is followed by a pause as long as itself.
"""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from anyio import sleep

from stepstream.checkpoint.commit import claims
from stepstream.checkpoint.commit.head_cache import HeadCache
from stepstream.checkpoint.commit.queue import FunctionJob, JobQueue
from stepstream.checkpoint.sql import queries, upkeep
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.extensions import ExtensionSet
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.concurrency.loops import current_loop

T = TypeVar("T")

_BATCH_SECONDS = 0.02
_LONGEST_PAUSE = 0.1
_FIRST_SIZE, _LARGEST_SIZE = 16, 512
_BYTES_PER_BATCH = 2 * 1024 * 1024
_RECORD_BYTES = 256  # what deleting a record costs, in bytes that take as long


class Pace:
    """The size of the next batch, for one kind of work."""

    def __init__(self) -> None:
        self.size = _FIRST_SIZE

    def measure(self, work: Callable[[int], T]) -> T:
        """Do a batch, of the size that `work` is passed, and size the next by its time."""
        began = time.monotonic()
        result = work(self.size)
        growth = _BATCH_SECONDS / max(time.monotonic() - began, _BATCH_SECONDS / 2)
        self.size = min(max(round(self.size * growth), 2), _LARGEST_SIZE)
        return result


class Batches:
    """One long job on a store. As a context, it ends by scrubbing what was removed from files."""

    def __init__(self, queue: JobQueue, extensions: ExtensionSet, heads: HeadCache) -> None:
        self.extensions = extensions
        self._queue, self._heads = queue, heads
        self._thread_pace = Pace()
        self._is_scrub_due = False

    async def __aenter__(self) -> "Batches":
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if not self._is_scrub_due:
            return
        if error is None:
            await self._call(self._queue.database.scrub)
        else:  # it may be a cancellation, under which nothing can be awaited
            self._queue.submit(FunctionJob(None, self._queue.database.scrub))

    def is_running(self, sql: Transaction, row: ThreadRow) -> bool:
        return claims.is_running(sql, self._queue, row)

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._call(partial(self._queue.transact, work, write=False))

    async def drain(self, remove: Callable[[Transaction, int], Counter[str]]) -> Counter[str]:
        """Call `remove` with a limit until it removes nothing. Returns the sum of its counts."""
        pace, total = Pace(), Counter[str]()

        def work(sql: Transaction) -> Counter[str]:
            removed = pace.measure(partial(remove, sql))
            self._is_scrub_due |= bool(removed)
            return removed

        while removed := await self._write(work):
            total += removed
        return total

    async def delete(
        self, threads: Sequence[str], is_due: Callable[[Transaction, ThreadRow], bool]
    ) -> list[str]:
        """Delete those of `threads` that are due, as judged by the transaction that deletes each.

        Returns their ids.
        """
        deleted: list[str] = []

        def work(sql: Transaction) -> tuple[int, list[str]]:
            return self._thread_pace.measure(lambda size: self._delete(sql, threads[:size], is_due))

        while threads:
            done, gone = await self._write(work)
            threads, deleted = threads[done:], deleted + gone
        return deleted

    def _delete(
        self,
        sql: Transaction,
        threads: Sequence[str],
        is_due: Callable[[Transaction, ThreadRow], bool],
    ) -> tuple[int, list[str]]:
        """Returns how many of `threads` it has dealt with, and which of those it has deleted."""
        rows = queries.find_rows(sql, threads)
        due: list[ThreadRow] = []
        done = size = 0
        while done < len(threads) and size < _BYTES_PER_BATCH:
            row = rows.get(threads[done])
            done += 1
            if row is not None and is_due(sql, row):
                due.append(row)
                size += (row.position - row.floor) * _RECORD_BYTES + row.backlog + row.snapshot_size
        if due:
            upkeep.delete_all(sql, self.extensions, due, time.time())
            self._is_scrub_due = True
        for row in due:
            self._heads.take(row.thread)
        return done, [row.thread for row in due]

    async def shrink(self, vacuum: bool) -> None:
        """Give the database's free space back to the file system. See `Database.shrink`."""
        pace, shrink = Pace(), partial(self._queue.database.shrink, vacuum=vacuum)
        while await self._then_pause(partial(pace.measure, shrink)):
            self._is_scrub_due = True  # a SQLite file gets shorter at its next checkpoint

    async def _write(self, work: Callable[[Transaction], T]) -> T:
        return await self._then_pause(partial(self._queue.transact, work, write=True))

    async def _then_pause(self, function: Callable[[], T]) -> T:
        began = time.monotonic()
        result = await self._call(function)
        await sleep(min(time.monotonic() - began, _LONGEST_PAUSE))
        return result

    async def _call(self, function: Callable[[], T]) -> T:
        return await self._queue.run(FunctionJob(current_loop(), function))
