"""A graph that a node calls from its own code, with `invoke` or `stream`.

It runs as a subgraph of the node's task, and shares the run's stream and log. Unlike a node that is
a graph, it shares no fields, and the engine learns of it only when the call is made.
"""

from collections.abc import Callable
from typing import Any

from stepstream.channels.schema import Update, Values
from stepstream.channels.values.frozen import InPlaceError
from stepstream.concurrency.ctrl_c import protected
from stepstream.engine.api.options import Options
from stepstream.engine.graph.outcome import input_of
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.step import written
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.driver import drive
from stepstream.engine.scheduler.frame import NO_MODES, Frame
from stepstream.engine.scheduler.signals import ParentCommand, Suspended
from stepstream.engine.scheduler.subgraph import enter, outcome_above
from stepstream.errors import ResumeError
from stepstream.modes.buffer import PartBuffer, Tee

_MOST_MISSES = 3

CallInput = tuple[Update, Values]
"""The input of a called graph, and the state that it makes."""


def call_input(attempt: Attempt, plan: Plan, given: Any) -> CallInput:
    """Check and merge the input of a graph that the attempt's node calls, in any thread."""
    attempt.check_not_interrupted()
    defaults = plan.schema.with_defaults({})
    update = input_of(plan, given, defaults)
    return update, written(plan, defaults, update, "The input")


def frame_for_call(
    attempt: Attempt,
    plan: Plan,
    given: Any,
    options: Options,
    buffer: PartBuffer | None,
    merged: CallInput | None = None,
) -> tuple[Frame, Values]:
    """The frame of the next graph that a node calls, and the state that its input makes.

    With `buffer`, the node reads the graph's parts too. `merged` is its `call_input`, if known.
    """
    update, values = merged or call_input(attempt, plan, given)
    parent, recorder = attempt.frame, attempt.frame.run.recorder
    context = parent.context if options.context is None else options.context
    if attempt.may_run_again:
        from stepstream.engine.durable.call_stamps import place_call

        number, stamp = place_call(attempt, plan, given, values, update, context)
    else:
        number = attempt.calls().take(None, parent.progress.children.get(attempt.index, ()))
        stamp = None
    sink, modes, inner_modes = parent.sink, parent.inner_modes, parent.inner_modes
    if buffer is not None:
        depth = len(parent.namespace) + 1
        sink = Tee(buffer, options.modes, depth, options.subgraphs, sink, modes)
        modes |= options.modes
        inner_modes |= options.modes if options.subgraphs else NO_MODES
    packer = recorder and recorder.packer_below(plan, parent.packer)
    frame = Frame(
        parent.run, plan, sink, modes, inner_modes, context, packer, attempt, number, stamp
    )
    return frame, values


@protected
async def run_call(
    frame: Frame, caller: Attempt, values: Values, on_start: Callable[[], object]
) -> None:
    """Run a called graph. If it waits, or ends its parent's node, that unwinds the node's code."""
    with caller.while_it_lasts("a graph that it had called"):
        try:
            if frame.run.recorder is None:
                await enter(frame, caller, lambda: values)
                on_start()
                await drive(frame)
            else:
                await _run_stored(frame, caller, values, on_start)
        except InPlaceError as error:
            caller.loose_ends().note_refusal(None, error)
            raise
    if frame.progress.reason is not None:
        caller.ask_for_pause()
    if frame.progress.exits:
        raise ParentCommand(outcome_above(frame, {}))


async def _run_stored(
    frame: Frame, caller: Attempt, values: Values, on_start: Callable[[], object]
) -> None:
    """With a store, the call may have a past, and it or the calls beside it may ask."""
    from stepstream.engine.durable.failed_calls import FailedCall

    is_new = frame.path[-1][1] not in caller.frame.progress.children.get(caller.index, ())
    is_streamed = frame.sink is not caller.frame.sink
    buffer = frame.sink.buffer if is_streamed and isinstance(frame.sink, Tee) else None
    failures, failed = caller.calls().failures, FailedCall.recall(frame)
    try:
        with caller.loose_ends().work.doing("stream" if is_streamed else "invoke", buffer):
            await enter(frame, caller, lambda: values)
            on_start()
            if failed is not None and failed.error is not None:
                raise failed.error
            await drive(frame)
    except Suspended:
        is_endless = is_new and frame.stamp is not None and frame.stamp.misses >= _MOST_MISSES
        refusal = _endless(caller) if is_endless else None
        raise await caller.suspend_after(("once", "invoke", "stream"), refusal) from None
    except BaseException as error:
        failures.append(
            failed or FailedCall(frame, error if isinstance(error, Exception) else None)
        )
        raise


def _endless(caller: Attempt) -> ResumeError:
    return ResumeError(
        f"{caller.task.node.who} calls a graph with another input each time that it runs, so the "
        "graph starts afresh and no answer ever reaches it. Make the input with rt.once, so that "
        "it stays the same."
    )
