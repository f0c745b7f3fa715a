"""The requests that servers and workers make of a run's workflow."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from stepstream import Store
from stepstream.runs import rows
from stepstream.runs.rows import RunRow
from stepstream.runs.temporal.connection import Temporal
from stepstream.runs.temporal.workflow import RunWorkflow, Ticket, workflow_id

# Such a task takes milliseconds, and one that went to a worker as it stopped is lost for this long.
_WORKFLOW_TASK_TIMEOUT = timedelta(seconds=4)


async def check_namespace(temporal: Temporal) -> None:
    """Connecting does not show that the namespace exists, or that our key may use it."""
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    await temporal.call(lambda client: client.workflow_service.describe_namespace(request))


async def start(temporal: Temporal, store_id: str, row: RunRow) -> None:
    """Start the run's workflow, unless it is open already."""
    await temporal.call(
        lambda client: client.start_workflow(
            RunWorkflow.run,
            Ticket(store_id, row.id, temporal.lost_after),
            id=workflow_id(row),
            task_queue=temporal.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
            task_timeout=_WORKFLOW_TASK_TIMEOUT,
        )
    )


async def status_of(temporal: Temporal, row: RunRow) -> WorkflowExecutionStatus | None:
    """None if Temporal knows of no workflow for the run."""

    async def describe(client: Client) -> WorkflowExecutionStatus | None:
        with _unless_missing():
            return (await client.get_workflow_handle(workflow_id(row)).describe()).status
        return None

    return await temporal.call(describe)


async def wake_next(temporal: Temporal, store: Store, thread: str) -> None:
    """Have the run whose turn it is on `thread` looked at now."""

    async def signal(row: RunRow, client: Client) -> None:
        with _unless_missing():  # a workflow that is yet to start begins with a look anyway
            await client.get_workflow_handle(workflow_id(row)).signal(RunWorkflow.wake)

    if waiting := await store.read(partial(rows.next_on, thread=thread)):
        await temporal.call(partial(signal, waiting))


@contextmanager
def _unless_missing() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
