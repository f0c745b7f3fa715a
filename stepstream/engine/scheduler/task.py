"""Runs one task: calls its node, as often as it takes, and checks what that returns."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.copies import Copies, copy_of_argument
from stepstream.channels.values.frozen import ATOMS
from stepstream.concurrency.ctrl_c import interruptibly
from stepstream.concurrency.loops import finish_in
from stepstream.engine.api.options import needs_store
from stepstream.engine.graph.outcome import outcome_of
from stepstream.engine.graph.plan import Outcome
from stepstream.engine.scheduler.attempt import Attempt, current_attempt
from stepstream.engine.scheduler.frame import Frame
from stepstream.engine.scheduler.recovery import Recovery
from stepstream.engine.scheduler.signals import ParentCommand, Suspended
from stepstream.engine.scheduler.task_events import TaskEvents
from stepstream.engine.scheduler.wrappers import call_wrapped, checked_result
from stepstream.errors import GraphError

_set_attempt = current_attempt.set


async def run_task(
    frame: Frame, index: int, on_block: Callable[[], None] | None = None, first: int = 1
) -> tuple[Attempt, Outcome]:
    """Run the task at `index` of the frame's step to its outcome, and say which attempt gave it.

    Raises `Suspended`, or what the node raised last. `on_block` is called when the node first
    has to wait for something. `first` is the number of the first attempt.
    """
    task, run = frame.progress.at.tasks[index], frame.run
    node = task.node
    attempt = Attempt(frame, task, index, first)
    if run.waiting_tasks or run.held_tasks:
        _suspend_if_held(attempt)
    events = TaskEvents(attempt) if "tasks" in frame.modes else None
    recovery = None
    call = node.call if node.timeout is None and not frame.around else call_wrapped
    middleware = node.through_middleware
    needs_state = node.subgraph is None or middleware is not None
    while True:
        # This block is the hot path of every task, so it is written out here and not in helpers.
        values, copies, state = frame.progress.at.values, None, task.arg
        try:
            if not needs_state:
                pass  # a subgraph takes what it needs from the frame
            elif state is not NOTHING:
                if type(state) not in ATOMS:
                    state, copies = copy_of_argument(state)
            elif values.copied:
                schema, copies = frame.plan.schema, Copies()
                is_for_node = middleware is None and not (recovery and recovery.fallback)
                reads = node.reader.reads(schema) if is_for_node else None
                state = schema.with_copies(values, copies, reads)
            else:
                state = frame.plan.schema.make(values)
            context = copy_context()
            context.run(_set_attempt, attempt)
            if middleware is None:
                coroutine = nodes_own = call(state, attempt)
            else:
                coroutine = nodes_own = middleware(state, attempt, copies)
            if run.loop.raises_ctrl_c_anywhere and not node.in_thread:
                coroutine = interruptibly(coroutine)
            try:
                # Many a node never waits, and is then done at the cost of one call.
                awaited = context.run(coroutine.send, None)
            except StopIteration as end:
                returned = end.value
            except KeyboardInterrupt:
                nodes_own.close()  # it may not have begun, and would warn that nobody awaited it
                raise
            else:
                if on_block is not None:
                    on_block()
                try:
                    returned = await finish_in(context, coroutine, awaited, attempt)
                except (Exception, BaseExceptionGroup, Suspended, ParentCommand) as error:
                    if attempt.ends is not None and not run.loop.cancelled_under(error):
                        await attempt.wait_for_once_calls()
                    raise
            if attempt.ends is not None:
                await _finish_tidily(attempt, _inputs(attempt, state, copies))
            elif not attempt.finish():
                raise Suspended
            if type(returned) is Outcome or task.arg is not NOTHING:
                outcome = checked_result(attempt, returned, state, copies)
            else:
                outcome = outcome_of(frame.plan, node, values, returned, state, copies, frame.above)
            break
        except BaseException as error:
            recovery = recovery or Recovery(events, on_block)
            verdict = await recovery.after(attempt, error, _inputs(attempt, state, copies))
        if isinstance(verdict, Outcome):
            outcome = verdict
            break
        attempt = verdict
        if recovery.fallback is not None:
            call, middleware, needs_state = recovery.fallback, None, True
    if outcome.pause or attempt.wants_pause:
        outcome = _pausing(attempt, outcome)
    if frame.sink is not None:
        attempt.keep_messages()
        if events is not None:
            events.tell(attempt, "finish")
    return attempt, outcome


def _suspend_if_held(attempt: Attempt) -> None:
    """Raise `Suspended` for a task that would only come to the same question or pause again."""
    frame, run = attempt.frame, attempt.frame.run
    if attempt.task.node.subgraph is None and attempt.address in run.waiting_tasks:
        raise Suspended
    is_held = frame.owner is None and attempt.index in run.held_tasks
    if is_held and attempt.index in frame.progress.children:
        run.end_for("command")
        raise Suspended


def _inputs(attempt: Attempt, state: Any, copies: Copies | None) -> Sequence[Any]:
    """What the node was given, beside the state's own values."""
    return attempt.task.arg, state, copies and copies.by_field


async def _finish_tidily(attempt: Attempt, inputs: Sequence[Any]) -> None:
    """Finish an attempt whose node has left loose ends. Raises if its result must not count."""
    ends, node = attempt.loose_ends(), attempt.task.node
    await attempt.wait_for_once_calls()
    counts = attempt.finish()
    await ends.stop()
    if not counts:
        raise Suspended
    refusal = ends.refusal_among(attempt.frame.progress.at.values, inputs)
    if refusal is not None:
        raise refusal
    call = ends.close_unawaited()
    if call is not None and node.in_thread and node.through_middleware is None:
        raise GraphError(
            f"{node.who} is a plain function, so rt.{call} did nothing. Call rt.sync.{call}."
        )
    if call is not None:
        who = node.who if node.through_middleware is None else f"{node.who} or its middleware"
        raise GraphError(
            f"{who} never awaited rt.{call}, so it did nothing. Write `await rt.{call}(...)`."
        )


def _pausing(attempt: Attempt, outcome: Outcome) -> Outcome:
    if attempt.frame.run.recorder is None:
        raise needs_store(f"The pause that node {attempt.task.node.name!r} asked for")
    return Outcome(outcome.update, outcome.goto, outcome.follow_edges, True, outcome.parent)
