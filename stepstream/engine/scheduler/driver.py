"""The driver: runs a graph's steps, and stores and emits each barrier.

Every way to run a graph ends here: `invoke`, `stream`, their blocking forms, and subgraphs.
"""

from collections.abc import Sequence
from functools import partial
from time import monotonic

from stepstream.channels.merge import MergeError
from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.shadows import TamperedError
from stepstream.concurrency.ctrl_c import interruptible, protected
from stepstream.control import PauseReason
from stepstream.engine.graph.plan import Outcome, Plan, Task
from stepstream.engine.graph.step import (
    Ask,
    Checkpoint,
    ClashError,
    advance,
    merge_step,
    routed_from,
)
from stepstream.engine.scheduler.affinity import at_barrier
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.debug import explain_barrier
from stepstream.engine.scheduler.frame import Frame
from stepstream.engine.scheduler.pool import Pool, finish
from stepstream.engine.scheduler.routing import ask_router, await_routers
from stepstream.engine.scheduler.run import PAUSING
from stepstream.engine.scheduler.signals import Suspended
from stepstream.engine.scheduler.task import run_task
from stepstream.errors import StepLimitError
from stepstream.modes.parts import Part

# These do no I/O, and run the user's reducers and routers.
interruptible(merge_step)
interruptible(advance)


@protected
async def drive(frame: Frame) -> None:
    """Run the frame's graph until it has no more tasks. Raises `Suspended` if it stops short."""
    run, plan, progress, sink = frame.run, frame.plan, frame.progress, frame.sink
    recorder, options, awaits = run.recorder, run.options, plan.has_async_router
    ask: Ask = partial(ask_router, frame)
    modes = frame.modes
    updates, values, debug = "updates" in modes, "values" in modes, "debug" in modes
    is_root = frame.owner is None
    collected = () if is_root else frame.collected_fields()
    may_pause = is_root and bool(options.pause_before or options.pause_after or options.steps)
    while progress.at.tasks:
        at = progress.at
        if sink is not None and len(sink.parts) >= sink.capacity:
            await frame.drain()
        if monotonic() > run.due:
            await run.share_loop()
        if run.state is PAUSING and frame.can_pause:
            raise _paused(frame, "requested")
        if not frame.begin_step():
            raise _too_many_steps(frame)
        if debug:
            frame.debug("plan", at.step + 1, tasks=[task.label for task in at.tasks])

        lone: Attempt | None = None  # a lone task runs inline, and shares its step's record
        outcomes: Sequence[Outcome]
        if len(at.tasks) == 1 and not progress.results:
            lone, outcome = await run_task(frame, 0)
            outcomes, asked = (outcome,), outcome.pause
            if awaits and lone.task.node.has_async_router:
                # The run may be stopped while the router waits, and the node must not run again.
                finish(lone, outcome)
                lone = None
                if recorder is not None:
                    await recorder.settle()
        else:
            outcomes = await Pool(frame).run()
            asked = any(outcome.pause for outcome in outcomes)

        try:
            if awaits:
                merged = await at_barrier(frame, merge_step, plan, at, outcomes)
                ask = await await_routers(frame, routed_from(at, outcomes), merged)
                reached = await at_barrier(frame, advance, plan, at, outcomes, merged, ask)
            elif frame.calling_thread is None:
                reached = advance(plan, at, outcomes, merge_step(plan, at, outcomes), ask)
            else:
                reached = await at_barrier(frame, _merge_and_advance, plan, at, outcomes, ask)
            reason = pause_reason(frame, at.tasks, reached, asked) if may_pause or asked else None
            if is_root and recorder is not None and not reached.tasks:
                run.inspector.check(reached.values, at.tasks)
            elif plan.schema.may_hold_containers or at.tasks[-1].arg is not NOTHING:
                run.inspector.after_step(at.values, at.tasks)
            if recorder is not None:
                recorder.step(frame, reached, outcomes, lone is not None, reason)
        except BaseException as error:  # a cancellation too, while the barrier waits for a thread
            _keep_what_stands(frame, error, lone, outcomes)
            raise
        if debug:
            explain_barrier(frame, reached, outcomes)
        progress.move_to(reached, reason)
        if not is_root:
            progress.hand_up(outcomes, collected)
        elif run.once_results:
            run.end_root_step()
        if updates and lone is not None:
            lone.report(outcomes[0])
        if values:
            frame.report_values()
        if recorder is not None:
            is_last = is_root and (reason is not None or not reached.tasks)
            if await recorder.settle(last=is_last):
                run.begin_slice()
        if reason is not None and reached.tasks:
            raise _paused(frame, reason)


def _merge_and_advance(
    plan: Plan, at: Checkpoint, outcomes: Sequence[Outcome], ask: Ask
) -> Checkpoint:
    return advance(plan, at, outcomes, merge_step(plan, at, outcomes), ask)


def pause_reason(
    frame: Frame, ran: Sequence[Task], reached: Checkpoint, asked: bool
) -> PauseReason | None:
    """Why the frame is to pause at the barrier `reached`, if it is."""
    options = frame.run.options
    if frame.owner is not None:
        return "command" if asked else None  # if it has ended, its parent pauses instead
    if not reached.tasks:
        return None
    if any(task.node.name in options.pause_before and not task.is_piece for task in reached.tasks):
        return "pause_before"
    halfway = {task.node for task in reached.tasks if task.is_piece}
    if any(task.node.name in options.pause_after and task.node not in halfway for task in ran):
        return "pause_after"
    if asked:
        return "command"
    return "steps" if frame.steps_taken == options.steps else None


def _paused(frame: Frame, reason: PauseReason) -> Suspended:
    frame.run.pause_for(reason)
    return Suspended()


def _too_many_steps(frame: Frame) -> StepLimitError:
    names = ", ".join(sorted({repr(task.node.name) for task in frame.progress.at.tasks}))
    graph = f"Subgraph {'/'.join(frame.namespace)!r}" if frame.namespace else "The run"
    return StepLimitError(
        f"{graph} has taken {frame.steps_taken} steps and still has {names} to run. "
        "If that is no endless loop, compile the graph with a higher max_steps."
    )


def _keep_what_stands(
    frame: Frame, error: BaseException, lone: Attempt | None, outcomes: Sequence[Outcome]
) -> None:
    """After a barrier has failed, leave only the tasks that are at fault to run again."""
    progress, recorder = frame.progress, frame.run.recorder
    at_fault = error.at_fault if isinstance(error, MergeError | ClashError) else ()
    if isinstance(error, TamperedError):  # any of them may have made the change, or seen it
        at_fault = range(len(outcomes))
    if not at_fault:
        if lone is not None:
            finish(lone, outcomes[0])
        return
    blamed = progress.at.tasks[at_fault[0]]
    where = Part(None, frame.namespace, blamed.node.name, step=progress.at.step + 1)
    frame.accuse(error, where, f"the update of node {blamed.label!r}")
    frame.discard_messages(at_fault)
    void = [i for i in at_fault if i in progress.results or i in progress.children]
    for index in void:
        progress.results.pop(index, None)
        progress.children.pop(index, None)
    if void and recorder is not None:
        recorder.void(frame, void)
