"""A compiled graph's calls in blocking form.

They are the async calls, made on an event loop in another thread, so they work whether or not the
calling thread has a loop running, as a notebook's has. Inside a plain `def` node that is the run's
own loop, which makes the called graph a subgraph. A calling thread with no loop of its own is given
the graph's plain code to run. See `stepstream.engine.scheduler.affinity`.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, Unpack

from stepstream.concurrency.blocking import block_as
from stepstream.concurrency.calling_thread import CallingThread
from stepstream.concurrency.loops import Loop, running_loop
from stepstream.control import Goto
from stepstream.engine.api.blocking_stream import BlockingStream as BlockingStream
from stepstream.engine.api.execution import Execution, updating_thread
from stepstream.engine.api.options import RunOptions
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream
from stepstream.engine.graph.plan import Plan
from stepstream.engine.scheduler.attempt import calling_attempt
from stepstream.engine.scheduler.blocking import block, loop_for

if TYPE_CHECKING:
    from stepstream.checkpoint.store import Store

T = TypeVar("T")
StateT = TypeVar("StateT")


class AsyncGraph(Protocol[StateT]):
    """The calls of a `CompiledGraph` that have a blocking form."""

    @property
    def plan(self) -> Plan: ...
    @property
    def store(self) -> "Store | None": ...
    @property
    def stream(self) -> Callable[..., Stream[StateT]]: ...
    @property
    def get_state(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def history(self) -> Callable[..., AsyncIterator[Result[StateT]]]: ...
    @property
    def update_state(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def fork(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def rewind(self) -> Callable[..., Awaitable[Result[StateT]]]: ...


class BlockingGraph(Generic[StateT]):
    """The calls of a compiled graph in blocking form, as `app.sync` gives them.

    They work in a script, in a notebook and in a plain `def` node, where the graph becomes a
    subgraph of the node's run. Lone plain nodes, routers and reducers run in the calling thread,
    unless that is running an event loop. Each call raises what the method of the same name on
    [`CompiledGraph`][stepstream.CompiledGraph] raises. An `async def` node must await that method
    instead: blocking there is a `StepstreamError`.

    Args:
        app: The graph whose calls these are.

    Example:
        ```python
        print(app.sync.invoke({"topic": "tides"}).state)

        for part in app.sync.stream({"topic": "moons"}):
            print(part.type, part.data)
        ```
    """

    def __init__(self, app: AsyncGraph[StateT]) -> None:
        self._app = app

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> BlockingStream[StateT]:
        """Run the graph, and yield what happens as typed parts.

        Args:
            input: An update or a state object, `None` to continue a thread, or a `Resume`.
            **options: The keywords of [`RunOptions`][stepstream.engine.api.options.RunOptions].

        Returns:
            A stream that can be read once. The run starts when it is entered or first read.
        """
        return BlockingStream(self._app.stream(input, **options))

    def invoke(self, input: Any, **options: Unpack[RunOptions]) -> Result[StateT]:
        """Run the graph until it ends, pauses or asks a question. Ctrl-C stops the run.

        Args:
            input: An update or a state object, `None` to continue a thread, or a `Resume`.
            **options: The keywords of [`RunOptions`][stepstream.engine.api.options.RunOptions].

        Returns:
            Where the run ended, with its state.
        """
        thread = CallingThread(loop_for(calling_attempt(), "app.invoke"))
        execution: Execution[StateT] = Execution(self._app.plan, self._app.store, input, options)
        execution.offer(thread)
        return _block_as(thread, partial(_invoke, execution, thread.loop))

    def get_state(
        self, thread: str, at: int | None = None, namespace: Sequence[str] = ()
    ) -> Result[StateT]:
        """Read where a thread stands, or where it stood.

        Args:
            thread: The thread's id.
            at: A `checkpoint_id` from the thread's past. By default, its latest.
            namespace: The subgraph in progress to read. By default, the root graph.

        Returns:
            The thread at that point.
        """
        return block(partial(self._app.get_state, thread, at, namespace), "app.get_state")

    def history(
        self,
        thread: str,
        before: int | None = None,
        limit: int | None = None,
        namespace: Sequence[str] = (),
    ) -> Iterator[Result[StateT]]:
        """List where a thread stands, then each earlier checkpoint of the root or a subgraph.

        Args:
            thread: The thread's id.
            before: List only what came before this `checkpoint_id`.
            limit: The most results to give. By default, all.
            namespace: The subgraph whose checkpoints to list. By default, the root graph.

        Returns:
            An iterator of the results, newest first, which reads the store as it goes.
        """
        listing = self._app.history(thread, before, limit, namespace)
        return iter(partial(block, partial(anext, listing, None), "app.history"), None)

    def update_state(
        self,
        thread: str,
        update: Any = None,
        goto: Goto | None = None,
        namespace: Sequence[str] = (),
    ) -> Result[StateT]:
        """Write to a thread without running it.

        Args:
            thread: The thread's id.
            update: The fields to write, which go through their reducers.
            goto: Names, `Send`s or `END`, to replace the tasks that were to run next.
            namespace: The subgraph in progress to write to. By default, the root graph.

        Returns:
            Where the thread stands now.
        """
        write = partial(self._app.update_state, thread, update, goto, namespace)
        return _update(write, "app.update_state")

    def fork(self, thread: str, at: int | None = None, to: str | None = None) -> Result[StateT]:
        """Copy a thread, with its history, to a new thread.

        Args:
            thread: The id of the thread to copy.
            at: The last `checkpoint_id` to copy. By default, the latest.
            to: The id of the copy. By default, a new one is made.

        Returns:
            Where the copy stands. Its id is the result's `thread`.
        """
        return block(partial(self._app.fork, thread, at, to), "app.fork")

    def rewind(self, thread: str, to: int) -> Result[StateT]:
        """Take a thread back to a past checkpoint. What came after it stays in `history`.

        Args:
            thread: The thread's id.
            to: A `checkpoint_id` from the thread's past.

        Returns:
            Where the thread stands now.
        """
        return block(partial(self._app.rewind, thread, to), "app.rewind")


async def _invoke(execution: Execution[StateT], loop: Loop) -> Result[StateT]:
    execution.prepare(loop)
    await execution.execute()
    return execution.result()


def _update(work: Callable[[], Awaitable[T]], name: str) -> T:
    """Wait for a call that writes to a thread, and run its reducers here."""
    thread = CallingThread(loop_for(calling_attempt(), name))
    token = updating_thread.set(thread if running_loop() is None else None)
    try:
        return _block_as(thread, work)
    finally:
        updating_thread.reset(token)


def _block_as(thread: CallingThread, work: Callable[[], Awaitable[T]]) -> T:
    attempt = calling_attempt()
    if attempt is None:
        return block_as(thread, work)
    return block_as(thread, attempt.on_behalf(work), attempt.loose_ends().to_stop)
