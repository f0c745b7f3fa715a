"""One transaction. Statements whose rows nobody needs wait, and travel with the next one.

So a commit takes two round trips: one to lock and read its threads, and one to write.
"""

import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import sha256
from typing import Any

from stepstream.checkpoint.database import Row, Transaction
from stepstream.checkpoint.postgres.feed import read_page
from stepstream.checkpoint.postgres.lease import Lease
from stepstream.checkpoint.postgres.locks import BEGIN_WRITING, COMMIT, lock_threads
from stepstream.checkpoint.postgres.schema import TABLES
from stepstream.checkpoint.postgres.wire import Statement, Wire

_BEGIN_READING = (Statement("BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY"),)
_SIGN = (
    "INSERT INTO stepstream_receipts VALUES (?, ?) "
    "ON CONFLICT (owner) DO UPDATE SET number = excluded.number, time = now()"
)
_FIXED_COLUMNS = ("thread", "origin", "created")


class PostgresTransaction(Transaction):
    """A transaction on `wire`. One that writes has a `receipt`: see `was_committed`."""

    def __init__(self, wire: Wire, lease: Lease, receipt: int | None) -> None:
        self.owner = lease.owner
        self._wire = wire
        self._lease = lease
        self._receipt = receipt
        self._is_signed = receipt is None
        self._waiting = list(_BEGIN_READING if receipt is None else BEGIN_WRITING)
        self._alive: dict[str, bool] = {}
        self._renewed: float | None = None

    def run(self, statement: str, *parameters: Any) -> Sequence[Row]:
        statements, self._waiting = self._waiting, []
        return self._wire.exchange([*statements, Statement(statement, parameters)])

    def insert(
        self, table: str, columns: Sequence[str], rows: Sequence[Row], key: str = ""
    ) -> None:
        if table == "stepstream_threads":
            thread = columns.index("thread")
            rows = [(_key_of(row[thread]), *row) for row in rows]
            columns, key = ("key", *columns), key and "key"
        if rows:
            is_one = len(rows) == 1
            values = rows[0] if is_one else list(map(list, zip(*rows, strict=True)))
            self._waiting.append(Statement(_insertion(table, tuple(columns), is_one, key), values))

    def threads(self, columns: Sequence[str], threads: Sequence[str]) -> Sequence[Row]:
        keys = list(map(_key_of, threads))
        if self._receipt is not None:
            self._waiting.append(lock_threads(keys))  # before any write: see `feed`
            self._sign()
        selected = ", ".join(columns)
        return self.run(
            f"SELECT {selected} FROM stepstream_threads WHERE key = ANY(?::bytea[])", keys
        )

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
        if not self._lease.is_fresh:
            self._renewed = time.monotonic()

    def prepare_commit(self) -> None:
        """After this, `was_committed` can tell what became of the transaction."""
        if not self._is_signed:
            self._sign()
            statements, self._waiting = self._waiting, []
            self._wire.exchange(statements)

    def commit(self) -> None:
        # Last, so that the lease's row is never locked while this process might stall.
        renewal = [] if self._renewed is None else [self._lease.renewal]
        self._wire.exchange([*self._waiting, *renewal, COMMIT])
        if self._renewed is not None:
            self._lease.note_renewal(self._renewed)

    def _sign(self) -> None:
        self._waiting.append(Statement(_SIGN, (self.owner, self._receipt)))
        self._is_signed = True


def was_committed(wire: Wire, owner: str, receipt: int) -> bool:
    """Whether the owner's latest transaction, whose connection dropped, was committed.

    Each writes its number in the owner's row of receipts, and so holds that row's lock. Writing
    the row here waits for it to end. `pg_xact_status` would not do: after a crash or a failover,
    the server may have given the id of a lost transaction to another, which did commit.
    """
    peek = (
        "INSERT INTO stepstream_receipts AS old VALUES (?, 0) "
        "ON CONFLICT (owner) DO UPDATE SET number = old.number RETURNING number"
    )
    [(number,)] = wire.exchange([*BEGIN_WRITING, Statement(peek, [owner])])
    wire.roll_back()
    return bool(number == receipt)


def _key_of(thread: str) -> bytes:
    return sha256(thread.encode()).digest()


@lru_cache(maxsize=64)
def _insertion(table: str, columns: tuple[str, ...], is_one: bool, key: str) -> str:
    """A statement that takes one row's values, or else an array for each column."""
    types = [TABLES[table][name].split()[0] for name in columns]
    if is_one:
        rows = f"VALUES ({', '.join(f'?::{type}' for type in types)})"
    else:
        rows = f"SELECT * FROM unnest({', '.join(f'?::{type}[]' for type in types)})"
    statement = f"INSERT INTO {table} ({', '.join(columns)}) {rows}"
    if not key:
        return statement
    changing = (name for name in columns if name != key and name not in _FIXED_COLUMNS)
    return f"{statement} ON CONFLICT ({key}) DO UPDATE SET " + ", ".join(
        f"{name} = excluded.{name}" for name in changing
    )
