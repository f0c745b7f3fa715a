"""A compiled graph as tables. Nothing here changes once `compile` has returned."""

from collections.abc import Callable, Coroutine, Hashable, Iterable, Mapping, Sized
from typing import Any, Literal
from weakref import WeakSet

from msgspec import Struct

from stepstream.channels.schema import Schema, Update
from stepstream.channels.types.checks import NOTHING
from stepstream.control import Codec
from stepstream.engine.graph.reads import StateReader
from stepstream.engine.graph.retry import Retry

NodeFunction = Callable[..., Coroutine[Any, Any, Any]]


class Task(Struct):
    """One run of a node. `arg` is the frozen argument of a `Send`, and `key` is its `key=`."""

    node: "Node"
    label: str
    """Unique in its step: the node's name, and for a `Send` its key or index."""
    arg: Any = NOTHING
    key: str | int | None = None

    @property
    def takes_state(self) -> bool:
        return self.arg is NOTHING

    @property
    def is_piece(self) -> bool:
        """Whether it goes on with work that an earlier task of a `FanOutNode` began."""
        return self.node.fans_out and self.arg is not NOTHING


class Outcome(Struct, frozen=True):
    """What a task returned, checked and frozen. With `parent`, it is meant for the graph above."""

    update: Update
    goto: tuple[Task, ...] = ()
    follow_edges: bool = True
    pause: bool = False
    parent: bool = False


class Router(Struct, frozen=True, eq=False):
    function: Callable[..., Any]
    takes_runtime: bool
    choices: Mapping[Hashable, tuple[Task, ...]]
    """The tasks for each plain value that the function may return."""
    targets: frozenset[str] | None
    """None if it may go anywhere."""
    reader: StateReader
    is_async: bool = False


class Node(Struct, eq=False):
    """A node with its ways out. The entry is a node too, which never runs."""

    name: str
    who: str
    """Starts a message about it."""
    call: NodeFunction
    """Takes the input and the attempt, and gives what the node returns."""
    body: Any = None
    """The user's function, or the plan of a subgraph."""
    reader: StateReader = StateReader(None)
    """Says which fields of the state that function can reach."""
    subgraph: "Plan | None" = None
    in_thread: bool = False
    retry: Retry | None = None
    timeout: float | None = None
    placement: str | None = None
    """Names the workers that are to run its tasks, if the run can send tasks elsewhere."""
    placer: tuple[Any, ...] = ()
    """The middleware that sends them there, if it has a placement."""
    middleware: tuple[Any, ...] = ()
    """Its own. See `stepstream.engine.scheduler.middleware`."""
    through_middleware: NodeFunction | None = None
    """Takes the place of `call` if there is middleware. It is also given the input's copies."""
    on_failure: NodeFunction | None = None
    """Takes the input, the attempt and the error."""
    goes_to: frozenset[str] | None = None
    edges: tuple[Task, ...] = ()
    ends: bool = False
    """Whether it has an edge to END, which only a drawing shows."""
    routers: tuple[Router, ...] = ()
    has_async_router: bool = False
    joins: tuple["Join", ...] = ()
    defer: bool = False
    """Whether its tasks wait until the graph has nothing else to run."""
    is_foreign: bool = False
    """Whether it runs a `ForeignGraph`."""
    fans_out: bool = False
    """Whether it is a `FanOutNode`, which sends itself a task for each piece of its work."""

    @property
    def is_graph(self) -> bool:
        """Whether it is a graph, of any library. A retry then goes on where that has failed."""
        return self.subgraph is not None or self.is_foreign

    def __repr__(self) -> str:
        return f"<Node {self.name}>"


class Join(Struct, frozen=True, eq=False):
    key: str
    """Names it in checkpoints."""
    sources: frozenset[str]
    target: str
    wait: Literal["all", "live"]


def join_key(sources: Iterable[str], target: str) -> str:
    """The `Join.key` of the join from `sources` to `target`."""
    return f"{sorted(set(sources))} -> {target!r}"


Around = Callable[[Any], Any]
OWN = ""
"""The key in `Plan.version` for the graph's own migrations. No node has that name."""


class Plan(Struct, frozen=True, eq=False, weakref=True):
    schema: Schema[Any]
    input: type | None
    """The class that lists the only fields which callers may write."""
    entry: Node
    nodes: Mapping[str, Node]
    tasks: Mapping[str, tuple[Task, ...]]
    """For each node, its task that takes the state. For END, none."""
    joins: Mapping[str, Join]
    max_steps: int
    max_concurrency: int
    cancel_on_error: bool
    around: tuple[Around, ...]
    types: tuple[type | Codec[Any], ...]
    hints: tuple[Any, ...]
    """The annotations from which the classes of stored values are looked up."""
    has_async_router: bool = False
    """Whether one of its nodes has. The entry does not count."""
    has_deferred_node: bool = False
    migrations: tuple[Any, ...] = ()
    """Functions and `Rename`s, oldest first."""
    version: dict[str, int] = {}
    """The `StoredGraph.version` of a thread that is up to date. Empty if nothing has migrations."""
    cache: dict[Any, Any] = {}
    """What is derived from the rest on first use, because not every run needs it."""

    def __post_init__(self) -> None:
        compiled_plans.add(self)

    def subgraph_of(self, name: str) -> "Plan | None":
        """The plan of the node `name`, if there is such a node and it is a graph."""
        node = self.nodes.get(name)
        return None if node is None else node.subgraph

    def successors(self, node: Node) -> set[str]:
        """Where `node` can lead along declared edges."""
        names = {task.node.name for task in node.edges} | {join.target for join in node.joins}
        for router in node.routers:
            names.update(self.nodes if router.targets is None else router.targets)
        return (names | (node.goes_to or set())) & self.nodes.keys()


def version_of(migrations: Sized, nodes: Iterable[Node]) -> dict[str, int]:
    """The `Plan.version` of a graph that has these migrations and nodes."""
    counts = {node.name: len(node.subgraph.migrations) for node in nodes if node.subgraph}
    return {name: count for name, count in {OWN: len(migrations), **counts}.items() if count}


def collected_fields(plan: Plan, above: Plan) -> set[str]:
    """The fields whose every write goes up from a node's subgraph: both have their reducers."""
    return (plan.schema.reducers.keys() & above.schema.reducers.keys()) - plan.schema.private.keys()


BUILT_BY_A_NODE = "built by a node"
"""The key in `Plan.cache` that marks a graph which was compiled while a node was running."""

compiled_plans: WeakSet[Plan] = WeakSet()
"""Every graph that this process has compiled and still holds."""
