"""Keeps an activity alive while its work is on another event loop, which a node may block."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from typing import TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from stepstream.concurrency import Background, Loop
from stepstream.errors import StoreError
from stepstream.runs.ending import log

T = TypeVar("T")

BEATS_PER_TIMEOUT = 3


async def with_heartbeat(loop: Loop, work: Callable[[], Awaitable[T]]) -> T:
    """In an activity, await `work` on `loop`. Its error is logged, and Temporal told only the type.

    The work goes on if Temporal gives the activity up, as it does after an outage of its own: the
    thread's claim decides who may write, and stopping would only have a step run twice.
    """
    outcome = asyncio.wrap_future(_start(loop, work))
    timeout = activity.info().heartbeat_timeout
    interval = timeout.total_seconds() / BEATS_PER_TIMEOUT if timeout else None
    while not outcome.done():
        with suppress(asyncio.CancelledError):
            await asyncio.wait([outcome], timeout=interval)
        if not outcome.done() and not _is_given_up():
            activity.heartbeat()
    if (error := outcome.exception()) is None:
        return outcome.result()
    log.error(
        "%s stopped, and will be tried again: %s",
        activity.info().workflow_id or activity.info().activity_id,
        error.__cause__ or error,
        exc_info=None if isinstance(error, StoreError) else error,
    )
    raise ApplicationError(
        "The error's text is in the worker's log.",
        type=type(error).__name__,
        category=ApplicationErrorCategory.BENIGN,  # or temporalio would log it again, at length
    )


def _is_given_up() -> bool:
    """A worker that shuts down cancels its activities too, but those still count."""
    why = activity.cancellation_details()
    return why is not None and (why.not_found or why.timed_out)


def _start(loop: Loop, work: Callable[[], Awaitable[T]]) -> Future[T]:
    future = Future[T]()

    async def main() -> None:
        future.set_result(await work())

    def end(error: BaseException | None) -> None:
        if not future.done():
            stopped = RuntimeError(f"The worker's task was ended by {error!r}.")
            future.set_exception(error if isinstance(error, Exception) else stopped)

    loop.post(lambda: Background(loop, main, end, Context()))
    return future
