"""Deletes a store's idle threads, its rows whose time is up, and its old markers of deletions."""

import math
import time
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from functools import partial

from stepstream.checkpoint.cleanup.batches import Batches
from stepstream.checkpoint.sql import markers, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow, from_column
from stepstream.durations import check_duration
from stepstream.errors import GraphError

_THREADS_PER_PAGE = 1000
# An index on `updated` would slow every commit. But a thread is never idle for longer than it has
# existed, so the index on `created` leads to them all.
_NEXT_PAGE = (
    "SELECT created, origin, thread, updated, status FROM stepstream_threads "
    "WHERE (created, origin) > (?, ?) AND created < ? "
    f"ORDER BY created, origin LIMIT {_THREADS_PER_PAGE}"
)


async def expire(
    batches: Batches,
    idle: timedelta,
    waiting: bool,
    dry_run: bool,
    vacuum: bool,
    on_progress: Callable[[list[str]], object] | None,
) -> int:
    """All of `Store.expire`, which explains the arguments."""
    now = time.time()
    for name, flag in (("waiting", waiting), ("dry_run", dry_run), ("vacuum", vacuum)):
        if type(flag) is not bool:  # or the text "false" would delete
            raise GraphError(f"{name} must be True or False, not {flag!r}.")
    search = _IdleThreads(batches, now - check_duration(idle, "idle"), waiting)
    count = 0
    async with batches:
        while not search.is_done:
            threads = await search.next_page()
            if dry_run:
                threads = await batches.read(partial(search.those_due, threads))
            else:
                threads = await batches.delete(threads, search.is_due)
            count += len(threads)
            if threads and on_progress is not None:
                on_progress(threads)
        if not dry_run:
            await batches.drain(lambda sql, limit: batches.extensions.expire(sql, now, limit))
            await batches.drain(lambda sql, limit: +Counter(old=markers.drop_old(sql, now, limit)))
            await batches.shrink(vacuum)
    return count


class _IdleThreads:
    """Finds the threads whose latest record is from before `cutoff`, oldest first."""

    def __init__(self, batches: Batches, cutoff: float, waiting: bool) -> None:
        self._batches, self._cutoff, self._waiting = batches, cutoff, waiting
        self._after: tuple[float, str] = (-math.inf, "")
        self.is_done = False

    async def next_page(self) -> list[str]:
        """The next threads that look idle. Nothing is locked, so `is_due` has the last word."""
        rows = await self._batches.read(lambda sql: sql.run(_NEXT_PAGE, *self._after, self._cutoff))
        self.is_done = len(rows) < _THREADS_PER_PAGE
        if rows:
            self._after = (rows[-1][0], rows[-1][1])
        return [
            from_column(thread)
            for _, _, thread, updated, status in rows
            if self._is_idle(updated, status)
        ]

    def is_due(self, sql: Transaction, row: ThreadRow) -> bool:
        return (
            self._is_idle(row.updated, row.status)
            and not self._batches.is_running(sql, row)
            and not self._batches.extensions.is_reserved(sql, row.thread)
        )

    def those_due(self, threads: list[str], sql: Transaction) -> list[str]:
        rows = queries.find_rows(sql, threads)
        return [thread for thread in threads if thread in rows and self.is_due(sql, rows[thread])]

    def _is_idle(self, updated: float, status: str) -> bool:
        is_old = type(updated) is float and updated < self._cutoff  # a damaged one may be text
        return is_old and (self._waiting or status != "waiting")
