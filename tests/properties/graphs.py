"""Random graphs as plain data, and how to build one.

Every graph ends: plain edges and joins only lead forward, and routers and commands, which may lead
anywhere, choose nothing once the state's `tick` has reached `LAST_TICK`.
"""

import operator
from dataclasses import dataclass, field
from typing import Annotated, TypedDict

import anyio.lowlevel
from hypothesis import strategies as st

from stepstream import START, Command, Send, StateGraph

LAST_TICK = 5


def later(a, b):
    return max(a, b)


class State(TypedDict):
    trail: Annotated[list[str], operator.add]
    tick: Annotated[int, later]
    note: str


INPUT = {"trail": ["input"], "tick": 0, "note": ""}


@dataclass(frozen=True)
class Sent:
    node: str


@dataclass(frozen=True)
class Choice:
    """Where a router or a command goes: to each of `turns` in turn, as the ticks pass."""

    turns: list[list[str | Sent]]
    is_declared: bool

    def targets(self):
        return {getattr(way, "node", way) for turn in self.turns for way in turn}

    def __call__(self, state, send=Send):
        tick = state["tick"]
        turn = self.turns[tick % len(self.turns)] if tick < LAST_TICK else []
        return [
            send(way.node, {"tick": tick, "note": f"sent {i}"}) if isinstance(way, Sent) else way
            for i, way in enumerate(turn)
        ]


@dataclass(frozen=True)
class Work:
    """A node that is a function. It signs the trail with all that it could see."""

    delay: int
    writes_note: bool
    goto: Choice | None
    follow_edges: bool
    parent: bool

    def update(self, name, state):
        seen = f"{name} saw {len(state.get('trail', ()))} and {state['note']!r}"
        note = {"note": name} if self.writes_note else {}
        return {"trail": [seen], "tick": state["tick"] + 1, **note}


@dataclass(frozen=True)
class Join:
    sources: list[str]
    target: str
    wait: str


@dataclass(frozen=True)
class Graph:
    nodes: dict[str, "Work | Graph"]
    edges: list[tuple[str, str]]
    routers: dict[str, Choice]
    joins: list[Join]
    max_concurrency: int
    deferred: frozenset[str] = frozenset()
    router_delays: dict[str, int] = field(default_factory=dict)
    """The routers that are async, by their source, with how many turns of the loop each takes."""


def one_in(n):
    return st.sampled_from([False] * (n - 1) + [True])


def choices(names, send_to):
    ways = st.sampled_from([*names, *map(Sent, send_to)])
    turns = st.lists(st.lists(ways, max_size=2), min_size=1, max_size=3)
    return st.builds(Choice, turns, st.booleans())


@st.composite
def works(draw, names, send_to, outer, portable):
    delay, writes_note = draw(st.integers(0, 3)), draw(one_in(8))
    if not draw(one_in(3)):
        return Work(delay, writes_note, None, True, False)
    parent = bool(outer) and draw(one_in(3))
    goto = draw(choices(outer, outer) if parent else choices(names, send_to))
    return Work(delay, writes_note, goto, portable or draw(st.booleans()), parent)


@st.composite
def graphs(draw, depth=2, outer=(), portable=False):
    """A `portable` graph keeps to what means the same in LangGraph.

    There a subgraph repeats its parent's items, and a router is called for each task, so one after
    a node that is sent to would repeat its `Send`s. A deferred node there neither waits for `Send`s
    nor holds back those to itself, so no node is deferred.
    """
    names = draw(st.permutations("abcde"))[
        : draw(st.integers(1, 3) if outer else st.integers(2, 5))
    ]
    send_to = names[::2] if portable else names
    nodes, routers, edges, joins = {}, {}, [(START, names[0])], {}
    for place, name in enumerate(names):
        is_graph = depth and not portable and draw(one_in(5))
        nodes[name] = draw(
            graphs(depth - 1, names) if is_graph else works(names, send_to, outer, portable)
        )
        if draw(one_in(3)):
            routers[name] = draw(choices(names, [] if portable and name in send_to else send_to))
        if place:
            earlier = st.sampled_from(names[:place])
            edges += [
                (source, name) for source in draw(st.lists(earlier | st.just(START), max_size=2))
            ]
        if place > 1 and draw(st.booleans()):
            sources = draw(st.lists(earlier, min_size=2, max_size=3, unique=True))
            wait = "all" if portable else draw(st.sampled_from(["all", "live"]))
            joins[name] = Join(sources, name, wait)
    routers[START] = Choice(draw(choices(names, send_to)).turns, is_declared=False)
    deferred = frozenset(name for name in names if not portable and draw(one_in(4)))
    delays = {source: draw(st.integers(0, 3)) for source in routers if draw(one_in(3))}
    max_concurrency = draw(st.sampled_from([256, 1, 2]))
    return Graph(nodes, edges, routers, list(joins.values()), max_concurrency, deferred, delays)


def build(spec, **options):
    """The compiled graph. A run's `context`, if it has one, is awaited at the top of each task."""
    graph = StateGraph(State)
    for name, node in spec.nodes.items():
        if isinstance(node, Graph):
            graph.add_node(name, build(node, **options), defer=name in spec.deferred)
        else:
            declares = node.goto and node.goto.is_declared and not node.parent
            goes_to = node.goto.targets() if declares else None
            graph.add_node(
                name, _function(name, node), goes_to=goes_to, defer=name in spec.deferred
            )
    for source, target in spec.edges:
        graph.add_edge(source, target)
    for join in spec.joins:
        graph.add_edge(join.sources, join.target, wait=join.wait)
    for source, choice in spec.routers.items():
        delay = spec.router_delays.get(source)
        router = choice if delay is None else _async_router(choice, delay)
        graph.add_conditional_edges(
            source, router, choice.targets() if choice.is_declared else None
        )
    return graph.compile(max_concurrency=spec.max_concurrency, **options)


def _async_router(choice, delay):
    async def router(state):
        for _ in range(delay**2):
            await anyio.lowlevel.checkpoint()
        return choice(state)

    return router


def _function(name, work):
    async def function(state, rt):
        for _ in range(work.delay**2):
            await anyio.lowlevel.checkpoint()
        pause = bool(rt.context and await rt.context(rt))
        update = work.update(name, state)
        if work.goto is None and not pause:
            return update
        goto = work.goto(update) if work.goto else []
        return Command(
            update=update,
            goto=goto,
            follow_edges=work.follow_edges,
            parent=work.parent,
            pause=pause,
        )

    return function
