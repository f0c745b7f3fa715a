"""Sends statements down one connection, many to a round trip.

This uses psycopg's libpq layer, below its cursors. That layer is the same in blocking and async
connections, so the store's thread can drive either. It is also untouched by how a user's pool has
set up its connections: their autocommit, row factory and prepared statements.
"""

import os
import select
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import count
from operator import attrgetter
from typing import Any, NamedTuple

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ConnStatus, DiagnosticField, ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGconn, PGresult

from stepstream.checkpoint.sql.database import Row

SILENCE_SECONDS = 15.0
"""A server that says nothing for this long has stalled. That leaves time to try a new session."""
_BULK_SECONDS = 300.0
_CONNECTION_STATES = ("08", "57P", "25P03")  # broken, shutting down, idle for too long
_LOCK_STATES = ("55P03", "40P01")  # timed out, deadlocked
_READ_ONLY_STATE = "25006"
_MOST_PREPARED = 256
# A plan that is made while a table is small must still suit it once it has grown. The cost that
# this puts on a scan would set off the JIT compiler, where there is no other way.
_PLAN_FOR_GROWTH = (
    "SELECT set_config('enable_seqscan', 'off', false), set_config('jit', 'off', false)"
)

_Shape = tuple[bytes, tuple[int, ...]]
"""A statement's text, and the types of its parameters."""
_Request = tuple[_Shape, Sequence[Any], Sequence[int], bool]


class Statement(NamedTuple):
    """One statement to send, with what the wire needs to know of it."""

    text: str
    """SQL, with `?` for each parameter."""
    parameters: Sequence[Any] = ()
    is_routine: bool = False
    """Whether it is worth preparing: it is run often, and one plan suits it at any size."""
    is_bulk: bool = False
    """Whether it may change any number of rows, so that a long silence is no sign of a stall."""


_ROLLBACK = Statement("ROLLBACK")
_is_bulk = attrgetter("is_bulk")


class Dropped(Exception):
    """There is no connection any more, or none could be made."""


class ReadOnly(Dropped):
    """The connection was closed because its server takes no writes. The next may do better."""


class Refused(Exception):
    """A statement failed, and its transaction with it. `state` is the server's SQLSTATE code."""

    def __init__(self, reason: str, state: str = "") -> None:
        super().__init__(reason)
        self.state = state


class Blocked(Refused):
    """A statement gave up waiting for another transaction's lock. It may be tried again."""


class Wire:
    """One connection, which the caller must have to itself while it uses this."""

    def __init__(self, connection: PGconn) -> None:
        self.last_active = 0.0
        """When bytes last passed either way, by `time.monotonic`."""
        self._connection = connection
        self._silence = SILENCE_SECONDS
        self._was_in_recovery: bool | None = None
        self._adapter = Transformer()
        self._prepared: dict[_Shape, bytes] | None = None
        self._numbers = count(1)
        self._is_rolling_back = False

    def prepare_if_direct(self) -> None:
        """Have the server plan routine statements only once, if the session is this wire's alone.

        Behind a pooler it is not, and the process id that came with the login is a made-up one.
        """
        if self.run("SELECT pg_backend_pid()") == [(self._connection.backend_pid,)]:
            self.run(_PLAN_FOR_GROWTH)
            self._prepared = {}

    @property
    def is_usable(self) -> bool:
        return self._connection.status == ConnStatus.OK

    @property
    def is_standby(self) -> bool:
        # From version 14, the server reports this by itself, and again when it is promoted.
        reported = self._connection.parameter_status(b"in_hot_standby")
        if reported is not None:
            return reported == b"on"
        if self._was_in_recovery is None:
            self._was_in_recovery = self.run("SELECT pg_is_in_recovery()") == [(True,)]
        return self._was_in_recovery

    def limit_silence(self, seconds: float) -> None:
        """From now on, wait for the server no longer than `seconds`, nor than is usual."""
        self._silence = min(seconds, SILENCE_SECONDS)

    def close(self) -> None:
        self._connection.finish()

    def disown(self) -> None:
        """In a forked child: let go of the socket without a word to the server.

        Closing the connection would end the parent's session. Keeping the socket would make that
        session, and its locks, outlive the parent.
        """
        with suppress(psycopg.Error, OSError), open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), self._connection.socket, inheritable=False)

    def run(self, text: str, *parameters: Any) -> Sequence[Row]:
        return self.exchange([Statement(text, parameters)])

    def exchange(self, statements: Sequence[Statement]) -> Sequence[Row]:
        """Run `statements` in one round trip, and return the rows of the last."""
        requests = [self._encode(statement) for statement in statements]
        self.last_active = time.monotonic()
        is_bulk = any(map(_is_bulk, statements))
        try:
            self._finish_rollback()
            preparing = self._send(requests)
            results = self._receive(_BULK_SECONDS if is_bulk else self._silence)
        except (psycopg.Error, OSError) as error:
            self._connection.finish()
            raise Dropped(summary(error)) from None
        for shape, (name, index) in preparing.items():
            if self._prepared is not None and results[index].status == ExecStatus.COMMAND_OK:
                self._prepared[shape] = name
        for result in results:
            if result.status == ExecStatus.FATAL_ERROR:
                raise self._failure(result)
        if not results[-1].ntuples:
            return []
        self._adapter.set_pgresult(results[-1])
        rows = self._adapter.load_rows(0, results[-1].ntuples, tuple)
        self._adapter.set_pgresult(None)
        return rows

    def roll_back(self) -> None:
        """End the transaction, if one is open. Losing the connection ends it just as well."""
        if self._is_in_transaction:
            try:
                self.exchange([_ROLLBACK])
            except (Dropped, Refused):
                self._connection.finish()

    def roll_back_unawaited(self) -> None:
        """Like `roll_back`, but leave the server's reply for the next exchange to read."""
        if self._is_in_transaction:
            try:
                self._send([self._encode(_ROLLBACK)])
                self._is_rolling_back = True
            except (psycopg.Error, OSError):
                self._connection.finish()

    @property
    def _is_in_transaction(self) -> bool:
        if not self.is_usable or self._is_rolling_back:
            return False
        return self._connection.transaction_status != TransactionStatus.IDLE

    def _finish_rollback(self) -> None:
        if self._is_rolling_back:
            self._is_rolling_back = False
            if self._receive(self._silence)[0].status != ExecStatus.COMMAND_OK:
                raise ConnectionError("the server did not end the last transaction")

    def _encode(self, statement: Statement) -> _Request:
        adapter, (text, parameters, is_routine, _) = self._adapter, statement
        if not parameters:
            return (_numbered(text), ()), (), (), is_routine
        try:
            values = adapter.dump_sequence(parameters, [PyFormat.BINARY] * len(parameters))
        except (psycopg.Error, UnicodeError) as error:
            raise Refused(summary(error)) from None
        return (_numbered(text), adapter.types or ()), values, adapter.formats or (), is_routine

    def _send(self, requests: Sequence[_Request]) -> dict[_Shape, tuple[bytes, int]]:
        """Returns what it has asked to be prepared, each with its name and its result's index."""
        connection, prepared = self._connection, self._prepared
        preparing: dict[_Shape, tuple[bytes, int]] = {}
        has_room = prepared is not None and len(prepared) < _MOST_PREPARED
        connection.enter_pipeline_mode()
        for index, (shape, values, formats, is_routine) in enumerate(requests):
            text, types = shape
            name = prepared.get(shape) if prepared else None
            if name is None and is_routine and has_room and shape not in preparing:
                name = b"stepstream_%d" % next(self._numbers)
                preparing[shape] = (name, index + len(preparing))
                connection.send_prepare(name, text, types)
            if name is None:
                connection.send_query_params(text, values, types, formats, Format.BINARY)
            else:
                connection.send_query_prepared(name, values, formats, Format.BINARY)
        connection.pipeline_sync()
        while connection.flush():
            self._wait(self._silence, and_write=True)
        return preparing

    def _receive(self, silence: float) -> list[PGresult]:
        connection, results = self._connection, list[PGresult]()
        while self.is_usable:
            while connection.is_busy():
                self._wait(silence)
            result = connection.get_result()
            if result is None:
                continue  # between the results of two statements
            if result.status == ExecStatus.PIPELINE_SYNC:
                connection.exit_pipeline_mode()
                return results
            results.append(result)
        raise ConnectionError("the server closed the connection")

    def _wait(self, silence: float, and_write: bool = False) -> None:
        if not _is_ready(self._connection.socket, and_write, silence):
            raise TimeoutError(f"the server was silent for {silence:.0f} s")
        self.last_active = time.monotonic()
        self._connection.consume_input()

    def _failure(self, result: PGresult) -> Exception:
        state = (result.error_field(DiagnosticField.SQLSTATE) or b"08").decode()
        message = result.error_field(DiagnosticField.MESSAGE_PRIMARY) or result.error_message
        reason = " ".join(message.decode(errors="replace").split())
        if state.startswith((*_CONNECTION_STATES, _READ_ONLY_STATE)):
            self._connection.finish()
            return ReadOnly(reason) if state == _READ_ONLY_STATE else Dropped(reason)
        return Blocked(reason, state) if state in _LOCK_STATES else Refused(reason, state)


def _is_ready(socket: int, or_writable: bool, seconds: float) -> bool:
    """Wait until `socket` can be read. `selectors` would take longer than many a reply does."""
    if not hasattr(select, "poll"):  # as on Windows
        return any(select.select([socket], [socket] if or_writable else [], [], seconds))
    poll = select.poll()
    poll.register(socket, select.POLLIN | select.POLLOUT if or_writable else select.POLLIN)
    return bool(poll.poll(seconds * 1000))


def summary(error: Exception) -> str:
    """The first line of an error's message."""
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")


@lru_cache(maxsize=256)
def _numbered(text: str) -> bytes:
    first, *rest = text.split("?")
    return "".join([first, *map("${}{}".format, count(1), rest)]).encode()
