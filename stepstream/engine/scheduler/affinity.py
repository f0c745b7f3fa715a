"""Decides which of the user's plain code runs on the thread that made a blocking call.

A frame has a `calling_thread` if it, or a graph above it, was started through `app.sync`. That
thread runs every router and reducer, and a plain node unless something must go on beside it.
"""

from collections.abc import Awaitable, Callable
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from stepstream.concurrency.deadlines import held
from stepstream.concurrency.offload import off_loop_if
from stepstream.engine.graph.plan import Node, Plan
from stepstream.engine.scheduler.frame import Frame, FrameOwner

if TYPE_CHECKING:
    from stepstream.concurrency.calling_thread import CallingThread

T = TypeVar("T")


def runs_alone(attempt: FrameOwner, thread: "CallingThread") -> bool:
    """Whether a plain node may take up `thread`: no task runs beside it, and it cannot time out."""
    if not thread.is_on_loop:
        return True
    from anyio import current_effective_deadline

    # An async node may call graphs side by side, or give them a deadline of its own.
    is_awaited = thread.loop.current_task() is thread.task and current_effective_deadline() == inf
    above: FrameOwner | None = attempt
    while above is not None and above.frame.calling_thread is thread:
        if len(above.frame.progress.at.tasks) > 1 or above.task.node.timeout is not None:
            return False
        above = above.frame.owner
    return is_awaited and thread.runs_nodes


def at_barrier(
    frame: Frame, function: Callable[..., T], *args: Any, is_large: bool = False
) -> Awaitable[T]:
    """Call a function that merges or routes, in the thread where reducers and routers belong.

    With no calling thread that is the loop's, or a worker if the value `is_large`.
    """
    thread = frame.calling_thread
    if thread is None or (thread.is_on_loop and not _has_barrier_code(frame.plan)):
        return off_loop_if(is_large, function, *args)
    return _with_clocks_stopped(frame, thread, function, args)


async def _with_clocks_stopped(
    frame: Frame, thread: "CallingThread", function: Callable[..., T], args: tuple[Any, ...]
) -> T:
    if not frame.deadlines:
        return await thread.call(function, *args)
    with held(frame.deadlines):  # the thread may be a reader that takes its time
        return await thread.call(function, *args)


def _has_barrier_code(plan: Plan) -> bool:
    if _has_barrier_code not in plan.cache:
        has_routers = any(node.routers for node in (plan.entry, *plan.nodes.values()))
        plan.cache[_has_barrier_code] = bool(
            has_routers or plan.schema.reducers or plan.schema.rules
        )
    return bool(plan.cache[_has_barrier_code])


def is_all_plain(plan: Plan) -> bool:
    """Whether nothing that the graph declares needs an event loop, unless it runs tasks at once."""
    if is_all_plain not in plan.cache:
        awaits = plan.around or plan.has_async_router or plan.entry.has_async_router
        plan.cache[is_all_plain] = not awaits and all(map(_is_plain, plan.nodes.values()))
    return bool(plan.cache[is_all_plain])


def _is_plain(node: Node) -> bool:
    if node.retry or node.timeout is not None or node.through_middleware or node.on_failure:
        return False
    return node.in_thread if node.subgraph is None else is_all_plain(node.subgraph)
