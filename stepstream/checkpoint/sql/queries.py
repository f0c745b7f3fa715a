"""Reads and writes the tables of a store, inside a transaction. Every database shares this."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from time import time as now

from msgspec import Struct, msgpack, structs

from stepstream.checkpoint.format.fold import Fold, damaged
from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.format.records import CHECKPOINT_KINDS, FORMAT, Kind, Record
from stepstream.checkpoint.format.snapshots import seal, unseal
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.control import Status
from stepstream.errors import ResumeError, StoreError, ThreadConflictError

LOG_COLUMNS = Record.__struct_fields__

_PAGE = 256
_RECORD_COST = 64  # in bytes, for the work that even an empty record takes to load
_LEAST_BACKLOG = 8 * 1024
_HUGE_RECORD = 256 * 1024
LONG_RUN = 16  # records
_FOLDING_COST = 4 * 1024  # as many bytes of snapshot take as long as folding one record
_LEAST_SPAN = 64 * 1024
_SPAN_PER_BYTE = 8

_FIXED_COLUMNS = ("thread", "origin", "created")  # naming them would rewrite their indexes

_UNSAFE = re.compile("[\x00\x1b\ud800-\udfff]")
_ESCAPED = re.compile("\x1b([0-9a-f]{4})")
# PostgreSQL cannot cast JSON with a NUL to `jsonb`, so the column `metadata` has the escape of
# U+FFFD in its place. That is never ambiguous, because our JSON holds a real U+FFFD as itself.
NUL_ESCAPE, NUL_SUBSTITUTE = r"\u0000", r"\ufffd"


def to_column(text: str) -> str:
    """Escape what a text column cannot hold: NUL and lone surrogates.

    Args:
        text: Any text.

    Returns:
        Text that both databases store. Ordinary text is left as it is.
    """
    return text if text.isprintable() else _UNSAFE.sub(lambda m: f"\x1b{ord(m[0]):04x}", text)


def from_column(text: str) -> str:
    """Undo `to_column`.

    Args:
        text: The text from a column.

    Returns:
        The text that it stands for.
    """
    return _ESCAPED.sub(lambda m: chr(int(m[1], 16)), text) if "\x1b" in text else text


def _swap_escape(text: str, old: str, new: str) -> str:
    """Replace an escape in JSON, but not the same letters after an escaped backslash."""
    return "\\\\".join(piece.replace(old, new) for piece in text.split("\\\\"))


def on_conflict(key: str, columns: Iterable[str]) -> str:
    """The end of an INSERT whose rows replace those with the same `key`, if there is one."""
    changing = (name for name in columns if name != key and name not in _FIXED_COLUMNS)
    updates = ", ".join(f"{name} = excluded.{name}" for name in changing)
    return f" ON CONFLICT ({key}) DO UPDATE SET {updates}" if key else ""


def new_origin() -> str:
    """It begins with the time, so that the threads now in use share the pages of an index."""
    return f"{int(now()) % 2**24:06x}{os.urandom(8).hex()}"


class ThreadRow(Struct, gc=False):
    """A thread's row: its latest record, its claim, and the state of its snapshots.

    Attributes:
        thread: The thread's id.
        origin: Tells this thread from any that had its id before, and from its forks.
        created: When it began, in seconds since 1970.
        updated: The time of its latest record.
        position: The position of its latest record.
        digest: The digest of its latest record.
        status: Its status as of its latest record.
        reason: Why the last run stopped, if the log does not say: "error" or "cancelled", say.
        metadata: Its metadata, as JSON.
        owner: The open store that last claimed it, or None once that has let go. To learn whether
            the claim still holds, ask `Store.is_running`.
        epoch: Tells that claim from the same store's others.
        copied: 1 if the latest record came from another store, so that this one has nothing of its
            own to lose.
        floor: The position of the base record if the thread was pruned, and otherwise 0.
        backlog: The bytes of records since the latest snapshot.
        snapshot_size: The bytes of the latest snapshot.
        format: The stored format of the process that last wrote it. Format 1 leaves it out.
    """

    thread: str
    origin: str
    created: float
    updated: float = 0.0
    position: int = 0
    digest: str = ""
    status: Status = "new"
    reason: str | None = None
    metadata: str = "{}"
    owner: str | None = None
    epoch: int = 0
    copied: int = 0
    floor: int = 0
    backlog: int = 0
    snapshot_size: int = 0
    format: int | None = None

    def advance(self, record: Record) -> None:
        """Update this object for a new latest record. It writes nothing.

        Args:
            record: The record.
        """
        self.position, self.digest = record.position, record.digest
        self.status, self.updated, self.reason = record.status, record.time, None
        if not self.snapshot_size and len(record.body) > _HUGE_RECORD:
            self.snapshot_size = len(record.body)  # a snapshot would be no quicker to load
        else:
            self.backlog += cost_of(record)
        if record.kind == "metadata":
            self.metadata = record.body.decode()


THREAD_COLUMNS = ThreadRow.__struct_fields__


def row_from(columns: Row) -> ThreadRow:
    """The thread for a row of `stepstream_threads` that has `THREAD_COLUMNS`."""
    row = ThreadRow(*columns)
    row.thread = from_column(row.thread)
    if type(row.metadata) is str and NUL_SUBSTITUTE in row.metadata:  # a damaged one is not text
        row.metadata = _swap_escape(row.metadata, NUL_SUBSTITUTE, NUL_ESCAPE)
    return row


def record_from(sql: Transaction, columns: Row) -> Record:
    """The record for a row of the log that has `LOG_COLUMNS`."""
    thread, position, *rest = columns
    rest[-1] = sql.codec.decode(rest[-1])
    if position is None:  # a marker takes no place in the log, and names one in its body
        try:
            position = msgpack.decode(rest[-1], type=int)
        except (TypeError, ValueError):
            raise StoreError(f"A {rest[0]} marker of thread {thread!r} is damaged.") from None
    return Record(from_column(thread), position, *rest)


def find_rows(sql: Transaction, threads: Iterable[str]) -> dict[str, ThreadRow]:
    """Like `find_row`, for several threads at once. Those that do not exist are left out."""
    rows = {}
    for row in map(row_from, sql.threads(THREAD_COLUMNS, list(map(to_column, threads)))):
        rows[row.thread] = row
    return rows


def find_row(sql: Transaction, thread: str) -> ThreadRow | None:
    """Fetch a thread's row. In a writing transaction, this also locks the thread.

    Call it before any write. Until the transaction ends, no other writer can then change, delete or
    create the thread.

    Args:
        sql: The transaction.
        thread: The thread's id.

    Returns:
        The row, or None if there is no such thread.
    """
    return find_rows(sql, [thread]).get(thread)


def unknown_thread(thread: str) -> ResumeError:
    """The error for a thread that the store does not have."""
    return ResumeError(f"The store has no thread {thread!r}.")


def busy_thread(thread: str) -> ThreadConflictError:
    """The error for a thread that another run holds."""
    return ThreadConflictError(
        f"Thread {thread!r} is in use by another run. Wait for it to end, or use another thread."
    )


def _columns(entry: Record | ThreadRow) -> Row:
    """The values to store for a record or a thread's row, whose first field is the thread's id."""
    columns = structs.astuple(entry)
    return columns if entry.thread.isprintable() else (to_column(entry.thread), *columns[1:])


def save(
    sql: Transaction,
    records: Sequence[Record],
    rows: Iterable[ThreadRow],
    ended: Mapping[str, int] | None = None,
) -> None:
    """Add `records` to the log, and write `rows`, with a snapshot of each that is due one.

    For each thread whose run ends here, `ended` has the number of records that the run wrote.
    """
    if records:
        encode = sql.codec.encode
        stored = [(*_columns(record)[:-1], encode(record.body)) for record in records]
        sql.insert("stepstream_log", LOG_COLUMNS, stored)
    changed = []
    for row in rows:
        if _is_due_a_snapshot(row, ended.get(row.thread, 0) if ended else 0):
            _snapshot(sql, row)
        row.format = FORMAT
        if type(row.metadata) is str and NUL_ESCAPE in row.metadata:
            column = _swap_escape(row.metadata, NUL_ESCAPE, NUL_SUBSTITUTE)
            row = structs.replace(row, metadata=column)
        changed.append(_columns(row))
    if changed:
        sql.insert("stepstream_threads", THREAD_COLUMNS, changed, key="thread")


def add_marker(
    sql: Transaction, row: ThreadRow, kind: Kind, at: Head | ThreadRow, time: float
) -> None:
    """Tell followers of a pruning or deletion. Call it first, so that no `seq` is used twice."""
    body = sql.codec.encode(msgpack.encode(at.position))
    columns = (to_column(row.thread), None, kind, at.status, time, row.origin, at.digest, body)
    sql.insert("stepstream_log", LOG_COLUMNS, [columns])


def records_of(sql: Transaction, row: ThreadRow, after: int, upto: int) -> Iterator[Record]:
    """The thread's records after one position and up to another, a page in memory at a time."""
    statement = (
        f"SELECT {', '.join(LOG_COLUMNS[1:])} FROM stepstream_log "
        "WHERE origin = ? AND position > ? AND position <= ? ORDER BY position"
    )
    thread, decode = row.thread, sql.codec.decode
    for start in range(after, upto, _PAGE):
        page = sql.run(statement, row.origin, start, min(start + _PAGE, upto))
        for position, kind, status, time, origin, digest, body in page:
            yield Record(thread, position, kind, status, time, origin, digest, decode(body))


def nearest_head(sql: Transaction, row: ThreadRow, at: int) -> Head:
    """The latest head up to `at` that takes no folding: a snapshot, the base, or the empty one."""
    while found := sql.run(
        "SELECT position, body FROM stepstream_snapshots WHERE origin = ? AND position <= ? "
        "ORDER BY position DESC LIMIT 1",
        row.origin,
        at,
    ):
        [(position, body)] = found
        head = unseal(sql.codec.decode(body))
        # One of format 1 does not say where the checkpoints of its subgraphs are.
        is_whole = head is not None and all(graph.checkpoint for graph in head.root.subgraphs())
        if head is not None and is_whole and head.position == position:
            return _with_checkpoints(sql, row, head)
        at = position - 1  # a snapshot is only a cache
    if not row.floor:
        return Head()
    for base in records_of(sql, row, row.floor - 1, row.floor):
        head = unseal(base.body)
        if head is not None:
            return _with_checkpoints(sql, row, head)
    raise damaged(row.thread, row.floor)


def _with_checkpoints(sql: Transaction, row: ThreadRow, head: Head) -> Head:
    """`head`, with the positions that a snapshot of format 1 lacks. Its log has no branches."""
    if head.checkpoint and not head.root.checkpoint:
        for graph in (head.root, *head.root.subgraphs()):
            graph.checkpoint = head.checkpoint
        kinds = (*CHECKPOINT_KINDS, "base")
        head.root.parent = latest_position(sql, row, kinds, head.checkpoint - 1)
    return head


def latest_position(
    sql: Transaction, row: ThreadRow, kinds: Sequence[str], upto: int, skip: int = 0
) -> int:
    """The position of the last record of one of `kinds` up to `upto`, after `skip` such, or 0."""
    found = sql.run(
        "SELECT position FROM stepstream_log WHERE origin = ? AND position <= ? "
        f"AND kind IN ({', '.join('?' * len(kinds))}) ORDER BY position DESC LIMIT 1 OFFSET ?",
        *(row.origin, upto, *kinds, skip),
    )
    return int(found[0][0]) if found else 0


def replay(sql: Transaction, row: ThreadRow, fold: Fold, upto: int) -> Iterator[Head]:
    """Fold the thread's records up to `upto`, yielding the head after each."""
    for record in records_of(sql, row, fold.head.position, upto):
        fold.apply(record)
        yield fold.head
    if fold.head.position != upto:
        raise damaged(row.thread, fold.head.position + 1, "missing")
    if upto == row.position and fold.head.digest != row.digest:
        raise damaged(row.thread, upto)


def checked_position(row: ThreadRow, at: int | None) -> int:
    """`at`, or by default the thread's latest position. Raises if the log has no such record."""
    at = row.position if at is None else at
    if type(at) is not int or not max(row.floor, 1) <= at <= row.position:
        raise ResumeError(
            f"Thread {row.thread!r} has no checkpoint {at!r}. Its checkpoint ids are whole numbers "
            f"from {max(row.floor, 1)} to {row.position}."
        )
    return at


def load_head(sql: Transaction, row: ThreadRow, at: int | None = None) -> Head:
    """The thread as of the record at `at`, by default its latest."""
    at = checked_position(row, at)
    fold = Fold(nearest_head(sql, row, at))
    for _ in replay(sql, row, fold, at):
        pass
    return fold.head


NEW_ROOM = _LEAST_BACKLOG


def cost_of(record: Record) -> int:
    """What a record adds to its thread's backlog."""
    return len(record.body) + _RECORD_COST


def room_in(row: ThreadRow) -> int:
    """How much the thread's backlog may grow before that alone calls for a snapshot."""
    return max(row.snapshot_size, _LEAST_BACKLOG) - row.backlog


def _is_due_a_snapshot(row: ThreadRow, run_length: int) -> bool:
    """A thread is mostly read where a run has left it, so a long run ends with one if that pays."""
    if room_in(row) < 0:
        return True
    unfolded = min(run_length, row.backlog // _RECORD_COST)
    return unfolded >= LONG_RUN and unfolded * _FOLDING_COST > row.snapshot_size + row.backlog


def _snapshot(sql: Transaction, row: ThreadRow) -> None:
    """Store the thread's head, in place of its last snapshot unless that is worth keeping.

    An old snapshot speeds up `history` and `at=`. It stays if it is small beside its span: the
    bytes of log between it and the snapshot before.
    """
    span, row.backlog = row.backlog, 0
    try:
        body = seal(load_head(sql, row))
    except StoreError:
        return  # whoever loads the thread is told of the damage
    for position, last_span, size in sql.run(
        "SELECT position, span, length(body) FROM stepstream_snapshots WHERE origin = ? "
        "ORDER BY position DESC LIMIT 1",
        row.origin,
    ):
        if last_span < max(_SPAN_PER_BYTE * size, _LEAST_SPAN):
            span += last_span
            sql.run(
                "DELETE FROM stepstream_snapshots WHERE origin = ? AND position = ?",
                *(row.origin, position),
            )
    sql.run(
        "INSERT INTO stepstream_snapshots (origin, position, span, body) VALUES (?, ?, ?, ?)",
        *(row.origin, row.position, span, sql.codec.encode(body)),
    )
    row.snapshot_size = len(body)
