"""The servers' side: starts workflows, and sees to runs that have lost theirs."""

import time
from collections.abc import Container
from functools import partial

from temporalio.client import WorkflowExecutionStatus as Status

from stepstream.runs import rows
from stepstream.runs.errors import WorkerError
from stepstream.runs.rows import Given, RunEnding, RunRow
from stepstream.runs.runner import Runner
from stepstream.runs.temporal import calls
from stepstream.runs.temporal.checks import check_start
from stepstream.runs.temporal.connection import Temporal
from stepstream.runs.temporal.stores import check_shared, store_id

_SHORTEST_GAP_SECONDS = 1.0
_LONGEST_GAP_SECONDS = 30.0
_CHECKS_PER_SWEEP = 20


class TemporalBackend:
    """A `Backend` that leaves each run to Temporal's workers. This process runs no node.

    Args:
        temporal: The service and the task queue that the workers poll.
    """

    name = "temporal"

    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._runner: Runner
        self._store_id: str | None = None
        self._checked: dict[str, float] = {}
        """When each unfinished run was last known to need nothing."""

    async def open(self, runner: Runner) -> None:
        """Get ready, without connecting to Temporal.

        Args:
            runner: Has this process's graphs and store.

        Raises:
            GraphError: The store is in memory, so workers could not share it.
        """
        self._runner, self._store_id = runner, None
        check_shared(runner.store)

    async def launch(self, row: RunRow, given: Given | None) -> None:
        """Start the workflow of a new run, unless the run can be refused at once.

        Args:
            row: The run, which is stored already.
            given: Its input, which is checked first, if its thread is free. Otherwise None.

        Raises:
            ResumeError: The input does not suit the questions that the thread has open.
            UnavailableError: Temporal cannot be reached.
        """
        if given is not None:
            await check_start(self._runner.graphs[row.graph], self._runner.store, row, given)
        await self._start(row)

    async def _start(self, row: RunRow) -> None:
        self._store_id = self._store_id or await store_id(self._runner.store)
        await calls.start(self._temporal, self._store_id, row)

    async def tend(self, launching: Container[str]) -> None:
        """End the cancelled runs that no worker has, and check that the others have a workflow.

        Args:
            launching: The ids of the runs that this process is still starting, to be left alone.
        """
        runner, now = self._runner, time.time()
        found = await runner.store.read(
            lambda sql: rows.select(sql, "ended IS NULL AND backend = ?", self.name)
        )
        ours = [row for row in found if row.graph in runner.graphs and row.id not in launching]
        # All that needs only the store comes first, so that it is done while Temporal is away.
        ended = [
            row for row in ours if row.cancel and await runner.end(row, RunEnding("cancelled"))
        ]
        for thread in {row.thread for row in ended}:
            await calls.wake_next(self._temporal, runner.store, thread)
        self._checked = {row.id: self._checked.get(row.id, row.created) for row in ours}
        due = [row for row in ours if not row.cancel and self._due(row) <= now]
        for row in sorted(due, key=self._due)[:_CHECKS_PER_SWEEP]:
            self._checked[row.id] = now
            await self._check(row, age=now - row.created)

    def _due(self, row: RunRow) -> float:
        """A run that has not started is checked soon, and then less and less often."""
        checked = self._checked[row.id]
        gap = _LONGEST_GAP_SECONDS if row.status == "running" else 2 * (checked - row.created)
        return checked + min(max(gap, _SHORTEST_GAP_SECONDS), _LONGEST_GAP_SECONDS)

    async def _check(self, row: RunRow, age: float) -> None:
        match await calls.status_of(self._temporal, row):
            case None if age > self._temporal.timeout:  # until then, its server may yet refuse it
                await self._start(row)
            case Status.CANCELED | Status.TERMINATED:  # with Temporal's own tools
                await self._runner.store.write(partial(rows.flag_cancel, row.id))
            case Status.FAILED | Status.COMPLETED:
                await self._fail_if_unfinished(row)

    async def _fail_if_unfinished(self, row: RunRow) -> None:
        """A worker with another store cannot write to this one, so a server must speak for it.

        If that store is a copy of this one, the worker finds no run, and the workflow completes.
        """
        runner = self._runner
        now = await runner.store.read(partial(rows.find, run=row.id))
        if now is not None and now.ended is None and now.created == row.created:
            error = WorkerError(
                f"A worker of the task queue {self._temporal.task_queue!r} has another store than "
                "this server. Give them the same store, or each store a task queue of its own."
            )
            if await runner.fail(row, error):
                await calls.wake_next(self._temporal, runner.store, row.thread)

    async def close(self, grace: float) -> None:
        """The runs are the workers', so there is nothing to hand over.

        Args:
            grace: Not used, since no step runs here.
        """
