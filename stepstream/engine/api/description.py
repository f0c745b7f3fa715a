"""A read-only description of a compiled graph, for code that serves, draws or documents it."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

from msgspec import Struct

from stepstream.channels.types.hints import field_hints
from stepstream.channels.types.json_schema import json_schema, move_definitions
from stepstream.channels.types.layout import keys_of
from stepstream.control import END
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.graph.outcome import check_client_input
from stepstream.engine.graph.plan import Node, Plan
from stepstream.engine.graph.writable import check_client_fields, client_fields


class Edge(Struct, frozen=True):
    """A way from one node to another that the graph declares.

    Attributes:
        source: The name of a node, or `START`.
        target: The name of a node, or `END`.
        kind: "edge" is always taken, "choice" is up to a router or a `Command`, and "join" waits
            for other nodes too.
        label: For a choice, the router's value if it is not the target's name. For a join, its
            `wait`.
    """

    source: str
    target: str
    kind: Literal["edge", "choice", "join"]
    label: str = ""


class GraphDescription:
    """A graph's state fields, JSON Schemas, nodes and edges. Get one from `describe`.

    A *client* here is whoever sends JSON to a served graph. It may write the fields of the graph's
    `input=` class, or all if there is none, but never one that is `Private`.
    """

    __slots__ = ("_plan",)

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @property
    def fields(self) -> list[str]:
        """The names of the state's fields, in the order in which they were declared."""
        return list(self._plan.schema.fields)

    @property
    def writable(self) -> list[str]:
        """The names of the fields that a client may write."""
        return client_fields(self._plan)

    @property
    def json_keys(self) -> Mapping[str, str]:
        """The key of each field in JSON and in the schemas: its alias, or else its name."""
        written = keys_of(self._plan.schema.cls).written
        return {name: written.get(name, name) for name in self.fields}

    @property
    def reducers(self) -> Mapping[str, object]:
        """The reducer of each field that has one."""
        return dict(self._plan.schema.reducers)

    @property
    def nodes(self) -> Mapping[str, "GraphDescription | None"]:
        """For each node's name, the description of its subgraph, or None if it is a function."""
        return {
            name: None if node.subgraph is None else GraphDescription(node.subgraph)
            for name, node in self._plan.nodes.items()
        }

    @property
    def edges(self) -> list[Edge]:
        """The declared edges, each once. A node with no way out has one to `END`."""
        return list(dict.fromkeys(edge for node in self._sources() for edge in _edges_from(node)))

    @property
    def open_ended(self) -> list[str]:
        """The nodes, `START` among them, with a router that names no targets.

        Such a router may go to any node, and `edges` has nothing for it.
        """
        return [
            node.name
            for node in self._sources()
            if any(router.targets is None for router in node.routers)
        ]

    def defaults(self) -> Mapping[str, Any]:
        """The default value of each field that has one.

        Returns:
            The values by field name. They are read-only.
        """
        return self._plan.schema.with_defaults({})

    def input_schema(self) -> dict[str, Any]:
        """The JSON Schema of what a client may write.

        Returns:
            The schema of an object. A field whose type has no schema takes any value.
        """
        return self._object_schema(self.writable) | {"additionalProperties": False}

    def state_schema(self, *, private: bool = False) -> dict[str, Any]:
        """The JSON Schema of the state.

        Args:
            private: Whether to include the `Private` fields.

        Returns:
            The schema of an object. A field whose type has no schema takes any value.
        """
        hidden = () if private else self._plan.schema.private
        return self._object_schema(name for name in self.fields if name not in hidden)

    def check_writable(self, names: Iterable[str], who: str) -> None:
        """Refuse the fields that a client may not write.

        Args:
            names: The names of the fields in an update, or its JSON object.
            who: What the message calls the update, such as "The input".

        Raises:
            UpdateError: A field is `Private`, is outside `input=`, or does not exist. The message
                does not tell which.
        """
        check_client_fields(self._plan, names, who)

    def check_input(self, update: dict[str, Any], state: Any = None) -> None:
        """Refuse a client's input if a run would, without starting one.

        Args:
            update: The input, as parsed JSON.
            state: The thread's state, in which the values that `update` has masks for are found.

        Raises:
            UpdateError: A field may not be written, or its value does not fit its type.
        """
        check_client_input(self._plan, update, state=state)

    def values_of(self, state: Any) -> dict[str, Any]:
        """Read a state object, whichever kind of class the state is.

        Args:
            state: A state of this graph, such as `result.state`.

        Returns:
            Its values by field name. They are not copies.
        """
        return self._plan.schema.read(state)

    def without_private(self, state: Any) -> Any:
        """Hide a state's `Private` fields, as a stream does.

        Args:
            state: A state of this graph, such as `result.state`. It is not changed.

        Returns:
            A state in which each `Private` field has its default.
        """
        return self._plan.schema.public(state)

    def _sources(self) -> list[Node]:
        return [self._plan.entry, *self._plan.nodes.values()]

    def _object_schema(self, names: Iterable[str]) -> dict[str, Any]:
        """Built field by field, so that one without a schema does not cost the others theirs."""
        properties: dict[str, Any] = {}
        definitions: dict[str, Any] = {}
        schema, keys = self._plan.schema, self.json_keys
        declared = field_hints(schema.declared)
        for name in names:
            found = json_schema(declared[name]) or json_schema(schema.fields[name].hint) or {}
            properties[keys[name]] = move_definitions(found, definitions)
        described = {"type": "object", "properties": properties}
        return described | {"$defs": definitions} if definitions else described


def describe(graph: CompiledGraph[Any]) -> GraphDescription:
    """Describe a compiled graph. This is cheap: each fact is worked out when it is asked for.

    Args:
        graph: What `StateGraph.compile` gave.

    Returns:
        A read-only view of its state fields, JSON Schemas, nodes and edges.

    Example:
        ```python
        for edge in describe(app).edges:
            print(edge.source, "->", edge.target)
        ```
    """
    return GraphDescription(graph.plan)


def _edges_from(node: Node) -> Iterator[Edge]:
    for task in node.edges:
        yield Edge(node.name, task.node.name, "edge")
    for join in node.joins:
        yield Edge(node.name, join.target, "join", join.wait)
    for name in sorted(node.goes_to or ()):
        yield Edge(node.name, name, "choice")
    for router in node.routers:
        if router.targets is None:
            continue
        for value, tasks in router.choices.items():
            target = tasks[0].node.name if tasks else END
            yield Edge(node.name, target, "choice", "" if value == target else str(value))
    if node.ends or not (node.edges or node.joins or node.goes_to or node.routers):
        yield Edge(node.name, END, "edge")
