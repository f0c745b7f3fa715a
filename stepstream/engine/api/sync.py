"""A compiled graph's calls in blocking form.

Each one runs its async twin on an event loop in another thread, so it works whether or not the
calling thread has a loop running, as a notebook's has. Inside a plain `def` node that is the run's
own loop, which makes the called graph a subgraph.
"""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from functools import partial
from threading import get_ident
from typing import Any, Generic, Protocol, Self, TypeVar, Unpack, cast

from stepstream.concurrency.background import block_on
from stepstream.concurrency.workers import Wakeup
from stepstream.control import Goto
from stepstream.engine.api.options import RunOptions
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream, StreamProducer, read_twice
from stepstream.engine.scheduler.attempt import calling_attempt
from stepstream.engine.scheduler.blocking import block
from stepstream.modes.parts import StreamPart

T = TypeVar("T")
StateT = TypeVar("StateT")


class AsyncGraph(Protocol[StateT]):
    """The calls of a `CompiledGraph` that have a blocking form."""

    @property
    def stream(self) -> Callable[..., Stream[StateT]]: ...
    @property
    def invoke(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def get_state(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def history(self) -> Callable[..., AsyncIterator[Result[StateT]]]: ...
    @property
    def update_state(self) -> Callable[..., Awaitable[Result[StateT]]]: ...
    @property
    def fork(self) -> Callable[..., Awaitable[Result[StateT]]]: ...


class BlockingStream(Generic[StateT]):
    """A `Stream` for `with` and `for`, as `app.sync.stream` gives it.

    Leaving the `with` block, or a bare `for`, stops the run and waits for its async tasks. So does
    Ctrl-C.

    Args:
        stream: The stream to read, which has not started.
    """

    def __init__(self, stream: Stream[StateT]) -> None:
        self._stream = stream
        self._is_entered = False
        self._wakeup = Wakeup()

    @property
    def thread(self) -> str | None:
        """The id of the run's thread, which is known before it starts. `None` without a store."""
        return self._stream.thread

    @property
    def result(self) -> Result[StateT]:
        """Where the run ended.

        Raises:
            StepstreamError: The run has not ended, or it never started.
        """
        return self._stream.result

    def pause(self) -> None:
        """Have the run pause once its current step has ended. This does not wait.

        Raises:
            GraphError: The graph has no store, or it is a subgraph that a node has called.
        """
        self._stream.pause()

    def __enter__(self) -> Self:
        self._wait(block, self._stream.__aenter__, "app.stream")
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        producer = self._stream.producer
        if producer is not None:
            producer.is_exhausted = True
            if not producer.buffer.is_ended:
                block_on(producer.loop, self._stream.aclose)

    def _wait(self, call: Callable[..., T], *args: Any) -> T:
        try:
            return call(*args)
        except KeyboardInterrupt:  # the run may have started, and nothing else would end it
            self.__exit__()
            raise

    def __iter__(self) -> Iterator[StreamPart[StateT]]:
        producer = self._stream.producer
        if producer is not None and (producer.is_exhausted or producer.is_stopped):
            raise read_twice()
        return self._until_left() if not self._is_entered else self

    def _until_left(self) -> Iterator[StreamPart[StateT]]:
        try:
            yield from iter(self.__next__, None)
        finally:
            self.__exit__()

    def __next__(self) -> StreamPart[StateT]:
        producer = self._stream.producer
        if producer is not None and (
            len(producer.buffer.parts) > 0 or self._wait(self._is_readable, producer)
        ):
            part = producer.buffer.parts.popleft()  # a deque is safe across threads
        else:
            part = self._wait(block, partial(anext, self._stream, None), "app.stream")
        if part is None:
            raise StopIteration
        return cast("StreamPart[StateT]", part)

    def _is_readable(self, producer: StreamProducer[StateT]) -> bool:
        """Wait for a part in this thread, which is cheaper than a task on the loop.

        A node may not wait in this way, since only a task can be cancelled with it. So a node gets
        False at once, as does the run's own thread.
        """
        is_outside = (
            calling_attempt() is None and get_ident() != producer.execution.frame.run.thread_id
        )
        return is_outside and producer.buffer.block_until_readable(self._wakeup)


class BlockingGraph(Generic[StateT]):
    """The calls of a compiled graph in blocking form, as `app.sync` gives them.

    They work in a script, in a notebook and in a plain `def` node, where the graph becomes a
    subgraph of the node's run. Each raises what the method of the same name on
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
        return block(partial(self._app.invoke, input, **options), "app.invoke")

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
        self, thread: str, before: int | None = None, limit: int | None = None
    ) -> Iterator[Result[StateT]]:
        """List where a thread stands, then each earlier checkpoint of the root graph.

        Args:
            thread: The thread's id.
            before: List only what came before this `checkpoint_id`.
            limit: The most results to give. By default, all.

        Returns:
            An iterator of the results, newest first, which reads the store as it goes.
        """
        listing = self._app.history(thread, before, limit)
        return iter(partial(block, partial(anext, listing, None), "app.history"), None)

    def update_state(
        self, thread: str, update: Any = None, goto: Goto | None = None
    ) -> Result[StateT]:
        """Write to a thread without running it.

        Args:
            thread: The thread's id.
            update: The fields to write, which go through their reducers.
            goto: Names, `Send`s or `END`, to replace the tasks that were to run next.

        Returns:
            Where the thread stands now.
        """
        return block(partial(self._app.update_state, thread, update, goto), "app.update_state")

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
