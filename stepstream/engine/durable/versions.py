"""Tells whether a stored graph has had exactly the migrations that today's graph has.

Every load asks this. Only a thread that fails the test pays for importing `migrations`.
"""

from stepstream.checkpoint.format.head import StoredGraph
from stepstream.engine.graph.plan import Plan
from stepstream.errors import ResumeError


def is_current(plan: Plan, stored: StoredGraph) -> bool:
    """Whether the graph, and each of its nodes' subgraphs in progress, is at the plan's version."""
    if stored.version != plan.version:
        return False
    for index, calls in stored.children.items():
        subgraph = plan.subgraph_of(stored.tasks[index].node)
        if subgraph is not None and 0 in calls and not is_current(subgraph, calls[0]):
            return False
    return True


def refuse_if_ahead(thread: str, plan: Plan, had: int) -> None:
    """Raise `ResumeError` if newer code has given a graph more migrations than `plan` has."""
    if had > len(plan.migrations):
        raise ResumeError(
            f"Thread {thread!r} is ahead of this code: its {plan.schema.cls.__name__} has had "
            f"migration {had}, and this graph has {len(plan.migrations) or 'none'}. Use the newer "
            "code, and never take a migration out of the list."
        )
