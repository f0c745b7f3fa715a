"""The SQLite database: one file in WAL mode, on a connection and a thread that aiosqlite owns."""

import os
import secrets
import shlex
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import json

from stepstream.base.threads import bridge
from stepstream.checkpoint import schema
from stepstream.checkpoint.claimed import ClaimedRows
from stepstream.checkpoint.database import Database, Row, Transaction
from stepstream.checkpoint.records import FORMAT
from stepstream.checkpoint.tables import on_conflict
from stepstream.errors import StoreError

if TYPE_CHECKING:
    import aiosqlite

T = TypeVar("T")

MEMORY = ":memory:"
_APPLICATION_ID = int.from_bytes(b"stps")
_BUSY_SECONDS = 30.0
_ROWS_PER_STATEMENT = 512
_MANY_ROWS = 8
_SHORT_WAL, _LONG_WAL = 100, 2000  # pages
_WIDE_SECONDS = 1.0
_TIME_COLUMNS = ("created", "updated")


class _Connection(sqlite3.Connection):
    """aiosqlite makes a thread hop of each call. This lets one call run many transactions."""

    def executemany(self, sql: str, parameters: Any, /) -> sqlite3.Cursor:
        for work in parameters:
            work(self)
        return self.cursor()


class SqliteDatabase(Database, Transaction):
    """A SQLite file, or a private database in memory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "\0" in os.fspath(path):
            raise StoreError(f"A store's path cannot hold a NUL character, as {path!r} does.")
        self._path = None if path == MEMORY else Path(path).expanduser().resolve()
        self.name = os.fspath(path)
        self.identity = self._path or object()
        self.owner = secrets.token_hex(8)
        self._client: aiosqlite.Connection | None = None
        self._connection: sqlite3.Connection
        self._lock: sqlite3.Connection | None = None
        self._is_gone = False
        self._wal_pages = _SHORT_WAL
        self._wide_until = 0.0
        self._claimed = ClaimedRows()
        self._version: Sequence[Row] = ()

    def start(self, serve: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        # From the bridge, whatever loop the caller is on: aiosqlite needs asyncio, and its thread
        # is a daemon only if the thread that makes it is one.
        bridge.submit(self._serve(serve, fail))

    async def _serve(
        self, serve: Callable[[], None], fail: Callable[[BaseException], None]
    ) -> None:
        try:
            client = self._client = self._client or await self._connect()
        except Exception as error:
            fail(self._explain(error))
        else:
            await client.executemany("", [lambda _: serve()])

    async def _connect(self) -> "aiosqlite.Connection":
        import aiosqlite

        if self._is_gone:
            raise StoreError("This in-memory store was closed, and its threads went with it.")
        if self._path is not None and self._path.is_dir():
            raise StoreError(f"The store {self.name} is a folder. Name a file, such as runs.db.")
        if self._path is not None and not self._path.parent.is_dir():
            raise StoreError(
                f"The store {self.name} is in a folder that does not exist. Create it."
            )
        if self._path is not None and os.path.exists(f"{self._path}-wal"):
            self._refuse_if_foreign(self._path)
        client = await aiosqlite.connect(
            self._path or MEMORY, factory=_Connection, isolation_level=None, timeout=_BUSY_SECONDS
        )
        try:
            await client.executemany("", [self._prepare])
        except BaseException:
            await client.close()
            raise
        return client

    def _refuse_if_foreign(self, path: Path) -> None:
        """Look without opening the WAL, which closing a connection would fold into the file."""
        uri = f"{path.as_uri()}?immutable=1"
        with suppress(sqlite3.Error), closing(sqlite3.connect(uri, uri=True)) as probe:
            [(application,)] = probe.execute("PRAGMA application_id")
            [(pages,)] = probe.execute("PRAGMA page_count")
            if pages and application != _APPLICATION_ID:  # ours has its id before it has a WAL
                raise self._foreign()

    def _foreign(self) -> StoreError:
        return StoreError(f"{self.name} is another program's database. Name a new file.")

    def _prepare(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        found = self.transact(lambda _: self._format(), write=False)
        try:
            if found != FORMAT:
                self.transact(lambda _: self._create_or_upgrade(), write=True)
        except StoreError as error:
            if found and error.__cause__ is not None:
                raise self._not_upgraded(found, error.__cause__) from error.__cause__
            raise
        deadline = time.monotonic() + _BUSY_SECONDS
        while True:
            try:
                self.run("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:  # this pragma ignores the busy timeout
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self.run("PRAGMA synchronous = FULL")
        self.run("PRAGMA secure_delete = ON")
        self._size_wal(_SHORT_WAL)

    def _size_wal(self, pages: int) -> None:
        """A short WAL is soon overwritten in place, which is cheaper to sync than an append.

        But wide commits would fill it each time, and write every page twice. They get a long one.
        """
        self.run(f"PRAGMA wal_autocheckpoint = {pages}")
        self.run(f"PRAGMA journal_size_limit = {pages * 5 * 1024}")
        self._wal_pages = pages

    def _format(self) -> int:
        """The store's format, or 0 if it has no tables yet. Refuses one that is not ours."""
        [(application,)] = self.run("PRAGMA application_id")
        [(version,)] = self.run("PRAGMA user_version")
        if application == _APPLICATION_ID and version > FORMAT:
            raise StoreError(schema.too_new(self.name, version))
        if application == _APPLICATION_ID and version > 0:
            return int(version)
        if application or version or self.run("SELECT 1 FROM sqlite_master LIMIT 1"):
            raise self._foreign()
        return 0

    def _create_or_upgrade(self) -> None:
        found = self._format()  # again, because another process may have come first
        if not found:
            for statement in schema.creation("sqlite"):
                self.run(statement)
            self.run("INSERT INTO stepstream_settings VALUES ('id', ?)", secrets.token_hex(8))
            self.run(f"PRAGMA application_id = {_APPLICATION_ID}")
        else:
            for statement in schema.upgrade("sqlite", found):
                self.run(statement)
        self.run(f"PRAGMA user_version = {FORMAT}")

    def _not_upgraded(self, found: int, cause: BaseException) -> StoreError:
        remedy = (
            "As a user who may write to the file and its folder, run: "
            f"stepstream upgrade --store {shlex.quote(str(self._path))}"
        )
        return StoreError(schema.not_upgraded(self.name, found, cause, remedy))

    def _explain(self, error: Exception) -> Exception:
        if not isinstance(error, sqlite3.Error | OSError):
            return error
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_NOTADB:
            return StoreError(f"{self.name} is not a stepstream store. Name a new file.")
        return StoreError(f"The store {self.name} failed: {error}.")

    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        connection = self._connection
        try:
            connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
            try:
                result = work(self)
                connection.execute("COMMIT")
            except BaseException:
                self._claimed.forget()
                with suppress(sqlite3.Error):
                    connection.rollback()
                raise
        except (sqlite3.Error, OSError) as error:
            if "decode to UTF-8" in str(error) and connection.text_factory is str:
                # Read damaged text as it is, so that a digest can tell which record it is in.
                connection.text_factory = partial(str, errors="replace")
                return self.transact(work, write)
            raise self._explain(error) from error
        return result

    def scrub(self) -> None:
        with suppress(sqlite3.Error):
            self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        client, lock, self._client, self._lock = self._client, self._lock, None, None
        self._is_gone = self._path is None
        self._version = ()  # each connection counts for itself
        owner, self.owner = self.owner, secrets.token_hex(8)
        if client is not None:
            self._connection.close()
            bridge.submit(client.close())
        if lock is not None:
            lock.close()
            self._lock_path(owner).unlink(missing_ok=True)

    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        self._claimed.heed(statement)
        return self._connection.execute(statement, parameters).fetchall()

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        if table == "stepstream_threads":
            self._claimed.note(rows, self.owner)
        now = time.monotonic()
        if len(rows) >= 4 * _MANY_ROWS:
            self._wide_until = now + _WIDE_SECONDS
        if (pages := _LONG_WAL if now < self._wide_until else _SHORT_WAL) != self._wal_pages:
            self._size_wal(pages)
        # Many rows to a statement, because each statement has to win the GIL back from the loop.
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            chunk = rows[start : start + _ROWS_PER_STATEMENT]
            statement = _insert_statement(table, tuple(columns), len(chunk), key)
            self._connection.execute(statement, list(chain.from_iterable(chunk)))

    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        if (claimed := self._claimed.recall(threads)) is not None:
            # This changes whenever another connection has committed.
            version = self._connection.execute("PRAGMA data_version").fetchall()
            if version == self._version:
                return claimed
            self._version = version
            self._claimed.forget()
        rows = self.run(_threads_query(tuple(columns), len(threads)), *threads)
        return rows if len(threads) < _MANY_ROWS else _decode_rows(rows[0][0])

    def feed(
        self, columns: Sequence[str], after: str | None, rows: int, size: int
    ) -> Sequence[Row]:
        # With one writer at a time, the order of `seq` is the order of commits.
        statement = (
            f"SELECT CAST(seq AS TEXT), {','.join(columns)} FROM stepstream_log "
            "WHERE seq > ? ORDER BY seq LIMIT ?"
        )
        page = []
        with closing(self._connection.execute(statement, (int(after or 0), rows))) as found:
            for row in found:
                page.append(row)
                if (size := size - (len(row[-1]) if type(row[-1]) is bytes else 0)) < 0:
                    break
        return page

    def _lock_path(self, owner: str) -> Path:
        return Path(f"{self._path}-owner-{owner}")

    def is_alive(self, owner: str) -> bool:
        # The lock is SQLite's own, on an empty file. It works on every platform and within one
        # process, a forked child does not inherit it, and many readers can test it at once.
        if not owner.isalnum():
            return False
        try:
            uri = f"{self._lock_path(owner).absolute().as_uri()}?mode=ro"
            with closing(sqlite3.connect(uri, uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error as error:
            return error.sqlite_errorcode == sqlite3.SQLITE_BUSY
        return False

    def stay_alive(self) -> None:
        if self._lock is not None or self._path is None:
            return
        # This runs in a writing transaction, so no other store is between making and locking.
        prefix = f"{self._path.name}-owner-"
        for name in os.listdir(self._path.parent):
            owner = name.removeprefix(prefix)
            if owner != name and len(owner) == len(self.owner) and not self.is_alive(owner):
                self._path.with_name(name).unlink(missing_ok=True)
        lock = sqlite3.connect(self._lock_path(self.owner), check_same_thread=False)
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
        self._lock = lock


_decode_rows = json.Decoder(list[list[Any]]).decode


@lru_cache(maxsize=256)
def _threads_query(columns: tuple[str, ...], count: int) -> str:
    found = f"FROM stepstream_threads WHERE thread IN ({','.join('?' * count)})"
    if count < _MANY_ROWS:
        return f"SELECT {','.join(columns)} {found}"
    # As one row, because each row has to win the GIL back. `quote` keeps a float's digits.
    cells = (f"json(quote({name}))" if name in _TIME_COLUMNS else name for name in columns)
    return f"SELECT json_group_array(json_array({','.join(cells)})) {found}"


@lru_cache(maxsize=256)
def _insert_statement(table: str, columns: tuple[str, ...], rows: int, key: str) -> str:
    values = ",".join([f"({','.join('?' * len(columns))})"] * rows)
    return f"INSERT INTO {table} ({','.join(columns)}) VALUES {values}{on_conflict(key, columns)}"
