"""On the run's worker: orders each attempt of a queued node, and follows it to its end."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from hashlib import blake2b
from typing import Any, NoReturn, Protocol, TypeVar

from anyio import CancelScope, move_on_after, sleep, sleep_forever
from msgspec.structs import asdict

from stepstream.checkpoint import Transaction
from stepstream.concurrency import Background, current_loop
from stepstream.engine import Outcome, Recorded
from stepstream.errors import StoreError
from stepstream.extend import ExtraRows, RemoteTask, RunHandle
from stepstream.runs.errors import RunDiedError
from stepstream.runs.queues import mailbox
from stepstream.runs.queues.mailbox import TASKS, Died, End, Entry, Order, TaskRef
from stepstream.runs.queues.poller import MailboxPoller
from stepstream.runs.rows import RunRow
from stepstream.runs.runner import Runner

T = TypeVar("T")

_WARNING_SECONDS = 5.0
_PAUSE_SECONDS = 1.0
_TIDYING_SECONDS = 2.0


class TaskBroker(Protocol):
    """Has some worker of a queue look at an order, and again if that worker is lost."""

    async def see_through(self, queue: str, ticket: TaskRef) -> None:
        """Offer the task to the queue's workers, and wait until one has finished with it."""

    async def cancel(self, ticket: TaskRef) -> None:
        """Offer it no longer."""

    async def warn_if_unserved(self, queue: str, task: str, run: str) -> None:
        """Log a warning if the queue has no worker."""


class Dispatcher:
    """Sends out the queued tasks of all the runs of one worker."""

    def __init__(self, runner: Runner, broker: TaskBroker) -> None:
        self.store, self.jobs, self.broker = runner.store, runner.jobs, broker
        self.poller = MailboxPoller(runner.store, runner.loop)

    @asynccontextmanager
    async def around_job(self, row: RunRow, handle: RunHandle[Any]) -> AsyncIterator[None]:
        """Dispatch the queued tasks of one job, and clear up if its run has ended."""
        orders = _Orders(self, row, handle)
        try:
            with handle.dispatching(orders.dispatch):
                yield
        finally:
            if orders.given:  # what is left goes when the run does
                with move_on_after(_TIDYING_SECONDS, shield=True), suppress(StoreError):
                    await self.store.write(partial(mailbox.clear, row.id))

    async def read(self, work: Callable[[Transaction], T]) -> T:
        """A store that is away is not the node's failure, so this waits for it."""
        while True:
            with suppress(StoreError):
                return await self.store.read(work)
            await sleep(_PAUSE_SECONDS)


class _Orders:
    """The orders of one job. They are stored in its run's commits, so its claim guards them."""

    def __init__(self, dispatcher: Dispatcher, row: RunRow, handle: RunHandle[Any]) -> None:
        self._dispatcher, self._row, self._handle = dispatcher, row, handle
        self._changed: dict[str, tuple[TaskRef, Order]] = {}
        self.given: set[str] = set()

    async def dispatch(self, task: RemoteTask) -> Outcome:
        if not self.given:
            self._handle.log.add_rows(self._extra_rows)
        id = blake2b(ascii((self._row.id, *task.key)).encode(), digest_size=16).hexdigest()
        may_exist = self._row.status != "queued" and id not in self.given
        self.given.add(id)
        find = partial(mailbox.find_order, self._row.id, id)
        order = await self._dispatcher.read(find) if may_exist else None
        assignment = task.assignment()
        if order is not None and not order.is_dropped and order.migrations != assignment.migrations:
            await self._attempt(id, task, order).drop()  # its reports are for the older code
            order = None
        if order is None or order.is_dropped:
            order = Order(secrets.token_hex(12), **asdict(assignment))
        return await self._attempt(id, task, order).run()

    def _attempt(self, id: str, task: RemoteTask, order: Order) -> "_QueuedAttempt":
        ticket = TaskRef(self._row.id, id, order.box)
        note = partial(self._changed.__setitem__, id, (ticket, order))
        return _QueuedAttempt(self._dispatcher, task, ticket, order, note)

    def _extra_rows(self) -> ExtraRows | None:
        rows = [(TASKS, mailbox.order_row(*pair)) for pair in self._changed.values()]
        self._changed.clear()
        return ExtraRows(rows) if rows else None


class _QueuedAttempt:
    """One attempt, from its order to its end. `note` has the next commit store the order."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        task: RemoteTask,
        ticket: TaskRef,
        order: Order,
        note: Callable[[], None],
    ) -> None:
        self._dispatcher, self._task = dispatcher, task
        self._ticket, self._order, self._note = ticket, order, note

    async def run(self) -> Outcome:
        try:
            try:
                end = await self._follow_while_watched()
            except BaseException:
                await self.drop()
                raise
            if isinstance(end, Died):
                await self._fail_run(RunDiedError(end.message))
            return self._task.conclude(end)
        finally:
            self._task.discard_unfinished()

    async def _fail_run(self, error: Exception) -> NoReturn:
        """Raising `error` would only fail the node, whose `retry` would kill more workers."""
        self._dispatcher.jobs[self._ticket.run].fail(error)
        while True:
            await sleep_forever()  # until the job's cancellation arrives

    async def _follow_while_watched(self) -> End:
        """With no task group, which would wrap the error that `retry` is to look at."""
        errors: list[Exception] = []

        def on_end(error: BaseException | None) -> None:
            if isinstance(error, Exception):
                errors.append(error)
                scope.cancel()

        with CancelScope() as scope:
            await self._save()
            watch = Background(current_loop(), self._watch, on_end, Context())
            try:
                return await self._follow()
            finally:
                await watch.stop()
        raise errors.pop()

    async def _save(self) -> None:
        self._note()
        await self._task.commit()

    async def _watch(self) -> None:
        await self._dispatcher.broker.see_through(self._task.placement, self._ticket)
        while True:  # its end is in the box, unless another worker has taken this whole run over
            await sleep(_PAUSE_SECONDS)
            await self._save()

    async def _follow(self) -> End:
        has_begun = self._order.cursor > (1, 0)
        earlier = await self._dispatcher.read(self._taken_in) if has_begun else []
        self._task.take_over(self._order.attempt, earlier)
        if not has_begun:
            await self._wait_for_worker()
        while True:
            for group in await self._dispatcher.poller.groups(self._order.box, self._number):
                await self._task.room()
                end = self._take_in(group)
                if end is not None:
                    return end
            await self._task.commit()  # which also tells the worker that it may send more

    @property
    def _number(self) -> int:
        return self._order.cursor[0]

    async def _wait_for_worker(self) -> None:
        """The time in the queue does not count toward the node's own timeout."""
        task, dispatcher = self._task, self._dispatcher
        with task.clock_stopped():
            while True:
                with move_on_after(_WARNING_SECONDS):
                    return await dispatcher.poller.wait_for(self._order.box, 1)
                await dispatcher.broker.warn_if_unserved(task.placement, task.id, self._ticket.run)

    def _take_in(self, group: list[Entry]) -> End | None:
        """Any part may set off a commit, so the cursor moves first. It never passes the end."""
        number, start = self._order.cursor
        for index, entry in enumerate(group[start:], start):
            if isinstance(entry, End):
                return entry
            is_last = index + 1 == len(group)
            self._order.cursor = (number + 1, 0) if is_last else (number, index + 1)
            self._note()
            self._task.take(entry)
        return None

    def _taken_in(self, sql: Transaction) -> list[Entry]:
        (number, index), box = self._order.cursor, self._order.box
        pages = range(1, number + 1, mailbox.WINDOW)
        groups = [group for first in pages for group in mailbox.read_groups(box, first, sql)]
        *whole, last = [*groups, []][:number]
        return [entry for group in (*whole, last[:index]) for entry in group]

    async def drop(self) -> None:
        """Stop the task, unless the run is only moving to another worker, which takes it up."""
        if self._task.is_handed_over:
            return
        self._order.is_dropped = True
        with move_on_after(_TIDYING_SECONDS, shield=True), suppress(Exception):
            await self._save()
            await self._keep_effects()
            await self._dispatcher.broker.cancel(self._ticket)

    async def _keep_effects(self) -> None:
        """`rt.once` has returned to the node for each of these, so none may be done again."""
        number, start = self._order.cursor
        read = partial(mailbox.read_groups, self._order.box)
        while groups := await self._dispatcher.store.read(partial(read, number)):
            for entry in [entry for group in groups for entry in group][start:]:
                if isinstance(entry, Recorded) and entry.kind == "once":
                    self._task.take(entry)
            number, start = number + len(groups), 0
        await self._task.commit()
