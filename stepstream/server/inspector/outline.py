"""A graph's nodes and edges as the inspector's page draws them."""

from msgspec import Struct

from stepstream.control import END
from stepstream.engine import Edge, GraphDescription


class OutlineNode(Struct, frozen=True):
    """A node of the drawing, with the outline of its subgraph if it is one."""

    name: str
    subgraph: "Outline | None"


class Outline(Struct, frozen=True):
    """A graph to draw. `START` and `END` are not among the nodes, though edges name them."""

    nodes: list[OutlineNode]
    edges: list[Edge]


def outline_of(graph: GraphDescription) -> Outline:
    """The outline of `graph` and of all its subgraphs."""
    edges = graph.edges
    # A router without targets may go anywhere, and all those arrows would bury the drawing. It
    # gets one to each node that has no other way in. The page adds the others as they are taken.
    reached = {edge.target for edge in edges}
    unreached = [name for name in graph.nodes if name not in reached]
    for source in graph.open_ended:
        edges += (Edge(source, target, "choice") for target in (*unreached, END))
    nodes = [
        OutlineNode(name, None if subgraph is None else outline_of(subgraph))
        for name, subgraph in graph.nodes.items()
    ]
    return Outline(nodes, list(dict.fromkeys(edges)))
