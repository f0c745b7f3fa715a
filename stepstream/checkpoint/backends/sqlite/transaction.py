"""The statements of a transaction on SQLite."""

import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import lru_cache
from itertools import chain
from typing import Any

from msgspec import json

from stepstream.checkpoint.backends.sqlite import appending
from stepstream.checkpoint.backends.sqlite.owners import Owner
from stepstream.checkpoint.commit.claimed_rows import ClaimedRows
from stepstream.checkpoint.sql.appends import Append
from stepstream.checkpoint.sql.database import WRITE_IN_READ, Row, Transaction
from stepstream.checkpoint.sql.queries import on_conflict

_ROWS_PER_STATEMENT = 512
_MANY_ROWS = 8
_TIME_COLUMNS = ("created", "updated")


class SqliteTransaction(Transaction):
    """Stands for each transaction of one connection in turn. The database begins and ends them."""

    dialect = "sqlite"

    def __init__(self, sqlite: sqlite3.Connection, owner: Owner) -> None:
        self.owner = owner.name
        self.claimed = ClaimedRows()
        self.may_write = False
        """Whether the transaction in progress may write. The database sets this for each."""
        self._sqlite = sqlite
        self._owner = owner
        self._version: Sequence[Row] = ()
        self._has_view = False
        self._libraries: dict[str, bool] = {}

    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        self.claimed.heed(statement)
        if self.may_write or statement.startswith("SELECT"):
            return self._sqlite.execute(statement, parameters).fetchall()
        return self._run_read_only(statement, parameters)

    def _run_read_only(self, statement: str, parameters: Sequence[Any]) -> Sequence[Row]:
        """Run a statement that SQLite is to refuse if it writes.

        The pragma makes SQLite compile every statement anew, so it is not set for whole
        transactions. A SELECT cannot write, and does without it.
        """
        self._sqlite.execute("PRAGMA query_only = ON")
        try:
            return self._sqlite.execute(statement, parameters).fetchall()
        except sqlite3.OperationalError as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_READONLY:
                raise sqlite3.OperationalError(WRITE_IN_READ) from None
            raise
        finally:
            self._sqlite.execute("PRAGMA query_only = OFF")

    def load_library(self, path: str) -> bool:
        if path not in self._libraries:
            self._libraries[path] = False
            # Many builds of Python leave these methods out.
            with suppress(AttributeError, sqlite3.OperationalError):
                self._sqlite.enable_load_extension(True)
                try:
                    self._sqlite.load_extension(path)
                    self._libraries[path] = True
                finally:
                    self._sqlite.enable_load_extension(False)
        return self._libraries[path]

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        if rows and not self.may_write:
            raise sqlite3.OperationalError(WRITE_IN_READ)
        if table == "stepstream_threads":
            self.claimed.note(rows, self.owner)
        # Many rows to a statement, because each statement has to win the GIL back from the loop.
        for start in range(0, len(rows), _ROWS_PER_STATEMENT):
            chunk = rows[start : start + _ROWS_PER_STATEMENT]
            statement = _insert_statement(table, tuple(columns), len(chunk), key)
            self._sqlite.execute(statement, list(chain.from_iterable(chunk)))

    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        claimed = self.claimed.recall(threads)
        if claimed is not None:
            # This changes whenever another connection has committed.
            version = self._sqlite.execute("PRAGMA data_version").fetchall()
            if version == self._version:
                return claimed
            self._version = version
            self.claimed.forget()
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
        with closing(self._sqlite.execute(statement, (int(after or 0), rows))) as found:
            for row in found:
                page.append(row)
                body = row[-1]
                size -= len(body) if type(body) is bytes else 0  # a damaged one may be of any type
                if size < 0:
                    break
        return page

    def append(self, appends: Sequence[Append]) -> None:
        """Between transactions: see `appending.append`."""
        if not self._has_view:
            appending.create_view(self._sqlite, self.owner)
            self._has_view = True
        self.claimed.drop(appends)
        appending.append(self._sqlite, appends)

    def is_alive(self, owner: str) -> bool:
        return self._owner.is_alive(owner)

    def stay_alive(self) -> None:
        self._owner.stay_alive()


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
