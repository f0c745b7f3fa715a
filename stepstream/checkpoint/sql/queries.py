"""A thread's row and a record, as the tables of every database hold them."""

import os
import re
from collections.abc import Iterable
from time import time as now

from msgspec import Struct, msgpack

from stepstream.checkpoint.format import places
from stepstream.checkpoint.format.body_codec import BodyCodec, DamagedBody
from stepstream.checkpoint.format.records import Record
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.control import Status
from stepstream.errors import ResumeError, StoreError, ThreadConflictError

LOG_COLUMNS = Record.__struct_fields__

RECORD_COST = 64  # in bytes, for the work that even an empty record takes to load
_HUGE_RECORD = 256 * 1024

_FIXED_COLUMNS = ("thread", "origin", "created")  # naming them would rewrite their indexes

_UNSAFE = re.compile("[\x00\x1b\ud800-\udfff]")
_ESCAPED = re.compile("\x1b([0-9a-f]{4})")
# PostgreSQL cannot cast JSON with a NUL to `jsonb`, so the column `metadata` has the escape of
# U+FFFD in its place. That is never ambiguous, because our JSON holds a real U+FFFD as itself.
NUL_ESCAPE, NUL_SUBSTITUTE = r"\u0000", r"\ufffd"


def cost_of(record: Record) -> int:
    """What a record adds to its thread's backlog."""
    return len(record.body) + RECORD_COST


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


def swap_escape(text: str, old: str, new: str) -> str:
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


def row_from(sql: Transaction, columns: Row) -> ThreadRow:
    """The thread for a row of `stepstream_threads` that has `THREAD_COLUMNS`."""
    row = ThreadRow(*columns)
    row.digest = sql.codec.decode_digest(row.digest, places.digest(row.thread, row.origin))
    row.thread = from_column(row.thread)
    if type(row.metadata) is str and NUL_SUBSTITUTE in row.metadata:  # a damaged one is not text
        row.metadata = swap_escape(row.metadata, NUL_SUBSTITUTE, NUL_ESCAPE)
    return row


def record_columns(codec: BodyCodec, record: Record, is_marker: bool = False) -> Row:
    """The values to store in `LOG_COLUMNS` for a record. A marker takes no place in the log."""
    thread, origin = to_column(record.thread), record.origin
    digest, body = record.digest, record.body
    position = None if is_marker else record.position
    if codec.has_key:
        digest = codec.encode_digest(digest, places.digest(thread, origin))
        body = codec.encode(body, places.record(thread, origin, position))
    return thread, position, record.kind, record.status, record.time, origin, digest, body


def decoded(
    codec: BodyCodec, thread: str, origin: str, position: int | None, digest: str, body: bytes
) -> tuple[str, bytes]:
    """The plain digest and body of a row of the log.

    A damaged body is given as empty. Its digest then shows the damage, as in a plain store, to
    whoever reads that thread and to nobody else.
    """
    digest = codec.decode_digest(digest, places.digest(thread, origin))
    try:
        return digest, codec.decode(body, places.record(thread, origin, position))
    except DamagedBody:
        return digest, b""


def record_from(sql: Transaction, columns: Row) -> Record:
    """The record for a row of the log that has `LOG_COLUMNS`."""
    thread, position, *rest = columns
    rest[-2:] = decoded(sql.codec, thread, rest[-3], position, *rest[-2:])
    if position is None:  # a marker takes no place in the log, and names one in its body
        try:
            position = msgpack.decode(rest[-1], type=int)
        except (TypeError, ValueError):
            raise StoreError(f"A {rest[0]} marker of thread {thread!r} is damaged.") from None
    return Record(from_column(thread), position, *rest)


def find_rows(sql: Transaction, threads: Iterable[str]) -> dict[str, ThreadRow]:
    """Like `find_row`, for several threads at once. Those that do not exist are left out."""
    rows = {}
    for columns in sql.threads(THREAD_COLUMNS, list(map(to_column, threads))):
        row = row_from(sql, columns)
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
