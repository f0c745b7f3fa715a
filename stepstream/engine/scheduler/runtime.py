"""What a node can ask of the run that it is in."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Generator
from functools import partial
from threading import get_ident
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Literal, NoReturn, TypeVar, overload

from stepstream.channels.values.freezing import thaw
from stepstream.channels.values.frozen import ATOMS
from stepstream.concurrency.background import block_on
from stepstream.concurrency.ctrl_c import interruptibly, protected
from stepstream.concurrency.workers import Wakeup, to_thread
from stepstream.engine.graph.signatures import is_async
from stepstream.engine.scheduler.attempt import Attempt, current_attempt
from stepstream.errors import GraphError, StepstreamError, did_you_mean
from stepstream.modes.buffer import PartBuffer
from stepstream.modes.parts import CustomPart, MessageChunk

if TYPE_CHECKING:
    import typing_extensions

    ContextT = typing_extensions.TypeVar("ContextT", default=Any)
else:
    ContextT = TypeVar("ContextT")

T = TypeVar("T")
EmitMode = Literal["custom", "messages"]


class Runtime(Generic[ContextT]):
    """A task's handle on its run. It is a node's second parameter, or from `get_runtime`."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    @property
    def context(self) -> ContextT:
        """The run's `context=`. It is never stored or streamed."""
        return self._attempt.frame.context  # type: ignore[no-any-return]

    @property
    def thread(self) -> str | None:
        return self._attempt.frame.run.options.thread

    @property
    def node(self) -> str:
        return self._attempt.task.node.name

    @property
    def namespace(self) -> tuple[str, ...]:
        return self._attempt.frame.namespace

    @property
    def step(self) -> int:
        return self._attempt.step

    @property
    def task_id(self) -> str:
        """Unique in the thread, and the same when the task is retried or resumed."""
        return self._attempt.id

    @property
    def attempt(self) -> int:
        """From 1."""
        return self._attempt.number

    @property
    def steps_left(self) -> int:
        """How many more steps `max_steps` allows after this one."""
        frame = self._attempt.frame
        return frame.plan.max_steps - frame.taken

    @property
    def sync(self) -> "BlockingRuntime":
        """The same calls in blocking form, for a plain `def` node."""
        return BlockingRuntime(self._attempt)

    def emit(self, data: Any, mode: EmitMode | None = None) -> Coroutine[Any, Any, None]:
        """Send `data` to the reader, and wait if the stream's buffer is full. It must be awaited.

        A `MessageChunk` goes to the messages mode, and anything else to custom. If this is
        cancelled while it waits for room, nothing is sent.
        """
        attempt = self._attempt
        if attempt.is_over:
            raise attempt.over()
        last, coroutine = attempt.last_coroutine, emit(attempt, data, mode)
        if last is not None and last.cr_frame is not None:
            return attempt.expect_await(coroutine)
        attempt.last_coroutine = coroutine  # the same for the usual case, with one call less
        return coroutine

    @overload
    def interrupt(self, key: str, value: Any = None, *, answer: type[T]) -> Awaitable[T]: ...
    @overload
    def interrupt(self, key: str, value: Any = None, *, answer: Any = ...) -> Awaitable[Any]: ...
    def interrupt(self, key: str, value: Any = None, *, answer: Any = Any) -> Awaitable[Any]:
        """Ask the caller a question, and stop the run until it is answered with `Resume`.

        The node then runs again from its top, and this call gives the answer, of type `answer`.
        """
        from stepstream.engine.durable.interrupts import interrupt

        attempt = self._attempt
        if attempt.is_over:
            raise attempt.over()
        return _AwaitedAnswer(attempt.expect_await(interrupt(attempt, key, value, answer)))

    @overload
    def once(
        self, key: str, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...
    @overload
    def once(
        self, key: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> Coroutine[Any, Any, T]: ...
    def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call `fn` and store its result. When the task runs again, give that result instead.

        It must be awaited. A plain function runs in a worker thread. If this is cancelled before
        `fn` has returned, nothing is stored, but a plain function runs on, and this process will
        not call it again.
        """
        attempt = self._attempt
        if attempt.is_over:
            raise attempt.over()
        return attempt.expect_await(_once(attempt, key, fn, args, kwargs))


@protected
async def emit(attempt: Attempt, data: Any, mode: EmitMode | None = None) -> None:
    """`Runtime.emit`, for code that is sure to await it."""
    frame = attempt.frame
    if monotonic() > frame.run.due:
        if not attempt.has_waited or frame.run.is_stopping:
            await frame.run.breathe()
        attempt.has_waited = False
    if mode is None and not attempt.is_over:
        mode = "messages" if type(data) is MessageChunk else "custom"
    else:
        mode = _checked_mode(attempt, data, mode)
    if mode not in frame.modes or (sink := frame.sink) is None:
        return
    if len(sink.parts) >= sink.capacity:
        await frame.room(attempt.deadlines or frame.deadlines)
        if attempt.is_over:
            sink.admit()
            raise attempt.over()
    if mode == "messages":
        attempt.put_chunk(data)
        return
    if type(data) not in ATOMS:
        data = _snapshot(data)
    node = attempt.task.node.name
    sink.put(CustomPart(data, frame.namespace, node, attempt.id, attempt.number, attempt.step))


@protected
async def _once(
    attempt: Attempt, key: str, fn: Callable[..., Any], args: Any, kwargs: dict[str, Any]
) -> Any:
    from stepstream.engine.durable.once import OnceCall

    with OnceCall(attempt, key, fn) as effect:
        if not effect.is_done:
            call = partial(fn, *args, **kwargs)
            with attempt.while_it_lasts(f"rt.once({key!r})"):
                if is_async(fn):
                    result = call()
                else:
                    result = await to_thread(effect.loop, effect.call_in_thread, call)
                await effect.store(
                    await interruptibly(result) if inspect.isawaitable(result) else result
                )
    return effect.result()


def _checked_mode(attempt: Attempt, data: Any, mode: EmitMode | None) -> EmitMode:
    if attempt.is_over:
        raise attempt.over()
    if mode is None:
        return "messages" if type(data) is MessageChunk else "custom"
    who = attempt.task.node.who
    if mode == "messages" and type(data) is not MessageChunk:
        raise GraphError(f"{who} must emit a MessageChunk to the messages mode.")
    if mode not in ("custom", "messages"):
        choices = did_you_mean(mode, ("custom", "messages"))
        raise GraphError(f"{who} cannot emit to the mode {mode!r}. {choices}")
    return mode


def _snapshot(data: Any) -> Any:
    """A copy of `data`, which the node may go on to change."""
    try:
        return thaw(data)
    except RecursionError:
        return data  # it refers to itself


def _wait_alone(attempt: Attempt) -> bool:
    """As the run's only writer, wait in this thread for room. False if that takes a task."""
    frame, wakeup = attempt.frame, Wakeup()
    if type(frame.sink) is not PartBuffer or attempt.deadlines or frame.deadlines:
        return False
    frame.run.post(partial(frame.sink.ring_for_room, wakeup))
    while not wakeup.wait() and not attempt.is_over:
        pass
    if attempt.is_over:
        raise attempt.over()
    return attempt.writes_alone() and not frame.run.is_stopping


def _put(attempt: Attempt, data: Any, mode: EmitMode) -> None:
    if attempt.is_abandoned:
        return
    if mode == "messages":
        attempt.put_chunk(data)
    else:
        attempt.frame.put(attempt.part(CustomPart, data))


class _AwaitedAnswer(Generic[T]):
    """Without `await`, a coroutine would be true, and `if rt.interrupt(...)` would approve."""

    def __init__(self, ask: Coroutine[Any, Any, T]) -> None:
        self._ask = ask

    def __await__(self) -> Generator[Any, None, T]:
        return self._ask.__await__()

    def __bool__(self) -> NoReturn:
        raise GraphError(
            "rt.interrupt must be awaited. In a plain def node, call rt.sync.interrupt."
        )


class BlockingRuntime:
    """`Runtime`'s calls for code in a worker thread. Once its task is abandoned, each raises."""

    __slots__ = ("_attempt",)

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt

    def emit(self, data: Any, mode: EmitMode | None = None) -> None:
        attempt = self._attempt
        frame = attempt.frame
        run, sink = frame.run, frame.sink
        _refuse_on_loop(attempt, "rt.emit")
        mode = _checked_mode(attempt, data, mode)
        if mode not in frame.modes or sink is None:
            return
        # The inbox is counted first, since parts only move from it to the outlet.
        if attempt.writes_alone() and (
            len(run.inbox or ()) + len(sink.parts) < sink.capacity or _wait_alone(attempt)
        ):  # there is room that nobody else can take, so no need to wait for the loop
            run.post(partial(_put, attempt, data if type(data) in ATOMS else _snapshot(data), mode))
        else:
            block_in(attempt, partial(emit, attempt, data, mode), "rt.emit")

    @overload
    def interrupt(self, key: str, value: Any = None, *, answer: type[T]) -> T: ...
    @overload
    def interrupt(self, key: str, value: Any = None, *, answer: Any = ...) -> Any: ...
    def interrupt(self, key: str, value: Any = None, *, answer: Any = Any) -> Any:
        ask = partial(Runtime(self._attempt).interrupt, key, value, answer=answer)
        return block_in(self._attempt, ask, "rt.interrupt")

    @overload
    def once(
        self, key: str, fn: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> T: ...
    @overload
    def once(self, key: str, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    def once(self, key: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        from stepstream.engine.durable.once import OnceCall

        attempt = self._attempt
        if is_async(fn):
            return block_in(attempt, partial(_once, attempt, key, fn, args, kwargs), "rt.once")
        _refuse_on_loop(attempt, "rt.once")
        with OnceCall(attempt, key, fn) as effect:
            if not effect.is_done:  # in this thread, whose connections and locks `fn` may use
                result = effect.call_in_thread(partial(fn, *args, **kwargs))
                block_in(attempt, partial(effect.store, result), "rt.once")
        return effect.result()


def _refuse_on_loop(attempt: Attempt, name: str) -> None:
    if get_ident() == attempt.frame.run.thread_id:
        raise StepstreamError(
            f"{attempt.task.node.who} made a blocking call on the event loop, which would "
            f"stop it. Use `await {name}(...)` instead of its sync form."
        )


def block_in(attempt: Attempt, work: Callable[[], Awaitable[T]], name: str) -> T:
    """From one of an attempt's threads, run `work` on the run's loop while the attempt lasts."""
    _refuse_on_loop(attempt, name)
    if attempt.is_over:
        raise attempt.over()
    if get_ident() == attempt.host_thread:
        work = partial(_for_host, attempt, work)
    return block_on(attempt.frame.run.loop, work, attempt.owned_tasks())


async def _for_host(attempt: Attempt, work: Callable[[], Awaitable[T]]) -> T:
    """Do what a plain node's own thread is waiting for, in a task that counts as the node's own."""
    host, attempt.host = attempt.host, attempt.frame.run.loop.current_task()
    try:
        return await work()
    finally:
        attempt.host = host


def get_runtime() -> Runtime:
    """The Runtime of the task that is running the calling code, however deep in its calls."""
    attempt = current_attempt.get()
    if attempt is None:
        raise StepstreamError("get_runtime() works only in code that a node has called.")
    return Runtime(attempt)
