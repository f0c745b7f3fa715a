"""Shows other processes that a store is alive, by a lock on an empty file beside the database.

The lock is SQLite's own. It works on every platform and within one process, it ends with its
process, a forked child does not inherit it, and many readers can test it at once.
"""

import os
import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from stepstream.checkpoint.backends.sqlite import files
from stepstream.checkpoint.backends.sqlite.connection import is_busy

_inherited: list[sqlite3.Connection] = []
"""The locks of the processes from which this one was forked. While one of these is open, SQLite
here takes it for a lock of this process, and so its owner for alive."""


class Owner:
    """One open store, as claims name it. With no `path`, nobody else can see its database."""

    def __init__(self, path: Path | None) -> None:
        self.name = secrets.token_hex(8)
        self._path = path
        self._lock: sqlite3.Connection | None = None

    @property
    def is_shown(self) -> bool:
        """Whether other stores can tell that this one is alive, so that it may claim threads."""
        return self._lock is not None or self._path is None

    def is_alive(self, other: str) -> bool:
        if self._path is None or not other.isalnum():
            return False
        with suppress(IndexError):
            while True:
                _inherited.pop().close()  # which neither writes nor touches the parent's lock
        try:
            uri = f"{files.beside(self._path, f'owner-{other}').as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return is_busy(error)
        return False

    def stay_alive(self) -> None:
        """Take the lock, and remove the files of dead owners. Call this in a writing transaction.

        That way, no other store is between making its file and locking it.
        """
        if self._lock is not None or self._path is None:
            return
        prefix = files.beside(self._path, "owner-").name
        for file in os.listdir(self._path.parent):
            other = file.removeprefix(prefix)
            if other != file and len(other) == len(self.name) and not self.is_alive(other):
                self._path.with_name(file).unlink(missing_ok=True)
        own = files.create_side_file(self._path, f"owner-{self.name}")
        lock = sqlite3.connect(own, check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._lock = lock

    def end(self) -> None:
        if self._lock is not None and self._path is not None:
            self._lock.close()
            files.beside(self._path, f"owner-{self.name}").unlink(missing_ok=True)

    def disown(self) -> None:
        """In a forked child: leave the lock and its file to the parent.

        The connection is closed only when that matters. Another thread of the parent may have been
        inside SQLite, and a child that never uses a store must not hang on that thread's mutex.
        """
        if self._lock is not None:
            _inherited.append(self._lock)
