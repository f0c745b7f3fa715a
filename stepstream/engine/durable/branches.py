"""Finds the checkpoint at which something first held, on the branch where a thread now stands.

A rewind leaves the checkpoints that it went back over in the log, so a thread's history is not its
branch. Listing the branch takes no folding, and a search then loads only a few of its states.
"""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from stepstream.checkpoint.format.fold import damaged
from stepstream.checkpoint.format.records import CHECKPOINT_KINDS
from stepstream.checkpoint.format.snapshots import unseal
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.checkpoint.store import Store

_KINDS = (*CHECKPOINT_KINDS, "base")
_PAGE = 256
_CHECKPOINTS = (
    "SELECT position, kind FROM stepstream_log WHERE origin = ? AND position > 0 AND position <= ? "
    f"AND kind IN ({', '.join('?' * len(_KINDS))}) ORDER BY position DESC LIMIT ?"
)


class Onset(Struct, frozen=True):
    """Where on a branch something came to hold.

    Attributes:
        checkpoint: The first checkpoint at which it held.
        before: The position to rewind to, in order to undo that. None if no checkpoint is earlier.
        is_pruned: Whether there were earlier checkpoints, which have been pruned.
    """

    checkpoint: int
    before: int | None = None
    is_pruned: bool = False


async def find_onset(store: Store, thread: str, holds: Callable[[int], Awaitable[bool]]) -> Onset:
    """Search backward for the checkpoint since which something has held.

    Args:
        store: The thread's store.
        thread: The thread's id.
        holds: Says whether it held at a checkpoint. It must at the latest, and is asked about twice
            the logarithm of the distance to the onset.

    Returns:
        The onset.
    """
    branch = _Branch(store, thread)
    held, failed = 0, 1  # as distances from the latest checkpoint
    while await branch.reaches(failed) and await holds(branch.points[failed][0]):
        held, failed = failed, 2 * failed + 1
    failed = min(failed, len(branch.points))
    while failed - held > 1:
        middle = (held + failed) // 2
        held, failed = (middle, failed) if await holds(branch.points[middle][0]) else (held, middle)
    position, kind = branch.points[held]
    if failed == len(branch.points):
        return Onset(position, is_pruned=kind in ("base", "rewind"))
    # An input takes in the results of the step that it drops, which came after the last checkpoint.
    return Onset(position, position - 1 if kind == "input" else branch.points[failed][0])


class _Branch:
    """The position and kind of each checkpoint on the branch, newest first, read as needed."""

    def __init__(self, store: Store, thread: str) -> None:
        self._store, self._thread = store, thread
        self.points: list[tuple[int, str]] = []
        self._upto: int | None = None
        """The position at which the next page begins, or 0 once there is no more."""

    async def reaches(self, index: int) -> bool:
        while index >= len(self.points) and self._upto != 0:
            page, self._upto = await self._store.read(self._next_page)
            self.points += page
        return index < len(self.points)

    def _next_page(self, sql: Transaction) -> tuple[list[tuple[int, str]], int]:
        row = queries.find_row(sql, self._thread)
        if row is None:
            raise queries.unknown_thread(self._thread)
        page = []
        for position, kind in sql.run(
            _CHECKPOINTS, row.origin, self._upto or row.position, *_KINDS, _PAGE
        ):
            page.append((position, kind))
            if kind == "rewind":
                return page, _target_of(sql, row, position)
        return page, page[-1][0] - 1 if len(page) == _PAGE else 0


def _target_of(sql: Transaction, row: ThreadRow, rewind: int) -> int:
    """The checkpoint that the record at `rewind` went back to."""
    [record] = heads.records_of(sql, row, rewind - 1, rewind)
    target = unseal(record.body)
    if target is None:
        raise damaged(row.thread, rewind)
    return target.root.checkpoint
