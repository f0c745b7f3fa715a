"""Walks a thread's checkpoints from newest to oldest, though its records only fold forward.

A stretch of log that is too long to hold is folded once to leave a few marks along it. The
stretches between the marks are then taken in the same way, last first. Memory stays near a page of
heads for each level, and there are few levels. The larger the states, the shorter a page.
"""

from collections.abc import Callable

from stepstream.checkpoint.format.fold import Fold
from stepstream.checkpoint.format.head import Head
from stepstream.checkpoint.sql import heads, queries
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.errors import StoreError

_MOST_HEADS = 64
_FEWEST_HEADS = 4
_PAGE_BYTES = 32 * 1024 * 1024  # as stored
_SIZE_IN = (
    "(SELECT coalesce(sum(length(body)), 0) FROM {} "
    "WHERE origin = ? AND position >= ? AND position <= ?)"
)
_SIZE = f"SELECT {_SIZE_IN.format('stepstream_snapshots')} + {_SIZE_IN.format('stepstream_log')}"


class HistoryPager:
    """The checkpoints of a thread before the position `before`, a page at a time.

    `is_checkpoint` says whether the latest record of a head is a checkpoint of the graph in
    question, which may be a subgraph.
    """

    def __init__(self, row: ThreadRow, before: int, is_checkpoint: Callable[[Head], bool]) -> None:
        self._row = row
        self._is_checkpoint = is_checkpoint
        self._end = before - 1
        self._marks: list[Head] = []
        self._size = 0
        """A bound on the stored size of a head, in the stretch that has the marks."""

    @property
    def is_done(self) -> bool:
        return self._end < max(self._row.floor, 1)

    def step(self, sql: Transaction) -> list[Head]:
        """The next page, newest first. It is empty when this step only left marks."""
        row = queries.find_row(sql, self._row.thread)
        if row is None or (row.origin, row.floor) != (self._row.origin, self._row.floor):
            raise StoreError(
                f"Thread {self._row.thread!r} was pruned or deleted while its history was read."
            )
        start = self._marks[-1] if self._marks else heads.nearest_head(sql, row, self._end)
        fold = Fold(Fold(start).copy())
        folded = heads.replay(sql, row, fold, self._end)
        length, width = self._end - start.position, self._width(sql, start)
        if length > width:
            stride = max(width, length // width)  # closer marks would cost a query for a few heads
            marks = [
                fold.copy() for head in folded if (head.position - start.position) % stride == 0
            ]
            self._marks[-1:] = [start, *marks]
            return []
        page = [fold.copy() for head in folded if self._is_checkpoint(head)]
        if start.position and self._is_checkpoint(start):
            page.insert(0, start)
        del self._marks[-1:]
        self._end = start.position - 1
        return page[::-1]

    def _width(self, sql: Transaction, start: Head) -> int:
        """How many heads to hold of the stretch after `start`, if none shared a value."""
        if not self._marks:
            self._size = _size_bound(sql, self._row, start.position, self._end)
        return min(max(_PAGE_BYTES // max(self._size, 1), _FEWEST_HEADS), _MOST_HEADS)


def _size_bound(sql: Transaction, row: ThreadRow, start: int, end: int) -> int:
    """The bytes of the snapshot or base at `start` and of the records up to `end`.

    Every head in that stretch is made of these.
    """
    [(size,)] = sql.run(_SIZE, *(row.origin, start, end) * 2)
    return int(size)
