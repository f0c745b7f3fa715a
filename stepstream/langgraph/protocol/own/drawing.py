"""One of our graphs as the protocol describes it: its schemas, and its nodes and edges."""

from collections.abc import Iterator
from typing import Any

from stepstream import END, START
from stepstream.engine import GraphDescription


def schemas_of(graph: GraphDescription, inspect: bool) -> dict[str, Any]:
    """Our graphs give their whole state as output, and declare no config or context."""
    state = graph.state_schema(private=inspect)
    own = {"input_schema": graph.input_schema(), "output_schema": state, "state_schema": state}
    return own | {"config_schema": None, "context_schema": None}


def subgraphs_of(graph: GraphDescription, recurse: bool) -> Iterator[tuple[str, GraphDescription]]:
    """Each node that is a graph, after its path."""
    for name, below in graph.nodes.items():
        if below is not None:
            yield name, below
            deeper = subgraphs_of(below, recurse) if recurse else ()
            yield from ((f"{name}|{path}", each) for path, each in deeper)


def drawing_of(graph: GraphDescription, depth: float, prefix: str = "") -> dict[str, list[Any]]:
    """A subgraph within `depth` is drawn in its node's place, with that name before its own."""
    opened = {name: below for name, below in graph.nodes.items() if below and depth >= 1}
    nodes = [_node(prefix + name) for name in (START, *graph.nodes, END) if name not in opened]
    ways = [(edge.source, edge.target, edge.kind == "choice", edge.label) for edge in graph.edges]
    ways += [(source, to, True, "") for source in graph.open_ended for to in (*graph.nodes, END)]
    edges = [
        {
            "source": prefix + (f"{source}:{END}" if source in opened else source),
            "target": prefix + (f"{target}:{START}" if target in opened else target),
            "conditional": is_choice,
            "data": label if is_choice and label else None,
        }
        for source, target, is_choice, label in ways
    ]
    for name, below in opened.items():
        inner = drawing_of(below, depth - 1, f"{prefix}{name}:")
        nodes += inner["nodes"]
        edges += inner["edges"]
    return {"nodes": nodes, "edges": edges}


def _node(id: str) -> dict[str, Any]:
    return {"id": id, "type": "runnable", "data": {"id": [id], "name": id}}
