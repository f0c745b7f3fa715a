"""Shows other processes that this store is alive, with a row that expires by the server's clock.

The row is renewed from a thread and a connection of its own, so neither a busy node, a long
transaction nor an exhausted pool can starve it. A lease only says when a claim may be taken over.
What keeps a late writer out is the claim itself, which every commit checks.

A store that holds no thread, and nothing in an extension's tables, lets its lease expire, so that
it writes nothing while it is idle. The transaction that next claims something renews the lease, and
wakes the thread.
"""

import logging
import secrets
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

from stepstream.checkpoint.backends.postgres.locks import BEGIN_WRITING, COMMIT
from stepstream.checkpoint.backends.postgres.sources import ConnectionSource, OwnConnection
from stepstream.checkpoint.backends.postgres.wire import Dropped, Refused, Statement, Wire
from stepstream.checkpoint.sql.database import Database, Row

log = logging.getLogger("stepstream.store")

_LEASE_SECONDS = 10
_RENEW_SECONDS = 2.0
_SILENCE_SECONDS = 4.0  # leaves time to try a new connection before the lease runs out
_CLOSE_SECONDS = 2.0

_RENEW = (
    f"INSERT INTO stepstream_leases VALUES (?, clock_timestamp() + interval '{_LEASE_SECONDS} s') "
    "ON CONFLICT (owner) DO UPDATE SET expires = excluded.expires"
)
_SWEEP = (
    "DELETE FROM {0} WHERE owner IN (SELECT owner FROM {0} "
    "WHERE owner = ? OR {1} < now() - interval '1 day' FOR UPDATE SKIP LOCKED)"
)
_IMITATE = "SELECT set_config('role', ?, true), set_config('search_path', ?, true)"


class Lease:
    """The life of one owner, from a store's first write until it is closed.

    `database` says what the store holds, by its `claims` and its extensions' lease queries.
    """

    def __init__(self, source: ConnectionSource, database: Database) -> None:
        self.owner = secrets.token_hex(8)
        self.renewal = Statement(_RENEW, [self.owner])
        self._source = source
        self._database = database
        self._own = OwnConnection({})
        self._setup: list[Statement] = []
        self._renewed = float("-inf")
        self._is_failing = self._is_disowned = False
        self._wanted = threading.Event()
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the row is known to be there, with time to spare."""
        return time.monotonic() - self._renewed < _LEASE_SECONDS / 2

    def note_renewal(self, began: float) -> None:
        self._renewed = max(self._renewed, began)

    def start(self, wire: Wire) -> None:
        """Be ready to renew, as the role and in the schema that `wire` uses."""
        if self._thread is None:
            [setup] = wire.run("SELECT current_setting('role'), current_setting('search_path')")
            self._setup = [*BEGIN_WRITING, Statement(_IMITATE, setup)]
            self._thread = threading.Thread(
                target=self._serve, name="stepstream-lease", daemon=True
            )
            self._thread.start()

    def wake(self) -> None:
        """Renew for as long as the store holds anything. Call this after a commit, not before."""
        if not self._wanted.is_set():
            self._wanted.set()

    def end(self) -> None:
        """Give the lease up. If the database is out of reach, it is left to expire."""
        self._ended.set()
        self._wanted.set()
        if self._thread is not None:
            self._thread.join(_CLOSE_SECONDS)

    def disown(self) -> None:
        """In a forked child: leave the lease, and the session that renews it, to the parent."""
        self._is_disowned = True  # under gevent, its thread survives the fork
        self._own.reset_after_fork()

    def _serve(self) -> None:
        while self._wanted.wait() and not self._ended.wait(_RENEW_SECONDS):
            self._wanted.clear()  # first, so that a claim which the look below misses sets it again
            if self._renew_if_needed() or self._ended.is_set():
                self._wanted.set()
        leases = Statement(_SWEEP.format("stepstream_leases", "expires"), [self.owner])
        receipts = Statement(_SWEEP.format("stepstream_receipts", "time"), [self.owner])
        with suppress(Dropped, Refused):
            self._exchange(leases, receipts, COMMIT)
        self._own.close()

    def _renew_if_needed(self) -> bool:
        """Returns False once the store is known to hold nothing."""
        began = time.monotonic()
        try:
            if self._is_disowned or not self._is_needed():
                self._is_failing = False
                return False
            self._exchange(self.renewal, COMMIT)
        except (Dropped, Refused) as error:
            if not self._is_failing:
                log.warning(
                    "The store %s cannot renew its lease: %s. "
                    "Within %d s, other processes may take over its threads and runs.",
                    *(self._database.name, error, _LEASE_SECONDS),
                )
            self._is_failing = True
        else:
            if self._is_failing:
                log.warning("The store %s has renewed its lease again.", self._database.name)
            self._is_failing = False
            self.note_renewal(began)
        return True

    def _is_needed(self) -> bool:
        """Whether the store holds a thread, or is named in the rows of one of its extensions."""
        queries = [each.lease_query for each in self._database.extensions if each.lease_query]
        found = (self._exchange(Statement(query, [self.owner])) for query in queries)
        return bool(self._database.claims) or any(found)

    def _exchange(self, *statements: Statement) -> Sequence[Row]:
        """Run `statements` in a transaction, which is rolled back unless they commit it."""

        def attempt() -> Sequence[Row]:
            self._own.parameters = self._source.parameters
            with self._own.connection(_SILENCE_SECONDS) as wire:
                return wire.exchange([*self._setup, *statements])

        with suppress(Dropped):  # the first try may only find that the connection has dropped
            return attempt()
        return attempt()
