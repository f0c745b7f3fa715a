"""The PostgreSQL database: runs each transaction exactly once, though connections drop."""

import itertools
import time
from collections.abc import Callable, Hashable
from typing import Generic, Self, TypeVar

from stepstream.base.threads import start_in_thread
from stepstream.checkpoint.claimed import ClaimedRows
from stepstream.checkpoint.database import Database, Transaction
from stepstream.checkpoint.lane import Unavailable
from stepstream.checkpoint.postgres import address, locks, schema
from stepstream.checkpoint.postgres.lease import Lease
from stepstream.checkpoint.postgres.sources import OwnConnection, Pool, Source, UsersPool
from stepstream.checkpoint.postgres.transaction import Outdated, PostgresTransaction, was_committed
from stepstream.checkpoint.postgres.wire import Blocked, Dropped, Refused, Wire
from stepstream.errors import StoreError

T = TypeVar("T")

PATIENCE_SECONDS = 20.0
_LONGEST_PAUSE = 0.5
_receipts = itertools.count(1)


class PostgresDatabase(Database):
    """The store's tables in the current schema of one database."""

    def __init__(self, source: Source, name: str, identity: Hashable) -> None:
        self.name = name
        self.identity = identity
        self._source = source
        self._lease = Lease(source)
        self._claimed = ClaimedRows()
        self._is_prepared = False
        self._is_in_touch = False
        """Whether to wait for a server that cannot be reached. At first it may be a wrong URL."""

    @classmethod
    def at_url(cls, url: str) -> Self:
        parameters = address.parse(url)
        name = address.name_of(parameters)
        place = (parameters.get(option) for option in ("options", "service", "hostaddr"))
        return cls(OwnConnection(parameters), name, (name, *place))

    @classmethod
    def on_pool(cls, pool: Pool) -> Self:
        return cls(UsersPool(pool), f"on the pool {pool.name!r}", pool)

    def start(self, serve: Callable[[], None], fail: Callable[[BaseException], None]) -> None:
        start_in_thread(serve)

    def transact(self, work: Callable[[Transaction], T], write: bool) -> T:
        attempts = _Attempts(work, write, self._lease, self._claimed)
        deadline, pause = None, 0.0
        while True:
            try:
                return self._attempt(attempts)
            except Outdated:
                continue
            except (Dropped, Blocked) as error:
                deadline = deadline or time.monotonic() + PATIENCE_SECONDS
                if not self._is_in_touch or time.monotonic() > deadline:
                    self._is_in_touch = False  # so the jobs behind this one do not each wait
                    raise self._unavailable(error, attempts.is_in_doubt) from None
            except Refused as error:
                raise StoreError(f"The store {self.name} failed: {error}.") from None
            time.sleep(pause)
            pause = min(2 * pause + 0.01, _LONGEST_PAUSE)

    def close(self) -> None:
        lease, self._lease = self._lease, Lease(self._source)
        self._is_prepared = self._is_in_touch = False
        self._claimed.forget()
        self._source.close()
        lease.end()

    def _attempt(self, attempts: "_Attempts[T]") -> T:
        with self._source.lend() as wire:
            self._is_in_touch = True
            try:
                if not self._is_prepared:
                    schema.prepare(wire, self.name)
                    self._is_prepared = True
                return attempts.make(wire)
            except Blocked:
                wire.roll_back()
                locks.evict_stalled(wire)
                raise

    def _unavailable(self, error: Dropped | Blocked, is_in_doubt: bool) -> Unavailable:
        if isinstance(error, Blocked):
            cause = "is locked by another transaction. Look for it in pg_stat_activity."
        else:
            cause = (
                f"cannot be reached: {error}. "
                "Check that the server is running, and its address, user and password."
            )
        doubt = " The last write may or may not have been stored." if is_in_doubt else ""
        return Unavailable(f"The store {self.name} {cause}{doubt}")


class _Attempts(Generic[T]):
    """Tries one piece of work, but not again until the try before is known to have failed."""

    def __init__(
        self, work: Callable[[Transaction], T], write: bool, lease: Lease, claimed: ClaimedRows
    ) -> None:
        self._work = work
        self._write = write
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
        if self._write:
            receipt = next(_receipts)
            self._lease.keep(wire)
        transaction = PostgresTransaction(wire, self._lease, self._claimed, receipt)
        try:
            result = self._work(transaction)
            self._doubt = None if receipt is None else (receipt, result)
            transaction.commit()
        except BaseException as error:
            if self._write:
                self._claimed.forget()
            if not isinstance(error, Dropped):
                self._doubt = None  # the server has answered
            raise
        return result
