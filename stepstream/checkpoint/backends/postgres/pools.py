"""Borrows connections from a psycopg pool of the user's, blocking or async.

psycopg_pool has no public way to learn a pool's event loop, to tell whether it came through a fork,
or to make a connection as it would. This is the one module that uses its private names.
"""

import asyncio
import math
import threading
from collections.abc import Coroutine, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakSet

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed

from stepstream.checkpoint.backends.postgres.address import ConnectionParameters
from stepstream.checkpoint.backends.postgres.sources import (
    CONNECT_SECONDS,
    ConnectionSource,
    OwnConnection,
)
from stepstream.checkpoint.backends.postgres.wire import Dropped, Wire, summary
from stepstream.checkpoint.commit.queue import Unavailable
from stepstream.concurrency.forking import inherited_descriptor
from stepstream.concurrency.workers import bridge, start_in_thread

T = TypeVar("T")
PgPool = ConnectionPool[Any] | AsyncConnectionPool[Any]

_CHECK_SECONDS = 0.5  # for a pool's check of a connection that it found at the last moment
_inherited_pools: WeakSet[PgPool] = WeakSet()


class UsersPool(ConnectionSource):
    """Borrows a connection for each transaction, and gives it back as it was.

    A pool that was open at a fork is of no use to the child: its connections are the parent's
    sessions, and its workers are gone. There the store makes one connection as the pool would.
    """

    def __init__(self, pool: PgPool) -> None:
        self.parameters = {}
        self._pool = pool
        self._loop: asyncio.AbstractEventLoop | None = None
        self._wires: WeakKeyDictionary[psycopg.BaseConnection[Any], Wire] = WeakKeyDictionary()
        self._borrowed: Wire | None = None
        self._substitute = _Substitute(pool, self) if _is_inherited(pool) else None

    def connection(self, seconds: float = math.inf) -> AbstractContextManager[Wire]:
        return (
            self._substitute.connection(seconds) if self._substitute else self._from_pool(seconds)
        )

    def close(self) -> None:
        if self._substitute is not None:
            self._substitute.close()

    def reset_after_fork(self) -> None:
        if self._borrowed is not None:
            self._borrowed.disown()
            self._borrowed = None
        if self._substitute is not None:
            self._substitute.reset_after_fork()
        elif not self._pool.closed:  # one that each child opens for itself is the child's own
            _inherited_pools.add(self._pool)
            self._substitute = _Substitute(self._pool, self)

    @contextmanager
    def _from_pool(self, seconds: float) -> Iterator[Wire]:
        connection = self._borrow(min(seconds, CONNECT_SECONDS))
        try:
            wire = self._borrowed = self._wires.get(connection) or self._adopt(connection)
            wire.limit_silence(seconds)
            try:
                yield wire
            finally:
                wire.roll_back()
        finally:
            self._borrowed = None
            self._give_back(connection)

    def _borrow(self, seconds: float) -> Any:
        pool = self._pool
        if not pool.closed:
            try:
                if pool._check is not None:
                    return self._borrow_checked(seconds)
                return self._finish(pool.getconn(seconds))
            except PoolClosed:
                pass
            except psycopg.Error as error:
                raise Dropped(summary(error)) from None
        raise Unavailable(
            f"The store's pool {pool.name!r} is not open. Keep it open while the store is."
        )

    def _borrow_checked(self, seconds: float) -> Any:
        """Borrow in another thread, as a pool's `check` waits for a stalled server for ever."""
        borrowing: Future[Any] = Future()

        def borrow() -> None:
            try:
                borrowing.set_result(self._finish(self._pool.getconn(seconds)))
            except Exception as error:
                borrowing.set_exception(error)

        def give_back_unused(_: object) -> None:
            if borrowing.exception() is None:
                start_in_thread(lambda: self._give_back(borrowing.result()))

        start_in_thread(borrow)
        if not wait([borrowing], seconds).done:
            if self._loop is not None:  # a node may be blocking it, which is no fault of the server
                _await_on(self._loop, asyncio.sleep(0))
            if not wait([borrowing], _CHECK_SECONDS).done:
                borrowing.add_done_callback(give_back_unused)
                raise Dropped("the server did not answer the pool's check of a connection")
        return borrowing.result()

    def _give_back(self, connection: Any) -> None:
        with suppress(Unavailable):  # the pool's loop is gone, but the work is done
            self._finish(self._pool.putconn(connection))

    def _adopt(self, connection: psycopg.BaseConnection[Any]) -> Wire:
        # From the newest connection, since a pool may work out a new host or password for each.
        self.parameters = _parameters_of(connection, self._pool)
        wire = self._wires[connection] = Wire(connection.pgconn)
        return wire

    def _finish(self, outcome: Any) -> Any:
        """The result of a call to the pool, which is a coroutine if the pool is async."""
        if not isinstance(self._pool, AsyncConnectionPool):
            return outcome
        scheduler = self._pool._sched_runner
        if scheduler is not None:
            self._loop = scheduler.get_loop()
        return _await_on(self._loop, outcome)


class _Substitute(OwnConnection):
    """A connection with the address of a pool, set up by the pool's `configure` function."""

    def __init__(self, pool: PgPool, source: ConnectionSource) -> None:
        super().__init__({})
        self._pool = pool
        self._source = source

    def _connect(self, seconds: float, **demands: str) -> psycopg.BaseConnection[Any]:
        connection: psycopg.BaseConnection[Any] | None = None
        timeout = min(seconds, CONNECT_SECONDS)
        try:
            if isinstance(self._pool, AsyncConnectionPool):
                connection = bridge.submit(self._pool._connect(timeout)).result()
            else:
                connection = self._pool._connect(timeout)
        except psycopg.Error as error:
            reason = summary(error)
        if connection is None:
            raise Dropped(reason)  # not chained: psycopg's error holds the password
        self._source.parameters = _parameters_of(connection, self._pool)
        return connection


def _is_inherited(pool: PgPool) -> bool:
    """Whether `pool` was opened by a process from which this one was forked."""
    if pool.closed:
        return False
    scheduler = pool._sched_runner
    if isinstance(scheduler, threading.Thread):
        return not scheduler.is_alive()
    sockets = [idle.pgconn.socket for idle in list(pool._pool) if not idle.closed]
    return pool in _inherited_pools or any(inherited_descriptor(s) is not None for s in sockets)


def _parameters_of(connection: psycopg.BaseConnection[Any], pool: PgPool) -> ConnectionParameters:
    """How to make another connection like this one. Refuses one that cannot carry all text."""
    info = connection.info
    if info.parameter_status("client_encoding") not in ("UTF8", "SQL_ASCII"):
        raise Unavailable(
            f"The store's pool {pool.name!r} must use UTF-8. "
            "Add client_encoding=UTF8 to its connection string."
        )
    return info.get_parameters() | {"password": info.password}


def _await_on(loop: asyncio.AbstractEventLoop | None, call: Coroutine[Any, Any, T]) -> T:
    if loop is not None and loop.is_running():
        future = asyncio.run_coroutine_threadsafe(call, loop)
        while loop.is_running() and not future.done():
            wait([future], timeout=0.25)
        if future.done() and not future.cancelled():
            return future.result()
    else:
        call.close()
    raise Unavailable(
        "The event loop of the store's pool has stopped. "
        "Use the store while that loop runs, or open it with a URL."
    )
