"""Temporal's part: a standalone activity for each attempt, so no history grows with a fan-out."""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from anyio import Semaphore, sleep
from temporalio import activity
from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import ActivityFailureError, ActivityHandle, Client
from temporalio.common import ActivityIDConflictPolicy, ActivityIDReusePolicy
from temporalio.exceptions import ActivityAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker as Poller

from stepstream.concurrency import Loop
from stepstream.runs.ending import log
from stepstream.runs.errors import UnavailableError, WorkerError
from stepstream.runs.queues.mailbox import TaskRef
from stepstream.runs.temporal.connection import Temporal, temporal_loop
from stepstream.runs.temporal.heartbeat import BEATS_PER_TIMEOUT, with_heartbeat
from stepstream.runs.temporal.workflow import FOREVER, RETRY

_ACTIVITY = "stepstream.task"
_MOST_CALLS = 16  # at once, so that none of a wide fan-out's runs into the timeout
_PAUSE_SECONDS = 1.0
_QUICK_SECONDS = 0.25
_WARNING_GAP_SECONDS = 60.0
_LONGEST_POLL_SECONDS = 70.0

Perform = Callable[[str, TaskRef], Awaitable[str | None]]


class Broker:
    def __init__(self, temporal: Temporal) -> None:
        self._temporal = temporal
        self._calls = Semaphore(_MOST_CALLS)
        self._next_warning: dict[str, float] = {}

    def _task_queue(self, queue: str) -> str:
        return f"{self._temporal.task_queue}.{queue}"

    def poller(
        self, client: Client, queue: str, concurrency: int, loop: Loop, perform: Perform
    ) -> Poller:
        """It has slots of its own, so runs that wait for their tasks cannot keep those out."""

        @activity.defn(name=_ACTIVITY)
        async def serve(ticket: TaskRef) -> str | None:
            return await with_heartbeat(loop, partial(perform, queue, ticket))

        return Poller(
            client,
            task_queue=self._task_queue(queue),
            activities=[serve],
            max_concurrent_activities=concurrency,
            max_heartbeat_throttle_interval=timedelta(
                seconds=self._temporal.lost_after / BEATS_PER_TIMEOUT
            ),
        )

    async def see_through(self, queue: str, ticket: TaskRef) -> None:
        """Start the activity unless it exists, and wait for its end. Outlasts Temporal's outages.

        Raises `WorkerError` if the task will never be done.
        """
        while True:
            try:
                async with self._calls:
                    handle = await self._temporal.call(partial(self._start, queue, ticket))
                await sleep(_QUICK_SECONDS)  # a task that is done by then needs no second call
                refusal = await temporal_loop.run(handle.result())
                break
            except ActivityFailureError as error:
                raise WorkerError(
                    f"A task of queue {queue!r} was stopped in Temporal: {error.cause}"
                ) from None
            except (UnavailableError, RPCError) as error:
                if self._may_warn(""):
                    log.warning("Queued tasks are waiting for Temporal: %s", error)
                await sleep(_PAUSE_SECONDS)
        if refusal is not None:
            raise WorkerError(refusal)

    async def _start(self, queue: str, ticket: TaskRef, client: Client) -> ActivityHandle[str]:
        try:
            return await client.start_activity(
                _ACTIVITY,
                ticket,
                id=_activity_id(ticket),
                task_queue=self._task_queue(queue),
                start_to_close_timeout=FOREVER,
                heartbeat_timeout=timedelta(seconds=self._temporal.lost_after),
                retry_policy=RETRY,
                id_conflict_policy=ActivityIDConflictPolicy.USE_EXISTING,
                id_reuse_policy=ActivityIDReusePolicy.REJECT_DUPLICATE,
            )
        except ActivityAlreadyStartedError:
            return client.get_activity_handle(_activity_id(ticket))
        except RPCError as error:
            if error.status != RPCStatusCode.UNIMPLEMENTED:
                raise
        raise WorkerError(
            f"The queue {queue!r} needs standalone activities, which this Temporal does not offer. "
            "Enable them for the namespace, or take the queue off the node."
        )

    async def cancel(self, ticket: TaskRef) -> None:
        """Only to tidy up: a worker learns from the store that a task is not wanted."""
        with suppress(UnavailableError):
            async with self._calls:
                await self._temporal.call(
                    lambda client: client.get_activity_handle(_activity_id(ticket)).cancel()
                )

    async def warn_if_unserved(self, queue: str, task: str, run: str) -> None:
        with suppress(UnavailableError):
            if self._may_warn(queue) and not await self._temporal.call(
                partial(self._polled, queue)
            ):
                log.warning(
                    "Task %s of run %s is waiting for the queue %r, which no worker serves, or "
                    "none with room. Start one with `stepstream worker ... --queue %s`.",
                    *(task, run, queue, queue),
                )

    async def _polled(self, queue: str, client: Client) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=client.namespace,
            task_queue=TaskQueue(name=self._task_queue(queue)),
            task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
        )
        pollers = (await client.workflow_service.describe_task_queue(request)).pollers
        since = time.time() - _LONGEST_POLL_SECONDS
        return any(poller.last_access_time.seconds > since for poller in pollers)

    def _may_warn(self, about: str) -> bool:
        """All of a fan-out's tasks meet the same trouble, and one line is enough."""
        if is_due := self._next_warning.get(about, 0.0) <= time.monotonic():
            self._next_warning[about] = time.monotonic() + _WARNING_GAP_SECONDS
        return is_due


def _activity_id(ticket: TaskRef) -> str:
    return f"stepstream-{ticket.run}-task-{ticket.box}"
