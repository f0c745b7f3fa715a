"""Where connections come from: one that the store makes for itself, or a pool of the user's."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Coroutine, Iterator
from concurrent.futures import wait
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import psycopg
from psycopg_pool import AsyncConnectionPool, ConnectionPool, PoolClosed

from stepstream.checkpoint.lane import Unavailable
from stepstream.checkpoint.postgres.address import Parameters
from stepstream.checkpoint.postgres.wire import SILENCE_SECONDS, Dropped, Wire, summary

T = TypeVar("T")
Pool = ConnectionPool[Any] | AsyncConnectionPool[Any]

_CONNECT_SECONDS = 5
_DEFAULTS = {
    "connect_timeout": _CONNECT_SECONDS,
    "fallback_application_name": "stepstream",
    # Left alone, the system takes hours to notice that the server's machine has vanished.
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
}


class Source(ABC):
    """Lends one connection at a time."""

    parameters: Parameters
    """How to make another connection to the same database, once one has been lent."""

    @abstractmethod
    def lend(self) -> AbstractContextManager[Wire]:
        """A connection, for one transaction. Raises `Dropped` if there is none to be had."""

    def close(self) -> None:  # noqa: B027 - a user's pool is not ours to close
        """Close the connections that are the store's own."""


class OwnConnection(Source):
    """One connection, made again whenever it has dropped. A store has no use for two at once."""

    def __init__(self, parameters: Parameters, silence: float = SILENCE_SECONDS) -> None:
        self.parameters = parameters
        self._silence = silence
        self._connection: psycopg.Connection[Any] | None = None
        self._wire: Wire | None = None

    @contextmanager
    def lend(self) -> Iterator[Wire]:
        if self._wire is None or not self._wire.is_usable:
            self.close()
            self._connection = self._connect()
            self._wire = Wire(self._connection.pgconn, self._silence)
            self._wire.prepare_if_direct()
        try:
            yield self._wire
        finally:
            self._wire.roll_back()

    def _connect(self) -> psycopg.Connection[Any]:
        parameters: Parameters = _DEFAULTS | self.parameters | {"client_encoding": "UTF8"}
        try:
            return psycopg.connect(**parameters)
        except (psycopg.Error, UnicodeError) as error:
            reason = summary(error)
        raise Dropped(reason)  # not chained: psycopg's error holds the password

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection = self._wire = None


class UsersPool(Source):
    """Borrows a connection for each transaction, and gives it back as it was."""

    def __init__(self, pool: Pool) -> None:
        self.parameters = {}
        self._pool = pool
        self._loop: asyncio.AbstractEventLoop | None = None
        self._wires: WeakKeyDictionary[psycopg.BaseConnection[Any], Wire] = WeakKeyDictionary()

    @contextmanager
    def lend(self) -> Iterator[Wire]:
        connection = self._borrow()
        try:
            wire = self._wires.get(connection) or self._adopt(connection)
            try:
                yield wire
            finally:
                wire.roll_back()
        finally:
            with suppress(Unavailable):  # the pool's loop is gone, but the work is done
                self._finish(self._pool.putconn(connection))

    def _borrow(self) -> Any:
        if not self._pool.closed:
            try:
                return self._finish(self._pool.getconn(_CONNECT_SECONDS))
            except PoolClosed:
                pass
            except psycopg.Error as error:
                raise Dropped(summary(error)) from None
        raise Unavailable(
            f"The store's pool {self._pool.name!r} is not open. Keep it open while the store is."
        )

    def _adopt(self, connection: psycopg.BaseConnection[Any]) -> Wire:
        info = connection.info
        if info.parameter_status("client_encoding") not in ("UTF8", "SQL_ASCII"):
            raise Unavailable(
                f"The store's pool {self._pool.name!r} must use UTF-8. "
                "Add client_encoding=UTF8 to its connection string."
            )
        # From the newest connection, since a pool may work out a new host or password for each.
        self.parameters = info.get_parameters() | {"password": info.password}
        wire = self._wires[connection] = Wire(connection.pgconn)
        return wire

    def _finish(self, outcome: Any) -> Any:
        """The result of a call to the pool, which is a coroutine if the pool is async."""
        if not isinstance(self._pool, AsyncConnectionPool):
            return outcome
        if (task := self._pool._sched_runner) is not None:  # nothing public names a pool's loop
            self._loop = task.get_loop()
        return _await_on(self._loop, outcome)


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
