"""A bounded cache of where runs left their threads, so that the next need not load them."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from stepstream.checkpoint.sql.queries import ThreadRow
from stepstream.concurrency.forking import reset_in_children

T = TypeVar("T")

_MOST_THREADS = 1024
_MOST_BYTES = 64 * 1024 * 1024
_CHECKS_AFTER_A_MISS = 16


class HeadCache:
    """Each entry has what its writer knew of the thread's row, and counts only while that holds."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Hashable, ThreadRow | None, Any, int]] = {}
        self._size = self._doubts = 0
        self._lock = threading.Lock()
        reset_in_children(self)

    def reset_after_fork(self) -> None:
        """Another thread may have held the lock. The entries stay, as their digests still tell."""
        self._lock = threading.Lock()
        self._size = sum(size for *_, size in self._entries.values())

    @property
    def is_trusted(self) -> bool:
        """Whether entries have lately been current, as they are where one process has a thread."""
        return self._doubts <= 0

    def note_check(self, was_current: bool) -> None:
        """An entry has been compared with the database."""
        self._doubts = self._doubts - 1 if was_current else _CHECKS_AFTER_A_MISS

    def take(self, thread: str, reader: Hashable = None) -> tuple[ThreadRow | None, Any]:
        """Remove the thread's entry. Returns its row and value, if `reader` put it there."""
        with self._lock:
            author, row, value, size = self._entries.pop(thread, (self, None, None, 0))
            self._size -= size
        return (row, value) if author is reader else (None, None)

    def peek(self, row: ThreadRow, view: Callable[[Any, Any], T]) -> T | None:
        """If a thread's entry is as of `row`, give `view(reader, value)` and leave the entry there.

        No run can take the entry, and begin to change its value, until `view` has returned.
        """
        with self._lock:
            reader, known, value, _ = self._entries.get(row.thread, (None, None, None, 0))
            if known is None or (known.origin, known.digest) != (row.origin, row.digest):
                return None
            return view(reader, value)

    def put(self, reader: Hashable, row: ThreadRow, value: Any, size: int) -> None:
        self.take(row.thread)
        with self._lock:
            self._entries[row.thread] = (reader, row, value, size)
            self._size += size
            while len(self._entries) > _MOST_THREADS or (
                self._size > _MOST_BYTES and len(self._entries) > 1
            ):
                self._size -= self._entries.pop(next(iter(self._entries)))[-1]
