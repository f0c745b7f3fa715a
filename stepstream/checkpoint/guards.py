"""A view of a store that checks each thread in the very transaction that uses it.

A thread's id can change hands at any moment: one user deletes it, and another takes it. So a check
that has a transaction of its own says nothing about the next one. Every operation on a thread
begins by fetching the thread's row, and a guarded store shows that row to its guard right there.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

from stepstream.checkpoint.commit.queue import BatchWork
from stepstream.checkpoint.sql import queries
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store

T = TypeVar("T")
Item = TypeVar("Item")

Guard = Callable[[Transaction, str, ThreadRow | None], None]
"""Is given a thread's id and its row, or None if it has none, and raises to refuse the thread.

It runs in the database's thread, perhaps more than once, so it must not change anything.
"""


class GuardedStore(Store):
    """`store`, but an operation on a thread raises, and changes nothing, if a guard refuses it.

    A writer is checked when it loads the thread. That is enough, because its first commit goes
    through only if the thread is still the one that it loaded, record for record. Listings and the
    feed of changes name no thread, and are not checked.
    """

    def __init__(self, store: Store, *guards: Guard) -> None:
        vars(self).update(vars(store))  # the same connection and cache
        self._store, self._guards = store, guards

    def check(self, sql: Transaction, thread: str, row: ThreadRow | None) -> None:
        self._store.check(sql, thread, row)
        for guard in self._guards:
            guard(sql, thread, row)

    @property
    def unguarded(self) -> Store:
        return self._store.unguarded

    @property
    def can_skip_reading(self) -> bool:
        return False  # the guards have to see the thread's row

    async def read(self, work: Callable[[Transaction], T]) -> T:
        return await super().read(lambda sql: work(self._guarded(sql)))

    async def write(self, work: Callable[[Transaction], T]) -> T:
        return await super().write(lambda sql: work(self._guarded(sql)))

    async def write_batched(self, work: BatchWork[Item, T], item: Item) -> T:
        # The guards are this caller's, so it cannot share a transaction with others.
        [result] = await self.write(lambda sql: work(sql, [item]))
        if isinstance(result, Exception):
            raise result
        return result

    def _guarded(self, sql: Transaction) -> Transaction:
        return cast(Transaction, _GuardedTransaction(sql, self.check))


class _GuardedTransaction:
    """Passes every call on to `sql`, and shows `guard` the threads that are fetched."""

    def __init__(self, sql: Transaction, guard: Guard) -> None:
        self._sql, self._guard = sql, guard

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sql, name)

    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        found = self._sql.threads(columns, threads)
        rows = {row.thread: row for row in map(partial(queries.row_from, self._sql), found)}
        for thread in map(queries.from_column, threads):
            self._guard(self._sql, thread, rows.get(thread))
        return found
