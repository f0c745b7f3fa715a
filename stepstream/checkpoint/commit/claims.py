"""Who may write to a thread, and the group commit that enforces it.

A claim is an owner and an epoch in the thread's row. Between processes it holds while its owner,
an open store, is alive. Within this process, `_writers` says who has each thread.
"""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial

from stepstream.checkpoint.commit.queue import JobQueue, StoreJob
from stepstream.checkpoint.format import places
from stepstream.checkpoint.format.body_codec import BodyCodec
from stepstream.checkpoint.format.records import Record
from stepstream.checkpoint.sql import queries, saving
from stepstream.checkpoint.sql.appends import Append
from stepstream.checkpoint.sql.database import Database, Row, Transaction
from stepstream.checkpoint.sql.inserts import ExtraRows, InsertTarget
from stepstream.checkpoint.sql.queries import ThreadRow, busy_thread
from stepstream.concurrency.forking import on_fork
from stepstream.concurrency.loops import Loop
from stepstream.errors import ThreadConflictError

_RELEASE_RETRY_SECONDS = 1.0


class Claim:
    """One run's hold on a thread."""

    __slots__ = (
        "backlog", "began", "epoch", "key", "origin", "queue", "snapshot_size", "stopping",
        "thread", "waiters",
    )  # fmt: skip

    def __init__(self, queue: JobQueue, thread: str, epoch: int) -> None:
        self.queue = queue
        self.thread = thread
        self.epoch = epoch
        self.key = (queue.database.identity, thread)
        self.origin = ""
        self.began = 0
        """The position at which the run found its thread."""
        self.backlog = self.snapshot_size = 0
        """Those of the thread's row, which tell without a read when a snapshot is due."""
        self.stopping = False
        """Once true, the next run waits for this one instead of being refused."""
        self.waiters: list[Callable[[], None]] = []

    def note_sizes(self, row: ThreadRow) -> None:
        self.backlog, self.snapshot_size = row.backlog, row.snapshot_size

    async def acquire(self, loop: Loop) -> None:
        """Become this process's writer of the thread."""
        while (holder := _writers.setdefault(self.key, self)) is not self:
            if not holder.stopping:
                raise busy_thread(self.thread)
            await holder.released(loop)
        self.queue.claims.add(self)

    def let_go(self) -> None:
        """Stop being this process's writer of the thread, and wake those who wait for that."""
        if _writers.get(self.key) is self:
            self.queue.claims.discard(self)
            del _writers[self.key]
            for wake in self.waiters:
                wake()

    async def released(self, loop: Loop) -> None:
        """Wait until this claim has been let go."""
        done = loop.event()
        self.waiters.append(partial(loop.post, done.set))
        if _writers.get(self.key) is self:  # checked second, so that `let_go` is never missed
            await done.wait()


_writers: dict[tuple[Hashable, str], Claim] = {}
on_fork(after_in_child=_writers.clear)  # to a child, its parent's runs are another process's


async def settled(queue: JobQueue, thread: str, loop: Loop) -> None:
    """Wait for the end of this process's run on `thread`, if it has been told to stop."""
    holder = _writers.get((queue.database.identity, thread))
    if holder is not None and holder.stopping:
        await holder.released(loop)


def is_running(sql: Transaction, queue: JobQueue, row: ThreadRow) -> bool:
    """Whether the claim in a thread's row still holds, in this process or in another."""
    if row.owner is None:
        return False
    if row.owner == sql.owner:
        return (queue.database.identity, row.thread) in _writers
    return sql.is_alive(row.owner)


def _commit_together(sql: Transaction, commits: Sequence["Commit"]) -> None:
    """Store several runs' commits with one statement for each table. A refused one is left out."""
    rows = queries.find_rows(sql, {commit.claim.thread for commit in commits})
    records: list[Record] = []
    changed: dict[str, ThreadRow] = {}
    ended: dict[str, int] = {}
    extra_rows: dict[InsertTarget, list[Row]] = {}
    for commit in commits:
        thread = commit.claim.thread
        commit.result = commit.error = None
        try:
            row = commit.admit(sql, rows.get(thread))
        except ThreadConflictError as error:
            commit.error = error
            continue
        if row is not None:
            rows[thread] = changed[thread] = row
            records += commit.records
            if commit.last:
                ended[thread] = row.position - commit.claim.began
        for extra in commit.extra_rows:
            for target, values in extra.rows:
                extra_rows.setdefault(target, []).append(values)
    saving.save(sql, records, changed.values(), ended)
    for target, its_rows in extra_rows.items():
        target.insert(sql, its_rows)
    for commit in commits:
        if commit.claim.thread in changed:
            commit.claim.note_sizes(changed[commit.claim.thread])


def _append_together(database: Database, codec: BodyCodec, commits: Sequence["Commit"]) -> bool:
    """Store the commits without reading their threads, if all are simple enough for that."""
    appends = []
    for commit in commits:
        commit.error = None  # that of a try which was rolled back
        append = commit.as_append(codec)
        if append is None:
            return False
        appends.append(append)
    return database.append(appends)


class Commit(StoreJob[None]):
    """Adds `records` to a thread whose latest digest is `after`.

    A run's first commit takes the claim, and its last gives it up, so neither needs its own sync.
    """

    __slots__ = ("after", "claim", "extra_rows", "first", "last", "previous", "reason", "records")

    group = staticmethod(_commit_together)
    shortcut = staticmethod(_append_together)

    def __init__(
        self,
        loop: Loop | None,
        claim: Claim,
        after: str,
        records: list[Record],
        first: bool = False,
        last: bool = False,
        reason: str | None = None,
    ) -> None:
        super().__init__(loop)
        self.result = None
        self.claim = claim
        self.after = after
        self.records = records
        self.first = first
        self.last = last
        self.reason = reason
        self.extra_rows: Sequence[ExtraRows] = ()
        self.previous: Commit | None = None
        """The last commit that had extra rows. If that one fails, this one's may not be stored."""

    def as_append(self, codec: BodyCodec) -> Append | None:
        """This commit as an `Append`, unless it has more to do than one says."""
        if len(self.records) != 1 or self.extra_rows:
            return None
        claim, record = self.claim, self.records[0]
        cost = queries.cost_of(record)
        claim.backlog += cost  # if this is declined, the transaction sets it right
        run_length = record.position - claim.began if self.last else 0
        is_due = saving.is_due_a_snapshot(claim.backlog, claim.snapshot_size, run_length)
        if is_due or record.kind == "metadata":
            return None
        columns, after = queries.record_columns(codec, record), self.after
        if codec.has_key:
            after = codec.encode_digest(after, places.digest(columns[0], record.origin))
        return Append._make((
            *columns, after, claim.epoch, int(self.first), int(self.last),
            self.reason if self.last else None, cost,
        ))  # fmt: skip

    def admit(self, sql: Transaction, row: ThreadRow | None) -> ThreadRow | None:
        """The thread's row after this commit, or None if it changes nothing."""
        claim, records = self.claim, self.records
        if self.first:
            held = row and row.owner and row.owner != sql.owner and sql.is_alive(row.owner)
            if (
                held
                or (row.digest if row else "") != self.after
                or (row and row.origin != claim.origin)
            ):
                raise busy_thread(claim.thread)
            sql.stay_alive()
            row = row or ThreadRow(claim.thread, records[0].origin, records[0].time)
            row.owner, row.epoch, row.reason = sql.owner, claim.epoch, None
        elif row is None or (row.owner, row.epoch) != (sql.owner, claim.epoch):
            if not records and not self.extra_rows:
                return None
            raise ThreadConflictError(
                f"This run lost its claim on thread {claim.thread!r}, so its step was not stored. "
                "Another run has taken the thread over, or the store was closed."
            )
        elif (records and row.digest != self.after) or (self.previous and self.previous.error):
            raise ThreadConflictError(f"An earlier write to thread {claim.thread!r} has failed.")
        for record in records:
            row.advance(record)
            row.copied = 0
        if self.last:
            row.owner, row.reason = None, self.reason
        return row if records or self.first or self.last else None

    def wake(self) -> None:
        super().wake()
        extra_rows, self.extra_rows = self.extra_rows, ()
        for extra in extra_rows:
            extra.landed(self.error)

    def finish(self) -> None:
        self.previous = None
        if not self.last:
            return
        self.claim.let_go()
        if self.error is not None and not self.first:
            # The row may still name this store, which would keep other processes out for good.
            delay = _RELEASE_RETRY_SECONDS if not self.records else 0
            timer = threading.Timer(delay, self._release_again)
            timer.daemon = True
            timer.start()

    def _release_again(self) -> None:
        queue = self.claim.queue
        if queue.is_open:
            queue.submit(Commit(None, self.claim, "", [], last=True, reason="error"))
