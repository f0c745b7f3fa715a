"""Microsoft Agent Framework, on the one workload where it is the peer to beat.

Its fan-out edges join a fixed set of executors. A fan-out sized by its input is many messages to
one executor, which handles them one after another.
"""

from typing import Never

from agent_framework import WorkflowBuilder, WorkflowContext, executor


def fan_out():
    results = []

    @executor(id="scatter")
    async def scatter(items: list[int], ctx: WorkflowContext[int]) -> None:
        results.clear()
        for item in items:
            await ctx.send_message(item)

    @executor(id="double")
    async def double(item: int, ctx: WorkflowContext[Never]) -> None:
        # It has no reducers, and a third executor to collect the results would double its work.
        results.append(item * 2)

    workflow = WorkflowBuilder(start_executor=scatter).add_edge(scatter, double).build()

    async def run(items):
        await workflow.run(items)
        return results

    return run
