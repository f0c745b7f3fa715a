"""One connection to SQLite, which is closed for each fork.

SQLite keeps its own record of the locks that a process holds on each file. A child
inherits that record but not the locks, so even its new connections go unprotected: another process
takes itself for the last user and deletes the WAL, with the child's commits in it. Nor can the
child safely close what it inherited, since closing may write. So a fork waits for the transactions
in progress, and closes every connection to a file. Each side opens again when it next needs to.
"""

import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from stepstream.checkpoint.backends.sqlite import files, inheritance
from stepstream.checkpoint.backends.sqlite.wal import WalFile
from stepstream.concurrency.forking import on_fork, wait_for_imports

T = TypeVar("T")

# SQLite's own wait for a lock would hold up a fork, so it is short. See `retry_while_busy`.
_BUSY_SECONDS = 0.005
_FIRST_PAUSE, _LONGEST_PAUSE = 0.0005, 0.02


class Connection:
    """A connection to the file at `path`, or with None to a database in memory."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        self.lock = threading.Lock()
        """Hold this for any use of SQLite. A fork waits for it, and may close the connection."""
        self.sqlite: sqlite3.Connection | None = None
        self._wal: WalFile | None = None
        with _forks.lock:
            _forks.connections.add(self)

    def open(self, create: bool) -> sqlite3.Connection:
        """Connect. A missing file is made if `create` says so, and otherwise is an error."""
        where = ":memory:" if self.path is None else f"{self.path.as_uri()}?mode=rw"
        with _forks.files_lock:
            if self.path is not None:
                if create:
                    files.create_private(self.path)
                inheritance.take_locks(self.path)
            self.sqlite = sqlite3.connect(
                where,
                uri=True,
                timeout=_BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
            )
        # On macOS, a plain fsync leaves the data in the disk's cache.
        self.sqlite.execute("PRAGMA fullfsync = ON")
        self.sqlite.execute("PRAGMA synchronous = FULL")
        self.sqlite.execute("PRAGMA secure_delete = ON")
        return self.sqlite

    def join_wal(self) -> None:
        """Start to take turns. Call this once the file is in WAL mode."""
        assert self.sqlite is not None
        if self.path is None or not files.HAS_FCNTL:
            return
        self.sqlite.execute("PRAGMA schema_version").fetchall()  # the first read opens the WAL
        inheritance.check_wal(self.path)
        with suppress(FileNotFoundError):  # the file system does not support WAL mode
            self._wal = WalFile(self.path)

    def take_turn(self) -> None:
        """Keep our other connections from writing and checkpointing, or raise a busy error."""
        if self._wal is not None:
            self._wal.take_turn()

    def end_turn(self) -> None:
        if self._wal is not None:
            self._wal.end_turn()

    def make_room(self) -> None:
        """Grow the WAL ahead of the commits to come. Call this during a turn."""
        if self._wal is not None:
            self._wal.make_room()

    def disconnect(self) -> None:
        sqlite = self._detach()
        if sqlite is not None:
            with _forks.files_lock:
                sqlite.close()

    def _detach(self) -> sqlite3.Connection | None:
        sqlite, wal, self.sqlite, self._wal = self.sqlite, self._wal, None, None
        if wal is not None:
            wal.close()
        return sqlite

    # aiosqlite calls these two, in its thread.

    def executemany(self, sql: str, parameters: Iterable[Callable[[], None]]) -> None:
        """aiosqlite makes a thread hop of each call. This lets one call run many transactions."""
        for work in parameters:
            work()

    def close(self) -> None:
        with self.lock:
            self.disconnect()


def is_busy(error: BaseException) -> bool:
    """Whether `error` only says that another connection has a lock for now."""
    code = getattr(error, "sqlite_errorcode", 0)
    return code & 0xFF == sqlite3.SQLITE_BUSY or isinstance(error, BlockingIOError)


def retry_while_busy(seconds: float, attempt: Callable[[], T]) -> T:
    """Call `attempt` until it does not find the database busy, or `seconds` have passed."""
    deadline, pause = time.monotonic() + seconds, _FIRST_PAUSE
    while True:
        try:
            return attempt()
        except (sqlite3.Error, OSError) as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)


class _Forks:
    """Keeps all of the process's connections still while it forks."""

    def __init__(self) -> None:
        self.connections: weakref.WeakSet[Connection] = weakref.WeakSet()
        self._abandoned: list[sqlite3.Connection] = []
        self._make_locks()

    def _make_locks(self) -> None:
        self.lock = threading.RLock()
        """Keeps a fork apart from other forks, and from the making of connections."""
        self.files_lock = threading.Lock()
        """Lets one thread at a time open or close a file, as that can drop another's locks."""
        self._held = threading.local()

    def before(self) -> None:
        held = self._held.locks = list[Any]()
        self.lock.acquire()
        held.append(self.lock)
        for connection in list(self.connections):
            connection.lock.acquire()
            held.append(connection.lock)
            if connection.path is not None:  # one in memory is copied, and each side keeps its own
                connection.disconnect()

    def after_in_parent(self) -> None:
        for lock in vars(self._held).pop("locks", ()):
            lock.release()

    def after_in_child(self) -> None:
        self._make_locks()
        for connection in self.connections:
            connection.lock = threading.Lock()
            # One is still open if `before` was interrupted, or if the server never calls it.
            if connection.path is not None and connection.sqlite is not None:
                self._abandoned.append(connection.sqlite)
                connection._detach()


wait_for_imports()
_forks = _Forks()
on_fork(
    before=_forks.before,
    after_in_parent=_forks.after_in_parent,
    after_in_child=_forks.after_in_child,
)
