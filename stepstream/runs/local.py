"""The back end that runs each run in the process that accepted it."""

from collections.abc import Container
from contextlib import suppress
from contextvars import Context
from functools import partial

from stepstream.base.background import Background, stop_all
from stepstream.checkpoint.database import Transaction
from stepstream.errors import StepstreamError
from stepstream.runs import rows
from stepstream.runs.rows import Given, RunRow
from stepstream.runs.runner import Job, Runner, log


class LocalBackend:
    """When a process dies, or hands its runs over, any other on the same store takes them up."""

    name = "local"

    def __init__(self) -> None:
        self._runner: Runner
        self._tasks: dict[str, Background] = {}
        self._is_closing = False

    async def open(self, runner: Runner) -> None:
        self._runner, self._is_closing = runner, False

    async def launch(self, row: RunRow, given: Given | None) -> None:
        if given is None:
            self._start(row, None)
            return
        job, errors = self._start(row, given)
        await job.started.wait()
        if errors:
            raise errors.pop()

    def _start(self, row: RunRow, given: Given | None) -> tuple[Job, list[BaseException]]:
        job, errors = Job(self._runner, row), list[BaseException]()

        def ended(error: BaseException | None) -> None:
            del self._tasks[row.id]
            if isinstance(error, Exception) and given is not None and not job.started.is_set():
                errors.append(error)
            elif isinstance(error, Exception):
                log.error("Run %s stopped, and will be taken up again", row.id, exc_info=error)
            job.started.set()

        self._tasks[row.id] = Background(
            self._runner.loop, partial(job.run, given), ended, Context()
        )
        if self._is_closing:
            job.hand_over()
        return job, errors

    async def tend(self, launching: Container[str]) -> None:
        """Take up the unfinished runs that no live process has."""
        store = self._runner.store

        def orphans(sql: Transaction) -> list[RunRow]:
            found = rows.select(sql, "ended IS NULL AND backend = ? ORDER BY created", self.name)
            alive = {
                owner: owner != sql.owner and sql.is_alive(owner)
                for owner in {row.owner for row in found}
                if owner
            }
            return [
                row
                for row in found
                if row.graph in self._runner.graphs
                and row.id not in self._tasks
                and row.id not in launching
                and not (row.owner and alive[row.owner])
            ]

        def adopt(sql: Transaction) -> list[RunRow]:
            # Two processes may both adopt a run. The thread's claim lets only one of them run it.
            sql.stay_alive()
            found = orphans(sql)
            for row in found:
                sql.run("UPDATE stepstream_runs SET owner = ? WHERE id = ?", sql.owner, row.id)
            return found

        found = [] if self._is_closing else await store.read(orphans)
        if found:
            for row in await store.write(adopt):
                if row.id not in self._tasks and row.id not in launching:
                    self._start(row, None)

    async def close(self, grace: float) -> None:
        from anyio import move_on_after

        runner, self._is_closing = self._runner, True
        runs = list(runner.jobs)
        for job in runner.jobs.values():
            job.hand_over()
        with move_on_after(grace):
            while runner.jobs:
                await runner.an_end.wait()
        await stop_all(list(self._tasks.values()))

        def disown(sql: Transaction) -> None:
            for run in runs:
                sql.run(
                    "UPDATE stepstream_runs SET owner = NULL WHERE id = ? AND owner = ?",
                    run,
                    sql.owner,
                )

        with suppress(StepstreamError):  # they are free anyway once this store closes
            if runs:
                await runner.store.write(disown)
