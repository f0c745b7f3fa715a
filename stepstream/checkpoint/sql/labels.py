"""Sets a thread's metadata without running it, which is also how an empty thread is made."""

import time

from stepstream.checkpoint.format.digests import digest_of
from stepstream.checkpoint.format.records import Record
from stepstream.checkpoint.sql import saving, upkeep
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow, new_origin


def add_empty_thread(sql: Transaction, thread: str, metadata: str) -> ThreadRow:
    """Make a thread that has only its metadata, given as JSON. `find_row` has not found it."""
    row = ThreadRow(thread, new_origin(), time.time())
    _append(sql, row, metadata)
    return row


def set_metadata(sql: Transaction, row: ThreadRow, metadata: str, is_held: bool) -> None:
    """Give a thread this metadata, as JSON.

    The log of a thread that `is_held` by a run is that run's to write, so only the row changes.
    Readers and guards go by the row. Forks and replicas go by the log, so call this again, with the
    row's metadata, once the thread is free.
    """
    if is_held or metadata == upkeep.metadata_at(sql, row, row.position):
        if metadata != row.metadata:
            row.metadata = metadata
            saving.save(sql, [], [row])
    else:
        _append(sql, row, metadata)


def _append(sql: Transaction, row: ThreadRow, metadata: str) -> None:
    position, now, body, reason = row.position + 1, time.time(), metadata.encode(), row.reason
    digest = digest_of(row.digest, position, "metadata", row.status, now, body)
    record = Record(row.thread, position, "metadata", row.status, now, row.origin, digest, body)
    row.advance(record)
    row.reason, row.copied = reason, 0
    saving.save(sql, [record], [row])
