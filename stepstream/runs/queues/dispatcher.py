"""On the run's worker: orders each attempt of a queued node, and follows it to its end."""

import secrets
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import Context
from functools import partial
from hashlib import blake2b
from typing import Any, NoReturn, TypeVar

from anyio import CancelScope, move_on_after, sleep, sleep_forever

from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.sql.inserts import ExtraRows
from stepstream.checkpoint.sql.queries import to_column
from stepstream.concurrency.background import Background
from stepstream.concurrency.deadlines import held
from stepstream.engine.graph.plan import NodeFunction, Outcome
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.frame import Run
from stepstream.errors import GraphError, StoreError
from stepstream.runs.errors import RunDiedError
from stepstream.runs.queues import mailbox
from stepstream.runs.queues.mailbox import TASKS, Died, End, Entry, Order, Recorded, TaskRef
from stepstream.runs.queues.poller import MailboxPoller
from stepstream.runs.queues.relay import Relay
from stepstream.runs.rows import RunRow
from stepstream.runs.runner import Runner
from stepstream.runs.temporal.broker import Broker

T = TypeVar("T")

_PATIENCE_SECONDS = 5.0
_PAUSE_SECONDS = 1.0
_TIDYING_SECONDS = 2.0


class Dispatcher:
    """What all the runs of one worker share."""

    def __init__(self, runner: Runner, broker: Broker) -> None:
        self.store, self.jobs, self.broker = runner.store, runner.jobs, broker
        self.poller = MailboxPoller(runner.store, runner.loop)

    @asynccontextmanager
    async def escort(self, row: RunRow, run: Run) -> AsyncIterator[None]:
        """Dispatch the queued tasks of one go at a run, and clear up if the run has ended."""
        orders = _Orders(self, row, run)
        run.dispatch = orders.dispatch
        try:
            yield
        finally:
            run.dispatch = None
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
    """The orders of one go at a run. They ride in its commits, and so its claim guards them."""

    def __init__(self, dispatcher: Dispatcher, row: RunRow, run: Run) -> None:
        self._dispatcher, self._row, self._run = dispatcher, row, run
        self._changed: dict[str, tuple[TaskRef, Order]] = {}
        self.given: set[str] = set()

    async def dispatch(self, call: NodeFunction, state: Any, attempt: Attempt) -> Outcome:
        recorder, route = self._run.recorder, _route_to(attempt)
        assert recorder is not None
        if not self.given:
            recorder.writer.add_rows(self._extra_rows)
        place = ascii((self._row.id, recorder.salt, attempt.address)).encode()
        id = blake2b(place, digest_size=16).hexdigest()
        may_exist = self._row.status != "queued" and id not in self.given
        self.given.add(id)
        find = partial(mailbox.find_order, self._row.id, id)
        order = await self._dispatcher.read(find) if may_exist else None
        if order is None or order.is_dropped:
            order = _order_for(attempt, route)
        attempt.number = order.attempt  # an earlier go may have come further
        ticket = TaskRef(self._row.id, id, order.box)
        note = partial(self._changed.__setitem__, id, (ticket, order))
        return await _QueuedAttempt(self._dispatcher, attempt, ticket, order, note).run()

    def _extra_rows(self) -> ExtraRows | None:
        rows = [(TASKS, mailbox.order_row(*pair)) for pair in self._changed.values()]
        self._changed.clear()
        return ExtraRows(rows) if rows else None


def _route_to(attempt: Attempt) -> list[tuple[int, str]]:
    if any(call for _, call in attempt.frame.path):
        raise GraphError(
            f"{attempt.task.node.who} has a queue, but its graph was called from a node's code, "
            "where the queue's worker cannot find it. Add that graph as a node, or give the queue "
            "to the node that calls it."
        )
    owner = attempt.frame.owner
    return [*(_route_to(owner) if owner else ()), (attempt.index, to_column(attempt.task.label))]


def _order_for(attempt: Attempt, route: list[tuple[int, str]]) -> Order:
    frame, address = attempt.frame, attempt.address
    is_graph = attempt.task.node.subgraph is not None or attempt.index in frame.progress.children
    blocked = [a for a in frame.run.blocked if a[: len(address)] == address] if is_graph else []
    box = secrets.token_hex(12)
    return Order(box, route, attempt.number, frame.modes, frame.inner_modes, frame.taken, blocked)


class _QueuedAttempt:
    """One attempt, from its order to its end. `note` has the next commit store the order."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        attempt: Attempt,
        ticket: TaskRef,
        order: Order,
        note: Callable[[], None],
    ) -> None:
        assert attempt.frame.run.recorder is not None
        assert attempt.task.node.queue is not None
        self._dispatcher, self._attempt, self._frame = dispatcher, attempt, attempt.frame
        self._ticket, self._order, self._note = ticket, order, note
        self._recorder, self._queue = attempt.frame.run.recorder, attempt.task.node.queue
        self._relay = Relay(attempt)

    async def run(self) -> Outcome:
        try:
            try:
                end = await self._follow_while_watched()
            except BaseException:
                await self._drop()
                raise
            if isinstance(end, Died):
                await self._fail_run(RunDiedError(end.message))
            return self._relay.conclude(end)
        finally:
            self._relay.discard_unfinished()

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
            watch = Background(self._frame.run.loop, self._watch, on_end, Context())
            try:
                return await self._follow()
            finally:
                await watch.stop()
        raise errors.pop()

    async def _save(self) -> None:
        self._note()
        await self._recorder.commit()

    async def _watch(self) -> None:
        await self._dispatcher.broker.see_through(self._queue, self._ticket)
        while True:  # its end is in the box, unless another worker has taken this whole run over
            await sleep(_PAUSE_SECONDS)
            await self._save()

    async def _follow(self) -> End:
        if self._order.cursor > (1, 0):
            self._relay.repeat_messages(await self._dispatcher.read(self._taken_in))
        else:
            await self._wait_for_worker()
        while True:
            for group in await self._dispatcher.poller.groups(self._order.box, self._number):
                while self._frame.sink is not None and self._frame.sink.is_full:
                    await self._frame.room(self._attempt.deadlines or self._frame.deadlines)
                if (end := self._take_in(group)) is not None:
                    return end
            await self._recorder.commit()  # which also tells the task that it may send more

    @property
    def _number(self) -> int:
        return self._order.cursor[0]

    async def _wait_for_worker(self) -> None:
        """The time in the queue does not count toward the node's own timeout."""
        attempt, dispatcher = self._attempt, self._dispatcher
        with held(attempt.deadlines[len(self._frame.deadlines) :]):
            while True:
                with move_on_after(_PATIENCE_SECONDS):
                    return await dispatcher.poller.wait_for(self._order.box, 1)
                await dispatcher.broker.warn_if_unserved(self._queue, attempt.id, self._ticket.run)

    def _take_in(self, group: list[Entry]) -> End | None:
        """Any part may set off a commit, so the cursor moves first. It never passes the end."""
        number, start = self._order.cursor
        for index, entry in enumerate(group[start:], start):
            if isinstance(entry, End):
                return entry
            is_last = index + 1 == len(group)
            self._order.cursor = (number + 1, 0) if is_last else (number, index + 1)
            self._note()
            self._relay.take(entry)
        return None

    def _taken_in(self, sql: Transaction) -> list[Entry]:
        (number, index), box = self._order.cursor, self._order.box
        pages = range(1, number + 1, mailbox.WINDOW)
        groups = [group for first in pages for group in mailbox.read_groups(box, first, sql)]
        *whole, last = [*groups, []][:number]
        return [entry for group in (*whole, last[:index]) for entry in group]

    async def _drop(self) -> None:
        """Stop the task, unless the run is only moving to another worker, which takes it up."""
        run, writer = self._frame.run, self._recorder.writer
        is_late = any(deadline.scope.cancel_called for deadline in self._attempt.deadlines)
        if writer.failure or (run.is_pausing and not run.is_stopping and not is_late):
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
                    self._relay.take(entry)
            number, start = number + len(groups), 0
        await self._recorder.commit()
