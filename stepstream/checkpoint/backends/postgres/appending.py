"""The one statement that stores an `Append`, and is a transaction by itself.

It does what a writing transaction does in eight, in the same order: the settings, the thread's
lock, the rows, and the receipt. It waits for no thread's lock. If another writer has that, or the
thread's row is not as expected, it changes nothing and gives no row.
"""

from stepstream.checkpoint.backends.postgres import locks, receipts
from stepstream.checkpoint.backends.postgres.wire import Statement
from stepstream.checkpoint.sql.appends import Append, insertion, row_creation, row_update
from stepstream.checkpoint.sql.queries import LOG_COLUMNS

_TYPES = {
    "position": "bigint", "time": "float8", "body": "bytea", "epoch": "bigint", "is_first": "int",
    "is_last": "int", "cost": "bigint", "key": "bytea", "lock": "int", "receipt": "bigint",
}  # fmt: skip
_PARAMETERS = (*Append._fields, "owner", "key", "lock", "receipt")
_NEW = {name: f"${at}::{_TYPES.get(name, 'text')}" for at, name in enumerate(_PARAMETERS, 1)}


def _text(change: str) -> str:
    guard = f"SELECT {locks.WRITING_SETTINGS}, {locks.try_lock(_NEW['lock'])} AS is_locked"
    record = insertion("stepstream_log", {name: _NEW[name] for name in LOG_COLUMNS})
    receipt = receipts.signing(f"SELECT {_NEW['owner']}, {_NEW['receipt']} FROM changed")
    return (
        f"WITH guard AS MATERIALIZED ({guard}), changed AS ({change} RETURNING 1), "
        f"signed AS ({receipt}) {record} FROM changed RETURNING 1"
    )


_IS_LOCKED = "(SELECT is_locked FROM guard)"
_UPDATE = _text(row_update(_NEW, f"{_IS_LOCKED} AND key = {_NEW['key']}"))
_CREATE = _text(
    insertion("stepstream_threads", {"key": _NEW["key"]} | row_creation(_NEW))
    + f" WHERE {_IS_LOCKED} ON CONFLICT DO NOTHING"
)


def appending(append: Append, owner: str, receipt: int) -> Statement:
    """The statement that stores `append` for the store `owner`."""
    key = locks.key_of(append.thread)
    parameters = (*append, owner, key, locks.lock_of(key), receipt)
    return Statement(_UPDATE if append.previous else _CREATE, parameters, is_routine=True)
