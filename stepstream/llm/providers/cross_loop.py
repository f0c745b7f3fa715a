"""A bounded queue from a task on an asyncio loop to a reader on any loop in another thread."""

import asyncio
from collections import deque
from functools import partial
from typing import Generic, TypeVar

from stepstream.concurrency import Loop

T = TypeVar("T")


class CrossLoopQueue(Generic[T]):
    """A queue between two event loops, whose writer is never more than `size` items ahead.

    Waking another thread costs as much as litellm spends on a token. So what the writer puts in
    one turn of its loop crosses as one batch, which delays nothing that could have been read.
    Each attribute belongs to one side, so there is no lock.
    """

    def __init__(self, writer: Loop, reader: Loop, size: int) -> None:
        self._writer, self._reader, self._size = writer, reader, size
        self._batch: list[T] = []
        self._room = size
        self._has_room = writer.event()

        self._arrived: deque[list[T] | None] = deque()
        self._has_arrived = reader.event()
        self._taken = 0

    async def put(self, item: T) -> None:
        if not self._batch:
            asyncio.get_running_loop().call_soon(self._flush)
        self._batch.append(item)
        self._room -= 1
        if not self._room:
            self._has_room = self._writer.event()
            await self._has_room.wait()

    def end(self) -> None:
        """The writer's last call."""
        self._flush()
        self._reader.post(partial(self._arrive, None))

    def _flush(self) -> None:
        if self._batch:
            self._reader.post(partial(self._arrive, self._batch))
            self._batch = []

    def _grant(self, room: int) -> None:
        self._room += room
        self._has_room.set()

    async def take(self) -> list[T] | None:
        """The next items, or None at the end. Asking for more frees the room of those before."""
        if self._taken >= self._size // 2:
            self._writer.post(partial(self._grant, self._taken))
            self._taken = 0
        if not self._arrived:
            self._has_arrived = self._reader.event()
            await self._has_arrived.wait()
        batch = self._arrived.popleft()
        self._taken += len(batch or ())
        return batch

    def _arrive(self, batch: list[T] | None) -> None:
        self._arrived.append(batch)
        self._has_arrived.set()
