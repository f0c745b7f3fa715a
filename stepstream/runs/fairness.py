"""Lets each user have only a few pieces of heavy work under way at once.

Such work takes much memory while it lasts, and a large part of the store's one thread. A user who
asks for more of it waits behind their own requests, and nobody else does.
"""

from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from stepstream.concurrency import current_loop

if TYPE_CHECKING:
    from anyio import Semaphore


class PerUser:
    """`async with limit.slot(user)` admits `most` tasks for each user, on each event loop."""

    def __init__(self, most: int) -> None:
        self._most = most
        # An entry lasts only while some task holds it or waits for it.
        self._semaphores: WeakValueDictionary[tuple[Any, str | None], Semaphore]
        self._semaphores = WeakValueDictionary()

    def slot(self, user: str | None) -> "Semaphore":
        from anyio import Semaphore

        fresh = Semaphore(self._most, fast_acquire=True)
        return self._semaphores.setdefault((current_loop().token, user), fresh)


heavy_reads = PerUser(4)
"""For loading states and large parts of a journal, and for writing them as JSON."""
