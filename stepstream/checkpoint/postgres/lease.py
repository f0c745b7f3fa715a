"""Shows other processes that this store is alive, with a row that expires by the server's clock.

The row is renewed from a thread and a connection of its own, so neither a busy node, a long
transaction nor an exhausted pool can starve it. A lease only says when a claim may be taken over.
What keeps a late writer out is the claim itself, which every commit checks.
"""

import secrets
import threading
import time
from contextlib import suppress

from stepstream.checkpoint.postgres.locks import BEGIN_WRITING, COMMIT
from stepstream.checkpoint.postgres.sources import OwnConnection, Source
from stepstream.checkpoint.postgres.wire import Dropped, Refused, Statement, Wire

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


class Lease:
    """The life of one owner, from a store's first write until it is closed."""

    def __init__(self, source: Source) -> None:
        self.owner = secrets.token_hex(8)
        self.renewal = Statement(_RENEW, [self.owner])
        self._source = source
        self._renewed = float("-inf")
        self._ended = threading.Event()
        self._thread: threading.Thread | None = None

    @property
    def is_fresh(self) -> bool:
        """Whether the row is known to be there, with time to spare."""
        return time.monotonic() - self._renewed < _LEASE_SECONDS / 2

    def note_renewal(self, began: float) -> None:
        self._renewed = max(self._renewed, began)

    def keep(self, wire: Wire) -> None:
        """Renew from now on, as the role and in the schema that `wire` uses."""
        if self._thread is None:
            [setup] = wire.run("SELECT current_setting('role'), current_setting('search_path')")
            imitate = "SELECT set_config('role', ?, true), set_config('search_path', ?, true)"
            self._thread = threading.Thread(
                target=self._serve,
                args=[Statement(imitate, setup)],
                name="stepstream-lease",
                daemon=True,
            )
            self._thread.start()

    def end(self) -> None:
        """Give the lease up. If the database is out of reach, it is left to expire."""
        self._ended.set()
        if self._thread is not None:
            self._thread.join(_CLOSE_SECONDS)

    def _serve(self, setup: Statement) -> None:
        own = OwnConnection(self._source.parameters, _SILENCE_SECONDS)
        while not self._ended.wait(_RENEW_SECONDS):
            began = time.monotonic()
            if self._commit(own, setup, self.renewal):
                self.note_renewal(began)
        leases = Statement(_SWEEP.format("stepstream_leases", "expires"), [self.owner])
        receipts = Statement(_SWEEP.format("stepstream_receipts", "time"), [self.owner])
        self._commit(own, setup, leases, receipts)
        own.close()

    def _commit(self, own: OwnConnection, *statements: Statement) -> bool:
        for _ in range(2):  # the first try may only find that the connection has dropped
            own.parameters = self._source.parameters
            with suppress(Dropped, Refused), own.lend() as wire:
                wire.exchange([*BEGIN_WRITING, *statements, COMMIT])
                return True
        return False
