"""What surrounds the call of a node: `around` managers, its timeout, and checking its result."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any, TypeVar

from stepstream.channels.types.checks import NOTHING
from stepstream.channels.values.copies import Copies
from stepstream.channels.values.frozen import FrozenDict
from stepstream.engine.graph.outcome import check_sent_dict, outcome_of
from stepstream.engine.graph.plan import Outcome
from stepstream.engine.scheduler.attempt import Attempt
from stepstream.engine.scheduler.runtime import Runtime
from stepstream.errors import GraphError, NodeTimeoutError

T = TypeVar("T")


async def call_wrapped(state: Any, attempt: Attempt) -> Any:
    """What the attempt's node returns for `state`. None if a manager swallows its exception."""
    async with AsyncExitStack() as stack:
        for around in attempt.frame.around:
            manager = around(Runtime(attempt))
            if hasattr(manager, "__enter__"):
                stack.enter_context(manager)
            elif isinstance(manager, AbstractAsyncContextManager):
                await stack.enter_async_context(manager)
            else:
                raise GraphError(
                    f"Each function in around must give a context manager, not {manager!r}."
                )
        return await within_timeout(attempt, partial(attempt.task.node.call, state, attempt))
    attempt.note_read("failure")
    return None


async def within_timeout(attempt: Attempt, work: Callable[[], Awaitable[T]]) -> T:
    """Do `work` as the attempt's node. Raises `NodeTimeoutError` if it outlasts its timeout."""
    node = attempt.task.node
    if node.timeout is None:
        return await work()
    with attempt.start_timeout(node.timeout).scope:
        return await work()
    raise NodeTimeoutError(
        f"{node.who} ran for longer than its timeout of {node.timeout:g} s. "
        "Raise its timeout, or give it a retry."
    )


def checked_result(attempt: Attempt, returned: Any, state: Any, copies: Copies | None) -> Outcome:
    """What was `returned` for the input `state`, checked and frozen. `copies` are those in it."""
    if type(returned) is Outcome:
        return returned
    frame, task = attempt.frame, attempt.task
    values, given = frame.progress.at.values, state if task.arg is NOTHING else None
    outcome = outcome_of(frame.plan, task.node, values, returned, given, copies, frame.above)
    if type(task.arg) is FrozenDict and state is not None:
        check_sent_dict(frame.plan.schema, task.arg, state, outcome.update, task.node.who)
    return outcome
