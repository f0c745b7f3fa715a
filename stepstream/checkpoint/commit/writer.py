"""Appends one run's records to its thread."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from stepstream.checkpoint.commit.claims import Claim, Commit, is_running
from stepstream.checkpoint.commit.queue import StoreJob
from stepstream.checkpoint.format.digests import digest_of
from stepstream.checkpoint.format.fold import Fold
from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.format.records import Kind, Record
from stepstream.checkpoint.format.rewinds import rewinding
from stepstream.checkpoint.sql import heads, queries, saving
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.inserts import ExtraRows
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store
from stepstream.concurrency.loops import Loop
from stepstream.concurrency.offload import LARGE_BYTES, off_loop_if
from stepstream.control import Status
from stepstream.errors import ResumeError, StepstreamError, StoreError

_epochs = itertools.count(1)


def _load_together(sql: Transaction, loads: Sequence["_Load"]) -> None:
    rows = queries.find_rows(sql, [load.claim.thread for load in loads])
    for load in loads:
        try:
            load.result, load.error = load.read(sql, rows.get(load.claim.thread)), None
        except StepstreamError as error:
            load.error = error


class _Load(StoreJob[tuple[ThreadRow | None, Head | None]]):
    """Reads a thread for its next writer. Runs that start together share one query."""

    __slots__ = ("_known", "_rewind_to", "_store", "claim", "rewind")

    group = staticmethod(_load_together)
    writes = False

    def __init__(
        self, loop: Loop, store: Store, claim: Claim, known: str | None, rewind_to: int | None
    ) -> None:
        super().__init__(loop)
        self._store, self.claim, self._known, self._rewind_to = store, claim, known, rewind_to
        self.rewind: tuple[Status, bytes] | None = None
        """The status and body of the record that goes back to `rewind_to`, once that is read."""

    def read(self, sql: Transaction, row: ThreadRow | None) -> tuple[ThreadRow | None, Head | None]:
        """The row, and the head unless its digest is the one that is known."""
        self._store.check(sql, self.claim.thread, row)
        if row is None:
            if self._rewind_to is not None:
                raise queries.unknown_thread(self.claim.thread)
            return None, None
        if row.owner != sql.owner and is_running(sql, self.claim.queue, row):
            raise queries.busy_thread(row.thread)
        if self._rewind_to is None:
            return row, None if row.digest == self._known else heads.load_head(sql, row)
        target = heads.load_head(sql, row, self._rewind_to)
        if not target.checkpoint:
            raise ResumeError(
                f"Thread {row.thread!r} had no state yet at {target.position}. "
                "Rewind to a checkpoint_id from its history."
            )
        head = heads.load_head(sql, row)
        self.rewind = rewinding(head, target)
        return row, head


class Writer:
    """The one writer of a thread: `open`, then `append` and `flush` as needed, then `close`.

    Nothing is written, and other processes see no claim, until the first flush.
    """

    def __init__(self, store: Store, thread: str, loop: Loop) -> None:
        self._store = store
        self._loop = loop
        self.claim = Claim(store.queue, thread, next(_epochs))
        self.digest = ""
        """The digest of the latest record appended."""
        self._after = ""
        """The digest of the latest record that has been flushed."""
        self._unflushed: list[Record] = []
        self._pending: deque[tuple[Commit, int]] = deque()
        """The commits that are not known to be over, each with the position that it reaches."""
        self.is_started = False
        """Whether the first commit, which takes the thread's claim, has begun."""
        self.is_claimed = False
        """Whether that commit is known to be stored."""
        self.is_closed = False
        self._is_leaving = False
        """Whether the run was cancelled or lost its store, so that it should not be held up."""
        self.metadata = "{}"
        """The thread's metadata as it was found, in JSON."""
        self.position = 0
        """The position of the latest record appended."""
        self.committed = 0
        """The position of the latest record known to be stored."""
        self.size = 0
        """About how many bytes it would take to load the thread."""
        self.unflushed_size = 0
        self._last_with_rows: Commit | None = None
        self._row_sources: list[Callable[[], ExtraRows | None]] = []
        self.failure: BaseException | None = None

    async def open(
        self,
        reader: Hashable,
        is_new: bool,
        fits: Callable[[Any], bool],
        rewind_to: int | None = None,
    ) -> Any:
        """Become this process's writer of the thread, and read it unless it `is_new`.

        This gives what `reader` last passed to `remember`, if that is still current and `fits`.
        Otherwise it gives the thread's `Head`, or None if there is no such thread.

        With `rewind_to`, a record that goes back to that position is appended, and the head is
        the one after it. Nothing is flushed, so new input or an update can share its commit.
        """
        await self.claim.acquire(self._loop)
        thread, store = self.claim.thread, self._store
        digest, cached = store.heads.take(thread, reader)
        if digest is not None and not fits(cached):
            digest = None
        row = head = rewind = None
        if not is_new:
            load = _Load(self._loop, store, self.claim, digest, rewind_to)
            row, head = await store.queue.run(load)
            rewind = load.rewind
        if row is None:
            self.claim.origin = queries.new_origin()
            return None
        self.claim.origin, self.digest, self._after = row.origin, row.digest, row.digest
        self.position = self.committed = self.claim.began = row.position
        self.claim.room = saving.room_in(row)
        self.metadata, self.size = row.metadata, row.snapshot_size + row.backlog
        if head is not None and rewind is not None:
            record = self.append("rewind", *rewind)
            await off_loop_if(len(record.body) > LARGE_BYTES, Fold(head).apply, record)
        return head or cached

    @property
    def is_idle(self) -> bool:
        """Whether every flush has been waited for."""
        return not self._pending

    def remember(self, reader: Hashable, value: object, overhead: int) -> None:
        """Cache `value` as what the thread stands for after the latest record.

        It takes about `overhead` more bytes in memory than the thread does in the store.
        """
        self._store.heads.put(self.claim.thread, reader, self.digest, value, self.size + overhead)

    def append(self, kind: Kind, status: Status, body: bytes) -> Record:
        """Add a record after the latest. It is stored by the next `flush`."""
        self.position = position = self.position + 1
        now = time.time()
        self.digest = digest = digest_of(self.digest, position, kind, status, now, body)
        record = Record(
            self.claim.thread, position, kind, status, now, self.claim.origin, digest, body
        )
        self._unflushed.append(record)
        self.size += len(body)
        self.unflushed_size += len(body)
        return record

    def add_rows(self, source: Callable[[], ExtraRows | None]) -> None:
        """Have each commit from now on also store the rows that `source` gives as it begins."""
        self._row_sources.append(source)

    def _collect_rows(self) -> list[ExtraRows]:
        offered = (source() for source in self._row_sources)
        return [rows for rows in offered if rows is not None]

    def flush(self, last: bool = False, reason: str | None = None) -> None:
        """Start to store what was appended. The last flush also gives up the claim."""
        if self.is_closed:
            return
        extra_rows = self._collect_rows() if self._row_sources else ()
        if self.is_started and not (self._unflushed or extra_rows or last):
            return
        first = not self.is_started
        self.is_started, self.is_closed = True, last
        commit = Commit(self._loop, self.claim, self._after, self._unflushed, first, last, reason)
        if extra_rows:
            commit.extra_rows, commit.previous = extra_rows, self._last_with_rows
            self._last_with_rows = commit
            self._note_finished()
        self._after, self._unflushed, self.unflushed_size = self.digest, [], 0
        self.claim.stopping |= last
        self._pending.append((commit, self.position))
        self._store.queue.submit(commit)

    async def wait(self, lag: int = 0) -> bool:
        """Wait until all but the last `lag` flushes are stored. Raises what the store did.

        Returns True if the loop's other tasks are known to have had a turn meanwhile.
        """
        pending, gave_turn = self._pending, False
        if self._is_leaving and pending:
            await self._wait_to_leave(pending[-1][0])
        elif lag == 0 and len(pending) == 1:  # behind another, it must not be woken first
            gave_turn = await self._store.queue.wait(pending[0][0])
        elif len(pending) > lag:
            done = pending[-1 - lag][0].done
            assert done is not None
            await done.wait()
        self._note_finished()
        if self.failure is not None:
            raise self.failure
        return gave_turn

    async def _wait_to_leave(self, last: Commit) -> None:
        queue = self._store.queue
        if not await queue.wait_unless_stalled(last):
            self._note_finished()
            self.failure = self.failure or StoreError(
                f"The store {queue.database.name} is not answering, and this run did not wait for "
                "it. The last write may or may not have been stored."
            )

    def _note_finished(self) -> None:
        """Take in the outcome of each commit that is over, in order."""
        pending = self._pending
        while pending:
            commit, position = pending[0]
            if commit.done is None or not commit.done.is_set():
                break
            pending.popleft()
            self.failure = self.failure or commit.error
            if self.failure is None:
                self.committed, self.is_claimed = position, True

    def close(self, reason: str | None = None) -> None:
        """Start to store the rest and give up the thread. Before the first flush, store nothing."""
        self._is_leaving = reason == "cancelled" or self.failure is not None
        if self.failure is not None:
            self._unflushed = []
        if self.is_started:
            self.flush(last=True, reason=reason)
        else:
            self.is_closed = True
            self.claim.let_go()
