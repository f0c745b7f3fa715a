"""Appends one run's records to its thread."""

import itertools
import time
from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from stepstream.checkpoint.commit.claims import Claim, Commit
from stepstream.checkpoint.commit.loading import Load
from stepstream.checkpoint.format.digests import digest_of
from stepstream.checkpoint.format.fold import Fold
from stepstream.checkpoint.format.records import Kind, Record
from stepstream.checkpoint.sql import queries
from stepstream.checkpoint.sql.inserts import ExtraRows
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store
from stepstream.concurrency.loops import Loop
from stepstream.concurrency.offload import LARGE_BYTES, off_loop_if
from stepstream.control import Status
from stepstream.errors import StoreError, ThreadConflictError

_epochs = itertools.count(1)


class Writer:
    """The one writer of a thread: `open`, then `append` and `flush` as needed, then `close`.

    Nothing is written, and other processes see no claim, until the first flush.
    """

    def __init__(self, store: Store, thread: str, loop: Loop) -> None:
        self.store = store
        self._loop = loop
        self.claim = Claim(store.queue, thread, next(_epochs))
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._is_assumed = False
        self.digest = ""
        """The digest of the latest record appended."""
        self.rewind: Record | None = None
        """The record that `open` has appended for `rewind_to`."""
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
        self._latest_metadata = "{}"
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
        may_assume: bool = False,
    ) -> Any:
        """Become this process's writer of the thread, and read it unless it `is_new`.

        This gives what `reader` last passed to `remember`, if that is still current and `fits`.
        Otherwise it gives the thread's `Head`, or None if there is no such thread.

        With `may_assume`, what was remembered may be given without a look at the database. If it
        was out of date, the first commit is refused. See `may_have_assumed_wrongly`.

        With `rewind_to`, a record that goes back to that position is appended, and the head is
        the one after it. Nothing is flushed, so new input or an update can share its commit.
        """
        await self.claim.acquire(self._loop)
        thread, store = self.claim.thread, self.store
        known, cached = store.heads.take(thread, reader)
        if known is not None and not fits(cached):
            known = None
        row = head = rewind = None
        if known is not None and may_assume and store.can_skip_reading:
            row, self._is_assumed = known, True
        elif not is_new:
            digest = None if known is None else known.digest
            load = Load(self._loop, store, self.claim, digest, rewind_to)
            row, head = await store.queue.run(load)
            rewind = load.rewind
            if known is not None:
                store.heads.note_check(was_current=row is not None and head is None)
        if row is None:
            self.claim.origin = queries.new_origin()
            return None
        self.claim.origin, self.digest, self._after = row.origin, row.digest, row.digest
        self.position = self.committed = self.claim.began = row.position
        self.claim.note_sizes(row)
        self.metadata = self._latest_metadata = row.metadata
        self.size = row.snapshot_size + row.backlog
        if head is not None and rewind is not None:
            self.rewind = record = self.append("rewind", *rewind)
            await off_loop_if(len(record.body) > LARGE_BYTES, Fold(head).apply, record)
        return head or cached

    def may_have_assumed_wrongly(self, error: Exception) -> bool:
        """Whether `error` may only have come of an assumed head. If so, nothing was stored."""
        if not self._is_assumed or self.is_claimed:
            return False
        return not self.is_started or isinstance(error, ThreadConflictError)

    def start_over(self) -> None:
        """Drop what was appended to an assumed head, and be ready for another `open`."""
        if self.is_started:
            self.store.heads.note_check(was_current=False)
        self.claim.began = self.claim.backlog = self.claim.snapshot_size = 0
        self._start_afresh()

    @property
    def is_idle(self) -> bool:
        """Whether every flush has been waited for."""
        return not self._pending

    def remember(self, reader: Hashable, value: object, overhead: int) -> None:
        """Cache `value` as what the thread stands for after the latest record.

        It takes about `overhead` more bytes in memory than the thread does in the store.
        """
        claim = self.claim
        row = ThreadRow(claim.thread, claim.origin, 0.0, position=self.position, digest=self.digest)
        row.metadata = self._latest_metadata
        row.backlog, row.snapshot_size = claim.backlog, claim.snapshot_size
        self.store.heads.put(reader, row, value, self.size + overhead)

    def append(self, kind: Kind, status: Status, body: bytes) -> Record:
        """Add a record after the latest. It is stored by the next `flush`."""
        self.position = position = self.position + 1
        now = time.time()
        self.digest = digest = digest_of(self.digest, position, kind, status, now, body)
        record = Record(
            self.claim.thread, position, kind, status, now, self.claim.origin, digest, body
        )
        self._unflushed.append(record)
        if kind == "metadata":
            self._latest_metadata = body.decode()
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
        self.store.queue.submit(commit)

    async def wait(self, lag: int = 0) -> bool:
        """Wait until all but the last `lag` flushes are stored. Raises what the store did.

        Returns True if the loop's other tasks are known to have had a turn meanwhile.
        """
        pending, gave_turn = self._pending, False
        if self._is_leaving and pending:
            await self._wait_to_leave(pending[-1][0])
        elif lag == 0 and len(pending) == 1:  # behind another, it must not be woken first
            gave_turn = await self.store.queue.wait(pending[0][0])
        elif len(pending) > lag:
            done = pending[-1 - lag][0].done
            assert done is not None
            await done.wait()
        self._note_finished()
        if self.failure is not None:
            raise self.failure
        return gave_turn

    async def _wait_to_leave(self, last: Commit) -> None:
        queue = self.store.queue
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
