"""Writes records and threads' rows, with a snapshot of each thread that is due one."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import msgpack, structs

from stepstream.checkpoint.format import places
from stepstream.checkpoint.format.body_codec import BodyCodec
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
    record_columns,
    swap_escape,
    to_column,
)
from stepstream.errors import StoreError

_LEAST_BACKLOG = 8 * 1024
_LONG_RUN = 16  # records
_FOLDING_COST = 4 * 1024  # as many bytes of snapshot take as long as folding one record
_SPAN_PER_BYTE = 8


def _thread_columns(codec: BodyCodec, row: ThreadRow) -> Row:
    """The values to store in `THREAD_COLUMNS` for a thread."""
    if type(row.metadata) is str and NUL_ESCAPE in row.metadata:
        row = structs.replace(row, metadata=swap_escape(row.metadata, NUL_ESCAPE, NUL_SUBSTITUTE))
    if not row.thread.isprintable():
        row = structs.replace(row, thread=to_column(row.thread))
    if codec.has_key:
        digest = codec.encode_digest(row.digest, places.digest(row.thread, row.origin))
        row = structs.replace(row, digest=digest)
    return structs.astuple(row)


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
        stored = [record_columns(sql.codec, record) for record in records]
        sql.insert("stepstream_log", LOG_COLUMNS, stored)
    changed = []
    for row in rows:
        run_length = ended.get(row.thread, 0) if ended else 0
        if is_due_a_snapshot(row.backlog, row.snapshot_size, run_length):
            _snapshot(sql, row)
        row.format = FORMAT
        changed.append(_thread_columns(sql.codec, row))
    if changed:
        sql.insert("stepstream_threads", THREAD_COLUMNS, changed, key="thread")


def add_marker(
    sql: Transaction, row: ThreadRow, kind: Kind, at: Head | ThreadRow, time: float
) -> None:
    """Tell followers of a pruning or deletion. Call it first, so that no `seq` is used twice."""
    body = msgpack.encode(at.position)
    marker = Record(row.thread, at.position, kind, at.status, time, row.origin, at.digest, body)
    sql.insert("stepstream_log", LOG_COLUMNS, [record_columns(sql.codec, marker, is_marker=True)])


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
    add_snapshot(sql, row, row.position, span, body)
    row.snapshot_size = len(body)


def add_snapshot(sql: Transaction, row: ThreadRow, position: int, span: int, body: bytes) -> None:
    place = places.snapshot(to_column(row.thread), row.origin, position)
    sql.defer(
        "INSERT INTO stepstream_snapshots (origin, position, span, body) VALUES (?, ?, ?, ?)",
        *(row.origin, position, span, sql.codec.encode(body, place)),
    )
