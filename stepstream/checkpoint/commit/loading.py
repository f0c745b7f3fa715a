"""Reads a thread for its next writer."""

from collections.abc import Sequence

from stepstream.checkpoint.commit.claims import Claim, is_running
from stepstream.checkpoint.commit.queue import StoreJob
from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.format.rewinds import rewinding
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store
from stepstream.concurrency.loops import Loop
from stepstream.control import Status
from stepstream.errors import ResumeError, StepstreamError


def _load_together(sql: Transaction, loads: Sequence["Load"]) -> None:
    rows = queries.find_rows(sql, [load.claim.thread for load in loads])
    for load in loads:
        try:
            load.result, load.error = load.read(sql, rows.get(load.claim.thread)), None
        except StepstreamError as error:
            load.error = error


class Load(StoreJob[tuple[ThreadRow | None, Head | None]]):
    """Gives a thread's row and head. Runs that start together share one query."""

    __slots__ = ("_known", "_rewind_to", "_store", "claim", "rewind")

    group = staticmethod(_load_together)
    writes = False

    def __init__(
        self, loop: Loop, store: Store, claim: Claim, known: str | None, rewind_to: int | None
    ) -> None:
        super().__init__(loop)
        self._store, self.claim, self._known, self._rewind_to = store, claim, known, rewind_to
        self.rewind: tuple[Status, bytes] | None = None
        """The status and body of the record that goes back to `rewind_to`, once that is read."""

    def read(self, sql: Transaction, row: ThreadRow | None) -> tuple[ThreadRow | None, Head | None]:
        """The row, and the head unless its digest is the one that is known."""
        self._store.check(sql, self.claim.thread, row)
        if row is None:
            if self._rewind_to is not None:
                raise queries.unknown_thread(self.claim.thread)
            return None, None
        if row.owner != sql.owner and is_running(sql, self.claim.queue, row):
            raise queries.busy_thread(row.thread)
        if self._rewind_to is None:
            return row, None if row.digest == self._known else heads.load_head(sql, row)
        is_to_beginning = self._rewind_to == 0
        target = Head() if is_to_beginning else heads.load_head(sql, row, self._rewind_to)
        if not (target.checkpoint or is_to_beginning):
            raise ResumeError(
                f"Thread {row.thread!r} had no state yet at {target.position}. "
                "Rewind to a checkpoint_id from its history."
            )
        head = heads.load_head(sql, row)
        self.rewind = rewinding(head, target)
        return row, head
