"""Promise 4, and the errors for a wrong graph or a wrong option."""

import functools
from typing import Literal, NamedTuple
from unittest.mock import AsyncMock, Mock

import anyio
import pytest

from stepstream import END, START, Command, GraphError, ResumeError, Retry, Runtime, StateGraph
from tests.engine.steps.kit import Notes, chain, final, says


def one_node():
    return chain(Notes, draft=says("draft"))


def idle(_):
    return None


def generator(_):
    yield


def to_nowhere(_) -> Command[Literal["drfat"]]:
    return Command()


MISSPELT = "'drfat'.*Did you mean 'draft'"
WRONG_WIRING = {
    "edge target": (lambda g: g.add_edge("draft", "drfat"), MISSPELT),
    "edge source": (lambda g: g.add_edge("drfat", END), MISSPELT),
    "join source": (lambda g: g.add_edge(["draft", "drfat"], END), MISSPELT),
    "router source": (lambda g: g.add_conditional_edges("drfat", idle), MISSPELT),
    "router list": (lambda g: g.add_conditional_edges("draft", idle, ["drfat"]), MISSPELT),
    "router dict": (lambda g: g.add_conditional_edges("draft", idle, {1: "drfat"}), MISSPELT),
    "goes_to": (lambda g: g.add_node("b", idle, goes_to=["drfat"]), MISSPELT),
    "return type": (lambda g: g.add_node(to_nowhere), MISSPELT),
    "from END": (lambda g: g.add_edge(END, "draft"), "wrong way round"),
    "to START": (lambda g: g.add_edge("draft", START), "wrong way round"),
    "duplicate": (lambda g: g.add_node("draft", idle), "'draft' already"),
    "reserved name": (lambda g: g.add_node(END, idle), "cannot be named"),
    "empty name": (lambda g: g.add_node("", idle), "cannot be named"),
    "unprintable name": (lambda g: g.add_node("a\nb", idle), "cannot be named"),
    "nameless lambda": (lambda g: g.add_node(lambda _: None), "needs a name"),
    "nameless graph": (lambda g: g.add_node(one_node().compile()), "needs a name"),
    "no function": (lambda g: g.add_node("b"), "'b' must be a function"),
    "uncompiled": (lambda g: g.add_node("b", one_node()), r"graph\.compile\(\)"),
    "generator": (lambda g: g.add_node(generator), r"generator.*rt\.emit"),
    "no parameter": (lambda g: g.add_node("b", lambda: None), r"must take \(state\)"),
    "three parameters": (lambda g: g.add_node("b", lambda a, b, c: None), r"\(state, rt\)"),
    "on_failure": (lambda g: g.add_node("b", idle, on_failure=idle), r"\(state, error\)"),
    "function as target": (lambda g: g.add_edge("draft", idle), "names of nodes"),
    "list as target": (lambda g: g.add_edge("draft", [END]), "names of nodes"),
    "empty join": (lambda g: g.add_edge([], "draft"), "no sources"),
    "wait": (lambda g: g.add_edge(["draft"], END, wait="alive"), "Did you mean 'live'"),
    "number as goes_to": (lambda g: g.add_node("b", idle, goes_to=5), "goes_to"),
    "number as targets": (lambda g: g.add_conditional_edges("draft", idle, 5), "targets"),
    "number as retry": (lambda g: g.add_node("b", idle, retry=3), r"Retry\(attempts=3\)"),
    "text as timeout": (lambda g: g.add_node("b", idle, timeout="5"), "seconds"),
}


@pytest.mark.parametrize(("spoil", "message"), WRONG_WIRING.values(), ids=WRONG_WIRING)
def test_a_wrong_graph_is_refused_with_its_cause(spoil, message):
    with pytest.raises(GraphError, match=message):
        spoil(one_node()).compile()


def test_a_graph_needs_an_entry():
    with pytest.raises(GraphError, match=r"no entry.*add_edge\(START"):
        StateGraph(Notes).add_node(idle).add_edge("idle", END).compile()


@pytest.mark.parametrize("state", [dict, Notes(), None, NamedTuple("Pair", [("a", int)])])
def test_the_state_must_be_a_class_of_a_known_kind(state):
    with pytest.raises(GraphError, match="Struct, dataclass, TypedDict or pydantic"):
        StateGraph(state)


def with_an_island(**options):
    graph = StateGraph(Notes).add_node("a", idle, **options).add_edge(START, "a")
    return graph.add_node("island", says("island"))


def test_a_node_that_nothing_can_reach_is_refused():
    with pytest.raises(GraphError, match="Nothing leads to 'island'"):
        with_an_island(goes_to=[]).compile()


def test_a_node_behind_a_join_that_can_never_fill_is_refused():
    with pytest.raises(GraphError, match="Nothing leads to 'island'"):
        with_an_island(goes_to=[]).add_edge(["a", "island"], "island").compile()


def test_a_node_or_router_that_declares_nothing_may_go_anywhere():
    assert final(with_an_island())["log"] == []
    graph = with_an_island(goes_to=[]).add_conditional_edges("a", lambda _: "island")
    assert final(graph)["log"] == ["island"]


def test_edges_may_be_added_before_their_nodes():
    graph = StateGraph(Notes).add_edge("a", "b").add_edge(START, "a")
    assert final(graph.add_node("b", says("b")).add_node("a", says("a")))["log"] == ["a", "b"]


def test_changing_the_builder_does_not_reach_a_compiled_graph():
    targets = {"go": END}
    graph = one_node().add_conditional_edges("draft", lambda _: "go", targets)
    app = graph.compile()
    targets["go"] = "extra"
    graph.add_node("extra", says("extra")).add_edge("draft", "extra")
    assert final(graph)["log"] == ["draft", "extra"]
    assert app.sync.invoke({}).state.log == ["draft"]
    with pytest.raises(AttributeError):
        app.store = None


async def test_one_compiled_graph_serves_many_runs_at_once():
    arrived, all_here, logs = [], anyio.Event(), {}

    async def meet(state):
        arrived.append(state.n)
        if len(arrived) == 30:
            all_here.set()
        await all_here.wait()

    async def sign(state, rt):
        return {"log": [f"{state.n} {rt.context}"]}

    async def run(n):
        logs[n] = (await app.invoke({"n": n}, context=-n)).state.log

    app = chain(Notes, meet=meet, sign=sign).compile()
    async with anyio.create_task_group() as group:
        for n in range(30):
            group.start_soon(run, n)
    assert logs == {n: [f"{n} {-n}"] for n in range(30)}


def report(second):
    return {"log": [type(second).__name__]}


async def annotated(_, rt: Runtime = None):
    return report(rt)


async def with_a_first(first, _, rt):
    return report(rt)


class CallableObject:
    async def __call__(self, _, rt):
        return report(rt)


@pytest.mark.parametrize(
    ("node", "second"),
    [
        (lambda _, rt: report(rt), "Runtime"),
        (lambda _, size=3: report(size), "int"),
        (annotated, "Runtime"),
        (lambda state, rt: annotated(state, rt), "Runtime"),
        (functools.partial(with_a_first, 1), "Runtime"),
        (CallableObject(), "Runtime"),
        (CallableObject().__call__, "Runtime"),
    ],
)
def test_a_second_parameter_gets_the_runtime_unless_it_has_its_own_default(node, second):
    assert final(chain(Notes, node=node))["log"] == [second]


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("max_steps", 0),
        ("max_steps", 2.5),
        ("max_concurrency", 0),
        ("max_concurrency", True),
        ("on_error", "ignore"),
        ("retry", 3),
        ("timeout", 0),
        ("timeout", float("nan")),
        ("types", int),
        ("types", ["Notes"]),
        ("around", 5),
        ("around", [5]),
        ("store", "runs.db"),
    ],
)
def test_a_wrong_compile_option_is_named(option, value):
    with pytest.raises(GraphError, match=option):
        one_node().compile(**{option: value})


@pytest.mark.parametrize(
    ("option", "value"),
    [("attempts", 0), ("delay", -1), ("max_delay", "1"), ("on", [OSError]), ("on", ("OSError",))],
)
def test_a_wrong_retry_option_is_named(option, value):
    with pytest.raises(GraphError, match=rf"\b{option}\b"):
        Retry(**{option: value})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"modes": "value"}, "'value'.*Did you mean 'values'"),
        ({"modes": ["updates", "custon"]}, "Did you mean 'custom'"),
        ({"modes": None}, "None in modes"),
        ({"mode": "values"}, "no option 'mode'.*Did you mean 'modes'"),
        ({"buffer": -1}, "buffer"),
        ({"steps": "1"}, "steps"),
        ({"subgraphs": "no"}, "subgraphs"),
        ({"durability": "asnyc"}, "Did you mean 'async'"),
        ({"pause_before": "drfat"}, MISSPELT),
        ({"thread": "t"}, "thread needs a store.*open_store"),
        ({"pause_after": "draft"}, "pause_after needs a store"),
        ({"modes": "checkpoints"}, "checkpoints mode needs a store"),
    ],
)
def test_a_wrong_run_option_is_refused_before_anything_runs(options, message):
    app = one_node().compile()
    with pytest.raises(GraphError, match=message):
        app.stream({}, **options)
    with pytest.raises(GraphError, match=message):
        app.sync.invoke({}, **options)


def test_none_is_not_an_empty_input():
    with pytest.raises(ResumeError, match=r"pass \{\}"):
        one_node().compile().sync.invoke(None)


@pytest.mark.timeout(10)
def test_a_mock_may_stand_in_for_a_node_or_router():
    graph = chain(Notes, a=AsyncMock(return_value={"n": 1}), b=Mock(return_value={"log": ["b"]}))
    graph.add_conditional_edges("b", Mock(return_value=END))
    assert final(graph) == {"n": 1, "log": ["b"]}


def test_a_decorator_may_supply_a_nodes_second_argument():
    def node(_, client):
        return {"log": [client]}

    with_client = functools.wraps(node)(lambda state: node(state, "client"))
    assert final(chain(Notes, a=with_client))["log"] == ["client"]


def test_a_decorator_that_passes_everything_on_passes_the_runtime_on():
    traced = functools.wraps(annotated)(lambda *args: annotated(*args))
    assert final(chain(Notes, a=traced))["log"] == ["Runtime"]
