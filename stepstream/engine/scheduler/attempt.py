"""One attempt of a task, as the engine sees it. A node sees it through a `Runtime`."""

from collections.abc import Iterable
from contextvars import ContextVar
from functools import partial
from inspect import CORO_CREATED, getcoroutinestate
from threading import get_ident
from typing import TYPE_CHECKING, Any, TypeVar

from stepstream.channels.values.frozen import InPlaceError, refusal_listeners
from stepstream.concurrency.background import Stoppable, StoppableBlock, stop_all
from stepstream.concurrency.deadlines import Deadline
from stepstream.concurrency.forking import on_fork
from stepstream.engine.graph.plan import Outcome, Task
from stepstream.engine.scheduler.frame import Frame, Suspended
from stepstream.engine.scheduler.in_place import holds
from stepstream.errors import GraphError, ResumeError, StepstreamError
from stepstream.modes.parts import MessageChunk, MessagesPart, Part

if TYPE_CHECKING:
    from concurrent.futures import Future
    from types import CoroutineType

    from stepstream.checkpoint.format.codec import Packer
    from stepstream.checkpoint.format.diff import Differ
    from stepstream.engine.durable.call_matching import CallMatcher

T = TypeVar("T")

current_attempt: "ContextVar[Attempt | None]" = ContextVar("stepstream_attempt", default=None)
current_once: ContextVar[str] = ContextVar("stepstream_once", default="")
on_fork(after_in_child=lambda: current_attempt.set(None))  # the run stays in the parent
"""The id of the `rt.once` whose function is running. What that does is counted apart from the rest
of its task, since it will not be done again when the task is."""


class ParentCommand(BaseException):
    """Ends a node with the `Command(parent=True)` of a graph that it called."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__()
        self.outcome = outcome


class Attempt:
    """Most attempts use little of this, so the rest has its defaults on the class."""

    is_abandoned = False
    is_suspended = False
    """An interrupt counts even if the node's code caught it."""
    wants_pause = False
    has_waited = False
    """Whether other tasks have had a turn since this one last found its run's time used up."""
    calls: frozenset[int] | set[int] = frozenset()
    """The numbers of the graphs that the node has called."""
    last_call = 0
    """The number of the latest graph that it has started afresh."""
    call_matcher: "CallMatcher | None" = None
    differs: "dict[Packer, Differ] | None" = None
    """What describes its subgraphs' first states in terms of its own."""
    host: object = None
    """The event loop's task that runs the node's own code. Noted only if that may run again."""
    host_thread: int | None = None
    """Likewise, the thread of a plain `def` node."""
    deadlines: tuple[Deadline, ...] = ()
    occurrences: dict[tuple[str, ...], int] | None = None
    messages: "dict[str, Attempt | None] | None" = None
    """The messages that it streamed, each with its author, or None once it is discarded."""
    inner_messages: "dict[str, Attempt | None] | None" = None
    """Those of the finished tasks of its subgraphs."""
    tasks: set[Stoppable] | None = None
    """What must be stopped when it ends: the graphs that it calls, and calls from its threads."""
    effects: "set[Future[None]] | None" = None
    """A future for the end of each `rt.once` call that is in progress, in any task or thread."""
    blame: dict[int, tuple[BaseException, Part[None]]] | None = None
    """Where the exceptions of its subgraphs came from."""
    refusals: list[tuple[object, InPlaceError]] | None = None
    """The changes in place that were refused to its code, which may have caught the errors.

    Each has its container, or None if a graph that the node called has failed of it.
    """
    coroutines: "list[CoroutineType[Any, Any, Any]] | None" = None
    """Those before `last_coroutine` that had not finished when the next was made."""
    _is_only_task: bool | None = None
    _has_company = False

    def __init__(self, frame: Frame, task: Task, index: int, number: int) -> None:
        self.frame = frame
        self.task = task
        self.index = index
        self.number = number
        self.is_over = False
        self.last_coroutine: Any = None
        """What its latest call of `rt.emit`, `rt.once` or `rt.interrupt` returned."""
        self.step = step = frame.progress.at.step + 1
        self.id = f"{frame.prefix}{step}:{task.label}"

    @property
    def address(self) -> tuple[int, ...]:
        return (*self.frame.address, self.step, self.index)

    @property
    def identity(self) -> tuple[int | str, ...]:
        """What its answers and `once` results are found by. See `Frame.identity`."""
        return (*self.frame.identity, self.step, self.index)

    @property
    def may_run_again(self) -> bool:
        """Whether a store or a retry could bring its task back, to make the same calls."""
        return self.frame.may_run_again or self.task.node.retry is not None

    def is_called_by_host(self) -> bool:
        """Whether the calling code is the node's own, and not a task or thread that it started."""
        return self.frame.run.loop.current_task() is self.host

    def call_numbers(self) -> set[int]:
        return vars(self).setdefault("calls", set())  # type: ignore[no-any-return]

    def part(self, cls: Any, data: Any) -> Any:
        """A part of class `cls` that comes from this attempt."""
        return cls(data, self.frame.namespace, self.task.node.name, self.id, self.number, self.step)

    def over(self) -> StepstreamError:
        how = "was cancelled, failed or timed out" if self.is_abandoned else "has ended"
        return StepstreamError(f"{self.task.node.who} {how}, so its Runtime can no longer be used.")

    def suspend(self, refusal: ResumeError | None = None) -> Suspended:
        """What to raise to stop the task here. The run raises `refusal` once it has stopped."""
        self.is_suspended = True
        if (recorder := self.frame.run.recorder) is not None:
            recorder.refusal = recorder.refusal or refusal
        return Suspended()

    def note_refusal(self, container: object, error: InPlaceError) -> None:
        vars(self).setdefault("refusals", []).append((container, error))

    def refusal_among(self, inputs: list[Any]) -> InPlaceError | None:
        """The first refused change to its own `inputs`, and not to a part that it has read."""
        for container, error in self.refusals or ():
            if container is None or holds(inputs, container):
                return error
        return None

    def expect_await(self, coroutine: T) -> T:
        """Note a coroutine that the node is being given, and give it back."""
        last, self.last_coroutine = self.last_coroutine, coroutine
        if last is not None and last.cr_frame is not None:
            unfinished = vars(self).setdefault("coroutines", [])
            unfinished.append(last)
            if len(unfinished).bit_count() == 1:  # so, ever more rarely as it grows
                unfinished[:] = [each for each in unfinished if each.cr_frame is not None]
        return coroutine

    def close_unawaited(self) -> GraphError | None:
        """Close the coroutines that were never started, and give the error for the first."""
        made = [*(self.coroutines or ()), self.last_coroutine]
        idle = [each for each in made if each and getcoroutinestate(each) == CORO_CREATED]
        for coroutine in idle:
            coroutine.close()
        if not idle:
            return None
        node, call = self.task.node, idle[0].__name__.removeprefix("_")
        if node.in_thread:
            return GraphError(
                f"{node.who} is a plain function, so rt.{call} did nothing. Call rt.sync.{call}."
            )
        return GraphError(
            f"{node.who} never awaited rt.{call}, so it did nothing. Write `await rt.{call}(...)`."
        )

    def owned_tasks(self) -> set[Stoppable]:
        return self.__dict__.setdefault("tasks", set())  # type: ignore[no-any-return]

    def while_it_lasts(self, what: str) -> StoppableBlock:
        """A block that is stopped when the attempt ends, whichever task has entered it."""
        return StoppableBlock(self.frame.run.loop, self.owned_tasks(), partial(self.left, what))

    def left(self, what: str) -> StepstreamError:
        """The error for whoever waits for `what`, which the attempt's end has stopped."""
        return StepstreamError(
            f"{self.task.node.who} ended while {what} was still running, so that was stopped. "
            "Await it in the node. A graph that is to outlive the node needs a run of its own: "
            "call it with thread=."
        )

    async def finish_effects(self) -> None:
        """Wait for the `rt.once` calls that the node has left running, within its timeout.

        Stopping one would cut an effect off halfway, and leaving it would lose its result.
        """
        from anyio import CancelScope

        deadline = self.deadlines[-1].scope.deadline if self.deadlines else float("inf")
        with CancelScope(deadline=deadline):
            while self.effects:
                for ended in list(self.effects):
                    await self.frame.run.loop.wait(ended)

    async def stop_tasks(self) -> None:
        if self.tasks:
            await stop_all(list(self.tasks))

    def count(self, key: tuple[str, ...], by: int = 1) -> int:
        """Count one more use of `key`, and return how many came before."""
        if self.occurrences is None:
            self.occurrences = {}
        before = self.occurrences.get(key, 0)
        self.occurrences[key] = before + by
        return before

    def writes_alone(self) -> bool:
        """Whether the calling thread is the only one in the whole run that emits."""
        first = vars(self).setdefault("_first_thread", me := get_ident())  # which is atomic
        if first != me:
            self._has_company = True
        if self._is_only_task is None:
            self._is_only_task = self._find_if_only_task()
        return self._is_only_task and not self._has_company

    def _find_if_only_task(self) -> bool:
        above: Attempt | None = self
        while above is not None and len(above.frame.progress.at.tasks) == 1:
            above = above.frame.owner
        # A frame that cannot pause is in a called graph, and its caller may have called others.
        return above is None and self.frame.can_pause and self.task.node.in_thread

    def put_chunk(self, chunk: MessageChunk) -> None:
        """Emit a piece of a message. A message is discarded only once, whoever asks."""
        if self.messages is None:
            self.messages = {}
        is_discard = chunk.kind == "discard"
        if not is_discard or self.messages.get(chunk.message_id, self) is not None:
            self.messages[chunk.message_id] = None if is_discard else self
            self.frame.put(self.part(MessagesPart, chunk))

    def keep_messages(self) -> None:
        """Its messages stand, unless the attempt above has all its work undone."""
        owner = self.frame.owner
        if owner is not None:
            if owner.inner_messages is None:
                owner.inner_messages = {}
            owner.inner_messages.update(self.inner_messages or ())
            owner.inner_messages.update(self.messages or ())
        if self.frame.speakers is None:
            self.frame.speakers = {}
        self.frame.speakers[self.index] = self


def calling_attempt() -> Attempt | None:
    """The attempt that a call of a graph belongs to, if any.

    Code that outlives a finished task is on its own. That of an abandoned task is not, so that
    its calls are refused.
    """
    attempt = current_attempt.get()
    if attempt is None or (attempt.is_over and not attempt.is_abandoned):
        return None
    return attempt


def _note_refusal(container: object, error: InPlaceError) -> None:
    if (attempt := current_attempt.get()) is not None and not attempt.is_over:
        attempt.note_refusal(container, error)


refusal_listeners.append(_note_refusal)


def discard(messages: "dict[str, Attempt | None] | None") -> None:
    """Withdraw each of `messages` that still stands."""
    for message_id, author in list((messages or {}).items()):
        if author is not None:
            author.put_chunk(MessageChunk(message_id, "", "discard"))


def discard_finished(frame: Frame, indexes: Iterable[int]) -> None:
    """Withdraw the messages of tasks of the frame's step that finished, and yet must run again."""
    for index in indexes:
        attempt = (frame.speakers or {}).get(index)
        if attempt is not None and attempt.step == frame.progress.at.step + 1:
            discard(attempt.messages)
            discard(attempt.inner_messages)
