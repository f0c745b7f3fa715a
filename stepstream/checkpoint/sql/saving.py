"""Writes records and threads' rows, with a snapshot of each thread that is due one."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import msgpack, structs

from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.format.records import FORMAT, Kind, Record
from stepstream.checkpoint.format.snapshots import seal
from stepstream.checkpoint.sql.database import Row, Transaction
from stepstream.checkpoint.sql.heads import load_head
from stepstream.checkpoint.sql.queries import (
    LOG_COLUMNS,
    NUL_ESCAPE,
    NUL_SUBSTITUTE,
    RECORD_COST,
    THREAD_COLUMNS,
    ThreadRow,
    swap_escape,
    to_column,
)
from stepstream.errors import StoreError

_LEAST_BACKLOG = 8 * 1024
_LONG_RUN = 16  # records
_FOLDING_COST = 4 * 1024  # as many bytes of snapshot take as long as folding one record
_SPAN_PER_BYTE = 8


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
        run_length = ended.get(row.thread, 0) if ended else 0
        if is_due_a_snapshot(row.backlog, row.snapshot_size, run_length):
            _snapshot(sql, row)
        row.format = FORMAT
        if type(row.metadata) is str and NUL_ESCAPE in row.metadata:
            column = swap_escape(row.metadata, NUL_ESCAPE, NUL_SUBSTITUTE)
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


def is_due_a_snapshot(backlog: int, snapshot_size: int, run_length: int) -> bool:
    """A thread is mostly read where a run has left it, so a long run ends with one if that pays."""
    if backlog > snapshot_size and backlog > _LEAST_BACKLOG:
        return True
    if run_length < _LONG_RUN:
        return False
    unfolded = min(run_length, backlog // RECORD_COST)
    return unfolded >= _LONG_RUN and unfolded * _FOLDING_COST > snapshot_size + backlog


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
        if last_span < max(_SPAN_PER_BYTE * size, _LEAST_BACKLOG):
            span += last_span
            sql.defer(
                "DELETE FROM stepstream_snapshots WHERE origin = ? AND position = ?",
                *(row.origin, position),
            )
    sql.defer(
        "INSERT INTO stepstream_snapshots (origin, position, span, body) VALUES (?, ?, ?, ?)",
        *(row.origin, row.position, span, sql.codec.encode(body)),
    )
    row.snapshot_size = len(body)
