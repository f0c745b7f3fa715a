"""A thread's LangGraph checkpoints and writes, kept up to date with its records.

LangGraph may ask for any checkpoint by its id, so a process reads a thread's log once, and from
then on only what is new. All of this runs in the store's one thread, inside its transactions.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from weakref import WeakKeyDictionary

from msgspec import DecodeError, msgpack

from stepstream.checkpoint.commit.claims import is_running
from stepstream.checkpoint.commit.head_cache import HeadCache
from stepstream.checkpoint.commit.queue import JobQueue
from stepstream.checkpoint.format.digests import digest_of, follows
from stepstream.checkpoint.format.fold import damaged
from stepstream.checkpoint.format.records import Record
from stepstream.checkpoint.langgraph_log.entries import (
    CheckpointEntry,
    Entry,
    NewEntry,
    WritesEntry,
)
from stepstream.checkpoint.langgraph_log.pieces import Pieces, PiecesAhead, Stored
from stepstream.checkpoint.langgraph_log.values import Value
from stepstream.checkpoint.sql import heads, queries, saving
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.control import Status
from stepstream.errors import StoreError

INTERRUPT = "__interrupt__"
"""The channel to which a task writes its questions."""

_BYTES_PER_ITEM = 256
_THREADS_PER_PAGE = 256
_decode = msgpack.Decoder(Entry).decode
_caches: WeakKeyDictionary[JobQueue, HeadCache] = WeakKeyDictionary()

TaskWrite = tuple[str, str, bytes]
"""A write's task, its channel, and the id of its value."""


class PrunedError(StoreError):
    """A checkpoint names values that the thread no longer has."""


class ThreadLog:
    """What the records of one thread hold, up to `row.position`."""

    def __init__(self, row: ThreadRow) -> None:
        self.row = row
        self._position, self._digest = max(row.floor - 1, 0), ""
        self._clear()

    def _clear(self) -> None:
        self.checkpoints: dict[str, dict[str, CheckpointEntry]] = defaultdict(dict)
        """By namespace and id."""
        self.positions: dict[tuple[str, str], int] = {}
        """Where each checkpoint's record is, by namespace and id."""
        self._latest: dict[str, str] = {}
        self._writes: dict[tuple[str, str], dict[tuple[str, int], tuple[str, str, bytes]]] = {}
        """By namespace and checkpoint, then by task and index: the path, channel and value."""
        self._pieces, self._size = Pieces(), 0

    @property
    def size(self) -> int:
        """About how many bytes of memory it takes."""
        return self._size + self._pieces.size + _BYTES_PER_ITEM * len(self._pieces)

    @property
    def status(self) -> Status:
        latest = self.find("")
        if latest is None:
            return "paused"
        if any(channel == INTERRUPT for _, channel, _ in self.writes_after(latest)):
            return "waiting"
        return "paused" if latest.has_next else "completed"

    def find(self, namespace: str, id: str | None = None) -> CheckpointEntry | None:
        """The checkpoint with this id, or else the namespace's latest."""
        return self.checkpoints.get(namespace, {}).get(id or self._latest.get(namespace, ""))

    def ancestors(self, checkpoint: CheckpointEntry) -> Iterator[CheckpointEntry]:
        """Its parent, that one's parent, and so on."""
        seen = {checkpoint.id}
        while checkpoint.parent and checkpoint.parent not in seen:
            seen.add(checkpoint.parent)
            parent = self.find(checkpoint.namespace, checkpoint.parent)
            if parent is None:
                return
            yield (checkpoint := parent)

    def writes_after(self, checkpoint: CheckpointEntry) -> list[TaskWrite]:
        """The writes of the tasks that follow a checkpoint, in the order in which they apply."""
        entries = self.write_entries(checkpoint)
        return [(each.task, channel, id) for each in entries for _, channel, id in each.writes]

    def write_entries(self, checkpoint: CheckpointEntry) -> list[WritesEntry]:
        """The same, with an entry for each."""
        key = (checkpoint.namespace, checkpoint.id)
        writes = self._writes.get(key, {}).items()
        ordered = sorted((path, *place, channel, id) for place, (path, channel, id) in writes)
        return [
            WritesEntry(*key, task, path, [(index, channel, id)])
            for path, task, index, channel, id in ordered
        ]

    def values(self, sql: Transaction, ids: Sequence[bytes]) -> list[Value]:
        """The values with these ids."""
        pieces_at = lru_cache(maxsize=4)(partial(self._pieces_at, sql))
        try:
            return [self._pieces.value(id, pieces_at) for id in ids]
        except KeyError:
            raise PrunedError(
                f"A LangGraph checkpoint of thread {self.row.thread!r} has values that were pruned."
            ) from None

    def _pieces_at(self, sql: Transaction, position: int) -> list[Stored]:
        before, record = None, None
        for each in heads.records_of(sql, self.row, max(position - 2, 0), position):
            before, record = record, each
        if record is None or not follows(record, before.digest if before else ""):
            raise damaged(self.row.thread, position)
        return _decode(record.body).pieces

    def writes_of(self, checkpoints: Sequence[CheckpointEntry]) -> list[WritesEntry]:
        """The entries of all the writes that follow these checkpoints."""
        return [entry for checkpoint in checkpoints for entry in self.write_entries(checkpoint)]

    def values_in(
        self, sql: Transaction, checkpoints: Sequence[CheckpointEntry], writes: list[WritesEntry]
    ) -> Iterator[Value]:
        """The values that these entries name, read one at a time."""
        ids = [id for checkpoint in checkpoints for id in checkpoint.values.values()]
        ids += [id for entry in writes for _, _, id in entry.writes]
        return (value for id in dict.fromkeys(ids) for value in self.values(sql, [id]))

    def entry_for(self, new: NewEntry) -> Entry | None:
        """What has to be recorded for `new`, or None if the thread has all of it already."""
        checkpoints = [c for c in new.checkpoints if self.find(c.namespace, c.id) != c]
        writes = [each for each in new.writes if self._would_change(each)]
        if not checkpoints and not writes:
            return None
        return Entry(self._pieces.missing(new.values), checkpoints, writes)

    def pieces_ahead(self) -> PiecesAhead:
        """For a writer that holds the thread, and makes its entries without this log."""
        return PiecesAhead(self._pieces)

    def _would_change(self, entry: WritesEntry) -> bool:
        stored = self._writes.get((entry.namespace, entry.checkpoint), {})
        for index, channel, id in entry.writes:
            old = stored.get((entry.task, index))
            if old is None or (index < 0 and old[1:] != (channel, id)):
                return True
        return False

    def append(self, entry: Entry, time: float, status: Status | None = None) -> Record:
        """Take in `entry`, and make its record. The caller stores that, with `row`."""
        row, body = self.row, msgpack.encode(entry)
        self._position += 1
        self._take(entry)
        status = status or self.status
        self._digest = digest_of(row.digest, self._position, "langgraph", status, time, body)
        record = Record(
            row.thread, self._position, "langgraph", status, time, row.origin, self._digest, body
        )
        row.advance(record)
        row.owner, row.copied = None, 0
        return record

    def catch_up(self, sql: Transaction, row: ThreadRow) -> bool:
        """Read the records that are new. False if what it holds is not the start of this log."""
        if (row.origin, row.floor) != (self.row.origin, self.row.floor):
            return False
        self.row = row
        for record in heads.records_of(sql, row, self._position, row.position):
            is_next = record.position == self._position + 1
            if not (is_next and (record.kind == "base" or follows(record, self._digest))):
                return False
            self._position, self._digest = record.position, record.digest
            if record.kind == "langgraph":
                try:
                    self._take(_decode(record.body))
                except DecodeError as error:
                    raise damaged(row.thread, record.position) from error
        return (self._position, self._digest) == (row.position, row.digest)

    @classmethod
    def load(cls, sql: Transaction, row: ThreadRow) -> "ThreadLog":
        log = cls(row)
        if not log.catch_up(sql, row):
            raise damaged(row.thread, min(log._position + 1, row.position))
        return log

    @classmethod
    def as_of(cls, sql: Transaction, row: ThreadRow, position: int) -> "ThreadLog":
        """The log as it was at `position`. It is empty if that has been pruned."""
        log = cls(row)
        for record in heads.records_of(sql, row, log._position, position):
            log._position = record.position
            if record.kind == "langgraph":
                log._take(_decode(record.body))
        return log

    def _take(self, entry: Entry) -> None:
        if entry.restarts:
            self._clear()
        self._pieces.add(self._position, entry.pieces)
        for checkpoint in entry.checkpoints:
            namespace, id = checkpoint.namespace, checkpoint.id
            self.checkpoints[namespace][id] = checkpoint
            self.positions[namespace, id] = self._position
            self._latest[namespace] = max(id, self._latest.get(namespace, ""))
            self._size += len(checkpoint.checkpoint[1]) + len(checkpoint.metadata[1])
            self._size += _BYTES_PER_ITEM * (2 + len(checkpoint.values))
        for each in entry.writes:
            stored = self._writes.setdefault((each.namespace, each.checkpoint), {})
            for index, channel, value in each.writes:
                if index < 0 or (each.task, index) not in stored:
                    stored[each.task, index] = (each.path, channel, value)
                    self._size += _BYTES_PER_ITEM


@contextmanager
def opened_log(
    sql: Transaction, queue: JobQueue, thread: str, row: ThreadRow | None
) -> Iterator[ThreadLog]:
    """The log of `thread`, whose row is `row`. If that is None, it is the log of a new thread.

    It is cached for the store that has `queue`. If the transaction is rolled back, the cached log
    is ahead of the database, which its digest shows the next time.
    """
    cache = _caches.get(queue) or _caches.setdefault(queue, HeadCache())
    _, log = cache.take(thread)
    if row is None:
        log = ThreadLog(ThreadRow(thread, queries.new_origin(), time.time()))
    elif log is None or not log.catch_up(sql, row):
        log = ThreadLog.load(sql, row)
    yield log
    if log.row.position:
        cache.put(None, log.row, log, log.size)


def append_entries(
    queue: JobQueue, sql: Transaction, news: Sequence[NewEntry]
) -> list[Exception | None]:
    """Add each of `news` to its thread. The result for one is its refusal, or None."""
    rows = queries.find_rows(sql, {new.thread for new in news})
    records: list[Record] = []
    changed: dict[str, ThreadRow] = {}
    refusals: dict[str, Exception] = {}
    by_thread: dict[str, list[NewEntry]] = defaultdict(list)
    for new in news:
        by_thread[new.thread].append(new)
    for thread, its_news in by_thread.items():
        row = rows.get(thread)
        if row is not None and is_running(sql, queue, row):
            refusals[thread] = queries.busy_thread(thread)
            continue
        with opened_log(sql, queue, thread, row) as log:
            for entry in filter(None, map(log.entry_for, its_news)):
                records.append(log.append(entry, time.time()))
                changed[thread] = log.row
    saving.save(sql, records, changed.values())
    return [refusals.get(new.thread) for new in news]


def threads_with_checkpoints(sql: Transaction, after: str) -> list[tuple[str, str]]:
    """A page of the threads that have LangGraph's records, each after its origin, from `after`."""
    found = sql.run(
        "SELECT origin, thread FROM stepstream_threads AS threads WHERE origin > ? AND EXISTS ("
        "SELECT 1 FROM stepstream_log WHERE origin = threads.origin AND kind = 'langgraph'"
        f") ORDER BY origin LIMIT {_THREADS_PER_PAGE}",
        after,
    )
    return [(origin, queries.from_column(thread)) for origin, thread in found]
