"""Waits for rows that other processes will write, with one query for all who wait."""

from contextlib import suppress
from contextvars import Context
from functools import partial

from anyio import sleep

from stepstream import Store
from stepstream.concurrency import Background, Loop, LoopEvent
from stepstream.errors import StoreError
from stepstream.runs.queues import mailbox
from stepstream.runs.queues.mailbox import Entry

_POLL_SECONDS = 0.025
_PAUSE_SECONDS = 1.0


class MailboxPoller:
    """Waits for the groups of queued tasks. It polls only while someone is waiting."""

    def __init__(self, store: Store, loop: Loop) -> None:
        self._store, self._loop = store, loop
        self._waiting: dict[str, list[LoopEvent]] = {}
        self._task: Background | None = None

    async def groups(self, box: str, first: int) -> list[list[Entry]]:
        """The box's next groups, as soon as it has the one with the number `first`."""
        while True:
            with suppress(StoreError):
                groups = await self._store.read(partial(mailbox.read_groups, box, first))
                if groups:
                    return groups
            await self.wait_for(box, first)

    async def wait_for(self, box: str, number: int) -> None:
        """A store that is away is not a node's failure, so this outlasts it."""
        id = mailbox.group_id(box, number)
        waiters = self._waiting.setdefault(id, [])
        found = self._loop.event()
        waiters.append(found)
        if self._task is None:
            self._task = Background(self._loop, self._poll, self._on_end, Context())
        try:
            await found.wait()
        finally:
            waiters.remove(found)
            if not waiters:
                del self._waiting[id]

    async def _poll(self) -> None:
        while self._waiting:
            try:
                ids = await self._store.read(partial(mailbox.existing, list(self._waiting)))
            except StoreError:
                await sleep(_PAUSE_SECONDS)
                continue
            for found in (found for id in ids for found in self._waiting.get(id, ())):
                found.set()
            await sleep(_POLL_SECONDS)

    def _on_end(self, _: BaseException | None) -> None:
        self._task = None

    async def close(self) -> None:
        if self._task is not None:
            await self._task.stop()
