"""The workers' side: the activity that continues a run from the store."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from functools import partial
from typing import Any, Self

from temporalio import activity
from temporalio.client import Client
from temporalio.worker import Worker as Poller

from stepstream import CompiledGraph, Store
from stepstream.concurrency import Background, current_loop
from stepstream.engine import check_count, placements
from stepstream.errors import GraphError, StoreError, did_you_mean
from stepstream.runs import rows
from stepstream.runs.ending import log
from stepstream.runs.errors import WorkerError
from stepstream.runs.queues.dispatcher import Dispatcher
from stepstream.runs.queues.executor import TaskExecutor
from stepstream.runs.rows import RunRow
from stepstream.runs.runner import Job, RunContext, Runner
from stepstream.runs.temporal import calls
from stepstream.runs.temporal.broker import Broker
from stepstream.runs.temporal.connection import Temporal, temporal_loop
from stepstream.runs.temporal.heartbeat import BEATS_PER_TIMEOUT, with_heartbeat
from stepstream.runs.temporal.stores import check_shared, store_id
from stepstream.runs.temporal.workflow import ACTIVITY, RunWorkflow, Ticket, Verdict

_TICK_SECONDS = 0.25
_LEAVING_SECONDS = 0.1


class Worker:
    """Carries out the runs that servers put on a Temporal task queue.

    It works from `open` to `close`, or inside `async with`, and runs nodes on that event loop.

    Args:
        graphs: Every graph of that task queue, by name. They use `store`, whatever their own is.
        store: The servers' store.
        temporal: The service and the task queue.
        concurrency: The most runs at a time, and the most tasks at a time from each of `queues`.
        context: A plain or async function that gives a run's `rt.context`.
        queues: The names, from `add_node(queue=)`, of the queues whose tasks this worker takes too.

    Raises:
        GraphError: `concurrency` is below 1, the store is in memory, or no node has such a queue.
    """

    def __init__(
        self,
        graphs: Mapping[str, CompiledGraph[Any]],
        store: Store,
        temporal: Temporal,
        *,
        concurrency: int = 100,
        context: Callable[[RunContext], Any] | None = None,
        queues: str | Iterable[str] = (),
    ) -> None:
        check_count("concurrency", concurrency, least=1)
        check_shared(store)
        self.graphs = {name: graph.with_store(store) for name, graph in graphs.items()}
        self.store, self.temporal = store, temporal
        self._concurrency, self._context = concurrency, context
        self.queues = _check_queues(queues, graphs)
        self._shift: _Shift | None = None

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> None:
        """Start to take runs. Raises if the store or Temporal cannot be reached."""
        if self._shift is None:
            runner = Runner(self.graphs, self.store, self._context, current_loop())
            temporal = self.temporal.another()
            shift = _Shift(runner, temporal, await store_id(self.store), self._concurrency)
            await shift.begin(self.queues)
            self._shift = shift

    async def wait(self) -> None:
        """Wait until the worker is closed. Raises if Temporal turns it away for good."""
        if self._shift is None:
            raise GraphError("This worker is not open. Call wait inside `async with worker`.")
        await current_loop().wait(self._shift.polling)

    async def close(self, grace: float = 20.0) -> None:
        """Take no more runs, and hand those that are here to other workers at their next barrier.

        Args:
            grace: The seconds to wait for steps to end. One that lasts longer is cancelled, and
                its unfinished tasks will run again.
        """
        from anyio import CancelScope

        shift, self._shift = self._shift, None
        if shift is not None:
            with CancelScope(shield=True):
                await shift.end(grace)


def _check_queues(
    given: str | Iterable[str], graphs: Mapping[str, CompiledGraph[Any]]
) -> tuple[str, ...]:
    known = {queue for graph in graphs.values() for queue in placements(graph)}
    queues = (given,) if isinstance(given, str) else tuple(dict.fromkeys(given))
    for queue in queues:
        if queue not in known:
            raise GraphError(
                f"No node of this worker's graphs has the queue {queue!r}. "
                + did_you_mean(queue, known)
            )
    return queues


class _Shift:
    """A worker from its opening to its close. The runs are on the runner's loop, the polls not."""

    def __init__(self, runner: Runner, temporal: Temporal, store: str, concurrency: int) -> None:
        self._runner, self._temporal = runner, temporal
        self._store_id, self._concurrency = store, concurrency
        self._is_ending = False
        self._broker, self._executor = Broker(temporal), TaskExecutor(runner)
        self._dispatcher = Dispatcher(runner, self._broker)
        runner.around_job = self._dispatcher.around_job
        self._stop_polling = asyncio.Event()
        self._ticking: Background
        self.polling: Future[None]

    async def begin(self, queues: Iterable[str]) -> None:
        await calls.check_namespace(self._temporal)
        pollers = await self._temporal.call(partial(self._pollers, queues))
        self.polling = temporal_loop.submit(self._poll(pollers))
        self._ticking = Background(self._runner.loop, self._tick, lambda _: None, Context())

    async def _pollers(self, queues: Iterable[str], client: Client) -> list[Poller]:
        """One for each task queue that this worker serves."""
        runs = Poller(
            client,
            task_queue=self._temporal.task_queue,
            workflows=[RunWorkflow],
            activities=[self._activity],
            max_concurrent_activities=self._concurrency,
            # A cached workflow sticks to its worker, and waits for it when that has gone.
            max_cached_workflows=0,
            max_heartbeat_throttle_interval=timedelta(
                seconds=self._temporal.lost_after / BEATS_PER_TIMEOUT
            ),
        )
        serving = (self._concurrency, self._runner.loop, self._executor.perform)
        return [runs, *(self._broker.poller(client, queue, *serving) for queue in queues)]

    async def _poll(self, pollers: list[Poller]) -> None:
        running = [asyncio.create_task(poller.run()) for poller in pollers]
        stopping = asyncio.create_task(self._stop_polling.wait())
        await asyncio.wait([stopping, *running], return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        pairs = zip(pollers, running, strict=True)
        shutdowns = [asyncio.create_task(each.shutdown()) for each, run in pairs if not run.done()]
        errors = await asyncio.gather(*running, return_exceptions=True)
        for shutdown in shutdowns:
            shutdown.cancel()
        for error in filter(None, errors):
            raise self._temporal.unavailable(str(error.__cause__ or error))

    async def end(self, grace: float) -> None:
        from anyio import move_on_after

        self._is_ending, jobs = True, list(self._runner.jobs.values())
        temporal_loop.loop.post(self._stop_polling.set)
        for job in jobs:
            job.hand_over()
        with move_on_after(grace):
            await self._runner.suspects.excuse_all()
            await self._executor.finish()
            for job in jobs:
                await job.done.wait()
        for job in jobs:
            job.abandon()
        await self._executor.abandon()
        for job in jobs:
            await job.done.wait()
        await self._runner.suspects.excuse_all()
        # If Temporal cannot be told in this time, it finds out from the missing heartbeats.
        with move_on_after(2 * self._temporal.timeout), suppress(StoreError):
            await self._runner.loop.wait(self.polling)
        await self._ticking.stop()
        await self._dispatcher.poller.close()
        await self._runner.notifier.close()

    async def _tick(self) -> None:
        from anyio import sleep

        while True:
            await sleep(_TICK_SECONDS)
            with suppress(StoreError):  # which the runs meet too, and report
                await self._runner.tick()

    @activity.defn(name=ACTIVITY)
    async def _activity(self, ticket: Ticket) -> Verdict:
        if ticket.store != self._store_id:
            log.error(
                "Run %s was accepted by a server with another store than this worker's, %s. Give "
                "them the same store, or each store a task queue of its own.",
                *(ticket.run, self._runner.store.name),
            )
            return Verdict.OTHER_STORE
        return await with_heartbeat(self._runner.loop, partial(self._continue, ticket.run))

    async def _continue(self, run: str) -> Verdict:
        from anyio import sleep

        store = self._runner.store
        if (row := await store.read(partial(rows.find, run=run))) is None:
            return Verdict.ENDED  # it was refused after all, or its thread was deleted
        verdict = await self._attempt(row)
        if verdict is Verdict.HANDED_OVER:
            await self._runner.suspects.excuse_all()
            # Until Temporal notices that our polls are gone, it may give the run to one of them.
            await sleep(_LEAVING_SECONDS)
        if verdict in (Verdict.ENDED, Verdict.HANDED_OVER):
            # After a hand-over that is this run, in case Temporal no longer awaits our verdict.
            await calls.wake_next(self._temporal, store, row.thread)
        return verdict

    async def _attempt(self, row: RunRow) -> Verdict:
        runner = self._runner
        if self._is_ending:
            return Verdict.HANDED_OVER
        if row.id in runner.jobs:
            return Verdict.HELD
        if row.ended is None and row.graph not in runner.graphs:
            return Verdict.ENDED if await runner.fail(row, self._lacks(row.graph)) else Verdict.HELD
        runner.notifier.forget(
            row.id
        )  # what is left of an earlier run with the same idempotency key
        job = Job(runner, row, waits=False)
        if await job.run():
            return Verdict.ENDED
        if job.held_up is None and self._is_ending:
            return Verdict.HANDED_OVER
        if job.held_up is not None and job.held_up.ahead is not None:
            return Verdict.BEHIND
        return Verdict.HELD if row.status == "running" else Verdict.BUSY

    def _lacks(self, graph: str) -> WorkerError:
        return WorkerError(
            f"A worker of the task queue {self._temporal.task_queue!r} has no graph {graph!r}. "
            f"{did_you_mean(graph, self._runner.graphs)} Give each of its workers all the graphs."
        )
