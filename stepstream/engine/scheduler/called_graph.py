"""A graph that a node calls from its own code, with `invoke` or `stream`.

It runs as a subgraph of the node's task, and shares the run's stream and log. Unlike a node that is
a graph, it shares no fields, and the engine learns of it only when the call is made.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from stepstream.channels.schema import Values
from stepstream.channels.values.frozen import InPlaceError
from stepstream.engine.api.options import Options
from stepstream.engine.graph.outcome import input_of
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.step import written
from stepstream.engine.scheduler.attempt import Attempt, ParentCommand
from stepstream.engine.scheduler.driver import drive
from stepstream.engine.scheduler.frame import NO_MODES, Frame, Suspended
from stepstream.engine.scheduler.subgraph import enter, frame_below, outcome_above
from stepstream.errors import ResumeError
from stepstream.modes.buffer import PartBuffer, Tee

_MOST_MISSES = 3


def frame_for_call(
    attempt: Attempt, plan: Plan, given: Any, options: Options, buffer: PartBuffer | None
) -> tuple[Frame, Values]:
    """The frame of the next graph that a node calls, and the state that its input makes.

    With `buffer`, the node reads the graph's parts too.
    """
    if attempt.is_suspended:
        raise attempt.suspend()
    defaults = plan.schema.with_defaults({})
    update = input_of(plan, given, defaults)
    values = written(plan, defaults, update, "The input")
    context = attempt.frame.context if options.context is None else options.context
    number, stamp = None, None
    if attempt.may_run_again:
        from stepstream.engine.durable.call_stamps import find_earlier_call

        inputs = {name: values[name] for name in update}
        number, stamp = find_earlier_call(attempt, plan, given, inputs, context)
    frame = frame_below(attempt, plan, _take_number(attempt, number))
    frame.stamp, frame.context = stamp, context
    if stamp is not None and stamp.key:
        frame.identity = (*attempt.identity, stamp.key)
    if buffer is not None:
        depth, outer = len(frame.namespace), frame.modes
        frame.sink = Tee(buffer, options.modes, depth, options.subgraphs, frame.sink, outer)
        frame.modes = outer | options.modes
        frame.inner_modes = outer | (options.modes if options.subgraphs else NO_MODES)
    if frame.run.recorder is not None:
        frame.packer = frame.run.recorder.packer_below(frame)
    return frame, values


def _take_number(attempt: Attempt, number: int | None) -> int:
    """Mark `number` as used by the attempt, or else the lowest that no call of its task has."""
    calls = attempt.call_numbers()
    if number is None:
        earlier = attempt.frame.progress.children.get(attempt.index, ())
        unused = (n for n in count(attempt.last_call + 1) if n not in calls and n not in earlier)
        number = attempt.last_call = next(unused)
    calls.add(number)
    return number


async def run_call(frame: Frame, values: Values, on_start: Callable[[], object]) -> None:
    """Run a called graph. If it waits, or ends its parent's node, that unwinds the node's code."""
    caller = frame.owner
    assert caller is not None
    is_new = frame.path[-1][1] not in caller.frame.progress.children.get(caller.index, ())
    with caller.while_it_lasts("a graph that it had called"):
        try:
            await enter(frame, lambda: values)
            on_start()
            await drive(frame)
        except InPlaceError as error:
            caller.note_refusal(None, error)
            raise
        except Suspended:
            is_endless = is_new and frame.stamp is not None and frame.stamp.misses >= _MOST_MISSES
            raise caller.suspend(_endless(caller) if is_endless else None) from None
    caller.wants_pause |= frame.progress.reason is not None
    if frame.progress.exits:
        raise ParentCommand(outcome_above(frame, {}))


def _endless(caller: Attempt) -> ResumeError:
    return ResumeError(
        f"{caller.task.node.who} calls a graph with another input each time that it runs, so the "
        "graph starts afresh and no answer ever reaches it. Make the input with rt.once, so that "
        "it stays the same."
    )
