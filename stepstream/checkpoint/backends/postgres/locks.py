"""Keeps writers apart, with advisory locks that last until their transaction ends.

A writer that is frozen or cut off must not hold them for good. It loses them after
`_STALL_SECONDS`, which is about when it loses its lease.
"""

from collections.abc import Iterable
from contextlib import suppress
from hashlib import sha256

from stepstream.checkpoint.backends.postgres.wire import Refused, Statement, Wire

_SPACE = int.from_bytes(b"stps")  # the first key of each lock, apart from the application's
_THREAD_LOCKS = 1024  # threads share these, because a server has room for only a few thousand
_STALL_SECONDS = 10

WRITING_SETTINGS = (
    f"set_config('idle_in_transaction_session_timeout', '{_STALL_SECONDS}s', true), "
    "set_config('lock_timeout', '1s', true), "
    "CASE current_setting('synchronous_commit') "
    "WHEN 'off' THEN set_config('synchronous_commit', 'on', true) END"
)
"""What a transaction selects before it writes."""
BEGIN_WRITING = (
    # Each statement must see what was committed while the one before it waited for a lock.
    Statement("BEGIN ISOLATION LEVEL READ COMMITTED"),
    Statement(f"SELECT {WRITING_SETTINGS}", is_routine=True),
)
COMMIT = Statement("COMMIT")
LOCK_SCHEMA = Statement(f"SELECT pg_advisory_xact_lock({_SPACE}, {_THREAD_LOCKS}) IS NULL")

_LOCK_THREADS = f"SELECT count(pg_advisory_xact_lock({_SPACE}, id)) FROM unnest(?::int[]) AS id"
_LOCK_THREAD = f"SELECT pg_advisory_xact_lock({_SPACE}, ?::int) IS NULL"
_EVICT = f"""
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE datname = current_database() AND wait_event IN ('ClientRead', 'ClientWrite')
    AND state_change < clock_timestamp() - interval '{_STALL_SECONDS} s'
    AND pid IN (SELECT pid FROM pg_locks WHERE locktype = 'advisory' AND granted
        AND classid = {_SPACE} AND objsubid = 2)
"""


def key_of(thread: str) -> bytes:
    """The hash that is the key of a thread's row."""
    return sha256(thread.encode()).digest()


def lock_of(key: bytes) -> int:
    """The number of the lock for the thread with this hash."""
    return int.from_bytes(key[:2]) % _THREAD_LOCKS


def try_lock(number: str) -> str:
    """SQL that takes a thread's lock if it is free, and says whether it did."""
    return f"pg_try_advisory_xact_lock({_SPACE}, {number})"


def lock_threads(keys: Iterable[bytes]) -> Statement:
    """Locks the threads with these hashes. Every writer does so in one order, so none deadlock."""
    locks = set(map(lock_of, keys))
    if len(locks) == 1:
        return Statement(_LOCK_THREAD, [*locks], is_routine=True)
    return Statement(_LOCK_THREADS, [sorted(locks)])


def evict_stalled(wire: Wire) -> None:
    """Disconnect writers that stopped halfway through sending or reading a statement.

    The server does not count them as idle, so its own timeout never ends them.
    """
    with suppress(Refused):  # they belong to a role that this one may not signal
        wire.run(_EVICT)
