"""Checks the nodes and edges that a builder has gathered, and links them for a plan.

The builder refers to nodes by name. Linking puts on each node the tasks that its edges and routers
lead to, so that a step follows an edge without looking anything up.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, NoReturn

from msgspec import Struct
from msgspec.structs import replace

from stepstream.control import END, START
from stepstream.engine.graph.plan import Join, Node, Router, Task
from stepstream.engine.graph.reads import StateReader
from stepstream.engine.graph.retry import Retry
from stepstream.errors import GraphError, did_you_mean

Tasks = dict[str, tuple[Task, ...]]
"""The tasks that going to each name starts: one for a node, and none for END."""


class RouterSpec(Struct, frozen=True):
    """A router as it was declared.

    `choices` maps the values that it may return to the names of nodes. If it is None, the router
    may return the name of any node.
    """

    source: str
    function: Callable[..., Any]
    takes_runtime: bool
    choices: Mapping[Hashable, str] | None
    is_async: bool


def _never_runs(*_: object) -> NoReturn:
    raise AssertionError("the entry is not a task")


class GraphSpec(Struct):
    """All that has been declared on a builder so far. Its names have not been checked yet."""

    nodes: dict[str, Node] = {}
    edges: list[tuple[str, str]] = []
    joins: dict[str, Join] = {}
    branches: list[RouterSpec] = []

    def link(
        self, retry: Retry | None, timeout: float | None
    ) -> tuple[Node, dict[str, Node], Tasks]:
        """Check the graph, and link copies of its nodes, so that the builder can be used again.

        Args:
            retry: The policy for each node that has none.
            timeout: The timeout for each node that has none.

        Returns:
            A node that stands for `START`, the linked nodes by name, and the tasks that each name
                leads to.

        Raises:
            GraphError: A name is not a node's, there is no entry, or a node cannot be reached.
        """
        self._check_names()
        nodes = {
            name: replace(node, retry=node.retry or retry, timeout=node.timeout or timeout)
            for name, node in self.nodes.items()
        }
        entry = Node(START, "The entry", _never_runs, goes_to=frozenset())
        sources = {START: entry, **nodes}
        tasks: Tasks = {END: (), **{name: (Task(node, name),) for name, node in nodes.items()}}
        for source, target in dict.fromkeys(self.edges):
            sources[source].edges += tasks[target]
            sources[source].ends |= target == END
        for join in self.joins.values():
            for source in join.sources:
                sources[source].joins += (join,)
        for branch in self.branches:
            sources[branch.source].routers += (_router(branch, tasks),)
            sources[branch.source].has_async_router |= branch.is_async
        if not (entry.edges or entry.ends or entry.routers or entry.joins):
            raise GraphError("The graph has no entry. Add one with add_edge(START, 'first_node').")
        unreachable = nodes.keys() - _reachable(entry, nodes)
        if unreachable:
            raise GraphError(
                f"Nothing leads to {', '.join(map(repr, sorted(unreachable)))}. "
                "Add an edge, or list it in a router's targets or a node's goes_to."
            )
        return entry, nodes, tasks

    def _check_names(self) -> None:
        for source, target in self.edges:
            self._check(f"The edge from {source!r} to {target!r}", [source], [target])
        for join in self.joins.values():
            self._check(f"The join {join.key}", join.sources, [join.target])
        for branch in self.branches:
            targets = (branch.choices or {}).values()
            self._check(f"The router after {branch.source!r}", [branch.source], targets)
        for node in self.nodes.values():
            self._check(f"The goes_to of node {node.name!r}", [], node.goes_to or ())

    def _check(self, what: str, sources: Iterable[str], targets: Iterable[str]) -> None:
        for names, allowed, banned in ((sources, START, END), (targets, END, START)):
            for name in names:
                if name == banned:
                    raise GraphError(f"{what} is the wrong way round: runs go from START to END.")
                if name != allowed and name not in self.nodes:
                    raise GraphError(
                        f"{what} names {name!r}, which is not a node. "
                        + did_you_mean(name, self.nodes)
                    )


def _router(branch: RouterSpec, tasks: Tasks) -> Router:
    choices: dict[Any, tuple[Task, ...]] = tasks
    targets = None
    if branch.choices is not None:
        choices = {value: tasks[name] for value, name in branch.choices.items()}
        targets = frozenset(branch.choices.values())
    reader = StateReader(branch.function)
    return Router(branch.function, branch.takes_runtime, choices, targets, reader, branch.is_async)


def _reachable(entry: Node, nodes: Mapping[str, Node]) -> set[str]:
    """The names of the nodes that could run. A node that declares no targets may go anywhere."""
    found, pending = {START, END}, [entry]
    while pending:
        node = pending.pop()
        if node.goes_to is None or any(router.targets is None for router in node.routers):
            return set(nodes)
        ahead = {task.node.name for task in node.edges} | node.goes_to
        ahead.update(*(router.targets or () for router in node.routers))
        ahead.update(j.target for j in node.joins if j.wait == "live" or j.sources <= found)
        pending += (nodes[name] for name in ahead - found)
        found |= ahead
    return found
