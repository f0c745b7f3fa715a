"""`Runs`: starts runs that outlive their caller, and finds, follows and cancels them."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import Context
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from stepstream import CompiledGraph, Store
from stepstream.checkpoint import GuardedStore, check_thread
from stepstream.concurrency import Background, current_loop, has_many_items, off_loop_if, stop_all
from stepstream.engine import check_count, is_seconds
from stepstream.errors import GraphError, ResumeError, did_you_mean
from stepstream.runs import admission, rows
from stepstream.runs.backend import Backend
from stepstream.runs.capacity import Limits
from stepstream.runs.errors import InputError, NotFoundError
from stepstream.runs.journal.follower import Follower
from stepstream.runs.launcher import Launcher
from stepstream.runs.local import LocalBackend
from stepstream.runs.ownership import matching, owned_by, run_exists
from stepstream.runs.rows import (
    NO_TERMS,
    Given,
    IfBusy,
    Revision,
    RunEnding,
    RunInfo,
    RunRow,
    Terms,
)
from stepstream.runs.runner import RunContext, Runner
from stepstream.runs.schedules.listing import ScheduleInfo, all_schedules, remove_schedule
from stepstream.runs.schedules.scheduler import keep_schedules
from stepstream.runs.sync import BlockingRuns
from stepstream.runs.upkeep import tend_runs

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

_CANCEL_SECONDS = 10.0


class Runs:
    """Starts runs that outlive their caller, and finds, follows and cancels them.

    Any number of processes may serve one store. This opens on first use or with `async with`, on
    one event loop, and then takes up the runs that were left unfinished, and starts those that
    schedules have due. Every call that takes a `user` treats the runs and threads of others as
    missing. None is no user in particular, and reaches everything. Any call that needs the store
    raises `StoreError` if that fails.

    Args:
        graphs: The graphs that can be run, by name. They use `store`, whatever their own is.
        store: Where threads, runs and journals are kept.
        context: A function, plain or async, that makes `rt.context` from a `RunContext`. It is
            called wherever a run starts or continues.
        keep: How many seconds a run and its journal are kept after its end.
        max_runs: The most unfinished runs that the store may have.
        user_share: The share that one user may take of the places that the others leave free.
        backend: Where runs are carried out. By default, in the process that accepts them.

    Raises:
        GraphError: If `keep`, `max_runs` or `user_share` is out of range.

    Example:
        ```python
        async with Runs({"chat": app}, store) as runs:
            run = await runs.start("chat", {"text": "hi"}, modes=["messages"])
            async for events in await runs.follow(run.run):
                print([event.json for event in events])
        ```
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
        limits = Limits(max_runs, user_share)
        if not is_seconds(keep):
            raise GraphError(f"keep must be a number of seconds, not {keep!r}.")
        self.graphs = {name: graph.with_store(store) for name, graph in graphs.items()}
        self.store = store
        self._context, self._keep = context, keep
        self._backend: Backend = backend or LocalBackend()
        self._launcher = Launcher(self._backend, limits)
        self._runner: Runner | None = None
        self._loops: list[Background] = []

    @property
    def can_make_context(self) -> bool:
        """Whether a `context=` function may be called for a run: this one's, or a worker's."""
        return self._context is not None or not self.is_local

    @property
    def sync(self) -> BlockingRuns:
        """The calls for schedules in blocking form."""
        return BlockingRuns(self)

    async def __aenter__(self) -> Self:
        await self.open()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def open(self) -> Runner:
        """Start to see to the store's runs on this event loop, unless that is under way.

        Returns:
            What this process's runs share.
        """
        loop, runner = current_loop(), self._runner
        is_here = runner is not None and runner.loop.token is loop.token
        if runner is None or not is_here or not self._loops:
            runner = self._runner = Runner(self.graphs, self.store, self._context, loop)
            self._loops = [
                Background(loop, partial(work, runner, self._launcher), lambda _: None, Context())
                for work in (partial(tend_runs, keep=self._keep), keep_schedules)
            ]
            await self._backend.open(runner)
        return runner

    async def _reader(self) -> Runner:
        """Like `open`, but a read after `close` must not take back the runs that were left."""
        runner = self._runner
        return runner if runner and runner.loop.token is current_loop().token else await self.open()

    async def close(self, grace: float = 20.0) -> None:
        """Pause this process's runs when their steps end, for another process to continue.

        Args:
            grace: How many seconds a step may still take. A longer one is cancelled, and its tasks
                will run again.
        """
        from anyio import CancelScope

        runner = self._runner
        if runner is not None and self._loops:
            with CancelScope(shield=True):
                await stop_all(self._loops)
                await self._backend.close(grace)
                await runner.notifier.close()
            self._loops = []

    def graph(self, name: str) -> CompiledGraph[Any]:
        """Look up a graph.

        Args:
            name: Its name in `graphs`.

        Returns:
            The graph, on this store.

        Raises:
            NotFoundError: If there is no such graph.
        """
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
        client: Any = None,
        revision: Revision | None = None,
        terms: Terms = NO_TERMS,
    ) -> RunInfo:
        """Start a run. Once it is accepted, cancelling this call does not stop it.

        Args:
            graph: The graph's name.
            input: The input, as JSON values. With neither this nor `resume`, the run continues
                `thread` from where it stopped.
            resume: Answers to the thread's interrupts, as JSON values, by the interrupts' ids.
            thread: The thread's id. By default, a new thread.
            modes: The kinds of part that the journal keeps. Interrupts and errors always are.
            if_busy: What to do if the thread has an unfinished run. `"reject"` raises, `"wait"`
                takes a turn after it, and `"replace"` cancels the runs that are ahead.
            abandon: Whether new input may drop the questions that the thread is waiting on.
            metadata: JSON values to add to the thread's metadata.
            user: Whose run it is. A new thread becomes this user's.
            key: An idempotency key. A repeat of it by the same user gives the first run.
            client: The tools and the context that a chat UI offers, as JSON values. They are stored
                with the run, and go with it to any process that takes it up.
            revision: What a chat UI's turn does to the conversation, in one commit with `input`.
            terms: What the server for LangGraph's protocol asks of its runs besides.

        Returns:
            The run as it was accepted. It has not ended yet, unless this call is a repeat.

        Raises:
            InputError: If the input or an option is wrong, or `key` was used for another request.
            NotFoundError: If the graph is unknown, or the thread is another user's, or is needed
                and missing.
            ThreadConflictError: If the thread is busy and `if_busy` is `"reject"`, or it belongs to
                another graph.
            ResumeError: If the run starts at once, and the thread cannot go on as was asked.
            TooManyRunsError: If the store or the user has as many unfinished runs as it may.
            UnavailableError: If the back end cannot be reached.
        """
        runner, given = await self.open(), Given(input, resume, revision)
        new_row = partial(
            off_loop_if, has_many_items([input, resume, metadata, modes]), admission.new_row,
            self.graph(graph).plan, graph, given, thread, modes, if_busy, abandon,
            metadata or {}, user, key, self._backend.name, client, terms,
        )  # fmt: skip
        try:
            row: RunRow = await new_row()
        except InputError:
            # The input may have masks, which fit only with the thread's own values in their place.
            state = await self._state_of(graph, thread, user, terms) if input else None
            if state is None:
                raise
            row = await new_row(state)
        return await self._launcher.launch(runner, row, given)

    async def _state_of(
        self, graph: str, thread: str | None, user: str | None, terms: Terms
    ) -> Any:
        """The state of a thread of this user's. None if there is none that `graph` can read."""
        guard = owned_by(user) if terms.where is None else matching(terms.where)
        app = self.graph(graph).with_store(GuardedStore(self.store, guard))
        with suppress(GraphError, NotFoundError, ResumeError):
            return None if thread is None else (await app.get_state(thread)).state
        return None

    @property
    def is_local(self) -> bool:
        """Whether runs are carried out by the process that accepts them, and not by workers."""
        return isinstance(self._backend, LocalBackend)

    def is_here(self, run: str) -> bool:
        """Whether this process has a run. This reads nothing from the store.

        Args:
            run: The run's id.

        Returns:
            True if the run is queued or running here.
        """
        return self._runner is not None and run in self._runner.jobs

    async def _row(self, run: str, user: str | None) -> RunRow:
        row = await self.store.read(partial(rows.find, run=run))
        if row is None or user not in (None, row.user_id):
            raise NotFoundError(f"There is no run {run!r}.")
        return row

    async def get(self, run: str, user: str | None = None) -> RunInfo:
        """Look up where a run stands now.

        Args:
            run: The run's id.
            user: Who is asking.

        Returns:
            The run.

        Raises:
            NotFoundError: If there is no such run, it has expired, or it is another user's.
        """
        await self._reader()
        return (await self._row(run, user)).info()

    async def on_thread(
        self, thread: str, user: str | None = None, limit: int = 20
    ) -> list[RunInfo]:
        """List a thread's latest runs that are still kept.

        Args:
            thread: The thread's id.
            user: Whose runs to list.
            limit: The most runs to list.

        Returns:
            The runs, newest first. A thread that does not exist has none.

        Raises:
            GraphError: If `thread` is not text, or `limit` is negative.
        """
        check_count("limit", limit, least=0)
        await self._reader()
        found = await self.store.read(partial(rows.latest_on, check_thread(thread), user, limit))
        return [row.info() for row in found]

    async def follow(self, run: str, after: int = -1, user: str | None = None) -> Follower:
        """Read a run's parts, from any point, in any process.

        Args:
            run: The run's id.
            after: The `seq` of the last part that the reader has. By default it gets them all.
            user: Who is asking.

        Returns:
            A reader, which stops when the run has ended.

        Raises:
            NotFoundError: If there is no such run, it has expired, or it is another user's.
        """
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
        """Wait for a run to end. Cancelling this call does not stop the run.

        Args:
            run: The run's id.
            user: Who is asking.

        Returns:
            The run as it ended. A failure is in its `error`, and is not raised.

        Raises:
            NotFoundError: If there is no such run, it has expired, or it is another user's.
        """
        runner = await self._reader()
        row = await self._row(run, user)
        if row.ended is not None:
            return row.info()
        await runner.notifier.end_of(row.id)
        return await self.get(run)

    async def cancel(self, run: str, user: str | None = None) -> RunInfo:
        """Stop a run, in whichever process has it. Its thread can be continued.

        Args:
            run: The run's id.
            user: Who is asking.

        Returns:
            The run once it has ended, or as it stands if that takes over 10 seconds.

        Raises:
            NotFoundError: If there is no such run, it has expired, or it is another user's.
        """
        from anyio import move_on_after

        runner = await self._reader()
        row = await self._row(run, user)
        if row.ended is not None:
            return row.info()
        await self.store.write(partial(rows.flag_cancel, row.id))
        job = runner.jobs.get(row.id)
        if job is not None:
            job.cancel()
        else:
            await runner.end(row, RunEnding("cancelled"))
        with move_on_after(_CANCEL_SECONDS):
            return await self.wait(row.id)
        return await self.get(row.id)

    async def schedule(
        self,
        name: str,
        graph: str,
        input: dict[str, Any],
        *,
        cron: str | None = None,
        every: timedelta | None = None,
        tz: "str | ZoneInfo" = "UTC",
        thread: str | None = None,
        modes: str | Iterable[str] = "updates",
        metadata: Mapping[str, Any] | None = None,
        user: str | None = None,
    ) -> ScheduleInfo:
        """Run a graph on a timetable, in whichever open `Runs` on this store has that graph.

        A schedule that exists is changed. It keeps its next due time unless its timetable is
        another, so a program can declare its schedules each time that it starts.

        Args:
            name: Tells the schedule from its user's others.
            graph: The graph's name.
            input: Each run's input, as JSON values.
            cron: A cron line of five fields, such as `"30 9 * * MON-FRI"`.
            every: An interval, in place of `cron`. The first run comes one interval from now.
            tz: The time zone of `cron`, or of an interval of whole days, such as `"Europe/Paris"`.
            thread: The thread of all the runs. By default, each has a new one.
            modes: The kinds of part that each run's journal keeps.
            metadata: JSON values that each run adds to its thread's metadata.
            user: Whose schedule it is, and so whose its runs are.

        Returns:
            The schedule as it now stands.

        Raises:
            InputError: If the input, the timetable or an option is wrong.
            NotFoundError: If the graph is unknown, or the thread is another user's.
            ThreadConflictError: If the thread belongs to another graph.
            TooManyRunsError: If the user has as many schedules as they may.
        """
        from stepstream.runs.schedules.declaring import declare

        info = await declare(
            self.store, self.graph(graph).plan, name, graph, input, cron=cron, every=every, tz=tz,
            thread=thread, modes=modes, metadata=metadata or {}, user=user,
        )  # fmt: skip
        if self._runner is None:
            await self.open()
        return info

    async def schedules(self, user: str | None = None) -> list[ScheduleInfo]:
        """List the store's schedules, whatever their graphs.

        Args:
            user: Whose schedules to list. By default, everyone's.

        Returns:
            The schedules, by user and name, each with its next and its last run.
        """
        return await all_schedules(self.store, user)

    async def unschedule(self, name: str, user: str | None = None) -> bool:
        """Remove a schedule. A run that it has started goes on.

        Args:
            name: The schedule's name.
            user: Whose it is. By default, it is one that was made for no user.

        Returns:
            Whether there was such a schedule.
        """
        return await remove_schedule(self.store, name, user)
