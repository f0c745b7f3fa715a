"""`StateGraph`: where users declare nodes and edges."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from stepstream.channels.schema import Schema, declared_fields
from stepstream.channels.types.hints import reachable_classes
from stepstream.channels.values.shapes import shape_of
from stepstream.control import END, START, Codec
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.options import check_choice, check_count
from stepstream.engine.graph.link import GraphSpec, RouterSpec
from stepstream.engine.graph.plan import Around, Join, Node, Plan
from stepstream.engine.graph.retry import Retry, is_seconds
from stepstream.engine.graph.signatures import is_async, literal_choices, read_signature
from stepstream.engine.scheduler.node_calls import node_from, on_queue
from stepstream.errors import GraphError, did_you_mean

if TYPE_CHECKING:
    from stepstream.checkpoint.store import Store

StateT = TypeVar("StateT")
Action = Callable[..., Any] | CompiledGraph[Any]


def _callers_names() -> Mapping[str, Any]:
    """Annotations in text may name classes that are local to the code that builds the graph."""
    return sys._getframe(2).f_locals


class StateGraph(Generic[StateT]):
    """A graph of functions over the state class `state`.

    `input` is a class that lists the only fields which callers may write. The order of the
    `add_` calls does not matter, and each returns the graph.
    """

    def __init__(self, state: type[StateT], *, input: type | None = None) -> None:
        reachable_classes([state, input], _callers_names())  # resolves annotations while it can
        fields = Schema(state, check_types=False).fields
        for name in declared_fields(input, "input") if input is not None else ():
            if name not in fields:
                raise GraphError(
                    f"The input has the field {name!r}, which the state lacks. "
                    + did_you_mean(name, fields)
                )
        self._state, self._input = state, input
        self._spec = GraphSpec()
        self._hints: list[Any] = []

    def add_node(
        self,
        name: str | Action,
        action: Action | None = None,
        *,
        retry: Retry | None = None,
        timeout: float | None = None,
        on_failure: Callable[..., Any] | None = None,
        goes_to: str | Iterable[str] | None = None,
        queue: str | None = None,
    ) -> Self:
        """Add a function or a compiled graph. Without a name, a function goes by its own.

        `on_failure(state, error)` gives the node's result once it has failed for good. `goes_to`
        declares the targets of its `Command`s. On Temporal, the workers of `queue` run its tasks.
        """
        if not isinstance(name, str):
            action = name
            name = str(getattr(action, "__name__", ""))
            if not name.isidentifier():
                raise GraphError("This node needs a name: add_node('name', ...).")
        name = _name(name, "add_node")
        if name in ("", START, END) or not name.isprintable():
            raise GraphError(f"A node cannot be named {name!r}. Choose another name.")
        if name in self._spec.nodes:
            raise GraphError(f"The graph has a node {name!r} already. Give this one another name.")
        if isinstance(action, StateGraph):
            raise GraphError(
                f"Node {name!r} is a graph that is not compiled. Pass graph.compile()."
            )
        _check_policy(retry, timeout)
        body = action.plan if isinstance(action, CompiledGraph) else action
        node, hints = node_from(name, body, on_failure, _callers_names())
        node.retry, node.timeout = retry, timeout
        if queue is not None:
            on_queue(node, queue)
        if goes_to is not None:
            node.goes_to = frozenset(_names(goes_to, "goes_to"))
        self._spec.nodes[name] = node
        self._hints += hints
        return self

    def add_edge(
        self, source: str | Iterable[str], target: str, *, wait: Literal["all", "live"] = "all"
    ) -> Self:
        """Run `target` after `source`. With a list of sources, this is a join.

        A join waits for all its sources, or with `wait="live"`, for those that can still run.
        """
        check_choice("wait", wait, ("all", "live"))
        sources, target = _names(source, "add_edge"), _name(target, "add_edge")
        if not sources:
            raise GraphError(f"The join to {target!r} has no sources. List the nodes it waits for.")
        if not isinstance(source, str):
            key = f"{sorted(set(sources))} -> {target!r}"
            self._spec.joins[key] = Join(key, frozenset(sources), target, wait)
        else:
            self._spec.edges.append((sources[0], target))
        return self

    def add_conditional_edges(
        self,
        source: str,
        router: Callable[..., Any],
        targets: Iterable[str] | Mapping[Any, str] | None = None,
    ) -> Self:
        """After `source`, go where `router(state)` says: a name, END, a `Send`, or a list of them.

        `targets` lists where that may be, or maps the router's values to names. By default it
        comes from a `Literal` return type, and without one, the router may go anywhere.
        """
        source = _name(source, "add_conditional_edges")
        who = f"The router after {source!r}"
        signature = read_signature(router, who, _callers_names())
        if is_async(router):
            raise GraphError(f"{who} must be a plain function. Do async work in a node before it.")
        if targets is None:
            targets = literal_choices(signature.returns)
        choices: dict[Hashable, str] | None = None
        if isinstance(targets, Mapping):
            choices = {value: _name(name, "targets") for value, name in targets.items()}
        elif targets is not None:
            choices = {name: name for name in _names(targets, "targets")}
        self._spec.branches.append(RouterSpec(source, router, signature.takes_runtime, choices))
        return self

    def compile(
        self,
        *,
        store: "Store | None" = None,
        max_steps: int = 1000,
        max_concurrency: int = 256,
        retry: Retry | None = None,
        timeout: float | None = None,
        on_error: Literal["cancel", "finish"] = "cancel",
        check_types: bool = True,
        types: Iterable[type | Codec[Any]] = (),
        around: Around | Iterable[Around] = (),
    ) -> CompiledGraph[StateT]:
        """Check the graph and make it ready to run. Later changes here do not reach it."""
        check_count("max_steps", max_steps, least=1)
        check_count("max_concurrency", max_concurrency, least=1)
        check_choice("on_error", on_error, ("cancel", "finish"))
        _check_policy(retry, timeout)
        wrappers = tuple(around) if isinstance(around, Iterable) else (around,)
        if not all(map(callable, wrappers)):
            raise GraphError("around takes functions of the Runtime that give a context manager.")
        listed = tuple(types) if isinstance(types, Iterable) else (None,)
        if not all(isinstance(entry, type | Codec) for entry in listed):
            raise GraphError(
                "types takes a list of classes and Codec(cls, encode, decode) entries."
            )
        for cls in (entry for entry in listed if isinstance(entry, type)):
            if (
                shape_of(cls) is None
                and not issubclass(cls, Enum)
                and cls.__module__ not in sys.stdlib_module_names
            ):
                raise GraphError(
                    f"{cls.__name__} in types is neither a model nor an enum, so it needs a codec: "
                    f"Codec({cls.__name__}, encode, decode)."
                )
        schema = Schema(self._state, check_types)
        entry, nodes, tasks = self._spec.link(retry, timeout)
        subgraphs = _subgraphs(schema, nodes.values())
        plan = Plan(
            schema=schema,
            input=self._input,
            entry=entry,
            nodes=nodes,
            tasks=tasks,
            joins=dict(self._spec.joins),
            max_steps=max_steps,
            max_concurrency=max_concurrency,
            cancel_on_error=on_error == "cancel",
            around=wrappers,
            types=(*listed, *(entry for child in subgraphs for entry in child.types)),
            hints=(*schema.hints(), *self._hints, *(h for child in subgraphs for h in child.hints)),
        )
        return CompiledGraph(plan, store)


def _name(name: object, option: str) -> str:
    if not isinstance(name, str):
        raise GraphError(f"{option} takes the names of nodes, not {type(name).__name__}.")
    return str.__str__(name)  # plain text, even from a member of an enum


def _names(names: object, option: str) -> list[str]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return [_name(name, option) for name in (names if is_many else [names])]  # type: ignore[attr-defined]


def _check_policy(retry: object, timeout: object) -> None:
    if retry is not None and not isinstance(retry, Retry):
        raise GraphError(f"retry must be a Retry, such as Retry(attempts=3), not {retry!r}.")
    if timeout is not None and not (is_seconds(timeout) and timeout):
        raise GraphError(f"timeout must be a number of seconds above 0, or None, not {timeout!r}.")


def _subgraphs(schema: Schema[Any], nodes: Iterable[Node]) -> list[Plan]:
    """The plans of the nodes that are graphs. None of them may show what `schema` keeps private."""
    plans: dict[Plan, None] = {}
    for node in nodes:
        if node.subgraph is not None:
            inner = node.subgraph.schema
            for name in (schema.private.keys() & inner.fields.keys()) - inner.private.keys():
                raise GraphError(
                    f"Field {name!r} is Private, but subgraph {node.name!r} would stream it. "
                    "Mark it Private there too."
                )
            plans[node.subgraph] = None
    return list(plans)
