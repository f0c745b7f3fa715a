"""A plan's nodes and edges as data, for the page to draw."""

from collections.abc import Iterator
from typing import Literal

from msgspec import Struct

from stepstream.control import END
from stepstream.engine.graph.plan import Node, Plan


class Edge(Struct, frozen=True):
    source: str
    target: str
    kind: Literal["edge", "choice", "join"]
    label: str = ""


class Box(Struct, frozen=True):
    name: str
    subgraph: "Outline | None"


class Outline(Struct, frozen=True):
    """The entry and the exit are not among the nodes, though edges name them."""

    nodes: list[Box]
    edges: list[Edge]


def outline_of(plan: Plan) -> Outline:
    sources = (plan.entry, *plan.nodes.values())
    edges = [edge for node in sources for edge in _declared(node)]
    # A router without targets may go anywhere, and all those arrows would bury the drawing. It
    # gets one to each node that has no other way in. The page adds the others as they are taken.
    reached = {edge.target for edge in edges}
    unreached = [name for name in plan.nodes if name not in reached]
    for node in sources:
        if any(router.targets is None for router in node.routers):
            edges += (Edge(node.name, name, "choice") for name in (*unreached, END))
    boxes = [
        Box(name, None if node.subgraph is None else outline_of(node.subgraph))
        for name, node in plan.nodes.items()
    ]
    return Outline(boxes, list(dict.fromkeys(edges)))


def _declared(node: Node) -> Iterator[Edge]:
    yield from (Edge(node.name, task.node.name, "edge") for task in node.edges)
    yield from (Edge(node.name, join.target, "join", join.wait) for join in node.joins)
    yield from (Edge(node.name, name, "choice") for name in sorted(node.goes_to or ()))
    for router in node.routers:
        for value, tasks in router.choices.items() if router.targets is not None else ():
            target = tasks[0].node.name if tasks else END
            yield Edge(node.name, target, "choice", "" if value == target else str(value))
    if node.ends or not (node.edges or node.joins or node.goes_to or node.routers):
        yield Edge(node.name, END, "edge")
