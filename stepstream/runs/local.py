"""The back end that runs each run in the process that accepted it."""

from collections.abc import Container
from contextlib import suppress
from contextvars import Context
from functools import cache, partial

from stepstream.checkpoint import Transaction
from stepstream.concurrency import Background, stop_all
from stepstream.errors import StoreError
from stepstream.runs import rows
from stepstream.runs.ending import log
from stepstream.runs.rows import Given, RunRow
from stepstream.runs.runner import Job, Runner


class LocalBackend:
    """When a process dies, or hands its runs over, any other on the same store takes them up."""

    name = "local"

    def __init__(self) -> None:
        self._runner: Runner
        self._tasks: dict[Job, Background] = {}
        self._is_closing = False

    async def open(self, runner: Runner) -> None:
        self._runner, self._tasks, self._is_closing = runner, {}, False

    async def launch(self, row: RunRow, given: Given | None) -> None:
        job, refusals = self._start(row, given)
        await job.accepted.wait()
        if refusals:
            raise refusals.pop()

    def _start(self, row: RunRow, given: Given | None) -> tuple[Job, list[Exception]]:
        """The run's job, and a list that gets its error if it fails before it is accepted."""
        job, tasks, refusals = Job(self._runner, row), self._tasks, list[Exception]()

        def ended(error: BaseException | None) -> None:
            del tasks[job]
            if isinstance(error, Exception) and not job.accepted.is_set():
                refusals.append(error)
            elif isinstance(error, Exception):
                log.error("Run %s stopped, and will be taken up again", row.id, exc_info=error)
            job.accepted.set()

        tasks[job] = Background(self._runner.loop, partial(job.run, given), ended, Context())
        if self._is_closing:
            job.hand_over()
        return job, refusals

    async def tend(self, launching: Container[str]) -> None:
        """Take up the unfinished runs that no live process has."""
        runner = self._runner
        if await runner.store.read(partial(self._orphans, launching)):
            for row in await runner.store.write(partial(self._adopt, launching)):
                if row.id not in runner.jobs and row.id not in launching:
                    self._start(row, None)

    def _orphans(self, launching: Container[str], sql: Transaction) -> list[str]:
        is_elsewhere = cache(lambda owner: owner and owner != sql.owner and sql.is_alive(owner))
        statement = (
            "SELECT id, graph, owner FROM stepstream_runs WHERE ended IS NULL AND backend = ?"
        )
        return [
            run
            for run, graph, owner in sql.run(statement, self.name)
            if run not in self._runner.jobs
            and graph in self._runner.graphs
            and run not in launching
            and not is_elsewhere(owner)
        ]

    def _adopt(self, launching: Container[str], sql: Transaction) -> list[RunRow]:
        sql.stay_alive()
        adopted = []
        for run in sorted(self._orphans(launching, sql)):
            sql.run("UPDATE stepstream_runs SET owner = ? WHERE id = ?", sql.owner, run)
            adopted += rows.select(sql, "id = ?", run)
        return sorted(adopted, key=lambda row: row.created)

    async def close(self, grace: float) -> None:
        from anyio import move_on_after

        self._is_closing, jobs = True, list(self._tasks)
        for job in jobs:
            job.hand_over()
        with move_on_after(grace):
            await self._runner.suspects.excuse_all()
            for job in jobs:
                await job.done.wait()
        await stop_all(list(self._tasks.values()))
        await self._runner.suspects.excuse_all()
        with suppress(StoreError):  # they are free anyway once this store closes
            await self._runner.store.write(_disown)


def _disown(sql: Transaction) -> None:
    sql.run("UPDATE stepstream_runs SET owner = NULL WHERE ended IS NULL AND owner = ?", sql.owner)
