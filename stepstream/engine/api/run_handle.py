"""A run's handle, for services that carry out stored runs on their callers' behalf."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, Protocol, TypeVar, Unpack

from stepstream.concurrency.loops import current_loop
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.execution import Execution
from stepstream.engine.api.options import RunOptions
from stepstream.engine.api.result import Result
from stepstream.engine.durable.run_log import RunLog
from stepstream.engine.remote.placement import Dispatch, dispatching
from stepstream.engine.scheduler.lost_users import set_user
from stepstream.engine.scheduler.run import RunState
from stepstream.errors import GraphError
from stepstream.modes.buffer import PartSink
from stepstream.modes.parts import Part

StateT = TypeVar("StateT")


class RunListener(Protocol):
    """Takes a run's parts and stores them beside its records, through `RunLog.add_rows`.

    The listener decides when a part may be seen. So the run does not hold one back until its record
    is committed, as it would for a stream.
    """

    @property
    def sink(self) -> PartSink:
        """Where the run puts its parts."""

    def opened(self, log: RunLog, /) -> None:
        """The thread is loaded, and nothing is written yet. Raise to refuse the run.

        Args:
            log: The run's writes to its thread.
        """

    def stopped(self, run: "RunHandle[Any]", error: BaseException | None) -> None:
        """The run had started and has now stopped. Its last commit comes next.

        Args:
            run: The run.
            error: What stopped it, if it failed or was cancelled.
        """


class RunHandle(Generic[StateT]):
    """One run on a thread, which its holder starts, pauses and stops, and whose parts it stores.

    Make it on the event loop where it is to run.

    Args:
        graph: The graph, with its store.
        input: An update, None to continue the thread, or a `Resume`.
        listener: Is given the run's parts, and is told when the thread is open and when the run
            has stopped.
        held_tasks: What `pauses_since` gives, if another process has had this same run. Those
            pauses then hold, where a new run would pass them.
        is_new: Whether the thread was just found not to exist, which saves reading it. If it does
            exist, the run raises `ThreadConflictError` and stores nothing.
        user: Whose run it is, as the service has authenticated them. It decides whose memory and
            cached results the run reaches, so never take it from a request's body.
        **options: As for `CompiledGraph.stream`. `thread` is required.

    Raises:
        GraphError: If the graph has no store, or an option is wrong or missing.
    """

    def __init__(
        self,
        graph: CompiledGraph[StateT],
        input: Any,
        listener: RunListener,
        held_tasks: Collection[int] = (),
        *,
        is_new: bool = False,
        user: str | None = None,
        **options: Unpack[RunOptions],
    ) -> None:
        if options.get("thread") is None:
            raise GraphError("A RunHandle needs thread=.")
        self._execution: Execution[StateT] = Execution(graph.plan, graph.store, input, options)
        self._execution.is_new, self._execution.starter = is_new, None
        self._execution.prepare_root(current_loop(), listener.sink, listener.opened, held_tasks)
        self._listener = listener
        self._run = self._execution.frame.run
        assert graph.store is not None
        set_user(self._run, user, graph.store)

    async def run(self, on_start: Callable[[], object] | None = None) -> None:
        """Run in the calling task until the graph ends, pauses or asks a question.

        Args:
            on_start: Called once the input is stored. An error before then has changed nothing.

        Raises:
            Exception: Whatever `CompiledGraph.invoke` would.
        """
        await self._execution.execute(on_start, partial(self._listener.stopped, self))

    def pause(self) -> None:
        """Have the run stop at its next barrier, with the reason `"requested"`."""
        self._run.pause()

    def stop(self) -> None:
        """Have the run start nothing more. Call this, and then cancel the task that runs it."""
        self._run.stop()

    @property
    def state(self) -> RunState:
        """Whether it has been asked to pause or to stop."""
        return self._run.state

    @property
    def was_paused_on_request(self) -> bool:
        """Whether `pause` has stopped one of its graphs, even if another has asked a question."""
        return self._run.reason == "requested"

    @property
    def log(self) -> RunLog:
        """The run's writes to its thread, whose commits can carry other rows too."""
        assert self._run.recorder is not None
        return self._run.recorder.writer

    def result(self) -> Result[StateT]:
        """Where the run stands. There is no result before it has started."""
        return self._execution.result()

    def last_part(self, error: BaseException | None) -> Part[Any] | None:
        """The part that ends the run's stream, or None if the run has completed.

        Args:
            error: What the run has failed of, if it has.
        """
        return self._execution.last_part(self.result(), error)

    def dispatching(self, dispatch: Dispatch) -> AbstractContextManager[None]:
        """A block, to call `run` in, where the tasks of nodes that have a `queue` go elsewhere.

        Args:
            dispatch: Is given each such attempt as a `RemoteTask`, and sees it carried out.
        """
        return dispatching(self._run, dispatch)
