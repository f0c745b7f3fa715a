"""Reads what a thread's unfinished step has done, which its state does not have yet."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from stepstream.checkpoint.format.head import StoredGraph
from stepstream.concurrency.offload import off_loop
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.durable.migrating import upgrade_of
from stepstream.engine.durable.restore import Restorer, packer_of
from stepstream.engine.durable.thread_reader import ThreadReader
from stepstream.engine.graph.plan import Plan
from stepstream.engine.graph.step import salvage


async def states_so_far(graph: CompiledGraph[Any], thread: str, at: int | None) -> list[Any]:
    """A thread's states with the results of their finished tasks merged in. This writes nothing.

    Args:
        graph: The thread's graph, with its store.
        thread: The thread's id.
        at: The position to read, or None for the latest.

    Returns:
        The root's state, and then that of each node's subgraph that is under way, at any depth.
        Their `Private` fields have their defaults.
    """
    assert graph.store is not None
    loaded = await ThreadReader(graph.store).load(thread, at)
    if loaded is None:
        return []
    return await off_loop(partial(_all_states, thread, graph.plan, loaded.head.root))


def _all_states(thread: str, plan: Plan, root: StoredGraph) -> list[Any]:
    upgrade = upgrade_of(thread, plan, root)
    restorer = Restorer(thread, packer_of(plan))
    return list(_states(restorer, plan, root if upgrade is None else upgrade.graph(), None))


def _states(
    restorer: Restorer, plan: Plan, stored: StoredGraph, above: Plan | None
) -> Iterator[Any]:
    values, _ = salvage(plan, restorer.progress(plan, stored, above, go_on=False))
    yield plan.schema.public(plan.schema.plain(values))
    for task, calls in sorted(stored.children.items()):
        node = plan.nodes.get(stored.tasks[task].node)
        if node is not None and node.subgraph is not None and 0 in calls:
            yield from _states(restorer, node.subgraph, calls[0], plan)
