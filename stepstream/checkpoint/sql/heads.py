"""Loads a thread's head at any position: the nearest snapshot, and the records after it."""

from collections.abc import Iterator, Sequence

from stepstream.checkpoint.format import places
from stepstream.checkpoint.format.body_codec import DamagedBody
from stepstream.checkpoint.format.fold import Fold, damaged
from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.format.records import CHECKPOINT_KINDS, Record
from stepstream.checkpoint.format.snapshots import unseal
from stepstream.checkpoint.sql.database import Routine, Transaction
from stepstream.checkpoint.sql.queries import LOG_COLUMNS, ThreadRow, decoded, to_column
from stepstream.errors import ResumeError

_PAGE = 256
_RECORDS = Routine(
    f"SELECT {', '.join(LOG_COLUMNS[1:])} FROM stepstream_log "
    "WHERE origin = ? AND position > ? AND position <= ? ORDER BY position"
)
_NEAREST_SNAPSHOT = Routine(
    "SELECT position, body FROM stepstream_snapshots WHERE origin = ? AND position <= ? "
    "ORDER BY position DESC LIMIT 1"
)


def records_of(sql: Transaction, row: ThreadRow, after: int, upto: int) -> Iterator[Record]:
    """The thread's records after one position and up to another, a page in memory at a time."""
    thread, column, codec = row.thread, to_column(row.thread), sql.codec
    for start in range(after, upto, _PAGE):
        page = sql.run(_RECORDS, row.origin, start, min(start + _PAGE, upto))
        for position, kind, status, time, origin, digest, body in page:
            if codec.has_key:  # with none, `find_row` has refused a thread that is encrypted
                digest, body = decoded(codec, column, origin, position, digest, body)
            yield Record(thread, position, kind, status, time, origin, digest, body)


def nearest_head(sql: Transaction, row: ThreadRow, at: int) -> Head:
    """The latest head up to `at` that takes no folding: a snapshot, the base, or the empty one."""
    while found := sql.run(_NEAREST_SNAPSHOT, row.origin, at):
        [(position, body)] = found
        head = unseal(snapshot_from(sql, row, position, body))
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


def snapshot_from(sql: Transaction, row: ThreadRow, position: int, stored: bytes) -> bytes:
    """The plain bytes of a snapshot. One that is damaged is given as empty."""
    try:
        return sql.codec.decode(
            stored, places.snapshot(to_column(row.thread), row.origin, position)
        )
    except DamagedBody:
        return b""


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


def digest_at(sql: Transaction, origin: str, position: int) -> str | None:
    """The digest of a thread's record at `position`, or None if the log does not have it."""
    statement = "SELECT thread, digest FROM stepstream_log WHERE origin = ? AND position = ?"
    for thread, stored in sql.run(statement, origin, position):
        return sql.codec.decode_digest(stored, places.digest(thread, origin))
    return None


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
