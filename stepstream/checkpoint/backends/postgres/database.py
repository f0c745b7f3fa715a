"""The PostgreSQL database: runs each transaction exactly once, though connections drop."""

import itertools
import math
import time
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property, partial
from typing import Generic, Self, TypeVar

from stepstream.checkpoint.backends.postgres import address, locks, schema
from stepstream.checkpoint.backends.postgres.appending import appending
from stepstream.checkpoint.backends.postgres.lease import Lease
from stepstream.checkpoint.backends.postgres.pools import PgPool, UsersPool
from stepstream.checkpoint.backends.postgres.receipts import was_committed
from stepstream.checkpoint.backends.postgres.sources import ConnectionSource, OwnConnection
from stepstream.checkpoint.backends.postgres.transaction import Outdated, PostgresTransaction
from stepstream.checkpoint.backends.postgres.wire import (
    Blocked,
    Dropped,
    ReadOnly,
    Refused,
    Statement,
    Wire,
)
from stepstream.checkpoint.commit.claimed_rows import ClaimedRows
from stepstream.checkpoint.commit.queue import Unavailable, Unreachable
from stepstream.checkpoint.sql.appends import Append
from stepstream.checkpoint.sql.database import Database, Transaction
from stepstream.checkpoint.sql.definitions import Table
from stepstream.checkpoint.sql.migration import upgrades_hint
from stepstream.checkpoint.sql.tables import TABLES
from stepstream.concurrency.workers import start_in_thread
from stepstream.errors import StoreError

T = TypeVar("T")

RETRY_SECONDS = 20.0
"""How long after the server last answered a transaction fails, however many attempts it made."""
_SHORTEST_TRY = 2.0  # psycopg has no shorter timeout for connecting
# A second of attempts, which is enough to get past a pool's bad connections.
_SHORT_RETRY_SECONDS = _SHORTEST_TRY + 1.0
_STALL_SECONDS = 2.0
_LONGEST_PAUSE = 0.5
_UNKNOWN_NAME_STATES = ("42703", "42P01")  # no such column, no such table
_receipts = itertools.count(1)


class PostgresDatabase(Database):
    """The store's tables in one schema of one database."""

    def __init__(self, source: ConnectionSource, name: str, identity: Hashable) -> None:
        self.name = name
        self.identity = identity
        self._source = source
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._lease = Lease(self._source, self)
        self._claimed = ClaimedRows()
        self._is_prepared = self._has_connected = self._has_seen_primary = False
        self._has_given_up = False
        """Whether the latest transaction ran out of time. Then the next is given little."""
        self._began: float | None = None
        """When the transaction in progress began, or began to have trouble."""
        self._wire: Wire | None = None

    @classmethod
    def at_url(cls, url: str) -> Self:
        parameters = address.parse(url)
        name = address.name_of(parameters)
        place = (parameters.get(option) for option in ("options", "service", "hostaddr"))
        return cls(OwnConnection(parameters), name, (name, *place))

    @classmethod
    def on_pool(cls, pool: PgPool) -> Self:
        return cls(UsersPool(pool), f"on the pool {pool.name!r}", pool)

    @cached_property
    def _tables(self) -> dict[str, Table]:
        """Every table by its name, since an insert has to name its columns' types."""
        added = [table for extension in self.extensions for table in extension.tables]
        return {table.name: table for table in (*TABLES, *added)}

    def start(self, serve: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        start_in_thread(serve)

    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        def stage(wire: Wire, receipt: int | None) -> tuple[T, Callable[[], None]]:
            sql = PostgresTransaction(wire, self._lease, self._claimed, self._tables, receipt)
            return work(sql), sql.commit

        return self._run(_Attempts(stage, write, self._lease, self._claimed))

    def append(self, appends: Sequence[Append]) -> bool:
        def stage(wire: Wire, receipt: int | None) -> tuple[bool, Callable[[], None]]:
            assert receipt is not None
            return True, partial(_send_append, wire, appending(append, self._lease.owner, receipt))

        append = appends[0]
        if len(appends) > 1 or (append.is_first and not self._lease.is_fresh):
            return False
        self._claimed.drop(appends)
        try:
            return self._run(_Attempts(stage, True, self._lease, self._claimed))
        except _Declined:
            return False

    def _run(self, attempts: "_Attempts[T]") -> T:
        try:
            result = self._persist(attempts)
        except Refused as error:
            hint = upgrades_hint(self.extensions) if error.state in _UNKNOWN_NAME_STATES else ""
            raise StoreError(f"The store {self.name} failed: {error}.{hint}") from None
        finally:
            self._began = self._wire = None
            if attempts.writes:
                self._lease.wake()
        self._has_given_up = False
        return result

    @property
    def is_stalled(self) -> bool:
        return self._has_given_up or time.monotonic() - self._last_active() > _STALL_SECONDS

    def close(self) -> None:
        lease = self._lease
        self._start_afresh()
        self._source.close()
        lease.end()

    def reset_after_fork(self) -> None:
        self._source.reset_after_fork()
        self._lease.disown()
        self._start_afresh()

    def _persist(self, attempts: "_Attempts[T]") -> T:
        """Make attempts until one succeeds, or until the server has been out of reach too long."""
        self._began = time.monotonic()
        trouble_began, pause = None, 0.0
        seconds = RETRY_SECONDS if self._has_connected else math.inf
        while True:
            try:
                return self._attempt(attempts, max(seconds, _SHORTEST_TRY))
            except Outdated:
                continue
            except (Dropped, Blocked) as error:
                trouble_began = trouble_began or self._last_active()
                self._began, self._wire = trouble_began, None
                seconds = trouble_began + self._retry_seconds(error) - time.monotonic() - pause
                if seconds < _SHORTEST_TRY:
                    self._has_given_up = self._has_connected
                    raise self._unavailable(error, attempts.is_in_doubt) from None
            time.sleep(pause)
            pause = min(2 * pause + 0.01, _LONGEST_PAUSE)

    def _last_active(self) -> float:
        """When the transaction in progress last got anywhere. With none in progress, now."""
        began, wire = self._began, self._wire
        if began is None:
            return time.monotonic()
        return max(began, wire.last_active) if wire else began

    def _retry_seconds(self, error: Dropped | Blocked) -> float:
        """How long to keep trying. An address that has never worked may simply be wrong."""
        if not self._has_connected:
            return 0.0
        if self._has_given_up or (isinstance(error, ReadOnly) and not self._has_seen_primary):
            return min(RETRY_SECONDS, _SHORT_RETRY_SECONDS)
        return RETRY_SECONDS

    def _attempt(self, attempts: "_Attempts[T]", seconds: float) -> T:
        with self._source.connection(seconds) as wire:
            self._wire, self._has_connected = wire, True
            if not wire.is_standby:
                self._has_seen_primary = True
            elif attempts.writes or self._has_seen_primary:  # its reads could miss our own writes
                wire.close()
                raise ReadOnly("it is a standby")
            try:
                if not self._is_prepared:
                    schema.prepare(wire, self.name, self.extensions)
                    self._is_prepared = True
                return attempts.make(wire)
            except Blocked:
                wire.roll_back()
                locks.evict_stalled(wire)
                raise

    def _unavailable(self, error: Dropped | Blocked, is_in_doubt: bool) -> Unavailable:
        doubt = " The last write may or may not have been stored." if is_in_doubt else ""
        if isinstance(error, Blocked):
            cause = "is locked by another transaction. Look for it in pg_stat_activity."
        elif isinstance(error, ReadOnly):
            cause = (
                f"reaches only a server that takes no writes: {error}. Give the primary's "
                "address. For a pool of several hosts, add target_session_attrs=read-write."
            )
        else:
            return Unreachable(
                f"The store {self.name} cannot be reached: {error}. "
                f"Check that the server is running, and its address, user and password.{doubt}"
            )
        return Unavailable(f"The store {self.name} {cause}{doubt}")


class _Declined(Exception):
    """An append was not stored, and is to be tried as a whole transaction."""


def _send_append(wire: Wire, statement: Statement) -> None:
    try:
        is_stored = bool(wire.exchange([statement]))
    except Blocked:
        raise
    except Refused:  # as it may be where the default isolation level is a stricter one
        is_stored = False
    if not is_stored:
        raise _Declined


class _Attempts(Generic[T]):
    """Tries one piece of work, but not again until the try before is known to have failed.

    `stage` is given the wire and, if the work `writes`, a receipt. It does all but commit, and
    gives its result and the function that commits.
    """

    def __init__(
        self,
        stage: Callable[[Wire, int | None], tuple[T, Callable[[], None]]],
        writes: bool,
        lease: Lease,
        claimed: ClaimedRows,
    ) -> None:
        self._stage = stage
        self.writes = writes
        self._lease = lease
        self._claimed = claimed
        self._doubt: tuple[int, T] | None = None

    @property
    def is_in_doubt(self) -> bool:
        return self._doubt is not None

    def make(self, wire: Wire) -> T:
        if self._doubt is not None:
            earlier, result = self._doubt
            if was_committed(wire, self._lease.owner, earlier):
                return result
            self._doubt = None
        receipt = None
        if self.writes:
            receipt = next(_receipts)
            self._lease.start(wire)
        try:
            result, commit = self._stage(wire, receipt)
            self._doubt = None if receipt is None else (receipt, result)
            commit()
        except BaseException as error:
            if self.writes:
                self._claimed.forget()
            if not isinstance(error, Dropped):
                self._doubt = None  # the server has answered
            raise
        return result
