"""On a queue's worker: sends a task's reports to its run, through the mailbox."""

from functools import partial
from typing import Any

from anyio import Event, move_on_after, sleep

from stepstream import Store, to_json
from stepstream.checkpoint import Transaction
from stepstream.engine import Begun, Emitted
from stepstream.errors import StoreError
from stepstream.runs.queues import mailbox
from stepstream.runs.queues.mailbox import End, Entry, Order, TaskRef

_MOST_PARTS = 256
_MOST_BYTES = 256 * 1024
_BLOCKED_SECONDS = 0.025
_IDLE_SECONDS = 0.25


class Unwanted(Exception):
    """The run has ended or dropped the task, or the task is finished."""


class Outbox:
    """A `ReportSink` that gathers entries while one group is being stored, and sends them next."""

    def __init__(self, store: Store, ticket: TaskRef) -> None:
        self.parts: list[Entry] = []
        self.capacity = _MOST_PARTS
        self._store, self._ticket = store, ticket
        self._number = self._relayed = self._size = 0
        self._added = self._sent = 0
        self._has_more, self._has_sent = Event(), Event()

    async def begin(self) -> Order:
        """Take the task, and wait until the log has all that an earlier worker did of it."""
        order, self._number = await self._store.write(self._begin)
        while self._number > 1 and order.cursor[0] <= self._number:
            await sleep(_BLOCKED_SECONDS)
            order = await self._store.read(self._order)
        return order

    def _begin(self, sql: Transaction) -> tuple[Order, int]:
        order = self._order(sql)
        number = order.cursor[0]
        while groups := mailbox.read_groups(order.box, number, sql):
            if isinstance(groups[-1][-1], End):
                raise Unwanted  # it was finished, and only Temporal had not been told
            number += len(groups)
        mailbox.add_group(self._ticket, number, [Begun()], sql)
        return order, number

    def _order(self, sql: Transaction) -> Order:
        order = mailbox.find_order(self._ticket.run, self._ticket.order, sql)
        if order is None or order.is_dropped or order.box != self._ticket.box:
            raise Unwanted
        return order

    async def pump(self) -> None:
        """Send what is added, up to the task's end. Raises `Unwanted` soon after that is so."""
        while True:
            if self.parts and self._number - self._relayed < mailbox.WINDOW:
                if await self._send():
                    return
                continue
            self._has_more = Event()
            if self.parts:
                await sleep(_BLOCKED_SECONDS)
            else:
                with move_on_after(_IDLE_SECONDS):
                    await self._has_more.wait()
                    continue
            self._relayed = (await self._store.read(partial(self._check, None))).cursor[0] - 1

    async def _send(self) -> bool:
        entries, self.parts, self._size, self.capacity = self.parts, [], 0, _MOST_PARTS
        order = await self._store.write(partial(self._check, entries))
        self._number, self._relayed = self._number + 1, order.cursor[0] - 1
        self._sent += len(entries)
        self._has_sent.set()
        self._has_sent = Event()
        return isinstance(entries[-1], End)

    def _check(self, entries: list[Entry] | None, sql: Transaction) -> Order:
        """Make sure that the task is still this worker's, and then store `entries`."""
        order, number = self._order(sql), self._number + 1
        if mailbox.existing([mailbox.group_id(order.box, number)], sql):
            raise StoreError(f"Another worker has taken over this task of run {self._ticket.run}.")
        if entries is not None:
            mailbox.add_group(self._ticket, number, entries, sql)
        return order

    def add(self, entry: Any, size: int = 0) -> None:
        if self.parts and isinstance(self.parts[-1], End):
            return  # from a thread that the node has left behind
        self.parts.append(entry)
        self._added += 1
        self._size += size
        if self._size > _MOST_BYTES:
            self.capacity = 0
        self._has_more.set()

    async def flush(self) -> None:
        """Wait until all that was added is in the store."""
        added = self._added
        while self._sent < added:
            await self._has_sent.wait()

    def put(self, part: Any) -> None:
        json = to_json(part)
        self.add(Emitted(json), len(json))

    @property
    def is_full(self) -> bool:
        return len(self.parts) >= self.capacity

    async def room(self) -> None:
        while self.is_full:
            await self._has_sent.wait()

    def admit(self) -> None:
        pass
