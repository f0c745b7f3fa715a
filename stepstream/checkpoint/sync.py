"""A store's calls in blocking form. Each runs its async twin on an event loop in another thread."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from stepstream.checkpoint.change import Change
from stepstream.checkpoint.format.records import Record
from stepstream.checkpoint.listing import Listing
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.search import ThreadInfo
from stepstream.concurrency.blocking import block_on, shared_loop

if TYPE_CHECKING:
    from stepstream.checkpoint.memory.sync import BlockingMemory
    from stepstream.checkpoint.memory.view import Memory

T = TypeVar("T")


class AsyncStore(Protocol):
    """The calls of a `Store` that have a blocking form."""

    @property
    def memory(self) -> "Memory": ...
    async def close(self) -> None: ...
    def threads(self, where: Any, limit: int | None, after: str | None) -> Listing[ThreadInfo]: ...
    async def info(self, thread: str) -> ThreadInfo | None: ...
    async def delete(self, thread: str) -> bool: ...
    @property
    def expire(self) -> Callable[..., Awaitable[int]]: ...
    async def erase(self, user: str, *, timeout: float) -> dict[str, int]: ...
    async def prune(self, thread: str, keep: int) -> None: ...
    async def fork(self, thread: str, at: int | None, to: str | None) -> str: ...
    async def apply(self, record: Record | Change) -> None: ...
    def changes(self, after: str | None, limit: int | None) -> Listing[Change]: ...
    async def read(self, work: Callable[[Transaction], T]) -> T: ...
    async def write(self, work: Callable[[Transaction], T]) -> T: ...


class BlockingStore:
    """The calls of a store in blocking form, as `store.sync` gives them.

    They work in a script, in a notebook and in a plain `def` node. Each raises what the method of
    the same name on [`Store`][stepstream.checkpoint.Store] raises. Leaving a `with` block closes
    the store.

    Args:
        store: The store whose calls these are.

    Example:
        ```python
        store = open_store("runs.db")
        with store.sync:
            for info in store.sync.threads(where={"status": "completed"}):
                store.sync.prune(info.thread, keep=1)
        ```
    """

    def __init__(self, store: AsyncStore) -> None:
        self._store = store

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def memory(self) -> "BlockingMemory":
        """The calls of `store.memory` in blocking form."""
        from stepstream.checkpoint.memory.sync import BlockingMemory

        return BlockingMemory(self._store.memory, _block_on_memory)

    def close(self) -> None:
        """Finish the writes in flight and disconnect. A later call connects again."""
        block_on_store(self._store.close)

    def threads(
        self,
        where: Mapping[str, Any] | None = None,
        limit: int | None = None,
        after: str | None = None,
    ) -> Iterator[ThreadInfo]:
        """List the threads, newest first by creation.

        Args:
            where: What a thread must match: its `"status"`, or keys of its metadata.
            limit: The most threads to list. By default, all.
            after: The `cursor` of a listed thread, to list those that follow it.

        Returns:
            An iterator of the threads, which reads the store as it goes.
        """
        return _items(self._store.threads(where, limit, after), "store.threads")

    def info(self, thread: str) -> ThreadInfo | None:
        """Look up one thread, without loading its state.

        Args:
            thread: The thread's id.

        Returns:
            What `threads` gives for it, or None if there is no such thread.
        """
        return block_on_store(self._store.info, thread)

    def delete(self, thread: str) -> bool:
        """Remove all of a thread's data.

        Args:
            thread: The thread's id.

        Returns:
            Whether there was such a thread.
        """
        return block_on_store(self._store.delete, thread)

    def expire(
        self,
        idle: timedelta,
        *,
        waiting: bool = False,
        dry_run: bool = False,
        vacuum: bool = False,
        on_progress: Callable[[list[str]], object] | None = None,
    ) -> int:
        """Delete the idle threads, and the memory and cached results whose time is up.

        Args:
            idle: How old a thread's latest record must be.
            waiting: Whether to delete threads that wait for an answer too.
            dry_run: Whether only to find the threads, and change nothing.
            vacuum: Whether to rewrite a large SQLite file of format 1, so that it can shrink.
            on_progress: Called in another thread with the ids of the threads, some at a time.

        Returns:
            How many threads it deleted, or would have.
        """
        flags = {"waiting": waiting, "dry_run": dry_run, "vacuum": vacuum}
        return block_on_store(self._store.expire, idle, on_progress=on_progress, **flags)

    def erase(self, user: str, *, timeout: float = 10.0) -> dict[str, int]:
        """Remove a user's threads, runs, memory, cached results and schedules.

        Args:
            user: The user's id.
            timeout: How many seconds to wait for the runs that hold their threads to end.

        Returns:
            How many `"threads"` went, and how many items of each extension that had any.
        """
        return block_on_store(self._store.erase, user, timeout=timeout)

    def prune(self, thread: str, keep: int = 1) -> None:
        """Drop a thread's older checkpoints.

        Args:
            thread: The thread's id.
            keep: How many of the latest checkpoints stay.
        """
        block_on_store(self._store.prune, thread, keep)

    def fork(self, thread: str, at: int | None = None, to: str | None = None) -> str:
        """Copy a thread, with its history, to a new one.

        Args:
            thread: The id of the thread to copy.
            at: The id of the last checkpoint to copy. By default, the whole thread is copied.
            to: The new thread's id. By default, a random one.

        Returns:
            The new thread's id.
        """
        return block_on_store(self._store.fork, thread, at, to)

    def apply(self, record: Record | Change) -> None:
        """Add a record from another store.

        Args:
            record: The next record of its thread, from a `checkpoints` part or from `changes`.
        """
        block_on_store(self._store.apply, record)

    def changes(self, after: str | None = None, limit: int | None = None) -> Iterator[Change]:
        """List every committed record, pruning and deletion up to now.

        Args:
            after: The `cursor` of a change, to list those that follow it.
            limit: The most changes to list. By default, all.

        Returns:
            An iterator of the changes, which reads the store as it goes.
        """
        return _items(self._store.changes(after, limit), "store.changes")

    def read(self, work: Callable[[Transaction], T]) -> T:
        """Call a function in a transaction that sees one snapshot of the database.

        Args:
            work: A plain function of the transaction. It runs in the store's thread.

        Returns:
            What `work` returned.
        """
        return block_on(shared_loop("store.read"), lambda: self._store.read(work))

    def write(self, work: Callable[[Transaction], T]) -> T:
        """Call a function in a transaction, and commit that durably.

        Args:
            work: A plain function of the transaction. It runs in the store's thread.

        Returns:
            What `work` returned.
        """
        return block_on(shared_loop("store.write"), lambda: self._store.write(work))


def block_on_store(method: Callable[..., Awaitable[T]], *args: Any, **kwargs: Any) -> T:
    """Call an async method that works on a store, and wait for its result."""
    return block_on(shared_loop(f"store.{method.__name__}"), partial(method, *args, **kwargs))


def _block_on_memory(work: Callable[[], Awaitable[T]], name: str) -> T:
    return block_on(shared_loop(f"store.{name}"), work)


def _items(listing: Listing[T], name: str) -> Iterator[T]:
    while batch := block_on(shared_loop(name), listing.next_batch):
        yield from batch
