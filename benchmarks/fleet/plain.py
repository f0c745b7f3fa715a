"""The counter as Temporal alone would run it, with an activity for each step."""

import time
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker


@activity.defn
async def step(count: int) -> int:
    return count + 1


@workflow.defn(sandboxed=False)
class Counter:
    @workflow.run
    async def run(self, steps: int) -> int:
        count = 0
        while count < steps:
            count = await workflow.execute_activity(
                step, count, start_to_close_timeout=timedelta(seconds=10)
            )
        return count


async def count_to(address: str, steps: int, name: str) -> tuple[float, int]:
    """The seconds that the workflow took, and its result."""
    client = await Client.connect(address)
    async with Worker(client, task_queue="plain", workflows=[Counter], activities=[step]):
        start = time.perf_counter()
        count = await client.execute_workflow(Counter.run, steps, id=name, task_queue="plain")
        return time.perf_counter() - start, count
