"""Calls a node inside its graph's `around` managers, and inside its own timeout."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from typing import Any, TypeVar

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
