"""Lets plain, blocking code wait for a call that has to be made on an event loop."""

import threading
from collections.abc import Awaitable, Callable
from typing import TypeVar

from stepstream import concurrency  # which imports its blocking calls, and asyncio, on first use
from stepstream.concurrency.loops import Loop
from stepstream.engine.scheduler.attempt import Attempt, calling_attempt
from stepstream.errors import StepstreamError

T = TypeVar("T")


def block(work: Callable[[], Awaitable[T]], name: str) -> T:
    """Wait for an async call from plain code.

    Inside a plain `def` node the call is made on the run's loop, as part of the node's task.
    Elsewhere it is made on a loop in another thread, so this works in a notebook too.

    Args:
        work: Makes the call. Ctrl-C stops it before `KeyboardInterrupt` is raised.
        name: The call's name in its async form, such as `"app.invoke"`, for error messages.

    Raises:
        StepstreamError: If the calling code runs on the loop that the call needs, or belongs to a
            task that was abandoned.
    """
    attempt = calling_attempt()
    if attempt is not None:
        return block_in(attempt, work, name)
    return concurrency.block_on(loop_for(None, name), work)


def block_in(attempt: Attempt, work: Callable[[], Awaitable[T]], name: str) -> T:
    """From one of an attempt's threads, run `work` on the run's loop while the attempt lasts."""
    loop = loop_for(attempt, name)
    return concurrency.block_on(loop, attempt.on_behalf(work), attempt.loose_ends().to_stop)


def loop_for(attempt: Attempt | None, name: str) -> Loop:
    """The loop for the blocking form of the call `name`, if that may be made here and now."""
    if attempt is None:
        return concurrency.shared_loop(name)
    refuse_on_loop(attempt, name)
    if attempt.is_over:
        raise attempt.over()
    return attempt.frame.run.loop


def refuse_on_loop(attempt: Attempt, name: str) -> None:
    """Raise if the blocking form of the call `name` was made on the run's own event loop."""
    if threading.get_ident() == attempt.frame.run.thread_id:
        raise StepstreamError(
            f"{attempt.task.node.who} made a blocking call on the event loop, which would "
            f"stop it. Use `await {name}(...)` instead of its sync form."
        )
