"""`Runs`: starts runs that outlive their caller, and finds, follows and cancels them."""

import time
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from functools import partial
from typing import Any, Protocol, Self

from stepstream.checkpoint.guards import GuardedStore
from stepstream.checkpoint.sql.database import Transaction
from stepstream.checkpoint.store import Store, check_thread
from stepstream.concurrency.background import Background
from stepstream.concurrency.loops import LoopEvent, current_loop
from stepstream.concurrency.offload import has_many_items, off_loop_if
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.options import check_count
from stepstream.engine.graph.retry import is_seconds
from stepstream.errors import GraphError, ResumeError, StoreError, did_you_mean
from stepstream.runs import admission, rows
from stepstream.runs.capacity import Limits
from stepstream.runs.ending import log
from stepstream.runs.errors import NotFoundError
from stepstream.runs.journal.follower import Follower
from stepstream.runs.local import LocalBackend
from stepstream.runs.ownership import run_exists
from stepstream.runs.rows import Given, IfBusy, RunEnding, RunInfo, RunRow
from stepstream.runs.runner import RunContext, Runner
from stepstream.runs.tables import drop_runs

_TICK_SECONDS = 0.25
_TICKS_PER_SWEEP = 4
_CANCEL_SECONDS = 10.0
_RUNS_PER_PRUNING = 200


class Backend(Protocol):
    """Decides where and when stored runs are carried out, each as a `Job` of some `Runner`."""

    name: str
    """Marks the runs that it has accepted, which other back ends leave alone."""

    async def open(self, runner: Runner) -> None:
        """Other calls may come before this returns, so connect on first use and not here."""

    async def launch(self, row: RunRow, given: Given | None) -> None:
        """Have a new run carried out. If this raises, the run is removed.

        `given` is its input if its thread is free, so that it could start at once.
        """

    async def tend(self, launching: Container[str]) -> None:
        """Called about once a second, to see to runs that were left, except those `launching`."""

    async def close(self, grace: float) -> None:
        """Hand this process's runs over, waiting up to `grace` seconds for their barriers."""


class Runs:
    """The runs of `graphs` in `store`. Any number of processes may serve one store.

    It opens on first use or with `async with`, on one event loop, and then takes up the runs that
    were left unfinished. A run is kept, with its journal, for `keep` seconds after its end.
    `context` gives a run's `rt.context`. Every call that takes a `user` treats the runs and threads
    of others as missing. `None` is no user in particular, and reaches everything.

    The store may have `max_runs` unfinished runs. One user may take `user_share` of the places that
    the others leave free.
    """

    def __init__(
        self,
        graphs: Mapping[str, CompiledGraph[Any]],
        store: Store,
        *,
        context: Callable[[RunContext], Any] | None = None,
        keep: float = 3600.0,
        max_runs: int = 2000,
        user_share: float = 0.9,
        backend: Backend | None = None,
    ) -> None:
        self._limits = Limits(max_runs, user_share)
        if not is_seconds(keep):
            raise GraphError(f"keep must be a number of seconds, not {keep!r}.")
        self.graphs = {name: graph.with_store(store) for name, graph in graphs.items()}
        self.store = store
        self._context, self._keep = context, keep
        self._backend: Backend = backend or LocalBackend()
        self._launching: dict[str, LoopEvent] = {}
        self._runner: Runner | None = None
        self._tending: Background | None = None

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> Runner:
        loop, runner = current_loop(), self._runner
        is_here = runner is not None and runner.loop.token is loop.token
        if runner is None or not is_here or self._tending is None:
            runner = self._runner = Runner(self.graphs, self.store, self._context, loop)
            self._tending = Background(loop, partial(self._tend, runner), lambda _: None, Context())
            await self._backend.open(runner)
        return runner

    async def _reader(self) -> Runner:
        """Like `open`, but a read after `close` must not take back the runs that were left."""
        runner = self._runner
        return runner if runner and runner.loop.token is current_loop().token else await self.open()

    async def close(self, grace: float = 20.0) -> None:
        """Pause this process's runs at their next barrier, for another process to continue.

        A step that lasts longer than `grace` seconds is cancelled, and its tasks will run again.
        """
        from anyio import CancelScope

        runner, tending = self._runner, self._tending
        if runner is not None and tending is not None:
            with CancelScope(shield=True):
                await tending.stop()
                await self._backend.close(grace)
                await runner.notifier.close()
            self._tending = None

    def graph(self, name: str) -> CompiledGraph[Any]:
        if name not in self.graphs:
            raise NotFoundError(f"There is no graph {name!r}. {did_you_mean(name, self.graphs)}")
        return self.graphs[name]

    async def start(
        self,
        graph: str,
        input: dict[str, Any] | None = None,
        *,
        resume: dict[str, Any] | None = None,
        thread: str | None = None,
        modes: str | Iterable[str] = "updates",
        if_busy: IfBusy = "reject",
        abandon: bool = False,
        metadata: Mapping[str, Any] | None = None,
        user: str | None = None,
        key: str | None = None,
    ) -> RunInfo:
        """Start a run on JSON `input` or the answers in `resume`. With neither, continue `thread`.

        If the thread is busy, "reject" raises `ThreadConflictError`, "wait" takes a turn after its
        runs, and "replace" cancels those. A repeat of an idempotency `key` gives the first run.
        Once the run is accepted, cancelling this call does not stop it.
        """
        from anyio import CancelScope

        runner, given = await self.open(), Given(input, resume)
        row = await off_loop_if(
            has_many_items([input, resume, metadata, modes]), admission.new_row,
            self.graph(graph).plan, graph, given, thread, modes, if_busy, abandon,
            metadata or {}, user, key, self._backend.name,
        )  # fmt: skip
        while (twin := self._launching.get(row.id)) is not None:
            await twin.wait()
        self._launching[row.id] = runner.loop.event()
        try:
            with CancelScope(shield=True):
                info = await self._launch(runner, row, given)
        finally:
            self._launching.pop(row.id).set()
        return info

    async def _launch(self, runner: Runner, row: RunRow, given: Given) -> RunInfo:
        await self.store.settled(row.thread)
        runs_here = isinstance(self._backend, LocalBackend)
        request = admission.Admission(self.store, row, given, self._limits, runs_here)
        earlier, is_free = await self.store.write_batched(admission.admit_together, request)
        if earlier is not None:
            return earlier.info()
        runner.notifier.forget(row.id)
        try:
            await self._backend.launch(row, given if is_free else None)
        except Exception:
            with suppress(StoreError):
                await self.store.write(
                    lambda sql: drop_runs(sql, "id = ? AND status = 'queued'", row.id)
                )
            raise
        if not is_free and row.asked.if_busy == "replace":
            with suppress(StoreError):  # the run is accepted, and the next tick tries again
                await runner.heed_cancels()
        return row.info()

    def is_here(self, run: str) -> bool:
        """Whether this process has the run, queued or running. It reads nothing."""
        return self._runner is not None and run in self._runner.jobs

    async def _row(self, run: str, user: str | None) -> RunRow:
        row = await self.store.read(partial(rows.find, run=run))
        if row is None or user not in (None, row.user_id):
            raise NotFoundError(f"There is no run {run!r}.")
        return row

    async def get(self, run: str, user: str | None = None) -> RunInfo:
        await self._reader()
        return (await self._row(run, user)).info()

    async def on_thread(
        self, thread: str, user: str | None = None, limit: int = 20
    ) -> list[RunInfo]:
        """The latest runs of a thread that are still kept, newest first."""
        check_count("limit", limit, least=0)
        await self._reader()
        found = await self.store.read(partial(rows.latest_on, check_thread(thread), user, limit))
        return [row.info() for row in found]

    async def follow(self, run: str, after: int = -1, user: str | None = None) -> Follower:
        """A reader of the run's parts whose `seq` is above `after`."""
        runner = await self._reader()
        job = runner.jobs.get(run)
        row = job.row if job and user in (None, job.row.user_id) else await self._row(run, user)

        state_at = partial(self._state_at, row)
        return Follower(self.store, runner.notifier, row.id, after, state_at, row.user_id)

    async def _state_at(self, row: RunRow, position: int) -> Any:
        store = GuardedStore(self.store, run_exists(row.id, row.created))
        app = self.graph(row.graph).with_store(store)
        try:
            return app.plan.schema.public((await app.get_state(row.thread, at=position)).state)
        except ResumeError as error:
            raise NotFoundError(f"The state on which run {row.id!r} began is gone.") from error

    async def wait(self, run: str, user: str | None = None) -> RunInfo:
        """The run once it has ended."""
        runner = await self._reader()
        row = await self._row(run, user)
        if row.ended is not None:
            return row.info()
        await runner.notifier.end_of(row.id)
        return await self.get(run)

    async def cancel(self, run: str, user: str | None = None) -> RunInfo:
        """Stop a run, wherever it is, and wait a while for its end. Its thread can go on."""
        from anyio import move_on_after

        runner = await self._reader()
        row = await self._row(run, user)
        if row.ended is not None:
            return row.info()
        await self.store.write(partial(rows.flag_cancel, row.id))
        if (job := runner.jobs.get(row.id)) is not None:
            job.cancel()
        else:
            await runner.end(row, RunEnding("cancelled"))
        with move_on_after(_CANCEL_SECONDS):
            return await self.wait(row.id)
        return await self.get(row.id)

    async def _tend(self, runner: Runner) -> None:
        from anyio import sleep

        while True:
            try:
                await self._backend.tend(self._launching)
                while await self.store.read(self._expired):
                    await self.store.write(self._prune)
                for _ in range(_TICKS_PER_SWEEP):
                    await sleep(_TICK_SECONDS)
                    await runner.tick()
            except Exception as error:
                log.error(
                    "Unfinished runs could not be seen to: %s",
                    error,
                    exc_info=not isinstance(error, StoreError),
                )
                await sleep(_TICKS_PER_SWEEP * _TICK_SECONDS)

    def _expired(self, sql: Transaction) -> list[str]:
        statement = "SELECT id FROM stepstream_runs WHERE ended < ? LIMIT ?"
        return [run for (run,) in sql.run(statement, time.time() - self._keep, _RUNS_PER_PRUNING)]

    def _prune(self, sql: Transaction) -> None:
        if runs := self._expired(sql):
            drop_runs(sql, f"id IN ({', '.join('?' * len(runs))})", *runs)
