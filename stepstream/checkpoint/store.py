"""A store of threads, on any database."""

import atexit
import os
import time
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, Self, TypeVar

from msgspec import Struct

from stepstream.checkpoint.commit import claims
from stepstream.checkpoint.commit.head_cache import HeadCache
from stepstream.checkpoint.commit.queue import (
    BatchedJob,
    BatchWork,
    CloseJob,
    FunctionJob,
    JobQueue,
)
from stepstream.checkpoint.format.body_codec import BodyCodec
from stepstream.checkpoint.format.fold import Head
from stepstream.checkpoint.format.records import REMOVING_KINDS, Record
from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.sql import queries, upkeep
from stepstream.checkpoint.sql.applying import Applier
from stepstream.checkpoint.sql.database import Database, Transaction
from stepstream.checkpoint.sql.extensions import ExtensionSet, StoreExtension
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.sql.search import Search, ThreadInfo, info_of
from stepstream.concurrency.loops import current_loop
from stepstream.errors import GraphError, StoreError

T = TypeVar("T")
Item = TypeVar("Item")

_THREADS_PER_PAGE = 256
_CHANGES_PER_PAGE = 1000
_BYTES_PER_PAGE = 4 * 1024 * 1024
_EXIT_SECONDS = 2.0


class Change(Struct, frozen=True, gc=False):
    """A record from a store's feed. Pass `cursor` as `after=` to go on from it."""

    cursor: str
    record: Record


class Store:
    """Threads and their logs. One store serves any number of graphs, event loops and threads."""

    def __init__(
        self,
        database: Database,
        *,
        extensions: Iterable[StoreExtension] = (),
        codec: BodyCodec | None = None,
    ) -> None:
        self.extensions = ExtensionSet(extensions)
        self.queue = JobQueue(database, self.extensions.table_sets, codec or BodyCodec())
        self.heads = HeadCache()
        _queues.add(self.queue)
        weakref.finalize(self, _close_soon, self.queue).atexit = False

    def __repr__(self) -> str:
        return f"<Store {self.name}>"

    @property
    def name(self) -> str:
        """Names the store in messages: its path, or its address without the password."""
        return self.queue.database.name

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Finish the writes in flight and disconnect. A later call connects again.

        If the database has stopped answering, this returns, and the rest goes on in the background.
        """
        if self.queue.is_open:
            self.queue.submit(job := CloseJob(current_loop()))
            if await self.queue.wait_unless_stalled(job) and job.error is not None:
                raise job.error

    def threads(
        self,
        where: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Listing[ThreadInfo]:
        """The threads, newest first. In `where`, "status" is the status and the rest metadata."""
        is_small = type(limit) is int and 0 < limit < _THREADS_PER_PAGE
        search = Search(where or {}, after, limit if limit and is_small else _THREADS_PER_PAGE)

        async def next_page() -> list[ThreadInfo]:
            while not search.is_done:
                if page := await self.read(lambda sql: search.step(sql, self._running(sql))):
                    return page
            return []

        return Listing(next_page, limit)

    async def info(self, thread: str) -> ThreadInfo | None:
        """The line that `threads` gives for one thread, or None if there is no such thread."""

        def find(sql: Transaction) -> ThreadInfo | None:
            row = queries.find_row(sql, thread)
            return info_of(row, self._running(sql)(row)) if row else None

        await self.settled(thread)
        return await self.read(find)

    async def delete(self, thread: str) -> bool:
        """Remove all of a thread's data. Returns whether there was such a thread."""
        return await self._change(
            thread, lambda sql, row: upkeep.delete(sql, self.extensions, row, time.time())
        )

    async def prune(self, thread: str, keep: int = 1) -> None:
        """Drop all but the last `keep` checkpoints of a thread. It can be continued as before."""
        if type(keep) is not int or keep < 1:
            raise GraphError(f"keep must be a whole number of at least 1, not {keep!r}.")
        if not await self._change(
            thread, lambda sql, row: upkeep.keep_latest(sql, self.extensions, row, keep)
        ):
            raise queries.unknown_thread(thread)

    async def fork(self, thread: str, at: int | None = None, to: str | None = None) -> str:
        """Copy a thread, with its history up to `at`, to a new one. Returns the new thread's id."""
        target, _ = await self.fork_and_load(thread, at, to)
        return target

    async def apply(self, record: Record | Change) -> None:
        """Add a record from another store. One that is here already changes nothing."""
        if not isinstance(record, Record | Change):
            raise StoreError(
                f"apply takes a Record, as checkpoints parts hold, not {type(record).__name__}."
            )
        records = [record.record if isinstance(record, Change) else record]
        _, refusal = await self.remove(
            lambda sql: Applier(sql, self.extensions, self._running(sql)).apply(records),
            removed_from(records),
        )
        if refusal is not None:
            raise refusal

    def changes(self, after: str | None = None, limit: int | None = None) -> Listing[Change]:
        """Every committed record, pruning and deletion past the cursor `after`, up to now."""

        async def next_page() -> list[Change]:
            nonlocal after
            page = await self.read(lambda sql: read_feed(sql, after))
            after = page[-1].cursor if page else after
            return page

        return Listing(next_page, limit)

    # What follows is for stepstream's own packages.

    async def fork_and_load(self, thread: str, at: int | None, to: str | None) -> tuple[str, Head]:
        target = new_thread_id() if to is None else check_thread(to)
        await self.settled(thread)

        def work(sql: Transaction) -> Head:
            copy, head = upkeep.fork(sql, self.extensions, thread, at, target)
            self.check(sql, target, copy)  # it has the metadata of the past, and so that owner
            return head

        return target, await self.write(work)

    def check(self, sql: Transaction, thread: str, row: ThreadRow | None) -> None:
        """Raise if the thread may not be used through this object. Only a `GuardedStore` does."""

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await self._call(partial(self.queue.transact, work, write=False))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await self._call(partial(self.queue.transact, work, write=True))

    async def write_batched(self, work: BatchWork[Item, T], item: Item) -> T:
        """Like `write`, but calls that come together share one transaction, and so one disk sync.

        Args:
            work: Takes the transaction and the items of all the calls that passed this same
                function. It returns a result for each item, in order. An exception in a result's
                place is raised to that one caller, and the transaction is still committed.
            item: What this call adds to the batch.

        Returns:
            The result for `item`.

        Raises:
            StoreError: If the database fails.
        """
        return await self.queue.run(BatchedJob(current_loop(), work, item))

    def is_running(self, sql: Transaction, row: ThreadRow) -> bool:
        """Whether a run in a live process holds a thread.

        Args:
            sql: The transaction in which `row` was read.
            row: The thread's row, from `find_row`.

        Returns:
            True if the thread's claim still holds.
        """
        return claims.is_running(sql, self.queue, row)

    async def settled(self, thread: str) -> None:
        await claims.settled(self.queue, check_thread(thread), current_loop())

    async def remove(self, work: Callable[[Transaction], T], threads: Collection[str]) -> T:
        """`write`, then drop what memory and files still hold of what it took from `threads`."""

        def scrub() -> None:
            for thread in threads:
                self.heads.take(thread)
            self.queue.database.scrub()

        if not threads:
            return await self.write(work)
        loop = current_loop()
        try:
            result = await self.write(work)
        except (loop.cancelled, KeyboardInterrupt):  # the write goes ahead all the same
            self.queue.submit(FunctionJob(None, scrub))
            raise
        await self._call(scrub)
        return result

    async def _call(self, function: Callable[[], T]) -> T:
        return await self.queue.run(FunctionJob(current_loop(), function))

    def _running(self, sql: Transaction) -> Callable[[ThreadRow], bool]:
        return partial(self.is_running, sql)

    async def _change(self, thread: str, change: Callable[[Transaction, ThreadRow], None]) -> bool:
        """Take data away from a thread that no run holds. Returns whether it exists."""

        def work(sql: Transaction) -> bool:
            if (row := queries.find_row(sql, thread)) is None:
                return False
            if self._running(sql)(row):
                raise queries.busy_thread(thread)
            change(sql, row)
            return True

        await self.settled(thread)
        return await self.remove(work, [thread])


def removed_from(records: Iterable[Record]) -> set[str]:
    """The threads from which applying `records` takes data away."""
    return {record.thread for record in records if record.kind in REMOVING_KINDS}


def read_feed(sql: Transaction, after: str | None) -> list[Change]:
    try:
        rows = sql.feed(queries.LOG_COLUMNS, after, _CHANGES_PER_PAGE, _BYTES_PER_PAGE)
    except (TypeError, ValueError, OverflowError):
        raise StoreError(f"{after!r} is not a cursor of this store's changes.") from None
    return [Change(row[0], queries.record_from(sql, row[1:])) for row in rows]


def new_thread_id() -> str:
    return os.urandom(12).hex()


def check_thread(thread: object) -> str:
    if type(thread) is not str:
        way_out = "the id itself, not a config" if isinstance(thread, dict) else "str(id)"
        raise GraphError(f"A thread id must be text, not {type(thread).__name__}. Pass {way_out}.")
    return thread


_queues: weakref.WeakSet[JobQueue] = weakref.WeakSet()


def _close_soon(queue: JobQueue) -> CloseJob | None:
    if not queue.is_open:
        return None
    queue.submit(job := CloseJob(None))
    return job


@atexit.register
def _close_all() -> None:
    """Stores left open get a moment to finish their writes and remove their side files."""
    deadline = time.monotonic() + _EXIT_SECONDS
    for job in filter(None, [_close_soon(queue) for queue in list(_queues)]):
        job.closed.wait(max(0, deadline - time.monotonic()))
