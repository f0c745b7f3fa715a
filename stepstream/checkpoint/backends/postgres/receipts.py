"""Tells whether a transaction was committed, after its connection has dropped.

Each transaction that writes puts its number in its owner's row of receipts, and so holds that row's
lock. `pg_xact_status` would not do: after a crash or a failover, the server may have given a lost
transaction's id to another.
"""

from stepstream.checkpoint.backends.postgres.locks import BEGIN_WRITING, COMMIT
from stepstream.checkpoint.backends.postgres.wire import Statement, Wire

_GIVE_UP = (
    "INSERT INTO stepstream_receipts AS old VALUES (?, ?) ON CONFLICT (owner) DO UPDATE "
    "SET number = CASE WHEN old.number = -excluded.number THEN old.number ELSE excluded.number END "
    "RETURNING number"
)


def signing(row: str) -> str:
    """The statement that writes a receipt. `row` is the SQL that gives its owner and number."""
    # A transaction that was given up for lost, and yet arrives, breaks the column's NOT NULL.
    return (
        f"INSERT INTO stepstream_receipts AS old (owner, number) {row} ON CONFLICT (owner) "
        "DO UPDATE SET time = now(), "
        "number = CASE WHEN abs(old.number) < excluded.number THEN excluded.number END"
    )


def was_committed(wire: Wire, owner: str, receipt: int) -> bool:
    """Whether the owner's latest transaction, whose connection dropped, was committed.

    Writing the owner's row here waits for that transaction to end. If it did not commit, the row
    gets the number's negative, and then it never can, though it may still be on its way.
    """
    [(number,)] = wire.exchange([*BEGIN_WRITING, Statement(_GIVE_UP, [owner, -receipt])])
    wire.exchange([COMMIT])
    return bool(number == receipt)
