"""A compiled graph's calls in blocking form.

Each one runs its async twin on an event loop in another thread, so it works whether or not the
calling thread has a loop running, as a notebook's has. Inside a plain `def` node that is the run's
own loop, which makes the called graph a subgraph.
"""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from threading import get_ident
from typing import Any, Generic, Self, TypeVar, Unpack, cast

from stepstream.concurrency.background import block_on
from stepstream.concurrency.workers import BackgroundLoop, Wakeup
from stepstream.engine.api.compiled import CompiledGraph, Goto
from stepstream.engine.api.options import RunOptions
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Stream, StreamProducer, read_twice
from stepstream.engine.scheduler.attempt import calling_attempt
from stepstream.engine.scheduler.runtime import block_in
from stepstream.errors import StepstreamError
from stepstream.modes.parts import StreamPart

T = TypeVar("T")
StateT = TypeVar("StateT")

_runner = BackgroundLoop("stepstream-sync")


def block(work: Callable[[], Awaitable[T]], name: str) -> T:
    """Wait for `work`, the async form of the call `name`. Ctrl-C stops it first."""
    if (attempt := calling_attempt()) is not None:
        return block_in(attempt, work, name)
    loop = _runner.loop
    if loop.is_current():
        raise StepstreamError(f"This code runs on an event loop. Use `await {name}(...)`.")
    return block_on(loop, work)


class BlockingStream(Generic[StateT]):
    """A `Stream` for `with` and `for`. Leaving either one stops the run."""

    def __init__(self, stream: Stream[StateT]) -> None:
        self._stream = stream
        self._is_entered = False
        self._wakeup = Wakeup()

    @property
    def thread(self) -> str | None:
        return self._stream.thread

    @property
    def result(self) -> Result[StateT]:
        return self._stream.result

    def pause(self) -> None:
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
        """Wait for a part with no task on the loop. A node's wait needs one, to be cancelled by."""
        is_outside = (
            calling_attempt() is None and get_ident() != producer.execution.frame.run.thread_id
        )
        return is_outside and producer.buffer.block_until_readable(self._wakeup)


class BlockingGraph(Generic[StateT]):
    """`app.sync`. See `CompiledGraph` for what each call does."""

    def __init__(self, app: CompiledGraph[StateT]) -> None:
        self._app = app

    def stream(self, input: Any, **options: Unpack[RunOptions]) -> BlockingStream[StateT]:
        return BlockingStream(self._app.stream(input, **options))

    def invoke(self, input: Any, **options: Unpack[RunOptions]) -> Result[StateT]:
        return block(partial(self._app.invoke, input, **options), "app.invoke")

    def get_state(
        self, thread: str, at: int | None = None, namespace: Sequence[str] = ()
    ) -> Result[StateT]:
        return block(partial(self._app.get_state, thread, at, namespace), "app.get_state")

    def history(
        self, thread: str, before: int | None = None, limit: int | None = None
    ) -> Iterator[Result[StateT]]:
        listing = self._app.history(thread, before, limit)
        return iter(partial(block, partial(anext, listing, None), "app.history"), None)

    def update_state(
        self, thread: str, update: Any = None, goto: Goto | None = None
    ) -> Result[StateT]:
        return block(partial(self._app.update_state, thread, update, goto), "app.update_state")

    def fork(self, thread: str, at: int | None = None, to: str | None = None) -> Result[StateT]:
        return block(partial(self._app.fork, thread, at, to), "app.fork")
