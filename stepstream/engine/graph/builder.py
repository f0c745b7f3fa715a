"""`StateGraph`: where users declare nodes and edges."""

import inspect
import sys
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypeVar

from stepstream.channels.schema import Schema, declared_fields
from stepstream.channels.types.hints import reachable_classes
from stepstream.channels.types.registry import adapted
from stepstream.control import END, START, Codec
from stepstream.engine.api.compiled import CompiledGraph
from stepstream.engine.api.options import check_choice, check_count
from stepstream.engine.graph.compile_checks import check_listed_types, check_policy, check_subgraphs
from stepstream.engine.graph.fan_out import FanOutNode
from stepstream.engine.graph.foreign_graph import ForeignGraph
from stepstream.engine.graph.link import GraphSpec, RouterSpec
from stepstream.engine.graph.plan import Around, Join, Node, Plan, join_key, version_of
from stepstream.engine.graph.retry import Retry
from stepstream.engine.graph.signatures import is_async, literal_choices, read_signature
from stepstream.engine.scheduler.middleware import Middleware, check_middleware, compose
from stepstream.engine.scheduler.node_calls import node_from
from stepstream.errors import GraphError, did_you_mean

if TYPE_CHECKING:
    from stepstream.checkpoint.store import Store
    from stepstream.engine.cache.policy import Cache
    from stepstream.engine.graph.rename import Migration

StateT = TypeVar("StateT")
Action = Callable[..., Any] | CompiledGraph[Any]


def _as_foreign(action: object) -> ForeignGraph | None:
    """What a type plugin makes of a graph of its library."""
    return adapted(action, ForeignGraph)  # type: ignore[type-abstract]


def _callers_names() -> Mapping[str, Any]:
    """The local names of the code that called the builder.

    An annotation that is written as text may name a class that exists only there.
    """
    return sys._getframe(2).f_locals


class StateGraph(Generic[StateT]):
    """Declares a graph of functions over a state class.

    Add nodes and edges in any order, then call `compile` to get a graph that runs. Each `add_`
    method returns the graph, so calls can be chained.

    Args:
        state: The state class: a msgspec `Struct`, a dataclass, a `TypedDict` or a pydantic
            model. A field annotated with a function `(old, new) -> value` has that function as
            its reducer. Any other field holds the last value written.
        input: A class that lists the only fields which callers may write. By default they may
            write any field.

    Raises:
        GraphError: `state` or `input` is not such a class, a field is declared wrongly, or
            `input` has a field that `state` lacks.

    Example:
        ```python
        import operator
        from typing import Annotated

        import msgspec

        from stepstream import END, START, StateGraph

        class State(msgspec.Struct):
            topic: str = ""
            notes: Annotated[list[str], operator.add] = []

        async def draft(state: State) -> dict:
            return {"notes": [f"draft on {state.topic}"]}

        graph = StateGraph(State).add_node(draft)
        graph.add_edge(START, "draft").add_edge("draft", END)
        result = await graph.compile().invoke({"topic": "tides"})
        assert result.state.notes == ["draft on tides"]
        ```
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
        defer: bool = False,
        queue: str | None = None,
        cache: "Cache | None" = None,
        middleware: Middleware | Iterable[Middleware] = (),
    ) -> Self:
        """Add a function, or a compiled graph, as a node.

        A function takes the state, and also the `Runtime` if its second parameter is annotated
        so or has no default. It returns a dict of the fields to write, `None`, its state object
        or a `Command`. An `async def` runs on the event loop, and a plain `def` in a worker
        thread. A compiled graph, ours or LangGraph's, shares with this one the fields that have the
        same name.

        Args:
            name: The node's name. Or the function itself, which then goes by its `__name__`.
            action: The function or compiled graph, when `name` is a name.
            retry: When to try the node again after it fails. By default, as `compile` says.
            timeout: The seconds that each attempt may take. Time spent waiting for a slow reader,
                or for a turn under `max_concurrency`, does not count. By default, as `compile`
                says.
            on_failure: A function of `(state, error)` or `(state, error, rt)`. Once the last
                attempt has failed, it gives the node's result, and the run goes on.
            goes_to: The nodes to which the node's `Command`s may jump, besides `END`. By default
                they come from a return type of `Command[Literal[...]]`. With neither, the node
                may jump anywhere.
            defer: Whether the node, once something has led to it, waits until its graph has
                nothing else to run. It then runs once, however often it was reached meanwhile.
                Each `Send` to it waits likewise, and is a task of its own.
            queue: The queue whose workers run the node's tasks when the run is on Temporal.
                Anywhere else, the node runs in place.
            cache: How the node's result is reused for the same input. By default it is not.
            middleware: One function or several, each `async def f(call, proceed)`, through which
                each attempt of this node passes, inside those of `compile`.

        Returns:
            This graph.

        Raises:
            GraphError: The name is missing, reserved or taken, a function is a generator or has
                the wrong parameters, a graph is not compiled, or an option has a wrong value.

        Example:
            ```python
            graph.add_node(
                "fetch",
                fetch,
                retry=Retry(attempts=3),
                timeout=30,
                on_failure=lambda state, error: {"notes": [f"gave up: {error}"]},
            )
            ```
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
        check_policy(retry, timeout)
        if type(defer) is not bool:
            raise GraphError(f"defer must be True or False, not {defer!r}.")
        if isinstance(action, FanOutNode):
            action.check_state(self._state)
            retry, on_failure = retry or action.retry, on_failure or action.on_failure
        body = action.plan if isinstance(action, CompiledGraph) else action
        foreign = (
            None if callable(action) or isinstance(action, CompiledGraph) else _as_foreign(action)
        )
        if foreign is not None:
            body = foreign.as_node(self._state)
        node, hints = node_from(name, body, on_failure, _callers_names())
        node.is_foreign = foreign is not None
        node.retry, node.timeout, node.defer = retry, timeout, defer
        node.fans_out = isinstance(action, FanOutNode)
        if queue is not None:
            from stepstream.engine.remote.placement import check_placement, place

            node.placement, node.placer = check_placement(node, queue), (place,)
        node.middleware = check_middleware(middleware)
        if cache is not None:
            from stepstream.engine.cache.middleware import NodeCache

            node.middleware += (NodeCache(name, cache),)  # innermost, so the others see a hit too
        if goes_to is not None:
            node.goes_to = frozenset(_names(goes_to, "goes_to"))
            if node.fans_out:
                node.goes_to |= {name}
        self._spec.nodes[name] = node
        self._hints += hints
        return self

    def add_edge(
        self, source: str | Iterable[str], target: str, *, wait: Literal["all", "live"] = "all"
    ) -> Self:
        """Run `target` in the step after `source`.

        A node runs once in a step, however many of its edges have fired. With a list of sources
        the edge is a join, which can wait for branches of different lengths.

        Args:
            source: The name of a node, `START`, or a list of names.
            target: The name of a node, or `END`.
            wait: When a join fires. With `"all"`, once every source has run. With `"live"`, once
                one has run and the others can no longer be reached.

        Returns:
            This graph.

        Raises:
            GraphError: A name is not text, the list is empty, or `wait` is neither choice.
                Whether the names are those of nodes is checked by `compile`.

        Example:
            ```python
            graph.add_edge(START, "draft").add_edge(START, "fetch")
            graph.add_edge(["draft", "fetch"], "review")
            ```
        """
        check_choice("wait", wait, ("all", "live"))
        sources, target = _names(source, "add_edge"), _name(target, "add_edge")
        if not sources:
            raise GraphError(f"The join to {target!r} has no sources. List the nodes it waits for.")
        if not isinstance(source, str):
            key = join_key(sources, target)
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
        """After `source`, go where a function of the state says.

        Args:
            source: The name of a node, or `START`.
            router: A function of the state, and perhaps the `Runtime`, plain or async. It is
                called once in each step in which `source` ran, on the merged state, which it may
                only read. It returns a name, `END`, a `Send`, or a list of them.
            targets: The names that the router may return, or a dict from its values to names. By
                default they come from a `Literal` return type. With neither, the router may go
                anywhere.

        Returns:
            This graph.

        Raises:
            GraphError: A name is not text, or `router` is a generator or has the wrong parameters.

        Example:
            ```python
            graph.add_conditional_edges(
                "review", lambda state: len(state.notes) < 3, {True: "draft", False: END}
            )
            ```
        """
        source = _name(source, "add_conditional_edges")
        who = f"The router after {source!r}"
        signature = read_signature(router, who, _callers_names())
        if targets is None:
            targets = literal_choices(signature.returns)
        choices: dict[Hashable, str] | None = None
        if isinstance(targets, Mapping):
            choices = {value: _name(name, "targets") for value, name in targets.items()}
        elif targets is not None:
            choices = {name: name for name in _names(targets, "targets")}
        # A decorator's plain wrapper hands on the coroutine of the function inside it.
        awaits = is_async(router) or is_async(inspect.unwrap(router))
        spec = RouterSpec(source, router, signature.takes_runtime, choices, awaits)
        self._spec.branches.append(spec)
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
        middleware: Middleware | Iterable[Middleware] = (),
        migrations: "Sequence[Migration]" = (),
    ) -> CompiledGraph[StateT]:
        """Check the graph and make it ready to run.

        Args:
            store: Where runs are checkpointed, from `open_store`. Without one nothing is stored,
                so a run has no thread, and can neither pause nor ask a question.
            max_steps: The most steps that one run may take. A run that still has work after them
                raises `StepLimitError`. A subgraph counts its own steps, against its own limit.
            max_concurrency: The most tasks that run at once. Each subgraph counts its own, so
                nesting cannot deadlock.
            retry: The `Retry` of each node of this graph that has none of its own. By default, a
                node that fails is not tried again.
            timeout: The seconds that an attempt may take, for each node of this graph that has
                no timeout of its own. By default there is no limit.
            on_error: What happens to the other tasks of a step when one fails for good.
                `"cancel"` stops them, and `"finish"` lets them end. Either way, the run then
                raises the node's exception.
            check_types: Whether each write is checked against its field's annotation. A write to
                an unknown field is an error either way.
            types: What the store needs to know beyond the annotations: models and enums that no
                annotation names, and a `Codec` for each class that is not storable by itself.
            around: One function or several, each of which takes the `Runtime` and gives a context
                manager, plain or async. They wrap every attempt of every node, in subgraphs too,
                and the first is outermost.
            middleware: One function or several, each `async def f(call, proceed)`, through which
                each attempt of each of this graph's nodes passes. The first is outermost. See
                `stepstream.extend.Middleware`.
            migrations: What brings a thread of older code up to date when it is loaded, oldest
                first. Each is a function that takes and returns a dict of the stored fields, or a
                `Rename`. A thread records how many it has had, so only ever add to the end.

        Returns:
            A graph that never changes. What is added to this builder later does not reach it.

        Raises:
            GraphError: An edge names no node, the graph has no entry, nothing can reach a node,
                a subgraph would stream a `Private` field, or an option has a wrong value.

        Example:
            ```python
            app = graph.compile(store=open_store("runs.db"), retry=Retry(attempts=3), timeout=60)
            ```
        """
        check_count("max_steps", max_steps, least=1)
        check_count("max_concurrency", max_concurrency, least=1)
        check_choice("on_error", on_error, ("cancel", "finish"))
        check_policy(retry, timeout)
        wrappers = tuple(around) if isinstance(around, Iterable) else (around,)
        if not all(map(callable, wrappers)):
            raise GraphError("around takes functions of the Runtime that give a context manager.")
        listed = check_listed_types(types)
        if migrations != ():
            from stepstream.engine.graph.rename import check_migrations

            migrations = check_migrations(migrations)
        schema = Schema(self._state, check_types, self._input)
        entry, nodes, tasks = self._spec.link(retry, timeout)
        _compose_middleware(nodes.values(), check_middleware(middleware))
        subgraphs = check_subgraphs(schema, nodes.values())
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
            has_async_router=any(node.has_async_router for node in nodes.values()),
            has_deferred_node=any(node.defer for node in nodes.values()),
            migrations=migrations,
            version=version_of(migrations, nodes.values() if subgraphs else ()),
        )
        return CompiledGraph(plan, store)


def _name(name: object, option: str) -> str:
    if not isinstance(name, str):
        raise GraphError(f"{option} takes the names of nodes, not {type(name).__name__}.")
    return str.__str__(name)  # plain text, even from a member of an enum


def _names(names: object, option: str) -> list[str]:
    is_many = isinstance(names, Iterable) and not isinstance(names, str)
    return [_name(name, option) for name in (names if is_many else [names])]  # type: ignore[attr-defined]


def _compose_middleware(nodes: Iterable[Node], shared: tuple[Middleware, ...]) -> None:
    """Placement comes first, so that all other middleware runs where the node does."""
    for node in nodes:
        node.through_middleware = compose((*node.placer, *shared, *node.middleware))
