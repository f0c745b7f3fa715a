"""`BlockingStream`: a run as a reader in plain code sees it.

The reader's thread also runs the graph's lone plain nodes, routers and reducers, whenever it asks
for a part and none is ready. See `stepstream.concurrency.calling_thread`.
"""

import sys
import threading
from collections.abc import Iterator
from inspect import CO_GENERATOR
from traceback import walk_stack
from types import FrameType
from typing import Any, Generic, Self, TypeVar

from msgspec.structs import force_setattr

from stepstream.concurrency.blocking import BlockingTask
from stepstream.concurrency.green import is_gevent_patched
from stepstream.concurrency.loops import running_loop
from stepstream.engine.api.execution import Execution
from stepstream.engine.api.result import Result
from stepstream.engine.api.stream import Producer, Stream, read_twice
from stepstream.engine.scheduler.attempt import calling_attempt
from stepstream.engine.scheduler.blocking import block, loop_for
from stepstream.modes.blocking_buffer import BlockingBuffer
from stepstream.modes.parts import StreamPart

StateT = TypeVar("StateT")


class BlockingProducer(Producer[StateT]):
    """Runs the graph for a reader in plain code. `may_change_threads` is about that reader."""

    buffer: BlockingBuffer

    def __init__(self, execution: Execution[StateT], may_change_threads: bool) -> None:
        loop = loop_for(calling_attempt(), "app.stream")
        super().__init__(execution, loop, BlockingBuffer(loop, max(execution.options.buffer, 1)))
        self.thread = thread = self.buffer.thread
        if may_change_threads:  # a node that is suspended could not follow the reader
            thread.may_suspend = thread.runs_nodes = False
        elif is_gevent_patched():  # which takes each greenlet for a thread of its own
            thread.may_suspend = False
            thread.runs_nodes = execution.options.modes.isdisjoint(("custom", "messages"))
        execution.offer(thread)
        if thread.is_on_loop:
            block(self._prepare, "app.stream")
        else:
            execution.prepare(loop, self.buffer)
        owned = None if execution.caller is None else execution.caller.loose_ends().to_stop
        self.task = BlockingTask(thread, self._execute, self._end, owned)

    async def _prepare(self) -> None:
        self.execution.prepare(self.loop, self.buffer)

    def _execute(self) -> Any:
        return self.execution.execute(self.thread.wake)

    def _end(self, error: BaseException | None) -> None:
        self.end(error, self.task.was_cut_short)

    def wait_for_start(self) -> None:
        """Block until the run has taken its input, or raise why it has not."""
        self.thread.wait(lambda: self.execution.has_started or self.task.is_ended)
        if not self.execution.has_started:
            self.raise_error()

    def wait_for_part(self) -> bool:
        """Block for a part, and say whether there is one. A node's wait ends with its attempt."""
        buffer, attempt = self.buffer, calling_attempt()
        loop_for(attempt, "app.stream")
        self.thread.wait(lambda: buffer.parts or buffer.is_ended or (attempt and attempt.is_over))
        if attempt is not None and not buffer.parts and not buffer.is_ended:
            raise attempt.over()
        return bool(buffer.parts)

    def stop(self) -> None:
        """Tell the run to stop, without waiting. This is safe in a finalizer, and in any thread."""
        if self.note_stop():
            self.task.cancel()
            if self.thread.is_on_loop:
                self.loop.post(self.buffer.abandon)

    def close(self) -> None:
        """Stop the run, and wait for its async tasks and for a node that has this thread."""
        self.is_exhausted = True
        is_running = not self.buffer.is_ended
        self.stop()
        with self.thread.reader.job_set_aside():
            self.task.wait()
        self.buffer.parts.clear()
        if is_running:
            self.drop_error()


class BlockingStream(Generic[StateT]):
    """A `Stream` for `with` and `for`, as `app.sync.stream` gives it.

    The graph's lone plain nodes, routers and reducers run in the reader's thread, during its reads.
    Leaving the `with` block, or a bare `for`, stops the run and waits for its async tasks. So does
    Ctrl-C.

    Args:
        stream: The stream to read, which has not started.
    """

    def __init__(self, stream: Stream[StateT]) -> None:
        self._stream = stream
        self._producer: BlockingProducer[StateT] | None = None
        self._is_entered = False
        self._seq = 0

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

    def _start(self, loop_frame: FrameType | None) -> BlockingProducer[StateT]:
        may_change_threads = _may_change_threads(loop_frame)
        producer = self._stream.start(lambda run: BlockingProducer(run, may_change_threads))
        self._producer = producer
        producer.task.start()
        return producer

    def __enter__(self) -> Self:
        if self._producer is not None:
            raise read_twice()
        try:
            self._start(sys._getframe()).wait_for_start()
        except BaseException:  # the run may have started, and nothing else would end it
            self.__exit__()
            raise
        self._is_entered = True
        return self

    def __exit__(self, *_: object) -> None:
        self._is_entered = False
        if self._producer is not None:
            self._producer.close()

    def __iter__(self) -> Iterator[StreamPart[StateT]]:
        producer = self._producer
        if producer is not None and (producer.is_exhausted or producer.is_stopped):
            raise read_twice()
        return self._parts(threading.get_ident(), stops_run=not self._is_entered)

    def __next__(self) -> StreamPart[StateT]:
        return next(self._parts(None, stops_run=False))

    def _parts(self, loop_thread: int | None, stops_run: bool) -> Iterator[StreamPart[StateT]]:
        """The parts from here on. `loop_thread` is where a `for` has asked for them, if one has."""
        producer = self._producer
        try:
            if producer is None:
                is_in_loop = loop_thread == threading.get_ident()
                producer = self._start(sys._getframe(1) if is_in_loop else None)
            buffer, resume = producer.buffer, producer.thread.reader.resume
            # A deque is safe across threads. Part after part from a plain node takes only `resume`.
            while buffer.parts or (resume() and buffer.parts) or producer.wait_for_part():
                part = buffer.parts.popleft()
                force_setattr(part, "seq", self._seq)
                self._seq += 1
                yield part
        except BaseException as error:  # such as Ctrl-C, or gevent's timeout
            if stops_run or not isinstance(error, GeneratorExit):
                self.__exit__()
            raise
        producer.is_exhausted = True
        producer.raise_error()

    def __del__(self) -> None:
        if self._producer is not None:
            self._producer.stop()
            self._producer.thread.reader.drop_job()


def _may_change_threads(loop_frame: FrameType | None) -> bool:
    """Whether an event loop may be making each read in another thread of its pool.

    That is how Starlette sends a plain generator. `loop_frame` is where a `with` or a `for` has
    started the stream, if one has. Unless a generator is among its callers, it stays in a thread.
    """
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    is_pooled = threading.current_thread().name.startswith("asyncio_") or any(
        module.startswith(("anyio.", "trio.")) for module in modules
    )
    if not is_pooled or running_loop() is not None:
        return False
    return loop_frame is None or any(
        frame.f_code.co_flags & CO_GENERATOR for frame, _ in walk_stack(loop_frame)
    )
