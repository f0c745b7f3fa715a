"""On a queue's worker: carries out one attempt of a task, and sends back how it ended."""

from collections import OrderedDict
from functools import partial
from typing import Any

from anyio import CancelScope, Event, create_task_group

from stepstream.channels.reducers import Overwrite, each_write
from stepstream.channels.types.checks import NOTHING
from stepstream.checkpoint.format.bodies import Target, TaskResult, Write
from stepstream.checkpoint.format.ops import Put
from stepstream.checkpoint.sql.queries import to_column
from stepstream.engine.api.options import Options
from stepstream.engine.durable.replay_ids import pack_value
from stepstream.engine.graph.plan import NodeFunction, Outcome
from stepstream.engine.remote.exceptions import pack_error
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.frame import Frame, Run, Suspended
from stepstream.engine.scheduler.task import run_task
from stepstream.errors import GraphError, StoreError
from stepstream.runs import rows
from stepstream.runs.crashes import tries
from stepstream.runs.crashes.suspects import Watch
from stepstream.runs.errors import RunDiedError
from stepstream.runs.queues import mailbox
from stepstream.runs.queues.mailbox import (
    Died,
    End,
    Failed,
    Order,
    Returned,
    Stopped,
    TaskRef,
)
from stepstream.runs.queues.mirror import Mirror
from stepstream.runs.queues.outbox import Outbox, OutboxRecorder, Unwanted
from stepstream.runs.rows import RunRow
from stepstream.runs.runner import Runner

_MOST_MIRRORS = 16


class TaskExecutor:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._store = runner, runner.store
        self._mirrors = OrderedDict[tuple[str, float], Mirror]()
        self._working: dict[CancelScope, Event] = {}
        self._is_closing = False

    async def perform(self, queue: str, ticket: TaskRef) -> str | None:
        """Returns why this worker is the wrong one, if it is. Raises to have another one try.

        A node's own failure does neither: it goes to its run, as a result does.
        """
        scope, done = CancelScope(), Event()
        self._working[scope] = done
        try:
            with scope:
                if not self._is_closing:
                    return await self._perform(queue, ticket)
            raise StoreError("The worker is closing.")
        finally:
            del self._working[scope]
            done.set()

    async def finish(self) -> None:
        """Take no more tasks, and wait for those that are here."""
        self._is_closing = True
        for done in list(self._working.values()):
            await done.wait()

    async def abandon(self) -> None:
        """Stop the tasks that are here, and leave them to other workers."""
        for scope in self._working:
            scope.cancel()
        await self.finish()

    async def _perform(self, queue: str, ticket: TaskRef) -> str | None:
        row = await self._store.read(partial(rows.find, run=ticket.run))
        if row is None:
            return f"A worker of queue {queue!r} has another store. Give all workers the same."
        if row.graph not in self._runner.graphs:
            return f"A worker of queue {queue!r} lacks this graph. Give it to each of them."
        outbox = Outbox(self._store, ticket)
        try:
            order = await outbox.begin()
            async with create_task_group() as group:
                group.start_soon(outbox.pump)
                outbox.add(await self._try(queue, row, ticket, order, outbox))
        except* Unwanted:
            pass
        except* StoreError as errors:
            raise errors.exceptions[0] from None
        return None

    async def _try(
        self, queue: str, row: RunRow, ticket: TaskRef, order: Order, outbox: Outbox
    ) -> End:
        """Make the attempt, unless it has been the death of too many workers."""
        records = await self._store.read(partial(mailbox.count_records, order.box))
        with Watch(self._runner.suspects, row, ticket.order) as watch:
            try:
                await watch.begin(tries.WorkProgress(order.box, records))
            except RunDiedError as error:
                return Died(str(error))
            return await self._attempt(queue, row, order, outbox)

    async def _attempt(self, queue: str, row: RunRow, order: Order, outbox: Outbox) -> End:
        plan = self._runner.graphs[row.graph].plan
        run = Run(self._runner.loop, Options(thread=row.thread))
        attempts: list[Attempt] = []
        run.blocked, run.queue = set(order.blocked), queue
        run.dispatch = partial(_in_place, attempts)
        root = Frame(run, plan, outbox, frozenset(), None, plan.around)
        run.recorder = recorder = OutboxRecorder(self._store, root, row.thread, outbox)
        frame = None
        try:
            root.context = await self._runner.context_for(row)
            frame = await self._frame_for(row, order, root, recorder)
            attempt, outcome = await run_task(frame, order.route[-1][0], first=order.attempt)
            return Returned(_packed(attempt, outcome))
        except Suspended:
            return Stopped(
                run.reason, to_column(str(recorder.refusal)) if recorder.refusal else None
            )
        except (Exception, SystemExit) as error:
            if frame is None and isinstance(error, StoreError):
                raise
            return _failed(error, frame or root, attempts[0].occurrences if attempts else None)

    async def _frame_for(
        self, row: RunRow, order: Order, root: Frame, recorder: OutboxRecorder
    ) -> Frame:
        key = (row.id, row.created)  # an idempotency key that outlives its run gives its id again
        self._mirrors[key] = mirror = self._mirrors.pop(key, None) or Mirror(row.thread)
        if len(self._mirrors) > _MOST_MIRRORS:
            self._mirrors.popitem(last=False)
        async with mirror.lock:
            head = await self._store.read(mirror.catch_up)
            frame = mirror.descend(root, head, order)
            recorder.recall(head, (*frame.address, frame.progress.at.step + 1, order.route[-1][0]))
        frame.modes = order.modes - {"tasks"}  # the run tells of this task's start and end
        frame.inner_modes, frame.taken = order.inner_modes, order.taken
        return frame


async def _in_place(
    ordered: list[Attempt], call: NodeFunction, state: Any, attempt: Attempt
) -> Any:
    """Call the ordered node, and note its attempt. Nodes inside it have no further to go."""
    node, queue = attempt.task.node, attempt.frame.run.queue
    if not ordered:
        ordered.append(attempt)
    elif node.queue != queue:
        raise GraphError(
            f"{node.who} has the queue {node.queue!r}, but is inside a task of queue {queue!r}. "
            "Give a queue to only one of them."
        )
    return await call(state, attempt)


def _failed(error: BaseException, frame: Frame, occurrences: object) -> Failed:
    _, at = frame.blame.get(id(error), (None, None))
    where = None if at is None else (at.namespace, at.node, at.task, at.attempt, at.step)
    return Failed(pack_error(error, frame.packer), *map(frame.packer.pack, (where, occurrences)))


def _packed(attempt: Attempt, outcome: Outcome) -> TaskResult:
    packer, name = attempt.frame.packer, attempt.task.node.name
    writes = []
    for field, written in outcome.update.items():
        for write in each_write(written):
            value = write.value if type(write) is Overwrite else write
            packed = pack_value(packer, value, f"Field {field!r}, as node {name!r} wrote it,")
            writes.append(Write(field, Put(packed), value is not write))
    goto = []
    for task in outcome.goto:
        what = f"The argument of a Send to {task.node.name!r}"
        arg = None if task.arg is NOTHING else Put(pack_value(packer, task.arg, what))
        goto.append(Target(task.node.name, arg, packer.pack(task.key)))
    flags = (outcome.follow_edges, outcome.pause, outcome.parent)
    return TaskResult(attempt.index, writes, goto, *flags)
