"""Carries out stored runs in this process: each waits for its turn, runs, and records its end."""

import logging
from collections.abc import Callable, Mapping
from functools import partial
from inspect import isawaitable
from typing import Any

from msgspec import Struct, json

from stepstream.base.control import Json, Resume
from stepstream.base.loops import Event, Loop
from stepstream.checkpoint import tables
from stepstream.checkpoint.database import Transaction
from stepstream.checkpoint.store import Store
from stepstream.checkpoint.writer import Writer
from stepstream.engine.app import CompiledGraph
from stepstream.engine.execution import Execution
from stepstream.errors import StepstreamError, ThreadConflictError
from stepstream.modes.parts import ErrorPart, Failure, InterruptPart, Part
from stepstream.runs import rows
from stepstream.runs.board import Board
from stepstream.runs.errors import NotFoundError
from stepstream.runs.journal import Bookmark, Journal, read_bookmark
from stepstream.runs.rows import OWNER, Given, Outcome, RunRow, RunStatus

log = logging.getLogger("stepstream.runs")

_TURN_SECONDS = 0.1


class RunContext(Struct, frozen=True):
    """What `context=` is told of a run, wherever that starts or continues."""

    user: str | None
    thread: str
    metadata: dict[str, Any]


class Superseded(StepstreamError):
    """The thread of a run that had crashed has been written to since."""


class Runner:
    """What all the runs of one process share."""

    def __init__(
        self,
        graphs: Mapping[str, CompiledGraph[Any]],
        store: Store,
        context: Callable[[RunContext], Any] | None,
        loop: Loop,
    ) -> None:
        self.graphs, self.store, self.context, self.loop = graphs, store, context, loop
        self.board = Board(store, loop)
        self.jobs: dict[str, Job] = {}
        self.an_end = loop.event()
        """Set, and replaced, whenever a job ends."""

    def _flagged(self, sql: Transaction) -> list[str]:
        return [row.id for row in rows.select(sql, "ended IS NULL AND cancel = 1")]

    async def heed_cancels(self) -> None:
        """Stop the jobs whose runs another process has asked to cancel."""
        if self.jobs:
            for run in await self.store.read(self._flagged):
                if (job := self.jobs.get(run)) is not None:
                    job.cancel()


class Job:
    """One go at a run. If it ends and the run has not, another go can take the run up."""

    def __init__(self, runner: Runner, row: RunRow) -> None:
        from anyio import CancelScope

        self._runner, self._store, self.row = runner, runner.store, row
        self._scope = CancelScope()
        self._tail = runner.board.tail(row.id)
        self._execution: Execution[Any] | None = None
        self._journal: Journal
        self._is_cancelled = self._is_handing_over = self._has_ended = False
        self.started: Event = runner.loop.event()
        runner.jobs[row.id] = self

    def cancel(self) -> None:
        """End the run as cancelled."""
        self._is_cancelled = True
        if self._execution is not None:
            self._execution.frame.run.stop()
        self._scope.cancel()

    def hand_over(self) -> None:
        """Stop at the next barrier, and leave the run for another process."""
        self._is_handing_over = True
        if self._execution is None:
            self._scope.cancel()
        else:
            self._execution.frame.run.is_pausing = True

    async def run(self, given: Given | None = None) -> bool:
        """Returns whether the run has ended. Raises if the store fails, or the claim is lost.

        `given` is the input of a new run whose thread is free, and whose caller is waiting. If
        that run cannot start, the error is raised and nothing is stored.
        """
        runner = self._runner
        try:
            with self._scope:
                await (self._take_up() if given is None else self._execute(given, Bookmark()))
            if self._is_cancelled and not self._has_ended:
                await self.end_outside("cancelled", Outcome("cancelled"))
            return self._has_ended
        finally:
            del runner.jobs[self.row.id]
            self._tail.is_local = False
            if not self._has_ended:
                runner.board.poll()
            runner.an_end.set()
            runner.an_end = runner.loop.event()

    async def _take_up(self) -> None:
        """Wait until the thread is this run's, and run it from wherever it stands."""
        from anyio import move_on_after

        while True:
            an_end = self._runner.an_end
            row, turn = await self._store.read(self._look)
            if row is None or row.ended is not None:
                self._has_ended = True
                return
            self.row = row
            if row.cancel:
                self._is_cancelled = True
                return
            if turn is not None and await self._try(*turn):
                return
            with move_on_after(_TURN_SECONDS):
                await an_end.wait()

    def _look(self, sql: Transaction) -> tuple[RunRow | None, tuple[Given, Bookmark] | None]:
        row = rows.find(sql, self.row.id)
        if (
            row is None
            or row.ended is not None
            or rows.unfinished_on(sql, row.thread)[0].id != row.id
        ):
            return row, None
        [(given,)] = sql.run("SELECT input FROM stepstream_runs WHERE id = ?", row.id)
        return row, (json.decode(given or b"{}", type=Given), read_bookmark(sql, row.id))

    async def _try(self, given: Given, mark: Bookmark) -> bool:
        """Returns False if the thread is still in use."""
        try:
            await self._execute(given, mark)
        except Exception as error:
            if self.started.is_set():
                raise
            if isinstance(error, ThreadConflictError):
                return False
            if isinstance(error, Superseded):
                await self.end_outside("cancelled", Outcome("superseded"))
            else:
                await self.end_outside("failed", self._failure(error, Failure.of(error, None)))
        return True

    async def _execute(self, given: Given, mark: Bookmark) -> None:
        row, asked = self.row, self.row.asked
        input: Any = None if given.input is None else Json(given.input)
        if given.resume is not None:
            input = Resume({id: Json(answer) for id, answer in given.resume.items()})
        options = {
            "thread": row.thread,
            "modes": {*asked.modes, "updates"} if "messages" in asked.modes else asked.modes,
            "metadata": asked.metadata if row.status == "queued" else None,
            "abandon": asked.abandon,
            "context": await self._context(),
        }
        execution = Execution[Any](self._runner.graphs[row.graph].plan, self._store, input, options)
        self._journal = Journal(row, mark)
        execution.keeper = self
        execution.prepare(self._runner.loop)
        self._execution = execution
        execution.frame.run.is_pausing = self._is_handing_over
        try:
            await execution.execute(self._on_start)
        except Exception:
            if not self._tail.has_ended:  # or else the journal has the error
                raise
        finally:
            self._execution, self._has_ended = None, self._tail.has_ended

    async def _context(self) -> Any:
        if (make := self._runner.context) is None:
            return None
        info = await self._store.info(self.row.thread)
        metadata = (info.metadata if info else {}) | self.row.asked.metadata
        context = make(RunContext(self.row.user_id, self.row.thread, metadata))
        return await context if isawaitable(context) else context

    def _on_start(self) -> None:
        self._tail.is_local = True
        self.started.set()

    @property
    def outlet(self) -> Journal:
        return self._journal

    def attach(self, writer: Writer) -> None:
        row = self.row
        if row.status == "running" and writer.position != row.position:
            raise Superseded
        if writer.position and row.user_id not in (None, json.decode(writer.metadata).get(OWNER)):
            raise NotFoundError(f"There is no thread {row.thread!r}.")
        self._journal.ride_with(writer, self._tail)

    def conclude(self, error: BaseException | None) -> None:
        assert self._execution is not None
        result = self._execution.result()
        is_stopped = error is not None and not isinstance(error, Exception)
        if is_stopped and result.status != "completed":
            if self._is_cancelled:
                last = InterruptPart((), step=result.step, next=result.next, reason="cancelled")
                self._journal.end("cancelled", Outcome("cancelled", result.next), last)
            return
        failure = error if isinstance(error, Exception) else None
        part = self._execution.last_part(result, failure)
        if failure is not None and isinstance(part, ErrorPart):
            self._journal.end("failed", self._failure(failure, part.data), part)
        elif result.reason != "requested" and result.status != "new":
            self._journal.end(
                result.status, Outcome(result.reason, result.next, result.interrupts), part
            )

    def _failure(self, error: Exception, failure: Failure) -> Outcome:
        log.error("Run %s of %s failed", self.row.id, self.row.graph, exc_info=error)
        return Outcome("error", error=failure)

    async def end_outside(self, status: RunStatus, outcome: Outcome) -> None:
        """End a run that does not hold its thread."""
        number = await self._store.write(partial(end_unclaimed, self.row, status, outcome))
        self._has_ended = number is not None
        if number is not None:
            self._tail.advance(number, has_ended=True)


def end_unclaimed(row: RunRow, status: RunStatus, outcome: Outcome, sql: Transaction) -> int | None:
    """Withdraw a run's unfinished messages, and end it. Returns its journal's last number.

    Returns None, and changes nothing, if the run is alive in another process.
    """
    thread = tables.find_row(sql, row.thread)
    mark, now = read_bookmark(sql, row.id), rows.find(sql, row.id)
    if now is None or now.ended is not None:
        return mark.number
    is_held = thread and thread.owner and thread.owner != sql.owner and sql.is_alive(thread.owner)
    if thread and is_held and now.status == "running" and thread.position == now.position:
        return None
    last: Part[Any] = (
        ErrorPart(outcome.error) if outcome.error else InterruptPart((), reason=outcome.reason)
    )
    journal = Journal(now, mark)
    journal.end(status, outcome, last)
    stored, group = journal.rows()
    for table, columns in stored:
        sql.insert(table.name, table.columns, [columns], table.key)
    return group.number if group else mark.number
