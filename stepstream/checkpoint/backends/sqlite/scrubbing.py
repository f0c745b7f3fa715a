"""Clears deleted rows out of a store's files, once no reader needs them.

`secure_delete` zeroes the rows in new versions of their pages. The old versions stay in the file
and the WAL until a checkpoint has copied the new ones over and emptied the WAL, and it cannot do
that while a reader has an older snapshot. Waiting for the reader would keep all writers out.

So a scrub that cannot be done at once leaves an empty file, `runs.db-scrub`. Each open store looks
for that twice a second, and one that has closed goes on looking for as long as it is there. Thus
the scrub is done even if the process that deleted has ended, as long as any uses the store.
"""

import sqlite3
from collections.abc import Callable
from functools import partial
from pathlib import Path

from stepstream.checkpoint.backends.sqlite import files
from stepstream.checkpoint.backends.sqlite.connection import Connection, is_busy, retry_while_busy
from stepstream.concurrency.loops import current_loop
from stepstream.concurrency.workers import to_thread
from stepstream.errors import StoreError

_LOOK_SECONDS = 0.5
_TURN_SECONDS = 0.05  # enough to get in between the commits of a busy process


def ask(path: Path) -> None:
    """Note that the store at `path` needs a scrub. Call this after the deletion has committed."""
    files.create_side_file(path, "scrub")


def is_asked(path: Path) -> bool:
    """Whether some process has left a request to scrub this store."""
    return files.beside(path, "scrub").exists()


def scrub(connection: Connection) -> bool:
    """Try once, with an open connection whose lock is held. Returns whether that did it."""
    assert connection.path is not None
    assert connection.sqlite is not None
    retry_while_busy(_TURN_SECONDS, connection.take_turn)
    try:
        [(is_blocked, _, _)] = connection.sqlite.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        if not is_blocked:  # within the turn, so that the request of a later deletion is not lost
            files.beside(connection.path, "scrub").unlink(missing_ok=True)
    finally:
        connection.end_turn()
    return not is_blocked


async def watch(path: Path, is_open: Callable[[], bool]) -> None:
    """Scrub whenever that is asked for, until the store has closed and nothing is left to do."""
    import asyncio

    was_open, is_held_up = True, False
    while was_open or is_held_up:
        await asyncio.sleep(_LOOK_SECONDS)
        was_open = is_open()  # first, as a store may ask and close between the two
        is_held_up = is_asked(path) and await to_thread(current_loop(), partial(_visit, path))


def _visit(path: Path) -> bool:
    """Scrub with a connection of its own. Returns whether another connection held that up."""
    connection = Connection(path)
    with connection.lock:
        try:
            # A checkpoint keeps writers out for as long as it waits, and many stores may be trying.
            connection.open(create=False).execute("PRAGMA busy_timeout = 0").fetchall()
            connection.join_wal()
            return not scrub(connection)
        except (sqlite3.Error, OSError, StoreError) as error:
            return is_busy(error)
        finally:
            connection.disconnect()
