"""A bounded cache of where runs left their threads, so that the next need not load them."""

import threading
from collections.abc import Hashable
from typing import Any

from stepstream.concurrency.forking import reset_in_children

_MOST_THREADS = 1024
_MOST_BYTES = 64 * 1024 * 1024


class HeadCache:
    """Each entry names its digest, and is used only if that is still the thread's latest."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Hashable, str, Any, int]] = {}
        self._size = 0
        self._lock = threading.Lock()
        reset_in_children(self)

    def reset_after_fork(self) -> None:
        """Another thread may have held the lock. The entries stay, as their digests still tell."""
        self._lock = threading.Lock()
        self._size = sum(size for *_, size in self._entries.values())

    def take(self, thread: str, reader: Hashable = None) -> tuple[str | None, Any]:
        """Remove the thread's entry. Returns its digest and value, if `reader` put it there."""
        with self._lock:
            author, digest, value, size = self._entries.pop(thread, (self, "", None, 0))
            self._size -= size
        return (digest, value) if author is reader else (None, None)

    def put(self, thread: str, reader: Hashable, digest: str, value: Any, size: int) -> None:
        self.take(thread)
        with self._lock:
            self._entries[thread] = (reader, digest, value, size)
            self._size += size
            while len(self._entries) > _MOST_THREADS or (
                self._size > _MOST_BYTES and len(self._entries) > 1
            ):
                self._size -= self._entries.pop(next(iter(self._entries)))[-1]
