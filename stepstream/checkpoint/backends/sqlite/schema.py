"""Checks that SQLite and a file can serve as a store, and creates or upgrades the tables."""

import secrets
import shlex
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from pathlib import Path

from stepstream.checkpoint.backends.sqlite import files
from stepstream.checkpoint.backends.sqlite.connection import Connection, is_busy
from stepstream.checkpoint.format.records import FORMAT
from stepstream.checkpoint.sql.definitions import TableSet
from stepstream.checkpoint.sql.migration import READ_REGISTRATIONS, Migration, too_new
from stepstream.errors import StoreError

_OLDEST_SQLITE = (3, 32)  # for statements with more than 999 parameters
_MOST_WAL_BYTES = 10 * 1024 * 1024  # or one large commit would leave the WAL large
_APPLICATION_ID = int.from_bytes(b"stps")
_DENIED_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_PERM, sqlite3.SQLITE_CANTOPEN)


def connect(
    connection: Connection, name: str, extensions: Sequence[TableSet]
) -> sqlite3.Connection:
    """Open `connection`, and make its database fit for a store. Many may do this at once."""
    path = connection.path
    _check_version()
    if path is not None:
        _check_place(path, name)
    sqlite = connection.open(create=True)
    sqlite.execute("SELECT json('0')").fetchall()  # optional before 3.38, and needed under load
    if not _format(sqlite, name):
        sqlite.execute("PRAGMA auto_vacuum = INCREMENTAL")  # later, only a VACUUM can set this
        _change(connection, sqlite, lambda: _create(sqlite, name, extensions))
    sqlite.execute("PRAGMA journal_mode = WAL").fetchall()
    connection.join_wal()
    sqlite.execute(f"PRAGMA journal_size_limit = {_MOST_WAL_BYTES}").fetchall()
    migration = _migration(sqlite, name, extensions)
    if migration.is_needed:
        try:
            _change(connection, sqlite, lambda: _upgrade(sqlite, name, extensions))
        except sqlite3.Error as error:
            if is_busy(error):
                raise
            if getattr(error, "sqlite_errorcode", 0) & 0xFF not in _DENIED_CODES:
                raise StoreError(migration.failure(error)) from error
            who = "As a user who may write to the file and its folder"
            raise StoreError(migration.denial(error, who, shlex.quote(str(path)))) from error
    if path is not None:
        for suffix in ("wal", "shm"):
            files.match_store(path, files.beside(path, suffix))
    return sqlite


def _check_version() -> None:
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        oldest, found = (
            ".".join(map(str, version)) for version in (_OLDEST_SQLITE, sqlite3.sqlite_version_info)
        )
        raise StoreError(
            f"A SQLite store needs SQLite {oldest} or later, and this Python has {found}. "
            "Use a Python with a newer one, or a PostgreSQL store."
        )


def _check_place(path: Path, name: str) -> None:
    if path.is_dir():
        raise StoreError(f"The store {name} is a folder. Name a file, such as runs.db.")
    if not path.parent.is_dir():
        raise StoreError(f"The store {name} is in a folder that does not exist. Create it.")
    if files.beside(path, "wal").exists():
        # Look without opening the WAL, which closing a connection would fold into the file.
        uri = f"{path.as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as probe:
            [(application,)] = probe.execute("PRAGMA application_id")
            [(pages,)] = probe.execute("PRAGMA page_count")
            if pages and application != _APPLICATION_ID:  # ours has its id before it has a WAL
                raise _foreign(name)


def _foreign(name: str) -> StoreError:
    return StoreError(f"{name} is another program's database. Name a new file.")


def _format(sqlite: sqlite3.Connection, name: str) -> int:
    """The store's format, or 0 if it has no tables yet. Refuses one that is not ours."""
    [(application, version, has_tables)] = sqlite.execute(  # one statement, so one snapshot
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    )
    if application == _APPLICATION_ID and version > FORMAT:
        raise StoreError(too_new(name, version))
    if application == _APPLICATION_ID and version > 0:
        return int(version)
    if application or version or has_tables:
        raise _foreign(name)
    return 0


def _change(connection: Connection, sqlite: sqlite3.Connection, change: Callable[[], None]) -> None:
    """Make `change` in a transaction. On an error the caller disconnects, which undoes it all."""
    connection.take_turn()
    sqlite.execute("BEGIN IMMEDIATE")
    change()
    sqlite.execute("COMMIT")
    connection.end_turn()


def _create(sqlite: sqlite3.Connection, name: str, extensions: Sequence[TableSet]) -> None:
    if not _format(sqlite, name):  # again, because another process may have come first
        for statement in Migration(name, extensions).statements("sqlite"):
            sqlite.execute(statement)
        sqlite.execute("INSERT INTO stepstream_settings VALUES ('id', ?)", [secrets.token_hex(8)])
        sqlite.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        sqlite.execute(f"PRAGMA user_version = {FORMAT}")


def _migration(sqlite: sqlite3.Connection, name: str, extensions: Sequence[TableSet]) -> Migration:
    return Migration(
        name, extensions, _format(sqlite, name), sqlite.execute(READ_REGISTRATIONS).fetchall()
    )


def _upgrade(sqlite: sqlite3.Connection, name: str, extensions: Sequence[TableSet]) -> None:
    # Worked out again, because another process may have come first.
    for statement in _migration(sqlite, name, extensions).statements("sqlite"):
        sqlite.execute(statement)
    sqlite.execute(f"PRAGMA user_version = {FORMAT}")
