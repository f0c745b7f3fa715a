"""One transaction. Statements whose rows nobody needs wait, and travel with the next one.

So a commit takes two round trips: one to lock and read its threads, and one to write. If they are
threads that this store has claimed, it takes one, which checks the rows in place of reading them.
"""

import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

from stepstream.checkpoint.backends.postgres.feed import read_page
from stepstream.checkpoint.backends.postgres.lease import Lease
from stepstream.checkpoint.backends.postgres.locks import (
    BEGIN_WRITING,
    COMMIT,
    key_of,
    lock_threads,
)
from stepstream.checkpoint.backends.postgres.receipts import signing
from stepstream.checkpoint.backends.postgres.wire import ReadOnly, Refused, Statement, Wire
from stepstream.checkpoint.commit.claimed_rows import ClaimedRows
from stepstream.checkpoint.sql.database import WRITE_IN_READ, Routine, Row, Transaction
from stepstream.checkpoint.sql.definitions import Table
from stepstream.checkpoint.sql.queries import THREAD_COLUMNS, on_conflict
from stepstream.errors import StoreError

_BEGIN_READING = (Statement("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"),)
_SIGN = signing("VALUES (?, ?)")
_STAMP_COLUMNS = ("origin", "digest", "owner", "epoch", "floor", "metadata")
"""What another process can change in a claimed row. It sets metadata without taking the claim."""
# Plain SQL has no way to raise an error, but a cast can fail.
_CHECK = (
    "SELECT CASE WHEN count(*) <> ? THEN ('stepstream lost a claim: ' || count(*))::int END "
    "FROM stepstream_threads WHERE key = {} "
    f"AND concat_ws(' ', {', '.join(_STAMP_COLUMNS)}) = {{}}"
)

_stamp_of = itemgetter(*map(THREAD_COLUMNS.index, _STAMP_COLUMNS))


class Outdated(Exception):
    """A transaction failed while it relied on recalled rows. It should be tried without them."""


class PostgresTransaction(Transaction):
    """A transaction on `wire`. One that writes has a `receipt`: see `receipts`."""

    dialect = "postgres"

    def __init__(
        self,
        wire: Wire,
        lease: Lease,
        claimed: ClaimedRows,
        tables: Mapping[str, Table],
        receipt: int | None,
    ) -> None:
        self.owner = lease.owner
        self._wire = wire
        self._lease = lease
        self._claimed = claimed
        self._tables = tables
        self._receipt = receipt
        self._waiting = list(_BEGIN_READING if receipt is None else BEGIN_WRITING)
        self._is_signed = receipt is None
        self._is_unchecked = False
        self._alive: dict[str, bool] = {}
        self._needs_lease = self._has_reply = False

    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        return self._send(self._statement(statement, parameters))

    def defer(self, statement: str, *parameters: Any) -> None:
        self._waiting.append(self._statement(statement, parameters))

    def _statement(self, text: str, parameters: Sequence[Any]) -> Statement:
        self._claimed.heed(text)
        # Copying or removing a thread takes as long as the thread is large. Only a server that has
        # just answered is given that time, or one that stalled while idle would get it too.
        is_bulk = self._has_reply and not text.startswith("SELECT")
        return Statement(text, parameters, type(text) is Routine, is_bulk)

    def _send(self, *last: Statement) -> Sequence[Row]:
        statements, self._waiting = [*self._waiting, *last], []
        try:
            rows = self._wire.exchange(statements)
        except ReadOnly:
            if self._receipt is None:  # it began as READ ONLY, so no other server would do better
                raise Refused(WRITE_IN_READ) from None
            raise
        except Refused as error:
            if self._is_unchecked and type(error) is Refused:
                raise Outdated from error
            raise
        self._is_unchecked, self._has_reply = False, True
        return rows

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        if table == "stepstream_threads":
            self._claimed.note(rows, self.owner)
            rows = [(key_of(row[0]), *row) for row in rows]
            columns, key = ("key", *columns), key and "key"
        if table not in self._tables:
            raise StoreError(f"The store has no table {table}. Open it with its extension.")
        if rows:
            is_one = len(rows) == 1
            values = rows[0] if is_one else list(map(list, zip(*rows, strict=True)))
            self._waiting.append(
                Statement(
                    _insertion(self._tables[table], tuple(columns), is_one, key), values, is_one
                )
            )

    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        keys = list(map(key_of, threads))
        if self._receipt is not None:
            self._waiting.append(lock_threads(keys))  # before any write: see `feed`
            self._sign()
            rows = self._claimed.recall(threads)
            if rows is not None:
                stamps = [" ".join(map(str, _stamp_of(row))) for row in rows]
                self._waiting.append(_among(_CHECK, [len(set(keys))], keys, stamps))
                self._is_unchecked = True
                return rows
        selection = f"SELECT {', '.join(columns)} FROM stepstream_threads WHERE key = {{}}"
        return self._send(_among(selection, [], keys))

    def feed(
        self, columns: Sequence[str], after: str | None, rows: int, size: int
    ) -> Sequence[Row]:
        return read_page(self.run, columns, after, rows, size)

    def is_alive(self, owner: str) -> bool:
        if owner not in self._alive:
            check = (
                "SELECT 1 FROM stepstream_leases WHERE owner = ? AND expires > clock_timestamp()"
            )
            self._alive[owner] = bool(self.run(check, owner))
        return self._alive[owner]

    def stay_alive(self) -> None:
        self._needs_lease = True

    def commit(self) -> None:
        if self._receipt is None and not self._waiting:
            return  # it has only read, and is ended by whoever lent the connection
        self._sign()
        if self._needs_lease and not self._lease.is_fresh:
            began = time.monotonic()
            # Last, so that the lease's row is never locked while this process might stall.
            self._send(self._lease.renewal, COMMIT)
            self._lease.note_renewal(began)
        else:
            self._send(COMMIT)

    def _sign(self) -> None:
        if not self._is_signed:
            self._waiting.append(Statement(_SIGN, (self.owner, self._receipt), is_routine=True))
            self._is_signed = True


def _among(text: str, first: list[Any], *choices: list[Any]) -> Statement:
    """A statement whose `= {}`s take keys, and then stamps. One of each needs no arrays."""
    if len(choices[0]) == 1:
        return Statement(text.replace("{}", "?"), [*first, *(only for [only] in choices)], True)
    types = ("bytea", "text")
    return Statement(text.format(*(f"ANY(?::{name}[])" for name in types)), [*first, *choices])


@lru_cache(maxsize=64)
def _insertion(table: Table, columns: tuple[str, ...], is_one: bool, key: str) -> str:
    """A statement that takes one row's values, or else an array for each column."""
    types = [table.column(name).type.postgres.partition(" COLLATE")[0] for name in columns]
    if is_one:
        rows = f"VALUES ({', '.join(f'?::{type}' for type in types)})"
    else:
        rows = f"SELECT * FROM unnest({', '.join(f'?::{type}[]' for type in types)})"
    return f"INSERT INTO {table.name} ({', '.join(columns)}) {rows}{on_conflict(key, columns)}"
