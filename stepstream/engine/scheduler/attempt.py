"""An attempt: one try at a task, as the engine sees it. A node sees it through a `Runtime`.

    RUNNING --> INTERRUPTED --> FINISHED --> ABANDONED

An attempt may skip a state, and never goes back. Once it is FINISHED or ABANDONED it is *over*:
nothing more is emitted or stored in its name, whatever tasks and threads its node has left behind.
"""

import threading
from collections.abc import Awaitable, Callable, Collection, Iterable
from contextvars import ContextVar
from enum import Enum
from functools import partial
from typing import Any, TypeVar

from stepstream.channels.values.frozen import InPlaceError, refusal_listeners
from stepstream.concurrency.background import StoppableBlock
from stepstream.concurrency.deadlines import Deadline
from stepstream.concurrency.forking import on_fork
from stepstream.engine.graph.plan import Outcome, Task
from stepstream.engine.scheduler.call_log import CallLog
from stepstream.engine.scheduler.frame import Blame, Frame, FrameOwner
from stepstream.engine.scheduler.loose_ends import LooseEnds
from stepstream.engine.scheduler.messages import TaskMessages
from stepstream.engine.scheduler.signals import Suspended
from stepstream.engine.scheduler.work_in_progress import WorkKind
from stepstream.errors import ResumeError, StepstreamError
from stepstream.modes.parts import MessageChunk, MessagesPart, UpdatesPart

T = TypeVar("T")

KeyUses = dict[tuple[str, ...], int]
"""How often a node has used each key of `rt.once` and `rt.interrupt`."""


class AttemptState(Enum):
    RUNNING = "running"
    INTERRUPTED = "interrupted"
    """It has asked a question. It will have no result, even if its node catches the interrupt."""
    FINISHED = "finished"
    """Its node has returned."""
    ABANDONED = "abandoned"
    """Its node raised, was cancelled or timed out, or returned something that was refused."""


# Reading a member from its enum costs several times what reading a global does.
RUNNING, _INTERRUPTED, _FINISHED, _ABANDONED = AttemptState


class Attempt:
    """The try number `number`, counted from 1, at the task that has `index` in its frame's step.

    There is one for every task, and most use little of it. So what only some nodes need is made
    on first use, by `loose_ends`, `messages` and `calls`.
    """

    __slots__ = (
        "_calls", "_emitting_threads", "_has_waited", "_host_thread", "_is_only_task", "_key_uses",
        "_messages", "_reads", "deadlines", "ends", "frame", "host", "id", "index", "is_cached",
        "number", "state", "step", "task", "wants_pause",
    )  # fmt: skip

    def __init__(self, frame: Frame, task: Task, index: int, number: int) -> None:
        self.frame = frame
        self.task = task
        self.index = index
        self.number = number
        self.step = step = frame.progress.at.step + 1
        self.id = f"{frame.prefix}{step}:{task.label}"
        self.state = RUNNING
        self.deadlines = frame.deadlines
        """The timeouts that it runs inside, with its own last, if it has one."""
        self.wants_pause = False
        """Whether a graph that its node called has asked for a pause."""
        self.is_cached = False
        """Whether its result has come from the node's cache."""
        self.ends: LooseEnds | None = None
        """What `loose_ends` gives, or None if it has never been called."""
        may_run_again = frame.may_run_again or task.node.retry is not None
        self.host = frame.run.loop.current_task() if may_run_again else None
        """The event loop's task that runs the node's own code. Noted only if that may run again."""
        self._host_thread: int | None = None
        self._has_waited = False
        self._messages: TaskMessages | None = None
        self._calls: CallLog | None = None
        self._key_uses: KeyUses | None = None
        self._emitting_threads: set[int] | None = None
        self._reads: set[str] | None = None
        self._is_only_task = False

    # Where it is.

    @property
    def address(self) -> tuple[int, ...]:
        """Which task of the thread this is. See `Frame.address`."""
        return (*self.frame.address, self.step, self.index)

    @property
    def identity(self) -> tuple[int | str, ...]:
        """What its answers and `once` results are found by. See `Frame.identity`."""
        return (*self.frame.identity, self.step, self.index)

    @property
    def may_run_again(self) -> bool:
        """Whether a store or a retry could bring its task back, to make the same calls."""
        return self.host is not None

    def part(self, cls: Any, data: Any) -> Any:
        """A part of class `cls` that comes from this attempt."""
        return cls(data, self.frame.namespace, self.task.node.name, self.id, self.number, self.step)

    def renumber(self, number: int) -> None:
        """Be the try with that number, which another process had come to before it was lost."""
        self.number = number

    # Its life.

    @property
    def is_over(self) -> bool:
        return self.state is _FINISHED or self.state is _ABANDONED

    def suspend(self, refusal: ResumeError | None = None) -> Suspended:
        """What to raise to stop the task here. The run raises `refusal` once it has stopped."""
        if self.state is RUNNING:
            self.state = _INTERRUPTED
            if refusal is None and self._calls is not None:
                for failed in self._calls.failures:
                    failed.store()
        if refusal is not None and self.frame.run.recorder is not None:
            self.frame.run.recorder.refuse(refusal)
        return Suspended()

    async def suspend_after(
        self, kinds: Collection[WorkKind], refusal: ResumeError | None = None
    ) -> Suspended:
        """`suspend`, once the node's other work of these kinds has ended or has asked too."""
        try:
            if self.ends is not None and self.state is RUNNING:
                self.ends.work.step_aside()
                if self.ends.work.has(kinds):
                    with self.while_it_lasts("a question"):
                        await self.ends.work.wait(kinds)
        finally:
            signal = self.suspend(refusal)  # the question stands, even if this wait is cancelled
        return signal

    def check_not_interrupted(self) -> None:
        """Raise `Suspended` if the node has caught one, since it must not act unanswered."""
        if self.state is _INTERRUPTED:
            raise Suspended

    def finish(self) -> bool:
        """The node has returned. Says whether its result counts, as it does unless it asked."""
        counts, self.state = self.state is RUNNING, _FINISHED
        return counts

    def abandon(self) -> bool:
        """The node has raised, or is cancelled. Says whether it had asked a question."""
        had_asked, self.state = self.state is _INTERRUPTED, _ABANDONED
        return had_asked

    def successor(self, is_retry: bool) -> "Attempt":
        """The attempt that takes this one's place: a retry, or else the node's `on_failure`."""
        attempt = Attempt(self.frame, self.task, self.index, self.number + is_retry)
        if not is_retry:  # it goes on from where the node failed, so it counts on from there
            attempt.continue_counts(self._key_uses, self._calls.taken if self._calls else ())
        elif self._messages and self.task.node.is_graph:
            attempt.messages().adopt(self._messages)  # its subgraph's finished tasks stay finished
        return attempt

    def start_timeout(self, seconds: float) -> Deadline:
        deadline = Deadline(seconds)
        self.deadlines = (*self.frame.deadlines, deadline)
        return deadline

    def ask_for_pause(self) -> None:
        self.wants_pause = True

    def over(self) -> StepstreamError:
        """The error for code that uses the attempt once it is over."""
        how = "was cancelled, failed or timed out" if self.state is _ABANDONED else "has ended"
        return StepstreamError(f"{self.task.node.who} {how}, so its Runtime can no longer be used.")

    # What its node leaves running.

    def loose_ends(self) -> LooseEnds:
        if self.ends is None:
            fresh = LooseEnds(self.frame.run.loop)
            if self.ends is None:  # no call comes between this and the store: one thread wins
                self.ends = fresh
        return self.ends

    def while_it_lasts(self, what: str) -> StoppableBlock:
        """A block that is stopped when the attempt ends, whichever task has entered it."""
        to_stop = self.loose_ends().to_stop
        return StoppableBlock(self.frame.run.loop, to_stop, partial(self.left, what))

    def left(self, what: str) -> StepstreamError:
        """The error for whoever waits for `what`, which the attempt's end has stopped."""
        return StepstreamError(
            f"{self.task.node.who} ended while {what} was still running, so that was stopped. "
            "Await it in the node. A graph that is to outlive the node needs a run of its own: "
            "call it with thread=."
        )

    async def wait_for_once_calls(self) -> None:
        """Wait, within the node's timeout, for the `rt.once` calls that it has left running.

        Stopping one would cut an effect off halfway, and leaving it would lose its result.
        """
        if self.ends is not None and self.ends.work.has(["once"]):
            from anyio import CancelScope

            deadline = self.deadlines[-1].scope.deadline if self.deadlines else float("inf")
            with CancelScope(deadline=deadline):
                await self.ends.work.wait(["once"])

    # The order of its node's calls, by which they are known when it runs again.

    def is_called_by_host(self) -> bool:
        """Whether the calling code is the node's own, and not a task or thread that it started."""
        return self.frame.run.loop.current_task() is self.host

    def run_as_host(self, function: Callable[..., T], *args: Any) -> T:
        """Call a plain `def` node, in the worker thread that is then its own."""
        self._host_thread = threading.get_ident()
        return function(*args)

    def on_behalf(self, work: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
        """`work`, to be run on the loop for the calling thread. It stands in for that thread."""
        return partial(self._as_host, work) if threading.get_ident() == self._host_thread else work

    async def _as_host(self, work: Callable[[], Awaitable[T]]) -> T:
        host, self.host = self.host, self.frame.run.loop.current_task()
        try:
            return await work()
        finally:
            self.host = host

    def calls(self) -> CallLog:
        if self._calls is None:
            self._calls = CallLog()
        return self._calls

    def inner_blame(self) -> Blame:
        return self.calls().blame

    @property
    def key_uses(self) -> KeyUses | None:
        return self._key_uses

    def count(self, key: tuple[str, ...], by: int = 1) -> int:
        """Count one more use of `key`, and return how many came before."""
        if self._key_uses is None:
            self._key_uses = {}
        before = self._key_uses.get(key, 0)
        self._key_uses[key] = before + by
        return before

    def continue_counts(self, key_uses: KeyUses | None, calls: Iterable[int]) -> None:
        """Count keys and calls on from where a try of the node has left them."""
        self._key_uses, self._calls = key_uses, CallLog(calls)

    # What its result may depend on, beside its input.

    @property
    def reads(self) -> frozenset[str]:
        """What `note_read` has been told, by this task or by one below it."""
        return frozenset(() if self._reads is None else self._reads)

    def note_read(self, source: str) -> None:
        """From any thread, note that this task has read `source`, and so have those above it."""
        if self._reads is not None and source in self._reads:
            return
        above = self.frame.owner or self.frame.run.starter
        if above is not None:
            above.note_read(source)
        fresh = {source}
        if self._reads is None:  # as in `loose_ends`, one thread wins
            self._reads = fresh
        self._reads.add(source)

    # What it emits.

    def messages(self) -> TaskMessages:
        if self._messages is None:
            self._messages = TaskMessages(self.frame.sink)
        return self._messages

    def put_chunk(self, chunk: MessageChunk) -> None:
        """Emit a piece of a message now, with no wait for room."""
        self.messages().send(self.part(MessagesPart, chunk))

    def keep_messages(self) -> None:
        """Its node has returned or asked, so what it streamed stands."""
        if self._messages:
            self.frame.keep_messages(self.index, self.step, self._messages)

    def report(self, outcome: Outcome) -> None:
        """Emit its `updates` part, once its result is as durable as the run asks."""
        if self.task.node.fans_out and self.task.takes_state and not outcome.update:
            return  # it has only sent out the tasks that will report
        frame, node = self.frame, self.task.node.name
        above = frame.above if outcome.parent else None
        schema = (frame.plan if above is None else above[0]).schema
        update = schema.show_update(outcome.update)
        if schema.has_own_json:
            from stepstream.channels.shown import ShownUpdate  # late, as few programs write JSON

            update = ShownUpdate(update, schema, above[2] if above else frame.progress.at.values)
        data = {node: update}
        frame.report(UpdatesPart(data, frame.namespace, node, self.id, self.number, self.step))

    def note_wait(self) -> None:
        """Its node has waited for something, so the loop's other tasks have had a turn."""
        self._has_waited = True

    async def share_loop(self) -> None:
        """Give other tasks a turn, unless they have had one since this was last called."""
        if not self._has_waited or self.frame.run.is_stopping:
            await self.frame.run.share_loop()
        self._has_waited = False

    def emits_alone(self) -> bool:
        """Whether the calling thread is the only one in the whole run that emits."""
        if self._emitting_threads is None:
            is_only_task, threads = self._find_if_only_task(), set[int]()
            if self._emitting_threads is None:  # as in `loose_ends`, one thread wins
                self._is_only_task, self._emitting_threads = is_only_task, threads
        self._emitting_threads.add(threading.get_ident())
        return self._is_only_task and len(self._emitting_threads) == 1

    def _find_if_only_task(self) -> bool:
        above: FrameOwner | None = self
        while above is not None and len(above.frame.progress.at.tasks) == 1:
            above = above.frame.owner
        # A frame that cannot pause is in a called graph, and its caller may have called others.
        return above is None and self.frame.can_pause and self.task.node.in_thread


current_attempt: ContextVar[Attempt | None] = ContextVar("stepstream_attempt", default=None)
"""The attempt whose node has called the running code, or has started its task or thread."""
current_once: ContextVar[str] = ContextVar("stepstream_once", default="")
"""The id of the `rt.once` whose function is running. What that does is counted apart from the rest
of its task, since it will not be done again when the task is."""

on_fork(after_in_child=lambda: current_attempt.set(None))  # the run stays in the parent


def calling_attempt() -> Attempt | None:
    """The attempt that a call of a graph or a model belongs to, if any.

    Code that outlives a finished task is on its own. That of an abandoned task is not, so that
    its calls are refused.
    """
    attempt = current_attempt.get()
    return None if attempt is None or attempt.state is _FINISHED else attempt


def _note_refusal(container: object, error: InPlaceError) -> None:
    attempt = current_attempt.get()
    if attempt is not None and not attempt.is_over:
        attempt.loose_ends().note_refusal(container, error)


refusal_listeners.append(_note_refusal)
