"""Runs one task: its attempts, with their timeouts, wrappers, retries and fallback."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from contextvars import copy_context
from functools import partial
from typing import Any

from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.copies import Copies, with_copies
from stepstream.channels.values.frozen import ATOMS, FrozenDict, InPlaceError
from stepstream.concurrency.ctrl_c import interruptibly
from stepstream.concurrency.deadlines import Deadline
from stepstream.concurrency.loops import Loop, finish_in
from stepstream.engine.api.options import needs_store
from stepstream.engine.graph.outcome import check_sent_dict, outcome_of
from stepstream.engine.graph.plan import NodeFunction, Outcome
from stepstream.engine.scheduler.attempt import Attempt, ParentCommand, current_attempt, discard
from stepstream.engine.scheduler.frame import Frame, Suspended
from stepstream.engine.scheduler.runtime import Runtime
from stepstream.errors import GraphError, NodeTimeoutError, StepstreamError
from stepstream.modes.parts import Failure, Part, TaskEvent, TasksPart

_set_attempt = current_attempt.set


async def run_task(
    frame: Frame, index: int, on_block: Callable[[], None] | None = None, first: int = 1
) -> tuple[Attempt, Outcome]:
    """Run the task at `index` of the frame's step to its outcome, and say which attempt gave it.

    Raises `Suspended`, or what the node raised last. `on_block` is called when the node first
    has to wait for something. `first` is the number of the first attempt.
    """
    task = frame.progress.at.tasks[index]
    node = task.node
    attempt = Attempt(frame, task, index, first)
    if frame.run.blocked and node.subgraph is None and attempt.address in frame.run.blocked:
        raise Suspended
    if index in frame.progress.children and frame.owner is None and index in frame.run.paused:
        frame.run.reason = "command"
        raise Suspended
    if frame.may_run_again or node.retry is not None:
        attempt.host = frame.run.loop.current_task()
    watch = _TaskEvents(attempt) if "tasks" in frame.modes else None
    call = node.call if node.timeout is None and not frame.around else _wrapped
    while True:
        # This block is the hot path of every task, so it is written out here and not in helpers.
        values, copies, state = frame.progress.at.values, None, task.arg
        try:
            if node.subgraph is not None and call in (node.call, _wrapped):
                pass  # it takes what it needs from the frame
            elif state is not NOTHING:
                state = state if type(state) in ATOMS else _copy_arg(state)
            elif values.copied:
                state = frame.plan.schema.with_copies(values, copies := Copies())
            else:
                state = frame.plan.schema.make(values)
            context = copy_context()
            context.run(_set_attempt, attempt)
            coroutine = call(state, attempt)
            if frame.run.loop.raises_ctrl_c_anywhere and not node.in_thread:
                coroutine = interruptibly(coroutine)
            try:
                awaited = context.run(coroutine.send, None)
            except StopIteration as end:
                returned = end.value
            else:
                if on_block is not None:
                    on_block()
                try:
                    returned = await finish_in(context, coroutine, awaited, attempt)
                except (Exception, BaseExceptionGroup, Suspended, ParentCommand) as error:
                    if attempt.effects and not frame.run.loop.cancelled_under(error):
                        await attempt.finish_effects()
                    raise
            if attempt.effects:
                await attempt.finish_effects()
            attempt.is_over = True
            if attempt.tasks:
                await attempt.stop_tasks()
            if attempt.is_suspended:
                raise Suspended
            if attempt.refusals and (refusal := _refusal_to(attempt, state, copies)):
                raise refusal
            if attempt.last_coroutine is not None and (slip := attempt.close_unawaited()):
                raise slip
            if type(returned) is Outcome:
                outcome = returned
            else:
                given = state if task.arg is NOTHING else None
                outcome = outcome_of(frame.plan, node, values, returned, given, copies, frame.above)
                if type(task.arg) is FrozenDict:
                    check_sent_dict(frame.plan.schema, task.arg, state, outcome.update, node.who)
            break
        except BaseException as error:
            cause = (attempt.refusals and _refusal_to(attempt, state, copies)) or None
            verdict = await _after_failure(attempt, error, cause, call, watch, on_block)
        if isinstance(verdict, Outcome):
            outcome = verdict
            break
        verdict[0].host = attempt.host
        attempt, call = verdict
    if outcome.pause or attempt.wants_pause:
        outcome = _pausing(attempt, outcome)
    if attempt.messages or attempt.inner_messages:
        attempt.keep_messages()
    if watch is not None:
        watch.tell(attempt, "finish")
    return attempt, outcome


def _refusal_to(attempt: Attempt, state: Any, copies: Copies | None) -> InPlaceError | None:
    """A change to the attempt's input that was refused, whether or not the node let that out."""
    values, arg = attempt.frame.progress.at.values, attempt.task.arg
    return attempt.refusal_among([values, arg, state, copies and copies.by_field])


def _copy_arg(arg: Any) -> Any:
    """A dict that a `Send` carries stands for the state, so the task gets its own top level."""
    by_field = with_copies(arg)
    return by_field.copy() if type(by_field) is FrozenDict else by_field


def _pausing(attempt: Attempt, outcome: Outcome) -> Outcome:
    if attempt.frame.run.recorder is None:
        raise needs_store(f"The pause that node {attempt.task.node.name!r} asked for")
    return Outcome(outcome.update, outcome.goto, outcome.follow_edges, True, outcome.parent)


async def _wrapped(state: Any, attempt: Attempt) -> Any:
    """Call a node inside the graph's `around` managers and its own timeout."""
    node = attempt.task.node
    async with AsyncExitStack() as stack:
        for around in attempt.frame.around:
            if node.queue and attempt.frame.run.dispatch and node.queue != attempt.frame.run.queue:
                break  # they wrap the node where it runs
            manager = around(Runtime(attempt))
            if isinstance(manager, AbstractAsyncContextManager) and not hasattr(
                manager, "__enter__"
            ):
                await stack.enter_async_context(manager)
            elif hasattr(manager, "__enter__"):
                stack.enter_context(manager)
            else:
                raise GraphError(
                    f"Each function in around must give a context manager, not {manager!r}."
                )
        if node.timeout is None:
            return await node.call(state, attempt)
        deadline = Deadline(node.timeout)
        attempt.deadlines = (*attempt.frame.deadlines, deadline)
        with deadline.scope:
            return await node.call(state, attempt)
        raise NodeTimeoutError(
            f"{node.who} ran for longer than its timeout of {node.timeout:g} s. "
            "Raise its timeout, or give it a retry."
        )
    return None  # one of the managers swallowed the node's exception


async def _after_failure(
    attempt: Attempt,
    raised: BaseException,
    refusal: InPlaceError | None,
    call: NodeFunction,
    watch: "_TaskEvents | None",
    on_block: Callable[[], None] | None,
) -> Outcome | tuple[Attempt, NodeFunction]:
    """Clean up after an attempt that raised. Returns what to call next, or raises for good."""
    frame, node = attempt.frame, attempt.task.node
    attempt.is_over = attempt.is_abandoned = True
    if isinstance(raised, GeneratorExit):
        raise raised
    await attempt.stop_tasks()
    attempt.close_unawaited()
    error = _essence(raised, frame.run.loop, node.who)
    if refusal is not None and isinstance(error, Exception | Suspended | ParentCommand):
        error = refusal
    if isinstance(error, ParentCommand) and not attempt.is_suspended:
        return error.outcome
    if isinstance(error, Suspended | ParentCommand):
        attempt.keep_messages()
        if watch is not None:
            watch.tell(attempt, "interrupt")
        raise Suspended from None
    discard(attempt.messages)
    if not isinstance(error, Exception):
        if watch is not None:
            watch.tell(attempt, "cancel")
        raise error
    recorder = frame.run.recorder
    can_go_on = call in (node.call, _wrapped) and not (recorder and recorder.writer.failure)
    can_go_on &= not isinstance(error, InPlaceError)
    can_go_on &= not frame.run.is_stopping and not frame.run.loop.cancelled_under(error)
    wait = node.retry.wait_after(attempt.number, error) if node.retry and can_go_on else None
    if wait is not None:
        return await _retry(attempt, error, wait, watch, on_block), call
    if can_go_on and node.on_failure is not None:
        discard(attempt.inner_messages)
        fallback = Attempt(frame, attempt.task, attempt.index, attempt.number)
        fallback.calls, fallback.occurrences = set(attempt.calls), attempt.occurrences
        return fallback, partial(node.on_failure, error=error)
    if recorder is None and node.subgraph is None:
        frame.progress.children.pop(attempt.index, None)  # only a store tells calls apart
    if watch is not None:
        watch.tell(attempt, "fail", error)
    if attempt.blame and id(error) in attempt.blame:
        frame.blame[id(error)] = attempt.blame[id(error)]
    else:
        frame.accuse(error, attempt.part(Part, None), f"node {attempt.task.label!r}")
    raise error


def _essence(error: BaseException, loop: Loop, who: str) -> BaseException:
    """`error`, or the signal of ours that the node's own task group has wrapped."""
    if isinstance(error, BaseExceptionGroup):
        signals, rest = error.split((Suspended, ParentCommand))
        if rest is not None:
            return error if signals is None else rest
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
    elif loop.is_stray(error):
        stray = StepstreamError(f"{who} awaited something that had been cancelled.")
        stray.__cause__ = error
        return stray
    return error


async def _retry(
    failed: Attempt,
    error: Exception,
    wait: float,
    watch: "_TaskEvents | None",
    on_block: Callable[[], None] | None,
) -> Attempt:
    """The next attempt. A subgraph node goes on where it failed. Called graphs start afresh."""
    from anyio import sleep

    frame = failed.frame
    attempt = Attempt(frame, failed.task, failed.index, failed.number + 1)
    if failed.task.node.subgraph is not None:
        attempt.inner_messages = failed.inner_messages
    else:
        discard(failed.inner_messages)
        if frame.progress.children.pop(failed.index, None) and frame.run.recorder is not None:
            frame.run.recorder.void(frame, [failed.index])
    if watch is not None:
        watch.tell(attempt, "retry", error)
    if on_block is not None:
        on_block()
    if frame.sink is not None and frame.sink.is_full:
        await frame.drain()
    await sleep(wait)
    return attempt


class _TaskEvents:
    """Emits a task's parts in the tasks mode."""

    __slots__ = ("_started",)

    def __init__(self, attempt: Attempt) -> None:
        self._started = time.monotonic()
        self.tell(attempt, "start")

    def tell(self, attempt: Attempt, event: Any, error: Exception | None = None) -> None:
        frame = attempt.frame
        failure = None if error is None else Failure.of(error, attempt.task.node.name)
        duration = 0.0 if event == "start" else time.monotonic() - self._started
        total = len(frame.progress.at.tasks)
        data = TaskEvent(event, attempt.index, total, time.time(), duration, failure)
        frame.put(attempt.part(TasksPart, data))
