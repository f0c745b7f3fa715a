"""Where connections come from, and the connection that a store makes for itself."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import psycopg
from psycopg.conninfo import timeout_from_conninfo

from stepstream.checkpoint.backends.postgres.address import ConnectionParameters
from stepstream.checkpoint.backends.postgres.wire import Dropped, Wire, summary

CONNECT_SECONDS = 5
_STANDBY_SECONDS = 5.0  # how long a standby is used before the primary is looked for again
_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "fallback_application_name": "stepstream",
    # Left alone, the system takes hours to notice that the server's machine has vanished.
    "keepalives_idle": 10,
    "keepalives_interval": 2,
    "keepalives_count": 5,
    "tcp_user_timeout": 20_000,
}


class ConnectionSource(ABC):
    """Provides one connection at a time."""

    parameters: ConnectionParameters
    """How to make another connection to the same database, once one has been provided."""

    @abstractmethod
    def connection(self, seconds: float = math.inf) -> AbstractContextManager[Wire]:
        """A connection, for one transaction. Raises `Dropped` if there is none to be had.

        No wait for the server, here or on the connection, takes much longer than `seconds`.
        """

    @abstractmethod
    def close(self) -> None:
        """Close the connections that are the store's own."""

    @abstractmethod
    def reset_after_fork(self) -> None:
        """In a forked child: leave to the parent the connections that it was using."""


class _PsycopgConnection(psycopg.Connection[Any]):
    def __del__(self, *_: object) -> None:
        """Skip psycopg's warning: a forked child is right to drop a connection unclosed."""


class OwnConnection(ConnectionSource):
    """One connection, made again whenever it has dropped. A store has no use for two at once."""

    def __init__(self, parameters: ConnectionParameters) -> None:
        self.parameters = parameters
        self._connection: psycopg.BaseConnection[Any] | None = None
        self._wire: Wire | None = None
        self._connected = 0.0

    @contextmanager
    def connection(self, seconds: float = math.inf) -> Iterator[Wire]:
        wire = self._wire
        if wire is None or not wire.is_usable or self._has_outstayed(wire):
            self.close()
            wire = self._open(seconds)
        wire.limit_silence(seconds)
        try:
            yield wire
        except BaseException:
            wire.roll_back()
            raise
        wire.roll_back_unawaited()

    def _has_outstayed(self, wire: Wire) -> bool:
        """Whether it is time to leave a standby, in case the primary has come back."""
        return wire.is_standby and time.monotonic() - self._connected > _STANDBY_SECONDS

    def _open(self, seconds: float) -> Wire:
        wire = self._replace(self._connect(seconds), seconds)
        if wire.is_standby and "target_session_attrs" not in self.parameters:
            # The address may name several servers, and libpq takes the first that answers.
            with suppress(Dropped):
                primary = self._connect(seconds, target_session_attrs="read-write")
                wire = self._replace(primary, seconds)
        self._connected = time.monotonic()
        return wire

    def _replace(self, connection: psycopg.BaseConnection[Any], seconds: float) -> Wire:
        self.close()
        self._connection, self._wire = connection, Wire(connection.pgconn)
        self._wire.limit_silence(seconds)
        self._wire.prepare_if_direct()
        return self._wire

    def _connect(self, seconds: float, **demands: str) -> psycopg.BaseConnection[Any]:
        parameters: ConnectionParameters = (
            _DEFAULTS | self.parameters | demands | {"client_encoding": "UTF8"}
        )
        try:
            each_host = seconds / (str(parameters.get("host", "")).count(",") + 1)
            timeout = min(timeout_from_conninfo(parameters), max(each_host, 1))
            parameters["connect_timeout"] = int(timeout)
            return _PsycopgConnection.connect(**parameters)
        except (psycopg.Error, UnicodeError) as error:
            reason = summary(error)
        raise Dropped(reason)  # not chained: psycopg's error holds the password

    def close(self) -> None:
        if self._wire is not None:
            self._wire.close()
        self._connection = self._wire = None

    def reset_after_fork(self) -> None:
        if self._wire is not None:
            self._wire.disown()
        self._connection = self._wire = None
